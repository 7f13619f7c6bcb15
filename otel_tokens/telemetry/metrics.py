"""Metrics. A record costs far more than an addition, so our own are plain totals that are read at export."""

import operator
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from msgspec import Struct
from opentelemetry.metrics import CallbackOptions, Meter, Observation
from opentelemetry.trace import SpanContext

from otel_tokens.model import CATEGORIES, PICO, CallRecord, Usage
from otel_tokens.runtime.guard import LOCK, fault
from otel_tokens.telemetry import histograms, names
from otel_tokens.telemetry.durations import Durations, OperationDuration
from otel_tokens.telemetry.histograms import Histogram, Measurement
from otel_tokens.telemetry.per_meter import PerMeter
from otel_tokens.telemetry.series import Labels, Series, SeriesTable

_PEAK_SECONDS = 120  # How long the utilization gauge remembers a peak; longer than the default export interval.
_SECONDS = [0.01 * 2**n for n in range(14)]
_TOKENS = [4**n for n in range(14)]
_MAX_WAITING = 48  # Histogram records. Making so many takes under a millisecond.

Reader = Callable[[Series], Iterable[tuple[float, Labels]]]


class CallMeasurements(Struct, gc=False):
    """What the metrics need of one call."""

    opening: Labels
    agent: str
    labels: Mapping[str, str]
    label_keys: tuple[str, ...]  # Those of `labels` that go on metrics.
    ids: SpanContext | None  # Of its span, if that was sampled.
    seconds: float
    error: str
    first_chunk: float | None
    response_model: str
    billed: CallRecord | None
    reported: Usage | None  # What the reply itself said.
    is_final: bool  # Its output count was no longer running.


class Metrics(PerMeter):
    """Measurements wait until a reader collects, which runs our callbacks first, or until enough have piled up.

    No one can see them sooner, and several in a row cost less each, since the SDK's code is in the CPU's caches.
    """

    def __init__(self, meter: Meter) -> None:
        super().__init__(meter)
        self._series, self._uncounted = SeriesTable(), SeriesTable()
        self._waiting: deque[CallMeasurements | OperationDuration] = deque()
        self._waiting_records = 0
        self._operations = Durations(meter)
        self._duration = Histogram(
            meter, "gen_ai.client.operation.duration", "s", "GenAI operation duration.", _SECONDS
        )
        self._tokens = Histogram(
            meter, "gen_ai.client.token.usage", "{token}", "Input and output tokens used.", _TOKENS
        )
        self._first_chunk = Histogram(
            meter, "gen_ai.client.operation.time_to_first_chunk", "s", "Time until a stream's first chunk.", _SECONDS
        )
        for name, unit, description, read, width in _COUNTERS:
            observe = partial(self._observe, read, width, operator.add)
            meter.create_observable_counter(name, [observe], unit, description)
        meter.create_observable_counter(
            "otel_tokens.uncounted_calls",
            [self._observe_uncounted],
            "{call}",
            "Billed requests whose usage is unknown.",
        )
        meter.create_observable_gauge(
            "otel_tokens.context.utilization", [partial(self._observe, _peak, 1, max)], "1", "Fullest recent context."
        )

    def add(self, measured: CallMeasurements | OperationDuration) -> None:
        self._waiting.append(measured)
        self._waiting_records += 3 if type(measured) is CallMeasurements else 1
        if self._waiting_records >= _MAX_WAITING:
            self.record_waiting()

    def add_uncounted(self, name: str, agent: str, labels: Mapping[str, str], label_keys: tuple[str, ...]) -> None:
        series = self._uncounted.find({names.UNCOUNTED: name}, "", agent, _chosen(labels, label_keys))
        with LOCK:
            series.totals.calls += 1

    def start_from_zero(self) -> None:
        self._series, self._uncounted = SeriesTable(), SeriesTable()
        self._waiting.clear()

    def record_waiting(self) -> None:
        self._waiting_records = 0
        measurements: list[Measurement] = []
        for _ in range(len(self._waiting)):
            try:
                measured = self._waiting.popleft()
            except IndexError:  # Another thread has taken the rest.
                break
            try:
                if isinstance(measured, CallMeasurements):
                    self._count(measured, measurements.append)
                else:
                    measurements.append(self._operations.measurement(measured))
            except Exception:
                fault("recording metrics")
        histograms.record(measurements)

    def _count(self, call: CallMeasurements, measure: Callable[[Measurement], None]) -> None:
        """Add a call to the totals, and pass on what the histograms get of it."""
        chosen = _chosen(call.labels, call.label_keys) if call.label_keys else ()
        series = self._series.find(call.opening, call.response_model, call.agent, chosen)
        ids, turn, labels = call.ids, call.billed, series.histogram_labels
        measure((self._duration, call.seconds, labels | {names.ERROR_TYPE: call.error} if call.error else labels, ids))
        if turn is None or turn.pending:
            return
        if call.reported and call.reported.input_tokens:
            measure((self._tokens, turn.usage.input_tokens, series.input_labels, ids))
        if call.reported and call.is_final and turn.operation != "embeddings":
            measure((self._tokens, turn.usage.output_tokens, series.output_labels, ids))
        if call.first_chunk is not None:
            measure((self._first_chunk, call.first_chunk, labels, ids))
        with LOCK:
            series.totals.add(turn)
            if turn.window:
                fullness = turn.context_size / turn.window
                if fullness >= series.peak or turn.start - series.peak_time > _PEAK_SECONDS:
                    series.peak, series.peak_time = fullness, turn.start + turn.duration

    def _observe(
        self, read: Reader, width: int, combine: Callable[[float, float], float], options: CallbackOptions
    ) -> list[Observation]:
        """`width` is the most points that `read` gives for one series."""
        self.record_waiting()
        points: dict[tuple[tuple[str, Any], ...], float] = {}
        for series in self._series.all():
            with LOCK:
                values = list(read(series))
            shared = tuple(series.labels_within(width).items())
            for value, labels in values:
                key = (*shared, *labels.items())
                points[key] = combine(points[key], value) if key in points else value
        return [Observation(value, dict(key)) for key, value in points.items()]

    def _observe_uncounted(self, options: CallbackOptions) -> list[Observation]:
        return [Observation(series.totals.calls, series.labels_within(1)) for series in self._uncounted.all()]


def _chosen(labels: Mapping[str, str], keys: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    return tuple((key, labels[key]) for key in keys if key in labels)


def _cost(series: Series) -> Iterator[tuple[float, Labels]]:
    if series.totals.calls > series.totals.unpriced_calls:
        yield series.totals.known_cost / PICO, {}


def _calls(series: Series) -> Iterator[tuple[float, Labels]]:
    totals = series.totals
    yield totals.calls - totals.estimated_calls, {names.SOURCE: "reported"}
    yield totals.estimated_calls, {names.SOURCE: "estimated"}


def _tokens(series: Series) -> Iterator[tuple[float, Labels]]:
    for kind in ("input", "output", "cache_read", "cache_write", "reasoning"):
        yield getattr(series.totals.usage, f"{kind}_tokens"), {"otel_tokens.token.type": kind}


def _categories(series: Series) -> Iterator[tuple[float, Labels]]:
    for category, tokens in series.totals.categories.items():
        yield tokens, {"otel_tokens.context.category": category}


def _peak(series: Series) -> Iterator[tuple[float, Labels]]:
    if series.peak_time:
        yield series.peak if time.time() - series.peak_time <= _PEAK_SECONDS else 0.0, {}


_COUNTERS: tuple[tuple[str, str, str, Reader, int], ...] = (
    ("otel_tokens.cost", "{USD}", "Cost of the calls that have a price.", _cost, 1),
    ("otel_tokens.calls", "{call}", "Billed calls, by whether their usage was reported in full.", _calls, 2),
    ("otel_tokens.tokens", "{token}", "Tokens, reported or else estimated.", _tokens, 5),
    ("otel_tokens.context.tokens", "{token}", "Input tokens by context category.", _categories, len(CATEGORIES)),
)
