"""Calendar periods in UTC."""

import calendar
import time

now = time.time
_SECONDS = {"minute": 60, "hour": 3600, "day": 86400}


def bounds(per: str, at: float) -> tuple[int, int]:
    """When the period that holds `at` starts and ends, in seconds since the epoch."""
    if per == "month":
        year, month = time.gmtime(at)[:2]
        start = calendar.timegm((year, month, 1, 0, 0, 0))
        return start, start + calendar.monthrange(year, month)[1] * _SECONDS["day"]
    start = int(at - at % _SECONDS[per])
    return start, start + _SECONDS[per]


def label(at: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%MZ", time.gmtime(at))
