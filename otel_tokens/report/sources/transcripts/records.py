"""The lines of a session log, whichever tool wrote it."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any

from otel_tokens.formats.values import mapping
from otel_tokens.model import Json
from otel_tokens.report.recording import SourceError

_LONGEST_WAIT = 120  # Seconds from a request to the first line of its reply.


def sent_at(ready: float, replied: float) -> float:
    """Return when a call was sent, which no log says. It may be long after its input was ready, as after a sleep."""
    return max(min(ready or replied, replied), replied - _LONGEST_WAIT)


class BadRecord(ValueError):
    """The cause; the file and the line are added to it."""


def first_record(value: Any) -> Json:
    return mapping(value[0] if isinstance(value, list) and value else value)


def feed(values: Iterable[tuple[int, Any]], source: str, add: Callable[[Json, float], None]) -> None:
    """Call `add` with each record and its time, which is 0 where it has none."""
    for line, value in values:
        for record in value if isinstance(value, list) else [value]:  # `jq -s` makes one array of a log.
            try:
                if not isinstance(mapping(record).get("type"), str):
                    raise BadRecord('expected a record, which is an object with a "type"')
                add(record, seconds_of(record.get("timestamp")))
            except BadRecord as error:
                raise SourceError(f"{source}, line {line}: {error}") from None


def checked_counts(value: Any) -> Json:
    """Return the counts, and refuse any that cannot be read, which must not pass for zero."""
    counts = mapping(value)
    for name, tokens in counts.items():
        if (
            name.endswith("_tokens")
            and tokens is not None
            and not (type(tokens) in (int, float) and 0 <= tokens < 1e12)
        ):
            raise BadRecord(f"{name[:40]!r} is not a number of tokens")
    return counts


def seconds_of(timestamp: Any) -> float:
    if timestamp is None:
        return 0.0
    try:
        moment = datetime.fromisoformat(timestamp)
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).timestamp()
    except (ValueError, TypeError, OverflowError):
        raise BadRecord('"timestamp" is not an ISO 8601 time') from None
