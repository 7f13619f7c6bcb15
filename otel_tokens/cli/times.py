"""Times as people type them."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86_400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86_400),
    **dict.fromkeys(("mo", "month", "months"), 30 * 86_400),
}
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_AMOUNT = r"(\d+(?:\.\d+)?) ?([a-z]+) ?"
_DATES = ("%Y-%m", "%Y-%m-%d", "%Y/%m/%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


def parse_time(typed: str, now: float) -> float:
    """Read a time as people type it. It is in UTC unless it names an offset, as the days of a report are."""
    text = re.sub(r" ?(utc|gmt)$", "", " ".join(typed.lower().replace(", ", " ").split()))
    with suppress(ValueError, OverflowError, OSError):
        moment = _moment(text, datetime.fromtimestamp(now, UTC))
        return (moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    order = "write a date with its year first, or " if re.match(r"\d\d?[./-]\d\d?[./-]\d", text) else ""
    raise ValueError(
        f"{typed!r} is not a time; {order}give one such as yesterday, 24h, 2027-01-31 or 2027-01-31T09:00Z"
    )


def _moment(text: str, now: datetime) -> datetime:
    if text == "now":
        return now
    if re.fullmatch(r"\d{10}(\.\d+)?", text):
        return datetime.fromtimestamp(float(text), UTC)
    if ago := re.fullmatch(rf"(?:-|now-|last )?((?:{_AMOUNT})+)(?:ago)?", text.removesuffix(" ago")):
        amounts = re.findall(_AMOUNT, ago[1])
        if all(unit in _UNITS for _, unit in amounts):
            return now - timedelta(seconds=sum(float(count) * _UNITS[unit] for count, unit in amounts))
    day, clock = re.fullmatch(r"(.*?)(?:(?:^| )(\d\d?:\d\d(?::\d\d)?))?", text).groups()  # type: ignore[union-attr]
    if date := _day(day or ("today" if clock else ""), now.replace(hour=0, minute=0, second=0, microsecond=0)):
        hour, minute, second, *_ = map(int, f"{clock or 0}:0:0".split(":"))
        return date.replace(hour=hour, minute=minute, second=second)
    return datetime.fromisoformat(re.sub(r" (?=[+-]\d)", "", text).upper())


def _day(text: str, today: datetime) -> datetime | None:
    if text in ("yesterday", "today", "tomorrow"):
        return today + timedelta(days=("yesterday", "today", "tomorrow").index(text) - 1)
    for number, weekday in enumerate(_WEEKDAYS):
        if text in (weekday, weekday[:3]):
            return today - timedelta(days=(today.weekday() - number) % 7)
        if text == f"last {weekday}":
            return today - timedelta(days=(today.weekday() - number) % 7 or 7)
    for pattern in _DATES:
        with suppress(ValueError):
            return datetime.strptime(text, pattern)
    return None
