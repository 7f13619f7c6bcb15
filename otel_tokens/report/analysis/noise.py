"""Whether two sets of runs differ by more than the same agent differs from itself."""

import math
from collections.abc import Sequence
from typing import NamedTuple

# Student's t for a two-sided 98% interval, by degrees of freedom. Costs are skewed, and a 95% interval would call
# identical agents different in more than 5% of trials.
_SMALL_T = (31.821, 6.965, 4.541, 3.747, 3.365, 3.143)
_NORMAL = 2.3263
_FEWEST_ORDERS = 40  # With fewer ways to deal the runs to two sides, chance alone separates them over 5% of the time.


class Unit(NamedTuple):
    """Runs that depend on each other, as those of one conversation do."""

    amount: float
    runs: int


class Interval(NamedTuple):
    """For the difference between the means of a run."""

    low: float
    high: float

    @property
    def beyond_noise(self) -> bool:
        return self.low > 0 or self.high < 0


def interval(before: Sequence[Unit], after: Sequence[Unit]) -> Interval | None:
    """Return None where there are too few runs to tell.

    The error is the larger of Welch's and the pooled one, since a small sample of a skewed cost tends to miss the tail.
    """
    n, m = len(before), len(after)
    if min(n, m) < 2 or math.comb(min(n + m, 100), min(n, m, 10)) < _FEWEST_ORDERS:
        return None
    (first, first_variance), (second, second_variance) = _mean_and_variance(before), _mean_and_variance(after)
    a, b = first_variance / n, second_variance / m
    pooled = ((n - 1) * first_variance + (m - 1) * second_variance) / (n + m - 2) * (1 / n + 1 / m)
    freedom = (a + b) ** 2 / (a * a / (n - 1) + b * b / (m - 1)) if a * a + b * b else n + m - 2
    rounding = 1e-12 * max(first, second)
    margin = _student_t(freedom) * math.sqrt(max(a + b, pooled)) + rounding
    return Interval(second - first - margin, second - first + margin)


def _mean_and_variance(units: Sequence[Unit]) -> tuple[float, float]:
    """Return the mean of a run, and the variance of a unit's contribution to it."""
    runs = sum(unit.runs for unit in units)
    mean, typical = math.fsum(unit.amount for unit in units) / runs, runs / len(units)
    return mean, math.fsum(((unit.amount - mean * unit.runs) / typical) ** 2 for unit in units) / (len(units) - 1)


def _student_t(freedom: float) -> float:
    """Return Student's t from the table, or past its end by the Cornish-Fisher expansion."""
    if freedom < len(_SMALL_T) + 1:
        return _SMALL_T[max(1, int(freedom)) - 1]
    z = _NORMAL
    return z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
