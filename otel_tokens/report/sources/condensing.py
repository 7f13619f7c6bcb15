"""Boils spans down to bill lines and run outlines. Worker processes do this for the parts of a large file."""

import marshal
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from otel_tokens.model import CallRecord
from otel_tokens.report.condensed import RunOutline
from otel_tokens.report.recording import SourceError
from otel_tokens.report.sources import spans
from otel_tokens.report.sources.files import FilePart, read_part
from otel_tokens.report.sources.repricing import OwnPrices
from otel_tokens.report.sources.spans import Span
from otel_tokens.runtime.errors import ConfigurationError
from otel_tokens.telemetry import bill_lines, reading

_LAST_SECOND = 10**11


@dataclass(slots=True)
class Batch:
    keys: list[int] = field(default_factory=list)  # Of the calls' spans.
    lines: bytes = b""  # Their bill lines, packed.
    links: bytes = b""  # For each span: its key, its parent's, and the id of the run that it is.
    calls_in_runs: int = 0
    runs: dict[str, RunOutline] = field(default_factory=dict)
    others: list[Span] = field(default_factory=list)  # Those that a worker could not condense.


class Condenser:
    def __init__(self, own_prices: OwnPrices | None) -> None:
        self._own_prices = own_prices
        self._start()

    def _start(self) -> None:
        self._batch = Batch()
        self._lines: list[tuple[Any, ...]] = []
        self.links: list[tuple[int, int, str]] = []
        self._outlines: dict[tuple[Any, ...], RunOutline] = {}

    def add(self, span: Span) -> bool:
        """Return False for the rarer kinds of span, which have to be read in full."""
        attributes, batch, run_id = span.attributes, self._batch, ""
        check_times(span)
        kind = reading.kind_of(attributes)
        if kind is reading.OWN_CALL and span.key:
            line = bill_lines.from_span(attributes, span.start, span.duration, span.service, span.trace_id)
            if self._own_prices and self._own_prices.cover(line[2]) and (call := call_of(span)):
                self._own_prices.apply(call)
                line = tuple(bill_lines.from_record(call))
            self._lines.append(line)
            batch.keys.append(span.key)
            batch.calls_in_runs += bool(line[5])
        elif kind is reading.OWN_RUN:
            fields = reading.run_fields(span.name, attributes)
            run_id, alike = fields[0], fields[1:]
            outline = self._outlines.get(alike) or self._outlines.setdefault(alike, RunOutline(*alike))
            batch.runs[run_id] = later(batch.runs[run_id], outline) if run_id in batch.runs else outline
        elif kind is not reading.PLAIN:
            return False
        self.links.append((span.key, span.parent, run_id))
        return True

    def take(self) -> Batch:
        batch = self._batch
        batch.lines, batch.links = marshal.dumps(self._lines), marshal.dumps(self.links)
        self._start()
        return batch


def later(first: RunOutline, second: RunOutline) -> RunOutline:
    """A run that was entered several times has a span for each, and the last has the most calls."""
    return first if first.calls > second.calls else second


def check_times(span: Span) -> None:
    if not 0 <= span.start <= span.start + span.duration < _LAST_SECOND:
        raise ValueError("its start or end is not a time")


def call_of(span: Span) -> CallRecord | None:
    """Return the record of one of our calls, unless it was not billed."""
    if call := reading.own_turn(span.attributes, span.start, span.duration):
        call.service, call.trace_id = span.service, span.trace_id
    return call


def feed(values: Iterable[tuple[int, Any]], name: str, add: Callable[[Span], object]) -> None:
    """Hand each span of these JSON values to `add`. An error names the source, the line and the span."""
    for line, value in values:
        span = None
        try:
            for span in spans.read(value):
                add(span)
                span = None
        except ConfigurationError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError) as error:
            what = f"span {span.name[:60]!r}" if span else "a span"
            cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
            cause = (span and reading.bad_number(span.attributes)) or cause
            raise SourceError(f"{name}, line {line}: cannot read {what}: {cause}") from None


def condense(part: FilePart, own_prices: OwnPrices | None) -> Batch | None:
    """Return None if there is anything to tell the user, since a worker does not know the lines' numbers."""
    condenser, notes, others = Condenser(own_prices), list[str](), list[Span]()

    def add(span: Span) -> None:
        if not condenser.add(span):
            others.append(span)

    try:
        feed(read_part(part, notes), part.path, add)
    except (SourceError, RecursionError):
        return None
    return None if notes else replace(condenser.take(), others=others)
