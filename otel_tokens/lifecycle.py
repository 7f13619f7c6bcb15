"""Turns otel-tokens on and off.

`instrument()` only checks its options and waits. The engine, OpenTelemetry and the patches load once the app imports a
model library or opens a run or a budget, and the exporters at the first span.
"""

import os
import re
import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

from otel_tokens import finalizers, imports, integrations
from otel_tokens.guard import fault, log
from otel_tokens.settings import PREFIX, ConfigurationError, Settings
from otel_tokens.telemetry.export import save
from otel_tokens.telemetry.export.delivery import Delivery
from otel_tokens.telemetry.export.destinations import SIGNALS, Destination, destinations

if TYPE_CHECKING:
    from otel_tokens.engine import Engine

PROVIDERS = {"traces": "tracer_provider", "metrics": "meter_provider", "logs": "logger_provider"}


@dataclass
class Setup:
    options: dict[str, Any]  # As given in code.
    settings: Settings
    files: list[str]
    destinations: dict[str, list[Destination]]
    implicit: bool = False


_setup: Setup | None = None
_delivery: Delivery | None = None
_running: "tuple[Setup, Engine] | None" = None  # Our engine, and what it was built from.
_first_use = threading.RLock()


def is_instrumented() -> bool:
    return _setup is not None and not _setup.implicit


def instrument(options: Mapping[str, Any]) -> None:
    """A later call adds its options to the earlier ones."""
    before = _setup.options if _setup else {}
    options = before | {name: value for name, value in options.items() if value is not None}
    if not is_instrumented() or options != before:
        setup = check(options)
        _check_budget(setup.settings)
        _apply(setup)
    _watch()


def instrument_from_variables(options: Mapping[str, Any] = {}) -> None:
    """For start-up code, where an exception would stop other instrumentors or the app."""
    if not is_instrumented():
        _apply(_check_leniently(dict(options)))
        _watch()


def ensure() -> None:
    """Patch, for a run or a budget in a process that may never have called `instrument()`. It exports nothing."""
    from otel_tokens import engine

    if engine.active is None:
        with _first_use:
            if _setup is None:
                _apply(replace(_check_leniently({}, exports=False), implicit=True))
            _start()


def uninstrument() -> None:
    global _setup, _delivery, _running
    imports.forget(_start)
    if _running:
        from otel_tokens import engine

        if engine.active is _running[1]:
            integrations.uninstall()
            finalizers.drain()
            finalizers.unwatch()
            engine.active = None
    if _delivery:
        _delivery.close()
    imports.leave()
    _setup = _delivery = _running = None


def flush() -> None:
    if _delivery:
        finalizers.drain()
        _delivery.flush()


def check(options: dict[str, Any], exports: bool = True) -> Setup:
    """Read the options and the variables. Raises ConfigurationError."""
    settings = Settings.load({name: value for name, value in options.items() if name not in PROVIDERS.values()})
    if settings.prices:
        from otel_tokens.pricing.custom import load_prices

        load_prices(settings.prices)
    files = save.bill_files()
    if settings.save:
        files.append(save.writable(settings.save, "save" if "save" in options else f"{PREFIX}SAVE"))
    to_localhost = not (files or settings.live)
    wanted = {signal: destinations(signal, to_localhost) if exports else [] for signal in SIGNALS}
    return Setup(options, settings, files, wanted)


def check_from_outside() -> Setup:
    """Check the variables for another process."""
    # Functions may be in the app's own code, so they are left to the app.
    functions = (name for name in ("tokenizer", "budget_on_event") if os.environ.get(PREFIX + name.upper(), "").strip())
    setup = check(dict.fromkeys(functions, len))
    _check_budget(setup.settings)
    for destination in chain(*setup.destinations.values()):
        if not destination.protocol:
            destination.load()
    return setup


def _check_budget(settings: Settings) -> None:
    """Only an engine can tell whether a budget's options fit together."""
    if settings.budget_options or settings.budget_scope != "process":
        from opentelemetry.metrics import NoOpMeterProvider
        from opentelemetry.trace import NoOpTracerProvider

        from otel_tokens.engine import Engine

        Engine(settings, NoOpTracerProvider(), NoOpMeterProvider())


def _check_leniently(options: dict[str, Any], exports: bool = True) -> Setup:
    """Do without each variable that cannot be used, and say so."""
    try:
        return check(options, exports)
    except ConfigurationError as error:
        problem = error
    named = (name for name in re.findall(r"OTEL_\w+", str(problem)) if name in os.environ)
    variable = next(named, f"{PREFIX}PRICES")  # A price file's errors name the file.
    if exports and not variable.startswith(PREFIX):
        _say(problem, "Nothing is exported")
        return _check_leniently(options, exports=False)
    if variable not in os.environ:
        raise problem
    value = os.environ.pop(variable)
    try:
        setup = _check_leniently(options, exports)
    finally:
        os.environ[variable] = value
    if "BUDG" in variable:  # However the rest of it is spelt.
        setup.settings = _with_closed_budget(setup.settings, problem)
    else:
        _say(problem, "It is ignored")
    return setup


def _with_closed_budget(settings: Settings, problem: ConfigurationError) -> Settings:
    """A limit that cannot be read has no room, rather than no end."""
    warns = settings.budget_action == "warn"
    _say(problem, f"The budget counts as spent{'' if warns else ', and refuses every model call,'} until that is fixed")
    closed: dict[str, Any] = {f"budget_{name}": None for name in settings.budget_options if name != "action"}
    closed |= {"budget_scope": "process", "budget_calls": 0, "budget_name": f"unusable {PREFIX}BUDGET_* variables"}
    return replace(settings, **closed)


def _say(problem: ConfigurationError, outcome: str) -> None:
    log.error("otel-tokens: %s. %s.", str(problem).rstrip("."), outcome)


def _apply(setup: Setup) -> None:
    global _setup, _delivery
    given = {signal: setup.options.get(option) for signal, option in PROVIDERS.items()}
    if not (_delivery and _delivery.given == given and _delivery.destinations == setup.destinations):
        if _delivery:
            _delivery.close()
        _delivery = Delivery(setup.destinations, given)
    _setup = setup
    _delivery.configure(setup.settings)
    if setup.files or (setup.destinations["traces"] and not _has_provider(_delivery)):
        _delivery.exits.catch_signals()  # Now, since the first span may not be on the main thread.


def _watch() -> None:
    for name in integrations.SIGNS_OF_USE:
        imports.when_imported(name, _start)


def _has_provider(delivery: Delivery) -> bool:
    return "opentelemetry.sdk.trace" in sys.modules and bool(delivery.app_provider("traces"))


def _start(_: object = None) -> None:
    """Often inside the app's `import` statement, so it raises nothing and holds no lock while it imports."""
    global _running
    try:
        from otel_tokens import engine
        from otel_tokens.telemetry.export import routing

        imports.forget(_start)
        setup, delivery = _setup, _delivery
        # An engine that is not ours belongs to `testing.capture()`, and keeps its place.
        is_outdated = _running and engine.active is _running[1] and setup is not _running[0]
        if setup and delivery and (engine.active is None or is_outdated):
            providers = routing.providers(delivery, _sinks(setup))
            try:
                started = engine.Engine(setup.settings, *providers)
            except ConfigurationError as problem:
                started = engine.Engine(_with_closed_budget(setup.settings, problem), *providers)
            if engine.active:
                _carry_budget_over(engine.active, started)
            integrations.install()
            _running, engine.active = (setup, started), started
    except Exception:
        fault("starting")


def _carry_budget_over(old: "Engine", new: "Engine") -> None:
    """New options for other things do not refill the process's budget."""
    if old.process_budget and new.process_budget and old.settings.budget_options == new.settings.budget_options:
        new.process_budget = old.process_budget
        new.budget_metrics.declare(old.process_budget.terms, lasting=True)


def _sinks(setup: Setup) -> list[Any]:
    sinks: list[Any] = [partial(save.save, setup.files)] if setup.files else []
    if setup.settings.live:
        from otel_tokens.telemetry.export.live import Ticker

        ticker = Ticker()
        sinks.append(lambda span: ticker.show(span.attributes))
    return sinks
