"""Metrics. A record costs far more than an addition, so our own are plain totals that are read at export."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from opentelemetry.context import Context
from opentelemetry.metrics import CallbackOptions, Meter, Observation

from otel_tokens.model import PICO, CallRecord, Totals
from otel_tokens.runtime.guard import LOCK, fault
from otel_tokens.telemetry import names
from otel_tokens.telemetry.per_meter import PerMeter

MAX_SERIES = 200  # Combinations of provider, model, server and agent. Later ones are counted under "other".
_PEAK_SECONDS = 120  # How long the utilization gauge remembers a peak; longer than the default export interval.
_SECONDS = [0.01 * 2**n for n in range(14)]
_TOKENS = [4**n for n in range(14)]
_BATCH_CALLS, _BATCH_SECONDS = 25, 1.0

Labels = dict[str, Any]


class CallMeasurements(NamedTuple):
    """What the metrics need of one call."""

    opening: Labels
    response_model: str
    agent: str
    context: Context
    seconds: float
    error: str
    first_chunk: float | None
    billed: CallRecord | None
    input_reported: bool
    output_reported: bool


class Series:
    __slots__ = ("labels", "input_labels", "output_labels", "own_labels", "totals", "peak", "peak_time")

    def __init__(self, labels: Labels, agent: str) -> None:
        self.labels = labels
        self.input_labels = labels | {"gen_ai.token.type": "input"}
        self.output_labels = labels | {"gen_ai.token.type": "output"}
        self.own_labels = labels | {names.AGENT_NAME: agent} if agent else labels
        self.totals = Totals()
        self.peak = self.peak_time = 0.0


Reader = Callable[[Series], Iterable[tuple[float, Labels]]]


class Metrics(PerMeter):
    """Calls that come fast are recorded in batches, which runs the SDK's code from warm CPU caches.

    Those still waiting are recorded when a reader collects, since it runs our callbacks first.
    """

    def __init__(self, meter: Meter) -> None:
        def histogram(name: str, unit: str, description: str, bounds: Any) -> Any:
            return meter.create_histogram(name, unit, description, explicit_bucket_boundaries_advisory=bounds)

        super().__init__(meter)
        self._series: dict[tuple[Any, ...], Series] = {}
        self._waiting: deque[CallMeasurements] = deque()
        self._due = 0.0
        self._duration = histogram("gen_ai.client.operation.duration", "s", "GenAI operation duration.", _SECONDS)
        self._tokens = histogram("gen_ai.client.token.usage", "{token}", "Input and output tokens used.", _TOKENS)
        self._first_chunk = histogram(
            "gen_ai.client.operation.time_to_first_chunk", "s", "Time until a stream's first chunk.", _SECONDS
        )
        for name, unit, description, read in _COUNTERS:
            meter.create_observable_counter(name, [partial(self._observe, read)], unit, description)
        meter.create_observable_gauge(
            "otel_tokens.context.utilization", [partial(self._observe, _peak)], "1", "Fullest recent context."
        )

    def add(self, call: CallMeasurements, now: float) -> None:
        self._waiting.append(call)
        if len(self._waiting) >= _BATCH_CALLS or now >= self._due:
            self._due = now + _BATCH_SECONDS
            self._record_waiting()

    def start_from_zero(self) -> None:
        self._series.clear()
        self._waiting.clear()

    def _record_waiting(self) -> None:
        for _ in range(len(self._waiting)):
            try:
                call = self._waiting.popleft()
            except IndexError:  # Another thread has taken the rest.
                return
            try:
                self._record(call)
            except Exception:
                fault("recording metrics")

    def _record(self, call: CallMeasurements) -> None:
        opening, model, agent, context, seconds, error, first_chunk, turn, has_input, has_output = call
        series = self._series.get((*opening.values(), model, agent)) or self._new_series(opening, model, agent)
        self._duration.record(seconds, series.labels | {names.ERROR_TYPE: error} if error else series.labels, context)
        if turn is None:
            return
        if has_input:
            self._tokens.record(turn.usage.input_tokens, series.input_labels, context)
        if has_output:
            self._tokens.record(turn.usage.output_tokens, series.output_labels, context)
        if first_chunk is not None:
            self._first_chunk.record(first_chunk, series.labels, context)
        with LOCK:
            series.totals.add(turn)
            if turn.window:
                fullness = turn.context_size / turn.window
                if fullness >= series.peak or turn.start - series.peak_time > _PEAK_SECONDS:
                    series.peak, series.peak_time = fullness, turn.start + turn.duration

    def _new_series(self, opening: Labels, response_model: str, agent: str) -> Series:
        key = (*opening.values(), response_model, agent)
        labels = opening | {names.RESPONSE_MODEL: response_model} if response_model else dict(opening)
        if len(self._series) >= MAX_SERIES:
            key, agent = (opening[names.OPERATION],), ""
            labels = {names.OPERATION: key[0], names.PROVIDER: "other", names.REQUEST_MODEL: "other"}
        return self._series.setdefault(key, Series(labels, agent))

    def _observe(self, read: Reader, options: CallbackOptions) -> list[Observation]:
        self._record_waiting()
        with LOCK:
            return [
                Observation(value, series.own_labels | labels)
                for series in list(self._series.values())
                for value, labels in read(series)
            ]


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


_COUNTERS: tuple[tuple[str, str, str, Reader], ...] = (
    ("otel_tokens.cost", "{USD}", "Cost of the calls that have a price.", _cost),
    ("otel_tokens.calls", "{call}", "Billed calls, by whether their usage was reported in full.", _calls),
    ("otel_tokens.tokens", "{token}", "Tokens, reported or else estimated.", _tokens),
    ("otel_tokens.context.tokens", "{token}", "Input tokens by context category.", _categories),
)
