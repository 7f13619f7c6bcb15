"""Turns otel-tokens on and off.

`instrument()` only checks its options and waits. The engine, OpenTelemetry and the patches load once the app imports a
model library or opens a run or a budget, and the exporters at the first span. An async HTTP client that is imported by
then counts as a model library.
"""

import sys
import threading
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from otel_tokens import integrations
from otel_tokens.runtime import finalizers, imports
from otel_tokens.runtime.errors import ConfigurationError
from otel_tokens.runtime.guard import fault, forget_warnings
from otel_tokens.startup.checks import (
    PROVIDERS,
    Setup,
    check,
    check_budget,
    check_leniently,
    command_line_limits,
    with_closed_budget,
)
from otel_tokens.telemetry.export.manager import ExportManager

if TYPE_CHECKING:
    from otel_tokens.engine import Engine

_setup: Setup | None = None
_manager: ExportManager | None = None
_running: "tuple[Setup, Engine] | None" = None  # Our engine, and what it was built from.
_first_use = threading.RLock()


def is_instrumented() -> bool:
    return _setup is not None and not _setup.implicit


def instrument(options: Mapping[str, Any]) -> None:
    """Instrument with these options, added to those of earlier calls."""
    before = _setup.options if _setup else {}
    options = before | {name: value for name, value in options.items() if value is not None}
    if not is_instrumented() or options != before:
        setup = check(options)
        check_budget(setup.settings)
        _apply(setup)
        _catch_signals()
    _watch()
    # The price list imports pydantic, over which a later `eventlet.monkey_patch()` prints a traceback.
    if not ("eventlet" in sys.modules or find_spec("eventlet")):
        integrations.load_for_event_loops()


def instrument_from_variables(options: Mapping[str, Any] = {}) -> None:
    """Instrument from start-up code, where an exception would stop other instrumentors or the app."""
    if not is_instrumented():
        _apply(check_leniently(dict(options)))
        _watch()


def ensure() -> None:
    """Patch, for a run or a budget in a process that may never have called `instrument()`. It exports nothing."""
    from otel_tokens import engine

    if engine.active is None:
        with _first_use:
            if _setup is None:
                _apply(replace(check_leniently({}, exports=False), implicit=True))
            _start()


def uninstrument() -> None:
    global _setup, _manager, _running
    imports.forget(_start)
    if _running:
        from otel_tokens import engine

        if engine.active is _running[1]:
            integrations.uninstall()
            finalizers.drain()
            finalizers.unwatch()
            engine.active.emitter.metrics.record_waiting()  # Or a later `instrument()` would export them.
            engine.active = None
    elif _setup and "otel_tokens.engine" not in sys.modules:
        integrations.uninstall()  # The clients' hooks, which were still waiting for a model call.
    if _manager:
        _manager.close()
    imports.leave()
    forget_warnings()
    _setup = _manager = _running = None


def flush() -> None:
    if _manager:
        finalizers.drain()
        _manager.flush()


def _apply(setup: Setup) -> None:
    global _setup, _manager
    if getattr(sys, "frozen", False) or "__compiled__" in globals():
        integrations.check_bundled()
    given = {signal: setup.options.get(option) for signal, option in PROVIDERS.items()}
    if not (_manager and _manager.given == given and _manager.destinations == setup.destinations):
        if _manager:
            _manager.close()
        _manager = ExportManager(setup.destinations, given)
    _manager.configure(setup.settings)
    _setup = setup


def _catch_signals() -> None:
    """Catch them ahead of the first span, which may not be on the main thread, if that span will be ours to send."""
    if _setup and _manager:
        has_provider = "opentelemetry.sdk.trace" in sys.modules and _manager.app_provider("traces")
        if _setup.files or (_setup.destinations["traces"] and not has_provider):
            _manager.exits.catch_signals()


def _watch() -> None:
    for name in integrations.SIGNS_OF_USE:
        imports.when_imported(name, _start)
    integrations.watch_clients()


def _start(_: object = None) -> None:
    """Start the engine. This often runs inside the app's `import`, so it raises nothing and holds no lock."""
    global _running
    try:
        from otel_tokens import engine
        from otel_tokens.telemetry.export import routing
        from otel_tokens.telemetry.export.sinks import Sinks

        imports.forget(_start)
        setup, manager = _setup, _manager
        # An engine that is not ours belongs to `testing.capture()`, and keeps its place.
        is_outdated = _running and engine.active is _running[1] and setup is not _running[0]
        if setup and manager and (engine.active is None or is_outdated):
            providers = routing.providers(manager)
            try:
                started = engine.Engine(setup.settings, *providers)
            except ConfigurationError as problem:
                started = engine.Engine(with_closed_budget(setup.settings, problem), *providers)
            started.emitter.on_start = Sinks(manager, setup.files, setup.settings.live).on_start
            limits = map(engine.configured_budget, command_line_limits(setup.settings))
            started.imposed_budgets = tuple(filter(None, limits))
            if engine.active:
                started.take_over(engine.active)
            integrations.install()
            _running, engine.active = (setup, started), started
            _catch_signals()
    except Exception:
        fault("starting")
