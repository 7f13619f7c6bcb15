"""Which calls a report is about: those of a period, with certain labels."""

import math
from collections.abc import Mapping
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

    @property
    def period(self) -> str:
        ends = (("from", self.since), ("until", self.until))
        words = [f"{word} {clock_time(moment)}" for word, moment in ends if math.isfinite(moment)]
        return f"{' '.join(words)} UTC" if words else ""


EVERYTHING = Selection()


def clock_time(moment: float) -> str:
    """Write a moment in UTC, to the minute, or as a date where it starts a day."""
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M}".removesuffix(" 00:00")
