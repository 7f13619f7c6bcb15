"""Everything that one `instrument()` sets up and learns. Calls and runs keep nothing elsewhere."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from otel_tokens.budgets.budget import BudgetState
from otel_tokens.budgets.history import SpendHistory
from otel_tokens.budgets.stores import memory
from otel_tokens.conversations.tracker import ConversationTracker
from otel_tokens.pricing import Prices
from otel_tokens.runtime.errors import ConfigurationError
from otel_tokens.settings import PREFIX, Settings
from otel_tokens.telemetry.budgets import BudgetMetrics
from otel_tokens.telemetry.emitter import Emitter

T = TypeVar("T")


class _States(dict[Callable[[], Any], Any]):
    def __missing__(self, kind: Callable[[], Any]) -> Any:
        return self.setdefault(kind, kind())


class _StateOf(Protocol):
    def __call__(self, kind: Callable[[], T], /) -> T: ...


class Engine:
    state: _StateOf  # Returns this engine's one instance of a class, in which a higher layer keeps what it learns.

    def __init__(
        self, settings: Settings, tracer_provider: Any = None, meter_provider: Any = None, logger_provider: Any = None
    ) -> None:
        self.settings = settings
        self.prices = Prices(settings.prices)
        self.tracker = ConversationTracker(settings.tokenizer, settings.tool_categories)
        self.emitter = Emitter(tracer_provider, meter_provider, logger_provider, settings.capture_content)
        self.spend_history = SpendHistory()
        self.budget_metrics = BudgetMetrics.of(self.emitter.meter)
        budget = configured_budget(settings)
        self.process_budget = budget if settings.budget_scope == "process" else None
        self.run_budget = budget if settings.budget_scope == "run" else None  # Each top-level run gets a fresh copy.
        self.imposed_budgets: tuple[BudgetState, ...] = ()  # Over every call too, as a test's marker is.
        if budget:
            self.budget_metrics.declare(budget.terms, lasting=budget is self.process_budget)
        self.state = _States().__getitem__

    def take_over(self, old: "Engine") -> None:
        """Go on from an engine with other options. They neither refill the process's budget nor forget a bill."""
        self.state = old.state
        if old.process_budget and self.process_budget and old.settings.budget_options == self.settings.budget_options:
            self.process_budget = old.process_budget
            self.budget_metrics.declare(old.process_budget.terms, lasting=True)


def configured_budget(settings: Settings) -> BudgetState | None:
    options = settings.budget_options
    if not options and settings.budget_scope == "process":
        return None
    try:
        if settings.budget_scope == "run":
            options.pop("store", None)  # A run lives in one process.
            if "key" in options or "per" in options:
                raise ConfigurationError("a budget for each run is not shared, so it takes no key and no period")
        options.setdefault("name", settings.budget_scope)
        return BudgetState(**options)
    except ConfigurationError as error:
        raise ConfigurationError(str(error), f"{PREFIX}BUDGET_*") from None


active: Engine | None = None
memory.current_ledgers = lambda: active.state(memory.SharedLedgers) if active else None
