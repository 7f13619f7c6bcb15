"""One of our spans, from its start to its end."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from opentelemetry.context import Context
from opentelemetry.trace import INVALID_SPAN, Span, SpanKind, StatusCode

from otel_tokens.runtime.guard import fault
from otel_tokens.telemetry import names

Attributes = dict[str, Any]
SCHEMA_URL = "https://opentelemetry.io/schemas/1.37.0"


class OpenSpan:
    """Holds the provider's span, and what `sinks` need of it whatever that provider samples or cuts short."""

    span: Span = INVALID_SPAN
    sinks: "Sequence[Callable[[OpenSpan], None]]" = ()
    on_end: "Callable[[OpenSpan, str, int], None] | None" = None  # Told the error's type and the time, even unsampled.
    failure = ""  # The type of an error that a framework reported, or turned into a result.
    end_time = 0
    _has_ended = False

    def __init__(self, name: str, parent: Context, attributes: Attributes, kind: SpanKind, start_time: int) -> None:
        self.name, self.attributes, self.kind, self.start_time = name, attributes, kind, start_time
        self.parent = self.context = parent  # `context` becomes the one in which the span is current.

    def is_recording(self) -> bool:
        return not self._has_ended and (bool(self.sinks) or self.span.is_recording())

    def end(self, attributes: Attributes, error: str = "", end_time: int | None = None) -> None:
        """Add the attributes and end the span, once. It raises nothing."""
        if self._has_ended:
            return
        self._has_ended = True
        if error := error or self.failure:
            attributes[names.ERROR_TYPE] = error
        if self.sinks:
            self.end_time = end_time = end_time or time.time_ns()
            self.attributes = self.attributes | attributes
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
            self.span.end(end_time)
            if self.on_end:
                self.on_end(self, error, end_time or time.time_ns())
        except Exception:
            fault("ending a span")


def no_span(context: Context) -> OpenSpan:
    return OpenSpan("", context, {}, SpanKind.INTERNAL, 0)
