"""Which calls a report is about: those of a period, with certain labels."""

import math
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from otel_tokens.model import EMPTY


class Selection(NamedTuple):
    since: float = -math.inf
    until: float = math.inf  # The first moment that is left out.
    labels: Mapping[str, str] = EMPTY

    def has_labels(self, labels: Mapping[str, str]) -> bool:
        return all(labels.get(key) == value for key, value in self.labels.items())

    def holds(self, start: float, labels: Mapping[str, str]) -> bool:
        return self.since <= start < self.until and self.has_labels(labels)

    def may_hold(self, start: float, end: float, labels: Iterable[tuple[str, str]]) -> bool:
        """Judge a span by itself. One that lacks a label may yet inherit it from its run."""
        if not (self.since <= end and start < self.until):
            return False
        return all(self.labels.get(key, value) == value for key, value in labels)

    @property
    def period(self) -> str:
        ends = (("from", self.since), ("until", self.until))
        words = [f"{word} {clock_time(moment)}" for word, moment in ends if math.isfinite(moment)]
        return f"{' '.join(words)} UTC" if words else ""


EVERYTHING = Selection()


class Detail(NamedTuple):
    """How much of a selection is read in full. Past either figure, calls are condensed."""

    calls: float = math.inf
    blocks: float = math.inf  # A first call lists each of its tools, and time and memory go with the blocks.


EVERY_CALL = Detail()


def clock_time(moment: float) -> str:
    """Write a moment in UTC, to the minute, or as a date where it starts a day."""
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M}".removesuffix(" 00:00")
