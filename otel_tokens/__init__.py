"""See where an LLM agent's tokens go, and stop it before it overspends.

PYTEST_DONT_REWRITE: `otel-tokens run` imports this before pytest does, which pytest would warn of.
"""

from importlib import import_module

from otel_tokens.runtime.sandboxes import outside_sandbox
from otel_tokens.runtime.version import __version__ as __version__

TYPE_CHECKING = False  # `otel-tokens run` imports this in every process, so it does without the typing module.
if TYPE_CHECKING:
    from typing import Any

    from otel_tokens.advice.findings import Finding
    from otel_tokens.api import budget, carrier, flush, instrument, resume, run, section, uninstrument
    from otel_tokens.budgets.errors import BudgetExceeded
    from otel_tokens.instrumentor import TokensInstrumentor
    from otel_tokens.model import Usage
    from otel_tokens.runtime.errors import ConfigurationError
    from otel_tokens.scope.budget import Budget
    from otel_tokens.scope.run import Run
    from otel_tokens.scope.tools import tool

__all__ = [
    "Budget",
    "BudgetExceeded",
    "ConfigurationError",
    "Finding",
    "Run",
    "TokensInstrumentor",
    "Usage",
    "budget",
    "carrier",
    "flush",
    "instrument",
    "resume",
    "run",
    "section",
    "tool",
    "uninstrument",
]

# Names load on first use, so that the command line starts without OpenTelemetry.
_MODULES = {
    "Budget": "scope.budget",
    "BudgetExceeded": "budgets.errors",
    "ConfigurationError": "runtime.errors",
    "Finding": "advice.findings",
    "Run": "scope.run",
    "TokensInstrumentor": "instrumentor",
    "Usage": "model",
    "budget": "api",
    "carrier": "api",
    "flush": "api",
    "instrument": "api",
    "resume": "api",
    "run": "api",
    "section": "api",
    "tool": "scope.tools",
    "uninstrument": "api",
}


def __getattr__(name: str) -> "Any":
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with outside_sandbox():
        value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    return value
