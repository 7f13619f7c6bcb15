"""Background responses: charged at the estimate when created, and at the bill on the first poll that has one."""

from typing import Any

from otel_tokens.call import Call
from otel_tokens.formats import openai_responses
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


def watch_poll(options: Any, response_id: str) -> None:
    if response_id in _awaited:
        vars(options)["post_parser"] = _Poll(response_id, options.post_parser)


class _Poll:
    def __init__(self, response_id: str, post_parser: Any) -> None:
        self._response_id, self._post_parser = response_id, post_parser

    def __call__(self, parsed: Any) -> Any:
        return self._post_parser(parsed) if callable(self._post_parser) else parsed

    def received(self, response: Any) -> None:
        streamed = "event-stream" in response.headers.get("content-type", "")
        if reply := observe(response, BodyReader(openai_responses, streamed), self._settle):
            self._settle(reply, None)

    def _settle(self, reply: Reply, error: BaseException | None) -> None:
        try:
            if reply.usage and reply.final and (created := _awaited.pop(self._response_id, None)):
                call = created.resume()
                call.replaces = created.turn
                call.finish(reply)
        except Exception:
            fault("settling a background response")
