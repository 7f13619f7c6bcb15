"""`otel-tokens doctor`."""

import logging
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import fields
from functools import partial
from importlib import import_module, metadata
from logging.handlers import BufferingHandler
from typing import NamedTuple

import click

from otel_tokens import __version__, integrations, lifecycle
from otel_tokens.cli.endpoint import endpoint_option, protocol_option, set_variables
from otel_tokens.guard import log
from otel_tokens.integrations import neighbours
from otel_tokens.report.wording import printable
from otel_tokens.settings import PREFIX, ConfigurationError
from otel_tokens.telemetry.export.destinations import GRPC, HTTP, Destination, destinations, otlp_variable

_LIBRARIES = {  # The module that each must have. Others that we patch come and go with releases and extras.
    "openai": "openai._base_client",
    "anthropic": "anthropic._base_client",
    "google-genai": "google.genai._api_client",
    "langchain-core": "langchain_core.language_models.chat_models",
    "langchain": "langchain",
    "langgraph": "langgraph.pregel",
    "openai-agents": "agents",
    "litellm": "litellm",
}
_SECRET_NAME = re.compile(r"HEADERS|KEY|SECRET|PASSWORD|AUTH|CREDENTIAL|TOKEN(?![SI])", re.IGNORECASE)
_SECRET_IN_URL = re.compile(r"(?<=://)\S*(?=@)|(?<=\?)\S+")
_HIDDEN = "(hidden)"
_PROBE_SECONDS = 5
OK, NOTE, PROBLEM = "ok", "", "problem"


class Line(NamedTuple):
    mark: str
    text: str


@click.command()
@endpoint_option
@protocol_option
def doctor(endpoint: str | None, protocol: str | None) -> None:
    """Check the libraries, the settings and the endpoint. Exits with 1 if there is a problem.

    If an endpoint is given, here or in the standard variables, one span named "otel-tokens doctor" is sent to it.
    """
    set_variables(endpoint, protocol)
    click.echo(f"otel-tokens {__version__}, Python {sys.version.split()[0]} at {sys.executable}")
    has_problem = False
    for title, lines in (
        ("Libraries", _libraries()),
        ("Other instrumentation", _neighbours()),
        ("Settings", _settings()),
        ("Endpoint", _endpoint()),
    ):
        click.secho(f"\n{title}", bold=True)
        for mark, text in lines:
            has_problem |= mark == PROBLEM
            colour = None if os.environ.get("NO_COLOR") else "red" if mark == PROBLEM else "green"
            click.echo(f"  {click.style(f'{mark:<7}', fg=colour)}  {printable(_SECRET_IN_URL.sub(_HIDDEN, text))}")
    sys.exit(1 if has_problem else 0)


def _libraries() -> Iterator[Line]:
    """Import and patch each one, as an app would."""
    log.addHandler(warnings := BufferingHandler(1000))
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # Importing it downloads a price list otherwise.
    integrations.install()
    for name, required in _LIBRARIES.items():
        try:
            title = f"{name} {metadata.version(name)}"
        except metadata.PackageNotFoundError:
            yield Line(NOTE, f"{name} is not installed")
            continue
        problems = []
        package = required.partition(".")[0]
        for module in {required, *(each for each in integrations.INTEGRATIONS if each.partition(".")[0] == package)}:
            try:
                import_module(module)
            except Exception as error:
                if module == required:
                    problems.append(f"importing {module} failed: {error!r}")
        problems += [r.getMessage().removeprefix("otel-tokens: ") for r in warnings.buffer if r.levelno > logging.INFO]
        warnings.flush()
        yield from [Line(PROBLEM, f"{title}: {problem}") for problem in problems] or [Line(OK, f"{title} is patched")]
    log.removeHandler(warnings)


def _neighbours() -> Iterator[Line]:
    found = neighbours.installed()
    if not found:
        yield Line(OK, "none that covers the same calls is installed")
        return
    for neighbour in found:
        yield Line(NOTE, f"{neighbour.project} also instruments {neighbour.library}; to stop it, {neighbour.remedy}")
    yield Line(NOTE, "With one of these on, a backend sees each call's usage twice. Budgets and reports count it once.")


def _settings() -> Iterator[Line]:
    variables = {name: value for name, value in sorted(os.environ.items()) if name.startswith("OTEL_") and value}
    try:
        settings = lifecycle.check_from_outside().settings
    except ConfigurationError as error:
        yield Line(PROBLEM, str(error))
    else:
        for option in fields(settings):
            variable = PREFIX + option.name.upper()
            if variable in variables:
                yield Line(NOTE, f"{option.name} = {_shown(variable, variables.pop(variable))}, from {variable}")
            elif (value := getattr(settings, option.name)) not in (None, "", ()):
                yield Line(NOTE, f"{option.name} = {value}")
    for name, value in variables.items():
        yield Line(NOTE, f"{name}={_shown(name, value)}")


def _shown(name: str, value: str) -> str:
    if _SECRET_NAME.search(name):
        return _HIDDEN
    pairs = (item.partition("=") for item in value.split(","))
    return ",".join(
        key + equals + (_HIDDEN if item and _SECRET_NAME.search(key) else item) for key, equals, item in pairs
    )


def _endpoint() -> Iterator[Line]:
    try:
        wanted = [destination for destination in destinations("traces", to_localhost=False) if destination.protocol]
    except ConfigurationError:
        yield Line(NOTE, "not tried, since its settings cannot be used")
        return
    if not otlp_variable("traces", "ENDPOINT", os.environ)[1]:
        yield Line(NOTE, "none is given, so none was tried; pass --endpoint or set OTEL_EXPORTER_OTLP_ENDPOINT")
    elif not wanted:
        yield Line(NOTE, "not tried, since OTEL_TRACES_EXPORTER or OTEL_SDK_DISABLED turns OTLP off")
    else:
        yield from map(_probe, wanted)


def _probe(destination: Destination) -> Line:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.sampling import ALWAYS_ON

    from otel_tokens.telemetry import names
    from otel_tokens.telemetry.export.outlet import Outlet

    span = TracerProvider(ALWAYS_ON).get_tracer(names.SCOPE, __version__).start_span("otel-tokens doctor")
    span.end()
    where = f"{destination.address} over {destination.protocol}"
    try:
        outlet = Outlet(destination, partial(destination.load(), timeout=_PROBE_SECONDS))
    except Exception as error:
        return Line(PROBLEM, f"the exporter for {where} could not be made: {error}")
    if outlet.send([span]):
        return Line(OK, f"{where} accepted a span, in trace {span.get_span_context().trace_id:032x}")
    advice = ""
    if re.search("401|403|UNAUTHENTICATED|PERMISSION_DENIED", outlet.cause):
        advice = "; check OTEL_EXPORTER_OTLP_HEADERS"
    elif re.search("failed|UNAVAILABLE|40[45]|UNIMPLEMENTED", outlet.cause):
        advice = f"; check the address, or try --protocol {HTTP if destination.protocol == GRPC else GRPC}"
    return Line(PROBLEM, f"{where} did not accept a span: {outlet.cause}{advice}")
