"""The functions that users call."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from otel_tokens.runtime.sandboxes import outside_sandbox
from otel_tokens.startup import lifecycle

if TYPE_CHECKING:
    from decimal import Decimal

    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

    from otel_tokens.model import BudgetEvent
    from otel_tokens.scope.budget import Budget
    from otel_tokens.scope.carrying import Resumed
    from otel_tokens.scope.run import Run


def instrument(
    *,
    tracer_provider: TracerProvider | None = None,
    meter_provider: MeterProvider | None = None,
    logger_provider: Any = None,
    prices: str | os.PathLike[str] | Mapping[str, Mapping[str, Any]] | None = None,
    tokenizer: Callable[[str], Any] | str | None = None,
    tool_categories: Mapping[str, str] | None = None,
    capture_content: str | None = None,
    app_packages: Sequence[str] | str | None = None,
    stream_usage: bool | None = None,
    keep_anthropic_span: bool | None = None,
    save: str | os.PathLike[str] | None = None,
    live: bool | None = None,
    labels: Mapping[str, Any] | None = None,
    baggage_labels: Sequence[str] | str | None = None,
    metric_labels: Sequence[str] | str | None = None,
    budget_scope: str | None = None,
    budget_tokens: int | None = None,
    budget_input_tokens: int | None = None,
    budget_output_tokens: int | None = None,
    budget_usd: float | Decimal | None = None,
    budget_calls: int | None = None,
    budget_call_input_tokens: int | None = None,
    budget_name: str | None = None,
    budget_key: object = None,
    budget_per: str | None = None,
    budget_store: str | None = None,
    budget_warn_at: float | None = None,
    budget_action: str | None = None,
    budget_strict: bool | None = None,
    budget_wait: float | None = None,
    budget_repeats: int | None = None,
    budget_ttl: int | None = None,
    budget_on_store_error: str | None = None,
    budget_on_event: Callable[[BudgetEvent], object] | str | None = None,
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
        app_packages: Installed packages whose spans our exporter sends whole, as it does the app's own.
        stream_usage: Ask for usage in OpenAI chat streams that do not. On by default.
        keep_anthropic_span: Keep the anthropic SDK's own model-call span in place of ours.
        save: A file to append every span to, as OTLP JSON lines, for `otel-tokens report`.
        live: Print a line to stderr after each call.
        labels: Labels for every call and run of the process, such as its release.
        baggage_labels: The keys of the OpenTelemetry baggage that become labels.
        metric_labels: The keys of the labels that metrics carry. Spans carry them all.
        budget_scope: What the other `budget_*` options limit: the "process" (the default), or each top-level "run".
            They are the arguments of `budget()`.

    Raises:
        ConfigurationError: An option, a variable or the price file cannot be used. Nothing has changed.
    """
    lifecycle.instrument(locals())


def uninstrument() -> None:
    """Take back every patch, and close the exporters that we started."""
    lifecycle.uninstrument()


def flush() -> None:
    """Send what our own exporters hold, as before a serverless function is frozen. It happens by itself at exit."""
    lifecycle.flush()


def run(name: str = "", *, labels: Mapping[str, Any] | None = None, conversation_id: str | None = None) -> Run:
    """An agent's run: an `invoke_agent` span with the totals and findings of every call inside it."""
    if not isinstance(name, str):
        raise TypeError('a run\'s name is a string; as a decorator, write @otel_tokens.run("name")')
    with outside_sandbox():
        from otel_tokens.scope.run import Run

        lifecycle.ensure()
        return Run(name, labels, conversation_id)


def budget(
    *,
    tokens: int | None = None,
    input_tokens: int | None = None,
    output_tokens: int | None = None,
    usd: float | Decimal | None = None,
    calls: int | None = None,
    call_input_tokens: int | None = None,
    repeats: int | None = None,
    name: str = "budget",
    key: object = None,
    per: str | None = None,
    ttl: int | None = None,
    store: str | None = None,
    warn_at: float | None = 0.8,
    action: str = "block",
    strict: bool = True,
    wait: float = 60,
    on_store_error: str = "block",
    on_event: Callable[[BudgetEvent], object] | None = None,
) -> Budget:
    """Limits for every model call inside it. A call that does not fit raises BudgetExceeded before it is sent.

    Args:
        tokens: Input and output together; `input_tokens`, `output_tokens`, `usd` and `calls` are further limits.
        call_input_tokens: The most input that any one call may have.
        repeats: Stop when the same tool call has had the same result this many times in a row.
        name: What telemetry and messages call it.
        key: Whose budget it is, such as a tenant's id. Equal name, key, period and store make one shared budget.
        per: "minute", "hour", "day", "week" or "month", for a budget that starts afresh.
        ttl: Forget a shared budget without a period this many seconds after its last call.
        store: A redis:// or sqlite:/// URL, to share it between processes.
        warn_at: The share of a limit at which it warns; None for no warning.
        action: "block", or "warn" to report a breach and let the call through.
        strict: Hold each call's worst case, and cap its reply if that does not fit. False neither caps nor waits.
        wait: The most seconds that a call waits for room that other calls hold.
        on_store_error: "block" or "allow" calls while the store is down.
        on_event: Called with each warning and breach.
    """
    options = dict(locals())
    with outside_sandbox():
        from otel_tokens.scope.budget import Budget

        lifecycle.ensure()
        return Budget(**options)


def section(name: str, text: str) -> str:
    """Name a part of a prompt, and return its text unchanged. Each call that holds the text reports its tokens."""
    with outside_sandbox():
        from otel_tokens.conversations import sections

    if isinstance(text, str):
        sections.remember(str(name), text)
    return text


def carrier() -> dict[str, str]:
    """Return the current trace, run, labels and shared budgets, to send with a job or as HTTP headers.

    It never holds a store's URL.
    """
    with outside_sandbox():
        from otel_tokens.scope.carrying import make_carrier

        return make_carrier()


def resume(carrier: Mapping[str, str] | None, *, store: str | None = None) -> Resumed:
    """Go on, inside a block, with the trace, run, labels and shared budgets of a `carrier()` that you trust.

    Args:
        carrier: What `carrier()` returned, or headers that hold it. With None or no such headers, nothing is resumed.
        store: The URL of the budgets' store. The default is the `budget_store` option.

    Raises:
        ConfigurationError: The carrier is damaged, or has a stored budget and no store is given.
    """
    with outside_sandbox():
        from otel_tokens.scope.carrying import Resumed

        lifecycle.ensure()
        return Resumed(carrier, store)
