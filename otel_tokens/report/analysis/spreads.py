"""Counts and sums by the hash of an id, for a million calls. It works in shares, which take little memory.

An empty id hashes to 0, and is left out.
"""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from otel_tokens.model import PICO

_SHARE = 100_000  # Calls.


class Spread(NamedTuple):
    """What the runs, or the conversations, of a group cost, in dollars."""

    number: int
    mean: float
    median: float
    p95: float
    max: float


def count_distinct(ids: Sequence[Sequence[int]]) -> int:
    if (count := sum(map(len, ids)) // _SHARE) < 2:
        return len(set(chain.from_iterable(ids)) - {0})
    shares = [array("q") for _ in range(count)]
    for each in filter(None, chain.from_iterable(ids)):
        shares[each % count].append(each)
    return sum(len(set(share)) for share in shares)


def sums_by_id(ids: Sequence[Sequence[int]], amounts: Sequence[Sequence[float]]) -> Iterator[dict[int, float]]:
    """Take pieces of two columns. Yield the sums in shares, of which no two have an id in common."""
    calls = zip(chain.from_iterable(ids), chain.from_iterable(amounts), strict=True)
    shares: Iterable[Iterable[tuple[int, float]]] = [calls]
    if not any(map(any, ids)):
        return
    if (count := sum(map(len, ids)) // _SHARE) > 1:
        dealt = [(array("q"), array("d")) for _ in range(count)]
        for each, amount in calls:
            share_ids, share_amounts = dealt[each % count]
            share_ids.append(each)
            share_amounts.append(amount)
        shares = (zip(*share, strict=True) for share in dealt)
    for share in shares:
        sums: dict[int, float] = {}
        for each, amount in share:
            if each in sums:
                sums[each] += amount
            else:
                sums[each] = amount
        sums.pop(0, None)
        yield sums


def spread_of(shares: Iterable[dict[int, float]]) -> Spread | None:
    if not (ordered := sorted(chain.from_iterable(share.values() for share in shares))):
        return None
    count = len(ordered)
    median = (ordered[(count - 1) // 2] + ordered[count // 2]) / 2
    figures = sum(ordered) / count, median, ordered[-(-95 * count // 100) - 1], ordered[-1]
    return Spread(count, *(figure / PICO for figure in figures))
