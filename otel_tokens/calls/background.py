"""Background responses: charged at the estimate when created, and at the bill on the first poll that has one."""

from otel_tokens.budgets.late_bills import LateBill, name_of
from otel_tokens.calls.call import Call
from otel_tokens.calls.exchange import Headers
from otel_tokens.calls.framings import server_sent_events
from otel_tokens.calls.late_bills import BillReader
from otel_tokens.calls.reply_reader import Reader, StreamReader, reader_of
from otel_tokens.calls.routes import GOOGLE, Match
from otel_tokens.conversations.blocks import weigh_json
from otel_tokens.engine import Engine
from otel_tokens.formats import gemini_interactions, openai_responses
from otel_tokens.model import Endpoint, Reply, Request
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


class Poll(BillReader):
    """A retrieval, a resumed stream or a cancellation. Of a response from another process, only budgets hear."""

    def __init__(self, engine: Engine, match: Match, endpoint: Endpoint) -> None:
        super().__init__(engine, endpoint)
        self._id, self._awaited = match.id, engine.state(AwaitedBills)
        self._format = gemini_interactions.FORMAT if match.route.api == GOOGLE else openai_responses.FORMAT

    def reader(self, headers: Headers) -> Reader | None:
        if not (self._is_in_budget or self._awaited.get(self._id)):
            return None
        is_stream = "event-stream" in headers.get("content-type", "")
        return StreamReader(self._format, server_sent_events) if is_stream else reader_of(self._format)

    def replied(self, reply: Reply | None, error: BaseException | None = None) -> None:
        if not (reply and reply.usage and reply.final):
            return
        if created := self._awaited.take(self._id):
            (call := created.resume()).finish(reply)
            self._sent_by = (call.reservation,) if call.reservation else ()
        elif self._is_in_budget:
            bill = LateBill((name_of(self._id),), is_whole=True, ends_receipt=True)
            self._send(self._with(bill, Request(self._format, reply.model, ()), reply))
