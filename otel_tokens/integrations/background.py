"""Background responses: charged at the estimate when created, and at the bill on the first poll that has one."""

from functools import partial
from typing import Any

from otel_tokens.call import Call
from otel_tokens.formats.body import BodyReader
from otel_tokens.guard import LOCK, fault
from otel_tokens.integrations.tap import observe
from otel_tokens.model import Reply

MAX_AWAITED = 1000

_awaited: dict[str, Call] = {}


def expect(response_id: str, call: Call) -> None:
    with LOCK:
        _awaited[response_id] = call
        if len(_awaited) > MAX_AWAITED:
            del _awaited[next(iter(_awaited))]


def read_poll(response_id: str, response: Any) -> None:
    """`response` answers a retrieval, a resumed stream or a cancellation."""
    if created := _awaited.get(response_id):
        reader = BodyReader(created.request.format, "event-stream" in response.headers.get("content-type", ""))
        if reply := observe(response, reader, partial(_settle, response_id)):
            _settle(response_id, reply, None)


def _settle(response_id: str, reply: Reply, error: BaseException | None) -> None:
    try:
        if reply.usage and reply.final and (created := _awaited.pop(response_id, None)):
            call = created.resume()
            call.replaces = created.turn
            call.finish(reply)
    except Exception:
        fault("settling a background response")
