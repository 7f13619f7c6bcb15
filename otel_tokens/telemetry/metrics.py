"""Metrics. A record costs far more than an addition, so our own are plain totals that are read at export."""

import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from opentelemetry.context import Context
from opentelemetry.metrics import CallbackOptions, Meter, Observation

from otel_tokens.guard import LOCK, after_fork
from otel_tokens.model import PICO, Totals, Turn
from otel_tokens.telemetry import names

MAX_SERIES = 200  # Combinations of provider, model, server and agent. Later ones are counted under "other".
_PEAK_SECONDS = 120  # How long the utilization gauge remembers a peak; longer than the default export interval.
_SECONDS = [0.01 * 2**n for n in range(14)]
_TOKENS = [4**n for n in range(14)]

Labels = dict[str, Any]


class Series:
    __slots__ = ("labels", "input_labels", "output_labels", "own_labels", "totals", "peak", "peak_time")

    def __init__(self, labels: Labels, agent: str) -> None:
        self.labels = labels
        self.input_labels = labels | {"gen_ai.token.type": "input"}
        self.output_labels = labels | {"gen_ai.token.type": "output"}
        self.own_labels = labels | {names.AGENT_NAME: agent} if agent else labels
        self.totals = Totals()
        self.peak = self.peak_time = 0.0


# A meter keeps the first callbacks that it is given for a name, so the totals belong to the meter.
_series_by_meter: weakref.WeakKeyDictionary[Meter, dict[tuple[Any, ...], Series]] = weakref.WeakKeyDictionary()


def _start_from_zero() -> None:
    for series in _series_by_meter.values():
        series.clear()


after_fork(_start_from_zero)


class Metrics:
    def __init__(self, meter: Meter) -> None:
        def histogram(name: str, unit: str, description: str, bounds: Any) -> Any:
            return meter.create_histogram(name, unit, description, explicit_bucket_boundaries_advisory=bounds)

        self._duration = histogram("gen_ai.client.operation.duration", "s", "GenAI operation duration.", _SECONDS)
        self._tokens = histogram("gen_ai.client.token.usage", "{token}", "Input and output tokens used.", _TOKENS)
        self._first_chunk = histogram(
            "gen_ai.client.operation.time_to_first_chunk", "s", "Time until a stream's first chunk.", _SECONDS
        )
        is_new = meter not in _series_by_meter
        self._series = _series_by_meter.setdefault(meter, {})
        if is_new:
            for name, unit, description, read in _COUNTERS:
                meter.create_observable_counter(name, [_observer(self._series, read)], unit, description)
            meter.create_observable_gauge(
                "otel_tokens.context.utilization", [_observer(self._series, _peak)], "1", "Fullest recent context."
            )

    def series(self, opening: Labels, response_model: str, agent: str) -> Series:
        key = (*opening.values(), response_model, agent)
        if (series := self._series.get(key)) is None:
            labels = opening | {names.RESPONSE_MODEL: response_model} if response_model else dict(opening)
            if len(self._series) >= MAX_SERIES:
                key, agent = (opening[names.OPERATION],), ""
                labels = {names.OPERATION: key[0], names.PROVIDER: "other", names.REQUEST_MODEL: "other"}
            series = self._series.setdefault(key, Series(labels, agent))
        return series

    def record_duration(self, series: Series, context: Context, seconds: float, error: str) -> None:
        self._duration.record(seconds, series.labels | {names.ERROR_TYPE: error} if error else series.labels, context)

    def record_turn(
        self, series: Series, context: Context, turn: Turn, reported: tuple[bool, bool], first_chunk: float | None
    ) -> None:
        usage = turn.usage
        if reported[0]:
            self._tokens.record(usage.input_tokens, series.input_labels, context)
        if reported[1]:
            self._tokens.record(usage.output_tokens, series.output_labels, context)
        if first_chunk is not None:
            self._first_chunk.record(first_chunk, series.labels, context)
        with LOCK:
            series.totals.add(turn)
            if turn.window:
                fullness = turn.context_size / turn.window
                if fullness >= series.peak or turn.start - series.peak_time > _PEAK_SECONDS:
                    series.peak, series.peak_time = fullness, turn.start + turn.duration


Reader = Callable[[Series], Iterable[tuple[float, Labels]]]


def _observer(table: dict[tuple[Any, ...], Series], read: Reader) -> Callable[[CallbackOptions], list[Observation]]:
    def observe(options: CallbackOptions) -> list[Observation]:
        with LOCK:
            return [
                Observation(value, series.own_labels | labels)
                for series in list(table.values())
                for value, labels in read(series)
            ]

    return observe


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
