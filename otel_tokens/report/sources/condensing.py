"""Boils spans down to bill lines and run outlines. Worker processes do this for the parts of a large file."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec import msgpack

from otel_tokens.model import CallRecord
from otel_tokens.report.condensed import RunOutline
from otel_tokens.report.recording import SourceError
from otel_tokens.report.selection import Selection
from otel_tokens.report.sources import spans
from otel_tokens.report.sources.files import FilePart, read_part
from otel_tokens.report.sources.repricing import OwnPrices
from otel_tokens.report.sources.span_tables import Columns, TableReader
from otel_tokens.report.sources.spans import Span
from otel_tokens.runtime.errors import ConfigurationError
from otel_tokens.telemetry import bill_lines, reading, record
from otel_tokens.telemetry.bill_lines import BillLine, BillLines

_LAST_SECOND = 10**11

Link = tuple[int, int, str]  # A span's key, its parent's, and the id of the run that it is.


@dataclass(slots=True)
class Batch:
    keys: list[int] = field(default_factory=list)  # Of the calls' spans.
    lines: bytes = b""  # Their bill lines, packed.
    links: bytes = b""  # Packed; `links_in` reads them.
    calls_in_runs: int = 0
    run_ids: list[str] = field(default_factory=list)
    runs: list[RunOutline] = field(default_factory=list)
    others: list[Span] = field(default_factory=list)  # Those that a worker did not condense.


class _Outlines(dict[tuple[Any, ...], RunOutline]):
    def __missing__(self, fields: tuple[Any, ...]) -> RunOutline:
        return self.setdefault(fields, RunOutline(*fields))


class Condenser:
    def __init__(self, own_prices: OwnPrices | None) -> None:
        self._own_prices, self.tables = own_prices, TableReader()
        self._start()

    def _start(self) -> None:
        self._batch = Batch()
        self._columns = BillLines.of(())
        self._lines: list[BillLine] = []  # Of the calls that came one by one, with their keys.
        self._keys: list[int] = []
        self._outlines = _Outlines()
        self._links: list[Link] = []
        self._id_columns: list[tuple[list[str], ...]] = []  # Few reports need links, so these are not yet hashed.

    @property
    def count(self) -> int:
        """The spans that it holds."""
        return self.tables.count + len(self._links)

    def add(self, span: Span) -> bool:
        """Return False for the rarer kinds of span, which have to be read in full."""
        check_times(span)
        kind, run_id = reading.kind_of(span.attributes), ""
        if kind is reading.OWN_CALL and span.key and (call := call_of(span)):
            self._lines.append(self._line_of(call))
            self._keys.append(span.key)
        elif kind is reading.OWN_RUN and (run := reading.run_of(span.name, span.attributes)):
            self._batch.run_ids.append(run_id := run.id)
            self._batch.runs.append(self._outlines[run[1:]])
        elif kind is not reading.PLAIN:
            return False
        self._links.append((span.key, span.parent, record.encodable(run_id)))
        return True

    def _line_of(self, call: CallRecord) -> BillLine:
        if self._own_prices:
            self._own_prices.apply(call)
        return bill_lines.from_record(call)

    def _add_tables(self) -> None:
        for table in self.tables.take():
            run_ids = [""] * len(table.span_ids)
            if table.kind is reading.OWN_CALL:
                self._columns.extend(self._lines_in(table))
                self._batch.keys += spans.keys_of(table.trace_ids, table.span_ids)
            elif table.kind is reading.OWN_RUN:
                run_ids, runs = reading.runs_of(table.attributes)
                self._batch.run_ids += run_ids
                self._batch.runs += map(self._outlines.__getitem__, runs)
            self._id_columns.append((table.trace_ids, table.span_ids, table.parent_ids, run_ids))

    def _lines_in(self, table: Columns) -> BillLines:
        attributes, times = table.attributes, zip(table.starts, table.ends, strict=True)
        starts = [start / 1e9 for start in table.starts]
        durations = [(end - start) / 1e9 if end > start else 0.0 for start, end in times]
        columns = bill_lines.from_columns(attributes, starts, durations, table.services, table.trace_ids)
        if not (self._own_prices and any(map(self._own_prices.cover, set(columns.model)))):
            return columns
        lines = list(columns.lines())
        for place, values in enumerate(zip(*attributes.values(), strict=True)):
            if self._own_prices.cover((line := lines[place]).model):
                call = record.decode(dict(zip(attributes, values, strict=True)), line.start, line.duration)
                lines[place] = line._replace(amounts=self._line_of(call).amounts)
        return BillLines.of(lines)

    def take(self) -> Batch:
        self._add_tables()
        batch, columns = self._batch, self._columns
        columns.extend(BillLines.of(self._lines))
        batch.keys += self._keys
        batch.calls_in_runs = calls_in_runs(columns)
        batch.lines, batch.links = columns.packed(), msgpack.encode((self._links, self._id_columns))
        self._start()
        return batch

    def condense(self, part: FilePart, in_full: Selection | None) -> Batch | None:
        """Return None if there is anything to tell the user, since a worker does not know the lines' numbers."""
        notes, others = list[str](), list[Span]()

        def add(span: Span) -> None:
            if (in_full and may_be_in(in_full, span)) or not self.add(span):
                others.append(span)

        try:
            feed(read_part(part, notes, partial(self.tables.read, in_full)), part.path, add)
        except (SourceError, RecursionError) as error:
            notes.append(str(error))
        batch = self.take()
        batch.others = others
        return None if notes else batch


def may_be_in(selection: Selection, span: Span) -> bool:
    return selection.may_hold(span.start, span.start + span.duration, bill_lines.labels_of(span.attributes))


def calls_in_runs(lines: BillLines) -> int:
    return len(lines.run_id) - lines.run_id.count("")


def links_in(packed: bytes) -> Iterator[Link]:
    links, id_columns = msgpack.decode(packed)
    yield from map(tuple, links)
    for trace_ids, span_ids, parent_ids, run_ids in id_columns:
        yield from zip(spans.keys_of(trace_ids, span_ids), spans.keys_of(trace_ids, parent_ids), run_ids, strict=True)


def later(first: RunOutline, second: RunOutline) -> RunOutline:
    """Return the later of two spans of a run that was entered several times. It has the most calls."""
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
