"""Records measurements in histograms, many at a time."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

from opentelemetry.context import Context
from opentelemetry.metrics import Meter
from opentelemetry.trace import NonRecordingSpan, SpanContext, set_span_in_context

from otel_tokens.runtime.guard import fault
from otel_tokens.telemetry.series import Labels

_NO_TRACE = Context({"untraced": True})  # An empty one would stand for the current context.


class Histogram:
    def __init__(self, meter: Meter, name: str, unit: str, description: str, bounds: Sequence[float]) -> None:
        self.bounds = bounds
        self.instrument: Any = meter.create_histogram(
            name, unit, description, explicit_bucket_boundaries_advisory=bounds
        )


# The ids are those of the measurement's span, if it was sampled. The span itself is not kept waiting.
Measurement = tuple[Histogram, float, Labels, SpanContext | None]


def record(measurements: Sequence[Measurement]) -> None:
    """A bucket keeps only its last exemplar, so the others are not offered. That saves a fifth of the time."""
    last_in_bucket = {
        (histogram, id(labels), bisect_left(histogram.bounds, value)): (place, ids)
        for place, (histogram, value, labels, ids) in enumerate(measurements)
        if ids
    }
    contexts = {place: set_span_in_context(NonRecordingSpan(ids), _NO_TRACE) for place, ids in last_in_bucket.values()}
    for place, (histogram, value, labels, _) in enumerate(measurements):
        try:
            histogram.instrument.record(value, labels, contexts.get(place, _NO_TRACE))
        except Exception:
            fault("recording metrics")
