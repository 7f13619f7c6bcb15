"""Reads and checks the options and the variables, before anything is changed."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from otel_tokens.runtime.errors import ConfigurationError
from otel_tokens.runtime.guard import log
from otel_tokens.settings import PREFIX, Settings
from otel_tokens.startup import enclosing
from otel_tokens.telemetry.export import save
from otel_tokens.telemetry.export.destinations import SIGNALS, Destination, destinations

PROVIDERS = {"traces": "tracer_provider", "metrics": "meter_provider", "logs": "logger_provider"}


@dataclass
class Setup:
    options: dict[str, Any]  # As given in code.
    settings: Settings
    files: list[str]
    destinations: dict[str, list[Destination]]
    implicit: bool = False  # For a run or a budget, without `instrument()`.


def check(options: dict[str, Any], exports: bool = True, environ: Mapping[str, str] = os.environ) -> Setup:
    """Read the options and the variables. Raises ConfigurationError."""

    def spelling(name: str) -> str:
        return name if name in options else PREFIX + name.upper()

    own = {name: value for name, value in options.items() if name not in PROVIDERS.values()}
    settings = Settings.load(own, environ)
    if settings.prices:
        from otel_tokens.pricing.custom import load_prices

        try:
            load_prices(settings.prices)
        except ConfigurationError as error:
            error.setting = spelling("prices")  # The message names the file.
            raise
    files = save.bill_files()
    if settings.save:
        files.append(save.writable(settings.save, spelling("save")))
    to_localhost = not (files or settings.live)
    wanted = {signal: destinations(signal, to_localhost, environ) if exports else [] for signal in SIGNALS}
    return Setup(options, settings, files, wanted)


def check_budget(settings: Settings) -> None:
    if settings.budget_options or settings.budget_scope != "process":
        from otel_tokens.engine import configured_budget

        configured_budget(settings)


def command_line_limits(settings: Settings) -> list[Settings]:
    """Return the budget of each `otel-tokens run` around this process, unless these settings have that one."""
    limits = []
    for variables in enclosing.budgets():
        given = Settings.load({}, variables)
        if _budget_of(given) != _budget_of(settings):
            limits.append(given)
    return limits


def _budget_of(settings: Settings) -> dict[str, Any]:
    return {**settings.budget_options, "scope": settings.budget_scope, "on_event": None}


def check_from_outside() -> Setup:
    """Check the variables for another process."""
    # Functions may be in the app's own code, so they are left to the app.
    functions = (name for name in ("tokenizer", "budget_on_event") if os.environ.get(PREFIX + name.upper(), "").strip())
    setup = check(dict.fromkeys(functions, len))
    check_budget(setup.settings)
    for destination in chain(*setup.destinations.values()):
        if not destination.protocol:
            destination.load()
    return setup


def check_leniently(options: dict[str, Any], exports: bool = True, environ: Mapping[str, str] = os.environ) -> Setup:
    """Do without each variable that cannot be used, and say so."""
    try:
        return check(options, exports, environ)
    except ConfigurationError as error:
        if error.setting not in environ:
            raise
        problem = error
    if not problem.setting.startswith(PREFIX):
        _say(problem, "Nothing is exported")
        return check_leniently(options, False, environ)
    setup = check_leniently(options, exports, {name: text for name, text in environ.items() if name != problem.setting})
    if "BUDG" in problem.setting:  # However the rest of it is spelt.
        setup.settings = with_closed_budget(setup.settings, problem)
    else:
        _say(problem, "It is ignored")
    return setup


def with_closed_budget(settings: Settings, problem: ConfigurationError) -> Settings:
    """Return the settings with a spent budget: a limit that cannot be read has no room, rather than no end."""
    warns = settings.budget_action == "warn"
    _say(problem, f"The budget counts as spent{'' if warns else ', and refuses every model call,'} until that is fixed")
    closed: dict[str, Any] = {f"budget_{name}": None for name in settings.budget_options if name != "action"}
    closed |= {"budget_scope": "process", "budget_calls": 0, "budget_name": f"unusable {PREFIX}BUDGET_* variables"}
    return replace(settings, **closed)


def _say(problem: ConfigurationError, outcome: str) -> None:
    log.error("otel-tokens: %s. %s.", str(problem).rstrip("."), outcome)
