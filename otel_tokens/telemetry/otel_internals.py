"""All that we use of OpenTelemetry's private names, each where it has no public way. It imports OpenTelemetry late."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any


def is_suppressed(context: Mapping[str, object]) -> bool:
    return bool(context.get(_suppression_key()) or context.get("suppress_instrumentation"))


@cache
def _suppression_key() -> str:
    from opentelemetry.context import _SUPPRESS_INSTRUMENTATION_KEY

    return _SUPPRESS_INSTRUMENTATION_KEY


def logs_api() -> Any:
    try:
        from opentelemetry import logs
    except ImportError:  # Public since opentelemetry-api 1.46.
        from opentelemetry import _logs as logs  # type: ignore[no-redef]
    return logs


def lend_tracers(trace: Any, tracer_for: Callable[[str], Any]) -> Callable[[], None]:
    """Have each tracer that waits for a global provider use `tracer_for(its name)` meanwhile. Return the undoing."""
    original = trace.ProxyTracer._tracer

    def tracer(proxy: Any) -> Any:
        theirs = original.fget(proxy)
        name = getattr(proxy, "_instrumenting_module_name", "unknown")
        return (isinstance(theirs, trace.NoOpTracer) and tracer_for(name)) or theirs

    trace.ProxyTracer._tracer = property(tracer)
    return lambda: setattr(trace.ProxyTracer, "_tracer", original)


def span_processors_of(provider: Any) -> Sequence[object]:
    """A provider that we cannot look into stands for its own processor."""
    return getattr(getattr(provider, "_active_span_processor", None), "_span_processors", (provider,))


def endpoint_of(exporter: object) -> object:
    return getattr(exporter, "_endpoint", None)


def overhear_grpc(exporter: Any, on_answer: Callable[[Any], None]) -> Any:
    """Have a gRPC exporter pass each answer of the server's to `on_answer`. Return the exporter."""
    if stub := getattr(exporter, "_client", None):
        export = stub.Export
        stub.Export = lambda *args, **kwargs: on_answer(export(*args, **kwargs))
    return exporter


def watch_contexts(extend: Callable[[Any, Any], Any]) -> Callable[[], None]:
    """Pass each context that a span is put in through `extend(span, context)`. Return the undoing.

    Libraries import `use_span` and `set_span_in_context` by name, so the patch is on what those two call.
    """
    from opentelemetry import context
    from opentelemetry.trace import propagation

    original, span_key = context.set_value, propagation._SPAN_KEY

    def set_value(key: str, value: object, context: Any = None) -> Any:
        changed = original(key, value, context)
        return extend(value, changed) if key == span_key else changed

    def use(function: object) -> None:
        vars(context)["set_value"] = vars(propagation)["set_value"] = function

    use(set_value)
    return lambda: use(original)


def scope_name_of(tracer: object) -> str:
    return getattr(getattr(tracer, "_instrumentation_scope", None), "name", None) or ""
