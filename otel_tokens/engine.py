"""The parts that one `instrument()` sets up, which calls and runs work with."""

from typing import Any

from otel_tokens.budgets.rules import Budget
from otel_tokens.context.tracker import Tracker
from otel_tokens.pricing import Prices
from otel_tokens.quotes import Quoter
from otel_tokens.settings import ConfigurationError, Settings
from otel_tokens.telemetry.budgets import BudgetMetrics
from otel_tokens.telemetry.emitter import Emitter


class Engine:
    def __init__(
        self, settings: Settings, tracer_provider: Any = None, meter_provider: Any = None, logger_provider: Any = None
    ) -> None:
        self.settings = settings
        self.prices = Prices(settings.prices)
        self.tracker = Tracker(settings.tokenizer, settings.tool_categories)
        self.emitter = Emitter(tracer_provider, meter_provider, logger_provider, settings.capture_content)
        self.quoter = Quoter()
        self.budget_metrics = BudgetMetrics.of(self.emitter.meter)
        budget = _configured_budget(settings)
        self.process_budget = budget if settings.budget_scope == "process" else None
        self.run_budget = budget if settings.budget_scope == "run" else None  # Each top-level run gets a fresh copy.
        if budget:
            self.budget_metrics.declare(budget.terms, lasting=budget is self.process_budget)
        Budget.enforced = True


def _configured_budget(settings: Settings) -> Budget | None:
    options = settings.budget_options
    if not options and settings.budget_scope == "process":
        return None
    try:
        if settings.budget_scope == "run":
            options.pop("store", None)  # A run lives in one process.
            if "key" in options or "per" in options:
                raise ConfigurationError("a budget for each run is not shared, so it takes no key and no period")
        options.setdefault("name", settings.budget_scope)
        return Budget(**options)
    except ConfigurationError as error:
        raise ConfigurationError(f"OTEL_TOKENS_BUDGET_*: {error}") from None


active: Engine | None = None
