"""Batch results: each is charged the first time that this process reads it, at the batch price, and never refused."""

from collections.abc import Iterable, Iterator
from io import BytesIO

from opentelemetry import context as otel_context

from otel_tokens.calls.call import Call
from otel_tokens.calls.exchange import Exchange, Headers
from otel_tokens.calls.reply_reader import Reader, WholeBody
from otel_tokens.calls.routes import Match
from otel_tokens.engine import Engine
from otel_tokens.formats.batch_results import Result, inlined, is_result, read_result
from otel_tokens.formats.parsing import parse_object
from otel_tokens.model import Endpoint, Reply, Request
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
    def __init__(self, engine: Engine, match: Match, endpoint: Endpoint) -> None:
        super().__init__(engine)
        self._endpoint, self._source = endpoint, (endpoint.host, endpoint.port, match.id)
        self._scope, self._context = current.get()._replace(on_call=None), otel_context.get_current()

    def count(self, results: Iterable[Result | None]) -> None:
        counted = self.engine.state(CountedResults)
        with Frame(self._scope, self._context):
            for result in results:
                if result and counted.add(hash((self._source, result.key))):
                    reply = result.format.read_reply(result.body)
                    reply.tier = "batch"
                    request = Request(result.format, reply.model, ())
                    Call(self.engine, request, self._endpoint, has_prompt=False).finish(reply)


class Status(_Results):
    """The description of a batch, which may hold its results once it has finished."""

    def reader(self, headers: Headers) -> Reader:
        return WholeBody(lambda body: self.count(inlined(body)))


class Download(_Results):
    """A file that may hold results. One of any other kind costs a look at its first line."""

    streamed = True
    _rest, _position, _is_other_file = b"", 0, False

    def reader(self, headers: Headers) -> Reader:
        return self

    def feed(self, data: bytes) -> None:
        self.count(self._read(data, False))

    def finish(self, data: bytes) -> Reply:
        self.count(self._read(data, True))
        return Reply()

    def _read(self, data: bytes, is_last: bool) -> Iterator[Result | None]:
        data, self._rest = self._rest + data, b""
        if self._is_other_file or not (self._position or data.startswith(b"{")):
            self._is_other_file = True
            return
        for line in BytesIO(data):
            if not (is_last or line.endswith(b"\n")):
                self._is_other_file = len(line) > _MAX_LINE_BYTES
                self._rest = b"" if self._is_other_file else line
                return
            parsed = parse_object(line)
            if not (self._position or is_result(parsed)):
                self._is_other_file = True
                return
            yield read_result(parsed, self._position)
            self._position += 1
