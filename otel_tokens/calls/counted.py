"""The exchange of a model call: changes its body, resends it, and ends its Call with whatever comes back."""

import weakref
from collections.abc import Callable
from threading import get_ident
from typing import Any, Self

from opentelemetry import context as otel_context

from otel_tokens.calls.background import AwaitedBills
from otel_tokens.calls.call import Call
from otel_tokens.calls.exchange import Exchange, Headers
from otel_tokens.calls.framings import framing_for
from otel_tokens.calls.reply_reader import Reader, ReplyReader
from otel_tokens.model import Json, Reply
from otel_tokens.runtime.guard import fault, warn_once
from otel_tokens.telemetry.failures import error_type

# The request went out and no answer came back, so the provider may well have billed it.
_LOST_REPLIES = {
    *("ReadTimeout", "ReadError", "RemoteProtocolError", "DecodingError"),  # httpx
    *("TimeoutError", "ServerDisconnectedError", "ClientPayloadError"),  # aiohttp
    *("ChunkedEncodingError", "ContentDecodingError"),  # requests
    *("ReadTimeoutError", "AioReadTimeoutError", "ConnectionClosedError", "ProtocolError"),  # botocore and urllib3
    *("RemoteDisconnected", "ConnectionResetError"),  # urllib
}
_BAD_REQUEST = (400, 422)
_MAX_HOSTS = 1000

ReplyObject = Callable[[Any, Json | None], Any]  # From the library's result and the reply's body.


class UsageOptionHosts(dict[tuple[str, int], bool]):
    """Whether each server takes the option that asks for a stream's usage."""

    def __init__(self) -> None:
        super().__init__({("api.openai.com", 443): True})


class CountedExchange(Exchange):
    _usage_fields: Json = {}  # noqa: RUF012
    _is_tentative = False
    _outcome: tuple[Reply | None, BaseException | None] | None = None  # Held until the library returns.
    _further: "CountedExchange | None" = None  # Takes the latest reply, if the request was answered more than once.
    _status, _complaint = 0, ""
    _headers: Headers | None = None
    _truncated_body: Json | None = None
    _result: Callable[[], Any] | None = None

    def __init__(self, call: Call, reply_object: ReplyObject, can_change_body: bool, is_tentative: bool) -> None:
        """A call that `is_tentative` may be withdrawn, so its span starts late and it hides no call inside it."""
        self.engine, self._call, self._reply_object = call.engine, call, reply_object
        self._can_change_body, self._is_tentative = can_change_body, is_tentative
        self.is_streamed = call.request.stream

    def admit(self) -> None:
        self._call.admit()
        self._plan_changes()

    async def admit_async(self) -> None:
        await self._call.admit_async()
        self._plan_changes()

    def _plan_changes(self) -> None:
        call = self._call
        if not self._can_change_body:
            if call.capped_fields:
                warn_once(f"a strict budget cannot cap the replies of {call.endpoint.host or call.request.model}.")
                call.replace_cap({})
            return
        if self.is_streamed and self.engine.settings.stream_usage:
            try:
                if self.engine.state(UsageOptionHosts).get(call.endpoint[1:3], True):
                    self._usage_fields = call.request.format.ask_for_usage(call.request.body, call.endpoint.provider)
            except Exception:
                fault("asking for a stream's usage")
        if call.capped_fields or self._usage_fields:
            self._set_changes(self._usage_fields)

    def _set_changes(self, usage_fields: Json) -> None:
        cap = self._call.capped_fields
        self.changes, self.is_capped, self.hides_usage = cap | usage_fields, bool(cap), bool(usage_fields)
        self.trailer = self._call.request.format.trailer if cap else b""

    def should_resend(self) -> bool:
        if self._status not in _BAD_REQUEST or not self.changes or self.is_answered:
            return False
        call = self._call
        if self.is_capped:
            fields = self.engine.spend_estimator.recap(call.request, call.endpoint, call.capped_fields, self._complaint)
            if fields is not None:
                call.replace_cap(fields)
                self._set_changes(self._usage_fields if self.hides_usage else {})
                self._status = 0
                return True
        if self.hides_usage and call.endpoint[1:3] not in self.engine.state(UsageOptionHosts):
            self._set_changes({})
            self._status = 0
            return True
        return False

    def __enter__(self) -> None:
        if self._is_tentative:
            self.sender = get_ident()
        else:
            self._context_token = otel_context.attach(self._call.start_span(is_sending=True))
            Exchange.__enter__(self)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not self._is_tentative:
            Exchange.__exit__(self, kind, error, traceback)
            otel_context.detach(self._context_token)
        self.sender = 0
        (self._further or self)._after_sending(error, self._status)

    def _after_sending(self, error: BaseException | None, status: int) -> None:
        self.sender = 0
        if self._outcome:
            self._finish(self._outcome[0], error or self._outcome[1])
        elif error:
            self._finish(Reply(final=False) if _may_be_billed(error) else None, error)
        elif not self.is_answered:
            # With no response in sight, the library may have one from a client that we do not hook.
            self._call.finish(None if status else Reply(), str(status or ""))

    def hand_over(self, result: Any) -> Any:
        if self.is_capped:
            latest = self._further or self
            latest.raise_if_cut_short(result)
            try:
                latest._result = weakref.ref(result)  # A library closes a stream as soon as nothing refers to it.
            except TypeError:
                pass
        return result

    async def settled(self) -> None:
        await (self._further or self)._call.settled()

    def answered(self) -> Self:
        if not self.is_answered:
            self.is_answered = True
            # Only a success tells: a request that also fails unchanged was refused for another reason.
            if self._usage_fields and len(hosts := self.engine.state(UsageOptionHosts)) < _MAX_HOSTS:
                hosts[self._call.endpoint[1:3]] = self.hides_usage
            return self
        latest = self._further or self
        latest.sender = 0 if latest is not self else self.sender
        if latest._outcome:
            latest._finish(*latest._outcome)
        further = type(self)(self._call.resume(), self._reply_object, False, False)
        further._set_changes(self._usage_fields if self.hides_usage else {})
        further.is_answered, further.sender, self._further = True, self.sender, further
        return further

    def rejected(self, status: int, complaint: str = "") -> None:
        self._status, self._complaint = status, complaint

    def reader(self, headers: Headers) -> Reader:
        request = self._call.request
        wire_format = request.format
        if wire_format.read_headers:
            self._headers = headers
        if not self.is_streamed:
            return ReplyReader(wire_format)
        return ReplyReader(
            wire_format,
            framing_for(headers.get("content-type", "")),
            self.engine.emitter.captures_content or wire_format.needs_every_event(request.body),
            bool(request.tools or request.hidden_input),
        )

    def first_chunk(self) -> None:
        if self.is_streamed:
            self._call.note_first_chunk()

    def replied(self, reply: Reply | None, error: BaseException | None = None) -> None:
        if reply and self._headers is not None and (read_headers := self._call.request.format.read_headers):
            try:
                read_headers(reply, self._headers)
            except Exception:
                fault("reading a response's headers")
        if self.sender == get_ident() and not self._further:
            self._outcome = reply, error  # The library may yet fail to parse it, which belongs on the span.
        else:
            self._finish(reply, error)

    def _finish(self, reply: Reply | None, error: BaseException | None) -> None:
        self._outcome = None
        self._truncated_body = reply.truncated_body if reply else None
        self._call.finish(reply, error_type(error))
        if reply and reply.pending:
            self.engine.state(AwaitedBills).expect(reply.id, self._call)

    def happened(self, start: float, end: float) -> None:
        self._call.backdate(start, end)

    def withdraw(self) -> None:
        self._call.cancel()

    def is_cut_short(self) -> bool:
        self._do_deferred()
        latest = self._further or self
        return latest._call.is_cut_short(latest._outcome[0] if latest._outcome else None)

    def raise_if_cut_short(self, reply_object: Any = None) -> None:
        if refusal := self._call.take_refusal():
            result = self._result() if self._result else None
            try:
                refusal.reply = self._reply_object(reply_object if result is None else result, self._truncated_body)
            except Exception:
                fault("parsing a reply that was cut short")
            raise refusal


def _may_be_billed(error: BaseException) -> bool:
    if not isinstance(error, Exception):
        return True  # Cancelled or interrupted in flight.
    return type(error).__name__ in _LOST_REPLIES or type(error.__cause__).__name__ in _LOST_REPLIES
