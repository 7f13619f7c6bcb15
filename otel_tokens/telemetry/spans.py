"""One of our spans, from its start to its end."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct
from opentelemetry.context import Context
from opentelemetry.trace import INVALID_SPAN, Span, SpanContext, SpanKind, StatusCode

from otel_tokens.runtime.guard import fault
from otel_tokens.telemetry import names
from otel_tokens.telemetry.late_attributes import LateAttributes
from otel_tokens.telemetry.record import encodable_attributes

Attributes = dict[str, Any]
SCHEMA_URL = "https://opentelemetry.io/schemas/1.37.0"


class OpenSpan(Struct, eq=False, weakref=True):
    """Holds the provider's span, and what `sinks` need of it whatever that provider samples or cuts short."""

    name: str
    parent: Context
    context: Context  # The one in which the span is current.
    attributes: Attributes
    kind: SpanKind = SpanKind.INTERNAL
    start_time: int = 0
    span: Span = INVALID_SPAN
    sampled_as: SpanContext | None = None  # Its ids, if the provider recorded it when it started.
    on_end: "Callable[[OpenSpan, str, int], None] | None" = None  # Told the error's type and the time, even unsampled.
    is_suppressed: bool = False
    sinks: "Sequence[Callable[[OpenSpan], None]]" = ()
    failure: str = ""  # The type of an error that a framework reported, or turned into a result.
    end_time: int = 0
    late: LateAttributes | None = None
    _has_ended: bool = False

    def is_recording(self) -> bool:
        return not self._has_ended and (bool(self.sinks) or self.span.is_recording())

    def end(
        self, attributes: Attributes, error: str = "", end_time: int | None = None, late: LateAttributes | None = None
    ) -> None:
        """Add the attributes and end the span, once. It raises nothing."""
        if self._has_ended:
            return
        self._has_ended = True
        if error := error or self.failure:
            attributes[names.ERROR_TYPE] = error
        attributes = attributes and encodable_attributes(attributes)
        if self.sinks:
            self.end_time = end_time = end_time or time.time_ns()
            self.attributes, self.late = self.attributes | attributes, late
            try:
                for sink in self.sinks:
                    sink(self)
            except Exception:
                fault("saving a span")
        try:
            if error:
                self.span.set_status(StatusCode.ERROR)
            if attributes:
                self.span.set_attributes(attributes)
            if late:
                late.set_on(self.span)
            self.span.end(end_time)
            if self.on_end:
                self.on_end(self, error, end_time or time.time_ns())
        except Exception:
            fault("ending a span")


def no_span(context: Context) -> OpenSpan:
    return OpenSpan("", context, context, {})
