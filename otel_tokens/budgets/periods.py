"""Calendar periods in UTC. A week starts on Monday."""

import time
from datetime import UTC, datetime

now = time.time
_SECONDS = {"minute": 60, "hour": 3600, "day": 86400, "week": 7 * 86400}
KINDS = (*_SECONDS, "month")
_A_MONDAY = 4 * 86400  # The epoch was a Thursday.


def bounds(per: str, at: float) -> tuple[int, int]:
    """Return when the period that holds `at` starts and ends, in seconds since the epoch."""
    if per == "month":
        year, month = time.gmtime(at)[:2]
        first = datetime(year, month, 1, tzinfo=UTC)
        following = first.replace(year=year + month // 12, month=month % 12 + 1)
        return int(first.timestamp()), int(following.timestamp())
    start = int(at - (at - _A_MONDAY) % _SECONDS[per])
    return start, start + _SECONDS[per]


def label(at: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%MZ", time.gmtime(at))
