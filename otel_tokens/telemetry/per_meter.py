"""A meter keeps the first callbacks that it is given for a name, so the totals that they read belong to the meter."""

import weakref
from typing import Any, Self

from opentelemetry.metrics import Meter

from otel_tokens.runtime.guard import after_fork

_made: weakref.WeakValueDictionary[tuple[type, int], Any] = weakref.WeakValueDictionary()


class PerMeter:
    def __init__(self, meter: Meter) -> None:
        self._meter = meter  # Keeps its id from being used again.

    @classmethod
    def of(cls, meter: Meter) -> Self:
        found: Self = _made.get((cls, id(meter))) or _made.setdefault((cls, id(meter)), cls(meter))
        return found

    def start_from_zero(self) -> None:
        """In the child of a fork, whose parent reports what came before."""
        raise NotImplementedError


def _start_from_zero() -> None:
    for totals in list(_made.values()):
        totals.start_from_zero()


after_fork(_start_from_zero)
