"""`otel-tokens doctor`."""

import logging
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import fields
from datetime import date
from importlib import import_module, metadata
from logging.handlers import BufferingHandler
from typing import NamedTuple

import click

from otel_tokens import integrations, pricing
from otel_tokens.cli.endpoint import endpoint_option, protocol_option, set_variables
from otel_tokens.integrations import coverage, other_instrumentation
from otel_tokens.report.wording import printable
from otel_tokens.runtime.errors import ConfigurationError
from otel_tokens.runtime.guard import log
from otel_tokens.runtime.version import __version__
from otel_tokens.settings import PREFIX, Settings
from otel_tokens.startup import checks
from otel_tokens.telemetry.export.destinations import destinations, otlp_variable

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
# Any other variable may hold a secret, whatever its name.
_HARMLESS = re.compile(
    r"OTEL_(TOKENS_(?!BUDGET_(KEY|STORE)).*|SERVICE_NAME|SDK_DISABLED|PROPAGATORS|PYTHON_DISABLED_INSTRUMENTATIONS"
    r"|(BSP|BLRP|METRIC)_.*|.*_(EXPORTER|PROTOCOL|TIMEOUT|COMPRESSION|INSECURE|SAMPLER|LIMIT|MESSAGE_CONTENT))"
)
_SECRET_IN_URL = re.compile(r"(?<=://)\S*(?=@)|(?<=\?)\S+")
_HIDDEN = "(hidden)"
_FRESH_PRICES_DAYS = 60
OK, NOTE, PROBLEM = "ok", "", "problem"


class Line(NamedTuple):
    mark: str
    text: str


@click.command()
@endpoint_option
@protocol_option
def doctor(endpoint: str | None, protocol: str | None) -> None:
    """Check the libraries, the settings, the budget's store and the endpoint. Exits with 1 if there is a problem.

    If an endpoint is given, here or in the standard variables, one span named "otel-tokens doctor" is sent to it.
    """
    set_variables(endpoint, protocol)
    click.echo(f"otel-tokens {__version__}, Python {sys.version.split()[0]} at {sys.executable}")
    has_problem = False
    for title, lines in (
        ("Libraries", _libraries()),
        ("Other instrumentation", _neighbours()),
        ("Prices", _prices()),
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
    yield from (Line(OK if is_counted else NOTE, text) for is_counted, text in coverage.installed())


def _neighbours() -> Iterator[Line]:
    found = other_instrumentation.installed()
    if not found:
        yield Line(OK, "none that covers the same calls is installed")
        return
    for neighbour in found:
        yield Line(NOTE, f"{neighbour.project} also instruments {neighbour.library}; to stop it, {neighbour.remedy}")
    yield Line(NOTE, "With one of these on, a backend sees each call's usage twice. Budgets and reports count it once.")


def _prices() -> Iterator[Line]:
    title = f"genai-prices {metadata.version('genai-prices')}"
    if (day := pricing.list_date()) is None:
        yield Line(NOTE, f"{title} does not say how old its prices are")
    elif (age := (date.today() - day).days) > _FRESH_PRICES_DAYS:
        yield Line(NOTE, f"{title} is current to {day}, {age} days ago; update it with pip install -U genai-prices")
    else:
        yield Line(OK, f"{title} is current to {day}")


def _settings() -> Iterator[Line]:
    variables = {name: value for name, value in sorted(os.environ.items()) if name.startswith("OTEL_") and value}
    try:
        settings = checks.check_from_outside().settings
    except ConfigurationError as error:
        yield Line(PROBLEM, str(error))
    else:
        for option in fields(settings):
            variable = PREFIX + option.name.upper()
            if variable in variables:
                yield Line(NOTE, f"{option.name} = {_shown(variable, variables.pop(variable))}, from {variable}")
            elif (value := getattr(settings, option.name)) not in (None, "", ()):
                yield Line(NOTE, f"{option.name} = {value}")
        if settings.budget_store:
            from otel_tokens.cli.probes import probe_store

            yield _outcome(*probe_store(settings.budget_store))
    for name, value in variables.items():
        yield Line(NOTE, f"{name}={_shown(name, value)}")


def _shown(name: str, value: str) -> str:
    is_known = not name.startswith(PREFIX) or name.removeprefix(PREFIX).lower() in Settings.__dataclass_fields__
    if is_known and _HARMLESS.fullmatch(name):
        return value
    if name == "OTEL_RESOURCE_ATTRIBUTES":
        return ",".join(f"{key}={_HIDDEN}" for key in re.findall(r"(?:^|,)\s*([\w.]+)=", value))
    if name.endswith(("_ENDPOINT", "_STORE")) and (
        url := re.match(r"(\w+://)?(?:.*@)?([\w.:\[\]-]*)(?=/|\?|$)(.*)", value)
    ):
        return f"{url[1] or ''}{url[2]}{f'/{_HIDDEN}' if url[3].strip('/') else ''}"
    return _HIDDEN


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
        from otel_tokens.cli.probes import probe_endpoint

        yield from (_outcome(*probe_endpoint(destination)) for destination in wanted)


def _outcome(works: bool, text: str) -> Line:
    return Line(OK if works else PROBLEM, text)
