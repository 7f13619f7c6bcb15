"""Batch results: each is charged the first time that this process reads it, at the batch price, and never refused.

Those of a batch that was charged at its worst case replace that charge, in the budgets that admitted it.
"""

from collections.abc import Iterable, Iterator
from io import BytesIO

from opentelemetry import context as otel_context

from otel_tokens.calls.call import Call
from otel_tokens.calls.exchange import Exchange, Headers
from otel_tokens.calls.reply_reader import Reader, WholeBody
from otel_tokens.calls.routes import Match
from otel_tokens.calls.submissions import AwaitedBatches
from otel_tokens.engine import Engine
from otel_tokens.formats.batch_results import inlined, is_result, read_outcomes, read_result
from otel_tokens.formats.parsing import parse_object
from otel_tokens.model import Endpoint, Json, Reply, Request
from otel_tokens.runtime.guard import LOCK
from otel_tokens.scope.current import current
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


class _Results(Exchange):
    _lines = _billed_lines = 0  # Read in this response.

    def __init__(self, engine: Engine, match: Match, endpoint: Endpoint) -> None:
        super().__init__(engine)
        self._endpoint, self._source = endpoint, (endpoint.host, endpoint.port, match.id)
        self._scope, self._context = current.get()._replace(on_call=None), otel_context.get_current()
        self._batch = engine.state(AwaitedBatches).get(match.id)

    def count(self, lines: Iterable[Json]) -> None:
        counted, batch = self.engine.state(CountedResults), self._batch
        with Frame(self._scope, self._context):
            for line in lines:
                result = read_result(line, self._lines)
                self._lines += 1
                self._billed_lines += bool(result)
                if result and counted.add(hash((self._source, result.key))):
                    reply = result.format.read_reply(result.body)
                    reply.tier = "batch"
                    request = Request(result.format, reply.model, ())
                    call = Call(self.engine, request, self._endpoint, has_prompt=False)
                    call.budgets = () if batch else call.budgets
                    call.finish(reply)
                    if batch and call.record:
                        batch.add(call.record)
        if batch:
            batch.settle(is_complete=self._lines >= batch.lines and batch.results >= self._billed_lines)


class Status(_Results):
    """The description of a batch, or a list of them. One that has ended holds its results, or names their file."""

    def reader(self, headers: Headers) -> Reader:
        return WholeBody(self._note)

    def _note(self, body: Json) -> None:
        for outcome in read_outcomes(body):
            self.engine.state(AwaitedBatches).note(outcome)
        if lines := inlined(body):
            self.count(lines)


class Download(_Results):
    """A file that may hold results. One of any other kind costs a look at its first line."""

    streamed = True
    _rest, _is_other_file = b"", False

    def reader(self, headers: Headers) -> Reader:
        return self

    def feed(self, data: bytes) -> None:
        self.count(self._read(data, False))

    def finish(self, data: bytes) -> Reply:
        self.count(self._read(data, True))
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
            if parsed:  # Else the line is blank, or was cut off.
                yield parsed
