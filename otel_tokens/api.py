"""The functions that users call."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from otel_tokens import lifecycle

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

    from otel_tokens.budgets.rules import Budget
    from otel_tokens.runs import Run


def instrument(
    *,
    tracer_provider: TracerProvider | None = None,
    meter_provider: MeterProvider | None = None,
    logger_provider: Any = None,
    prices: str | os.PathLike[str] | Mapping[str, Mapping[str, Any]] | None = None,
    tokenizer: Callable[[str], Any] | str | None = None,
    tool_categories: Mapping[str, str] | None = None,
    capture_content: str | None = None,
    stream_usage: bool | None = None,
    keep_anthropic_span: bool | None = None,
    save: str | os.PathLike[str] | None = None,
    live: bool | None = None,
    **options: Any,
) -> None:
    """Count the model calls of every supported library that the app imports, before or after this call.

    Telemetry goes to the app's providers, whenever it sets them. With none, it is exported as the standard OTEL_*
    variables say. An option left as None comes from its variable, such as OTEL_TOKENS_PRICES. A later call adds its
    options to the earlier ones.

    Args:
        tracer_provider: Used in place of the global one; likewise `meter_provider` and `logger_provider`.
        prices: Your own prices and context windows by model, or the path of a TOML file that holds them.
        tokenizer: Takes text and returns its tokens or their number; or its name, as "module:function".
        tool_categories: "file_reads", "command_output" or "tool_results", by the name of the tool.
        capture_content: "NO_CONTENT" (the default), "SPAN_ONLY", "EVENT_ONLY" or "SPAN_AND_EVENT".
        stream_usage: Ask for usage in OpenAI chat streams that do not. On by default.
        keep_anthropic_span: Keep the anthropic SDK's own model-call span in place of ours.
        save: A file to append every span to, as OTLP JSON lines, for `otel-tokens report`.
        live: Print a line to stderr after each call.

    Raises:
        ConfigurationError: An option, a variable or the price file cannot be used. Nothing has changed.
    """
    given = dict(locals())
    lifecycle.instrument({**given.pop("options"), **given})


def uninstrument() -> None:
    """Take back every patch, and close the exporters that we started."""
    lifecycle.uninstrument()


def flush() -> None:
    """Send what our own exporters hold, as before a serverless function is frozen. It happens by itself at exit."""
    lifecycle.flush()


def run(name: str = "", *, labels: Mapping[str, Any] | None = None, conversation_id: str | None = None) -> Run:
    """An agent's run: an `invoke_agent` span with the totals and findings of every call inside it."""
    from otel_tokens.runs import Run

    if not isinstance(name, str):
        raise TypeError('a run\'s name is a string; as a decorator, write @otel_tokens.run("name")')
    lifecycle.ensure()
    return Run(name, labels, conversation_id)


def budget(**options: Any) -> Budget:
    """Limits for every call inside it."""
    from otel_tokens.budgets.rules import Budget

    lifecycle.ensure()
    return Budget(**options)
