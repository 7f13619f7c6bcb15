"""The functions that users call."""

from collections.abc import Mapping
from typing import Any

from otel_tokens.budgets.rules import Budget
from otel_tokens.instrumentor import TokensInstrumentor
from otel_tokens.runs import Run


def instrument(**options: Any) -> None:
    """Patch the model clients and frameworks that the app imports, before or after this call."""
    instrumentor = TokensInstrumentor()
    if not instrumentor.is_instrumented_by_opentelemetry:
        instrumentor.instrument(**options)


def uninstrument() -> None:
    instrumentor = TokensInstrumentor()
    if instrumentor.is_instrumented_by_opentelemetry:
        instrumentor.uninstrument()


def run(name: str = "", *, labels: Mapping[str, Any] | None = None, conversation_id: str | None = None) -> Run:
    """An agent's run: an `invoke_agent` span with the totals and findings of every call inside it."""
    if not isinstance(name, str):
        raise TypeError('a run\'s name is a string; as a decorator, write @otel_tokens.run("name")')
    return Run(name, labels, conversation_id)


def budget(**options: Any) -> Budget:
    """Limits for every call inside it."""
    return Budget(**options)
