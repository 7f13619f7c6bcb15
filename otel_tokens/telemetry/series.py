"""Keeps the number of a metric's series bounded, while their sum stays the whole bill."""

from typing import Any

from otel_tokens.model import Totals
from otel_tokens.runtime.guard import LOCK
from otel_tokens.telemetry import names
from otel_tokens.telemetry.record import encodable_attributes

MAX_SERIES = 200  # Combinations of provider, model, server and agent. Later ones are counted under "other".
MAX_LABELLED_POINTS = 1500  # What the app's labels may add to one metric. Later values are counted as OVERFLOW.
OVERFLOW = "_OTHER"  # As the semantic conventions spell it; an app may well have a feature called "other".
_HISTOGRAM_WIDTH = 15  # A backend keeps each bucket as a series.

Labels = dict[str, Any]
Chosen = tuple[tuple[str, str], ...]  # The app's labels that go on metrics.


class Series:
    """The totals of one combination of model, agent and labels. `rank` counts the labelled ones that came before."""

    __slots__ = (
        *("histogram_labels", "input_labels", "output_labels", "totals", "peak", "peak_time"),
        *("_own", "_overflowed", "_rank"),
    )

    def __init__(self, base: Labels, agent: str, chosen: Chosen, rank: int) -> None:
        self._rank = rank
        own = {names.RUN_LABEL + key: value for key, value in chosen}
        overflowed = dict.fromkeys(own, OVERFLOW)
        self.histogram_labels = base | (own if self._fits(_HISTOGRAM_WIDTH) else overflowed)
        self.input_labels = self.histogram_labels | {"gen_ai.token.type": "input"}
        self.output_labels = self.histogram_labels | {"gen_ai.token.type": "output"}
        base = base | {names.AGENT_NAME: agent} if agent else base
        self._own, self._overflowed = base | own, base | overflowed
        self.totals = Totals()
        self.peak = self.peak_time = 0.0

    def _fits(self, width: int) -> bool:
        return self._rank < MAX_LABELLED_POINTS // width

    def labels_within(self, width: int) -> Labels:
        """Return its attributes on a metric that has `width` points for each series, and so room for fewer series."""
        return self._own if self._fits(width) else self._overflowed


class SeriesTable:
    """A series is never dropped or renamed, so every counter only rises."""

    def __init__(self) -> None:
        self._series: dict[tuple[Any, ...], Series] = {}
        self._unlabelled: set[tuple[Any, ...]] = set()  # Their keys, without the app's labels.
        self._labelled = 0

    def all(self) -> list[Series]:
        with LOCK:
            return list(self._series.values())

    def find(self, opening: Labels, response_model: str, agent: str, chosen: Chosen) -> Series:
        key = (*opening.values(), response_model, agent)
        if series := self._series.get((key, chosen)):
            return series
        base = encodable_attributes(opening | {names.RESPONSE_MODEL: response_model} if response_model else opening)
        with LOCK:
            if key not in self._unlabelled and len(self._unlabelled) >= MAX_SERIES:
                base, agent = _other(opening), ""
                key = tuple(base.values())
            self._unlabelled.add(key)
            if self._labelled >= MAX_LABELLED_POINTS and (key, chosen) not in self._series:
                chosen = tuple((name, OVERFLOW) for name, _ in chosen)
            if (key, chosen) not in self._series:
                self._series[key, chosen] = Series(base, agent, chosen, self._labelled)
                self._labelled += bool(chosen)
            return self._series[key, chosen]


def _other(opening: Labels) -> Labels:
    if names.OPERATION not in opening:
        return dict.fromkeys(opening, "other")
    return {names.OPERATION: opening[names.OPERATION], names.PROVIDER: "other", names.REQUEST_MODEL: "other"}
