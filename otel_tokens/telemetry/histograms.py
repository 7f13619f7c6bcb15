"""Records measurements in histograms, many at a time."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

from opentelemetry.context import Context
from opentelemetry.metrics import Meter

from otel_tokens.telemetry.series import Labels

_NO_TRACE = Context({"untraced": True})  # An empty one would stand for the current context.


class Histogram:
    def __init__(self, meter: Meter, name: str, unit: str, description: str, bounds: Sequence[float]) -> None:
        self.bounds = bounds
        self.instrument: Any = meter.create_histogram(
            name, unit, description, explicit_bucket_boundaries_advisory=bounds
        )


# The context is that of the measurement's span, if it was sampled.
Measurement = tuple[Histogram, float, Labels, Context | None]


def record(measurements: Sequence[Measurement]) -> None:
    """A bucket keeps only its last exemplar, so the others are not offered. That saves a fifth of the time."""
    last_in_bucket = {
        (histogram, id(labels), bisect_left(histogram.bounds, value)): place
        for place, (histogram, value, labels, context) in enumerate(measurements)
        if context
    }
    exemplars = set(last_in_bucket.values())
    for place, (histogram, value, labels, context) in enumerate(measurements):
        histogram.instrument.record(value, labels, context if place in exemplars else _NO_TRACE)
