"""A copy of each of our spans for the save file and the live lines, whatever the provider samples or cuts short."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from otel_tokens import __version__
from otel_tokens.guard import fault
from otel_tokens.telemetry import names
from otel_tokens.telemetry.export.resource import resource

_SCOPE = InstrumentationScope(names.SCOPE, __version__)


class CopiedSpan(trace.Span):
    """Stands in for the provider's span, and passes everything on to it."""

    def __init__(
        self,
        span: trace.Span,
        sinks: Sequence[Callable[[ReadableSpan], None]],
        name: str,
        context: Context,
        kind: trace.SpanKind,
        attributes: Mapping[str, Any],
        start_time: int | None,
    ) -> None:
        self._span = span
        parent, own = trace.get_current_span(context).get_span_context(), span.get_span_context()
        if not own.is_valid or own.span_id == parent.span_id:  # Nothing is tracing, so nothing made ids.
            flags = parent.trace_flags if parent.is_valid else trace.TraceFlags(trace.TraceFlags.SAMPLED)
            own = trace.SpanContext(parent.trace_id or _random(16), _random(8), False, flags, parent.trace_state)
        self._sinks = sinks
        self._open = [True]
        self._fields: dict[str, Any] = {
            "name": name,
            "context": own,
            "parent": parent if parent.is_valid else None,
            "kind": kind,
            "attributes": dict(attributes),
            "start_time": start_time or time.time_ns(),
        }

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The app's span processors expect the SDK's type. Never NonRecordingSpan, which idle tracers reuse and end."""
        return CopiedSpan if isinstance(self._span, trace.NonRecordingSpan) else type(self._span)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_span"), name)

    def add_event(self, *args: Any, **kwargs: Any) -> None:
        self._span.add_event(*args, **kwargs)

    def add_link(self, *args: Any, **kwargs: Any) -> None:
        self._span.add_link(*args, **kwargs)

    def record_exception(self, *args: Any, **kwargs: Any) -> None:
        self._span.record_exception(*args, **kwargs)

    def get_span_context(self) -> Any:
        return self._fields["context"]

    def is_recording(self) -> bool:
        return bool(self._open)

    def set_attribute(self, key: str, value: Any) -> None:
        self.set_attributes({key: value})

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        self._fields["attributes"].update(attributes)
        self._span.set_attributes(attributes)

    def update_name(self, name: str) -> None:
        self._fields["name"] = name
        self._span.update_name(name)

    def set_status(self, status: trace.Status | trace.StatusCode, description: str | None = None) -> None:
        self._fields["status"] = status if isinstance(status, trace.Status) else trace.Status(status)
        self._span.set_status(status, description)

    def end(self, end_time: int | None = None) -> None:
        try:
            self._open.pop()
        except IndexError:
            return
        end_time = end_time or time.time_ns()
        try:
            copy = ReadableSpan(**self._fields, end_time=end_time, resource=resource(), instrumentation_scope=_SCOPE)
            for sink in self._sinks:
                sink(copy)
        except Exception:
            fault("saving a span")
        self._span.end(end_time)


def _random(size: int) -> int:
    return int.from_bytes(os.urandom(size))  # The app may have seeded `random`, alike in every process.
