"""Batch results. Each is counted the first time that this process reads it, at the batch price, and never refused.

Budgets are charged their sum, as a late bill. It replaces the batch's worst case, in the budgets that admitted that.
"""

from collections.abc import Iterable, Iterator
from io import BytesIO

from msgspec.structs import replace

from otel_tokens.budgets.history import remember
from otel_tokens.budgets.late_bills import LateBill, name_of
from otel_tokens.calls.call import Call
from otel_tokens.calls.exchange import Headers
from otel_tokens.calls.late_bills import BillReader
from otel_tokens.calls.reply_reader import Reader, WholeBody
from otel_tokens.calls.routes import Match
from otel_tokens.calls.submissions import AdmittedBatches
from otel_tokens.engine import Engine
from otel_tokens.formats.batch_results import batch_of, inlined, is_result, is_unreadable, read_outcomes, read_result
from otel_tokens.formats.parsing import parse_object
from otel_tokens.model import Endpoint, Json, Reply, Request
from otel_tokens.runtime.guard import LOCK
from otel_tokens.scope.frames import Frame

MAX_REMEMBERED = 200_000  # The largest batch has 100,000 results.
_MAX_LINE_BYTES = 2**26


class CountedResults:
    def __init__(self) -> None:
        self._newer: set[int] = set()
        self._older: set[int] = set()

    def __len__(self) -> int:
        return len(self._newer) + len(self._older)

    def add(self, key: int) -> bool:
        """Return whether it is new."""
        with LOCK:
            if key in self._newer or key in self._older:
                return False
            if len(self._newer) >= MAX_REMEMBERED:
                self._newer, self._older = set(), self._newer
            self._newer.add(key)
            return True


class ResultFiles(dict[str, str]):
    """The id of each one's batch, by the file's."""


class _Results(BillReader):
    _lines = 0  # Read in this response.
    _has_gaps = False  # Some of its results cannot be read.

    def __init__(self, engine: Engine, match: Match, endpoint: Endpoint) -> None:
        super().__init__(engine, endpoint)
        self._id, self._admitted = match.id, engine.state(AdmittedBatches)
        self._bill = LateBill(())

    def count(self, lines: Iterable[Json]) -> None:
        counted, source = self.engine.state(CountedResults), (self._endpoint.host, self._endpoint.port, self._id)
        with Frame(replace(self._scope, on_call=None), self._context):
            for line in lines:
                result = read_result(line, self._lines)
                self._lines += 1
                if result is None:
                    self._has_gaps |= is_unreadable(line)
                    continue
                reply = result.format.read_reply(result.body)
                reply.tier = "batch"
                request = Request(result.format, reply.model, ())
                if self._is_in_budget or self._admitted:
                    self._bill = self._with(self._bill, request, reply)
                if counted.add(hash((source, result.key))):
                    call = Call(self.engine, request, self._endpoint, has_prompt=False)
                    call.budgets = ()
                    call.finish(reply)

    def charge(self, batch_id: str, is_whole: bool) -> None:
        admitted = self._admitted.get(batch_id)
        bill = self._bill._replace(names=[name_of(self._id), name_of(batch_id)], is_owed=admitted is None)
        self._send(bill if self._has_gaps else bill._replace(lines=self._lines, is_whole=is_whole), admitted)


class Status(_Results):
    """The description of a batch, or a list of them. One that has ended holds its results, or names their file."""

    def reader(self, headers: Headers) -> Reader:
        return WholeBody(self._note)

    def _note(self, body: Json) -> None:
        for batch_id, file_id, is_unbilled in read_outcomes(body):
            if file_id:  # A bill for nothing files the receipt under the file's name too, for other processes.
                remember(self.engine.state(ResultFiles), file_id, batch_id)
                self._send(LateBill((name_of(file_id), name_of(batch_id))), self._admitted.get(batch_id))
            elif is_unbilled:
                self._send(LateBill((name_of(batch_id),), is_whole=True), self._admitted.get(batch_id))
        if lines := inlined(body):
            self.count(lines)
            self.charge(self._id, is_whole=True)


class Download(_Results):
    """A file that may hold results. One of any other kind costs a look at its first line."""

    streamed = True
    _rest, _is_other_file = b"", False

    def reader(self, headers: Headers) -> Reader:
        self._has_gaps = "content-range" in headers
        self._batch_id = self.engine.state(ResultFiles).get(self._id) or batch_of(self._id, headers)
        return self

    def feed(self, data: bytes) -> None:
        self.count(self._read(data, False))

    def finish(self, data: bytes) -> Reply:
        self.count(self._read(data, True))
        if self._lines:
            self.charge(self._batch_id, is_whole=not (self.has_more or self._is_other_file))
        return Reply()

    def _read(self, data: bytes, is_last: bool) -> Iterator[Json]:
        data, self._rest = self._rest + data, b""
        if self._is_other_file or not (self._lines or data.startswith(b"{")):
            self._is_other_file = True
            return
        for line in BytesIO(data):
            if not (is_last or line.endswith(b"\n")):
                self._is_other_file = len(line) > _MAX_LINE_BYTES
                self._rest = b"" if self._is_other_file else line
                return
            parsed = parse_object(line)
            if not (self._lines or is_result(parsed)):
                self._is_other_file = True
                return
            if parsed:
                yield parsed
            elif line.strip():  # It was cut off.
                self._has_gaps = True
