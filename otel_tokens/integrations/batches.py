"""Batch results: each is charged the first time that this process reads it, at the batch price, and never refused."""

from collections.abc import Iterable, Iterator
from io import BytesIO
from typing import Any, cast

from opentelemetry import context as otel_context

from otel_tokens import scope
from otel_tokens.call import Call
from otel_tokens.engine import Engine
from otel_tokens.formats.batch_results import Result, is_result, read_result
from otel_tokens.formats.body import BodyReader, parse_object
from otel_tokens.guard import LOCK
from otel_tokens.integrations.tap import observe
from otel_tokens.model import Endpoint, Reply, Request

MAX_REMEMBERED = 200_000  # The largest batch has 100,000 results.
_MAX_LINE_BYTES = 2**26

_counted: list[set[int]] = [set(), set()]  # The newer half, then the older.


class _ResultCall(Call):
    def _estimate(self) -> int:
        return 0  # A result comes without its request, so there is no prompt to size or follow.


class Results:
    """Reads one download, in the place of a BodyReader. A file of any other kind costs a look at its first line."""

    streamed = True

    def __init__(self, engine: Engine, endpoint: Endpoint, source: str) -> None:
        self._engine, self._endpoint, self._source = engine, endpoint, source
        self._scope, self._context = scope.current.get()._replace(on_call=None), otel_context.get_current()
        self._rest = b""
        self._position = 0
        self._is_other_file = False

    def watch(self, response: Any) -> None:
        observe(response, cast(BodyReader, self), lambda reply, error: None)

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

    def count(self, results: Iterable[Result | None]) -> None:
        with scope.Frame(self._scope, self._context):
            for result in results:
                if result and _is_new(hash((self._endpoint, self._source, result.key))):
                    reply = result.format.read_reply(result.body)
                    reply.tier = "batch"
                    _ResultCall(self._engine, Request(result.format, reply.model, ()), self._endpoint).finish(reply)


def _is_new(key: int) -> bool:
    with LOCK:
        if key in _counted[0] or key in _counted[1]:
            return False
        if len(_counted[0]) >= MAX_REMEMBERED:
            _counted[:] = set(), _counted[0]
        _counted[0].add(key)
        return True
