"""See where an LLM agent's tokens go, and stop it before it overspends."""

TYPE_CHECKING = False  # `otel-tokens run` imports this in every process, so it does without the typing module.
if TYPE_CHECKING:
    from typing import Any

    from otel_tokens.api import budget, flush, instrument, run, uninstrument
    from otel_tokens.budgets.errors import BudgetExceeded
    from otel_tokens.budgets.rules import Budget
    from otel_tokens.context.findings import Finding
    from otel_tokens.instrumentor import TokensInstrumentor
    from otel_tokens.model import Usage
    from otel_tokens.runs import Run
    from otel_tokens.settings import ConfigurationError
    from otel_tokens.tools import tool

__version__ = "0.1.0"
__all__ = [
    "Budget",
    "BudgetExceeded",
    "ConfigurationError",
    "Finding",
    "Run",
    "TokensInstrumentor",
    "Usage",
    "budget",
    "flush",
    "instrument",
    "run",
    "tool",
    "uninstrument",
]

# Names load on first use, so that the command line starts without OpenTelemetry.
_MODULES = {
    "Budget": "budgets.rules",
    "BudgetExceeded": "budgets.errors",
    "ConfigurationError": "settings",
    "Finding": "context.findings",
    "Run": "runs",
    "TokensInstrumentor": "instrumentor",
    "Usage": "model",
    "budget": "api",
    "flush": "api",
    "instrument": "api",
    "run": "api",
    "tool": "tools",
    "uninstrument": "api",
}


def __getattr__(name: str) -> "Any":
    from importlib import import_module

    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    return value
