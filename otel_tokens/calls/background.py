"""Background responses: charged at the estimate when created, and at the bill on the first poll that has one."""

from otel_tokens.calls.call import Call
from otel_tokens.calls.exchange import Exchange, Headers
from otel_tokens.calls.framings import server_sent_events
from otel_tokens.calls.reply_reader import Reader, StreamReader, reader_of
from otel_tokens.calls.routes import Match
from otel_tokens.conversations.blocks import weigh_json
from otel_tokens.engine import Engine
from otel_tokens.model import Endpoint, Reply
from otel_tokens.runtime.guard import LOCK

MAX_AWAITED = 1000
MAX_PROMPT_BYTES = 16 * 2**20  # For all of them together.


class AwaitedBills:
    def __init__(self) -> None:
        self._calls: dict[str, tuple[Call, int]] = {}  # By the response's id, each with the bytes of its prompt.

    def expect(self, response_id: str, call: Call) -> None:
        size = weigh_json(call.request.body)
        with LOCK:
            if size + sum(kept for _, kept in self._calls.values()) > MAX_PROMPT_BYTES:
                call.forget_prompt()
                size = 0
            self._calls[response_id] = call, size
            if len(self._calls) > MAX_AWAITED:
                del self._calls[next(iter(self._calls))]

    def get(self, response_id: str) -> Call | None:
        return self._calls.get(response_id, (None,))[0]

    def take(self, response_id: str) -> Call | None:
        return self._calls.pop(response_id, (None,))[0]


class Poll(Exchange):
    """A retrieval, a resumed stream or a cancellation."""

    def __init__(self, engine: Engine, match: Match, endpoint: Endpoint) -> None:
        super().__init__(engine)
        self._id, self._awaited = match.id, engine.state(AwaitedBills)

    def reader(self, headers: Headers) -> Reader | None:
        if (created := self._awaited.get(self._id)) is None:
            return None
        is_stream = "event-stream" in headers.get("content-type", "")
        wire_format = created.request.format
        return StreamReader(wire_format, server_sent_events) if is_stream else reader_of(wire_format)

    def replied(self, reply: Reply | None, error: BaseException | None = None) -> None:
        if reply and reply.usage and reply.final and (created := self._awaited.take(self._id)):
            created.resume().finish(reply)
