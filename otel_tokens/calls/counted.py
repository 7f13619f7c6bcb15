"""The exchange of a model call: changes its body, resends it, and ends its Call with whatever comes back."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import get_ident
from typing import Any, Self

from opentelemetry import context as otel_context

from otel_tokens.budgets.errors import BudgetExceeded
from otel_tokens.calls import unchecked
from otel_tokens.calls.admission import Leeway, Reservation, SpentCheck
from otel_tokens.calls.background import AwaitedBills
from otel_tokens.calls.call import Call
from otel_tokens.calls.exchange import Exchange, Headers
from otel_tokens.calls.framings import framing_for
from otel_tokens.calls.lost_replies import may_be_billed
from otel_tokens.calls.reply_reader import Reader, StreamReader, reader_of
from otel_tokens.formats import output_caps
from otel_tokens.formats.gateways import MAKERS_HOSTS
from otel_tokens.model import Json, Reply
from otel_tokens.runtime.guard import fault
from otel_tokens.telemetry.failures import error_type

_BAD_REQUEST = (400, 413, 422)
_NOT_SENT = ConnectionError("The call ended while it waited for its next attempt.")
_MAX_HOSTS = 1000

ReplyObject = Callable[[Any, Json | None], Any]  # From the library's result and the reply's body.


class UsageOptionHosts(dict[tuple[str, int], bool]):
    """Whether each server takes the option that asks for a stream's usage."""

    def __init__(self) -> None:
        super().__init__({("api.openai.com", 443): True})


class CountedExchange(Exchange):
    _usage_fields: Json = {}  # noqa: RUF012
    _untried: list[tuple[Json, Json]] | None = None  # Other caps and usage options for a server that rejected ours.
    _result: Callable[[], Any] | None = None

    def __init__(self, call: Call, reply_object: ReplyObject, is_tentative: bool) -> None:
        """A call that `is_tentative` may be withdrawn, so its span starts late and it hides no call inside it."""
        self.engine, self._call, self._reply_object = call.engine, call, reply_object
        self._is_tentative, self.is_streamed = is_tentative, call.request.stream
        self.needs_preparing = bool(call.budgets) or self.is_streamed
        self._outcome: tuple[Reply | None, BaseException | None] | None = None  # Held until the library returns.
        self._further: CountedExchange | None = None  # Takes the latest reply, if there was more than one.
        self._status = 0  # Of the last attempt, if it was rejected.
        # What ended the last attempt beneath an SDK, or kept the next from starting.
        self._failure: BaseException | None = None
        self._needs_more_room = False  # A share was too small.
        self._headers: Headers | None = None
        self._truncated_body: Json | None = None

    def admit(self, leeway: Leeway) -> None:
        call = self._call
        if call.budgets:
            reservation = call.prepare_admission(leeway)
            reservation.reserve(call.request.model)
            call.admitted(reservation)
        self._plan_changes(leeway.can_cap)

    async def admit_async(self, leeway: Leeway) -> None:
        call = self._call
        if call.budgets:
            reservation = call.prepare_admission(leeway)
            await reservation.reserve_async(call.request.model)
            call.admitted(reservation)
        self._plan_changes(leeway.can_cap)

    def _plan_changes(self, can_change_body: bool) -> None:
        call = self._call
        if self.is_streamed and can_change_body and self.engine.settings.stream_usage:
            try:
                if self.engine.state(UsageOptionHosts).get(call.endpoint.server, True):
                    self._usage_fields = call.request.format.ask_for_usage(call.request.body, call.endpoint.provider)
            except Exception:
                fault("asking for a stream's usage")
        if self._usage_fields or (call.reservation and call.reservation.tightest):
            self._set_changes(self._usage_fields)

    def _set_changes(self, usage_fields: Json) -> None:
        reservation = self._call.reservation
        cap = reservation.capped_fields if reservation else {}
        self.changes, self.is_capped, self.hides_usage = cap | usage_fields, bool(cap), bool(usage_fields)
        self.trailer = self._call.request.format.trailer if cap else b""
        self.needs_whole_reply = bool(reservation and reservation.hold.is_share)

    def attempt_failed(self, error: BaseException) -> None:
        self._failure = error

    def should_resend(self) -> bool:
        if isinstance(self._failure, BudgetExceeded):
            raise self._failure from None  # In place of the connection error that the SDK has made of it.
        if not self.changes:
            return False
        is_rejected = self._status in _BAD_REQUEST and not self.is_answered
        if self.needs_whole_reply:
            self._needs_more_room = is_rejected or (self.is_cut_short() and bool(self._outcome) and not self._further)
            return self._needs_more_room
        return is_rejected and self._try_other_changes()

    def _try_other_changes(self) -> bool:
        """Servers word a rejection as they like, so we find out what they take by trying, the safest first."""
        call, reservation = self._call, self._call.reservation
        if self._untried is None:
            cap, usage = reservation.capped_fields if reservation else {}, self._usage_fields
            may_refuse_usage = self.hides_usage and call.endpoint.server not in self.engine.state(UsageOptionHosts)
            usages = [usage, {}] if may_refuse_usage else [usage]
            caps = [cap]
            if cap and not call.request.max_output:  # Where we only lowered the app's own, that is not too high.
                caps += [*filter(None, [output_caps.respelt(call.request, cap)]), {}]
            self._untried = [(each, option) for each in caps for option in usages][1:]
        if not self._untried:
            return False
        cap, usage = self._untried.pop(0)
        if reservation and reservation.tightest:
            reservation.replace_cap(cap)
        self._set_changes(usage)
        return True

    def readmit(self) -> None:
        self._status = 0
        if reservation := self._end_attempt():
            with self._between_attempts():
                reservation.reserve(self._call.request.model)
            self._readmitted(reservation)

    async def readmit_async(self) -> None:
        self._status = 0
        if reservation := self._end_attempt():
            with self._between_attempts():
                await reservation.reserve_async(self._call.request.model)
            self._readmitted(reservation)

    def _end_attempt(self) -> Reservation | None:
        """Charge the last attempt. Return the reservation to make for the next, unless it needs none."""
        if not (self._failure or self._needs_more_room or self._outcome or self.unread):
            return None
        if isinstance(self._failure, BudgetExceeded):
            raise self._failure
        failure, outgrew_share = self._failure, self._needs_more_room
        self._failure, self._needs_more_room = None, False
        try:
            if outgrew_share:
                (reply, error), self._outcome, self.is_answered = self._outcome or (None, None), None, False
                return self._call.prepare_resending(reply, error_type(error), False)
            self.read_unread()
            if self._outcome and (last := self._outcome[0]) and not self._further:
                # Its body broke off, or a middleware goes on from it with a further request.
                self._outcome, self.is_answered, self.is_retry = None, False, True
                return self._call.prepare_resending(last, "" if last.final else "ReadError", True)
            if failure and may_be_billed(failure) and not self.is_answered:
                self.is_retry = True
                return self._call.prepare_resending(Reply(final=False), error_type(failure), True)
        except Exception:
            fault("charging an attempt")
        return None

    @contextmanager
    def _between_attempts(self) -> Iterator[None]:
        """Nothing is in flight, so a cancellation here is not billed. A refusal also stops the SDK's further tries."""
        try:
            yield
        except BaseException as error:
            self._failure = error if isinstance(error, BudgetExceeded) else _NOT_SENT
            raise

    def _readmitted(self, reservation: Reservation) -> None:
        self._call.admitted(reservation)
        reservation.inherit_cap()
        self._untried = None
        self._set_changes(self._usage_fields if self.hides_usage else {})

    def __enter__(self) -> None:
        if self._is_tentative:
            self.sender = get_ident()
        else:
            self._context_token = otel_context.attach(self._call.start_span(is_sending=True).context)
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
            is_billed = not status and may_be_billed(self._failure or error)
            self._finish(Reply(final=False) if is_billed else None, error)
            self._failure = None
        elif not self.is_answered:
            # With no response in sight, the library may have one from a client that we do not hook.
            self._call.finish(None if status else Reply(), str(status or ""))

    def hand_over(self, result: Any) -> Any:
        if (reservation := self._call.reservation) and reservation.hold.claims:
            reservation.hold.leave_open(self._call.first_chunk is None)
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
                hosts[self._call.endpoint.server] = self.hides_usage
            return self
        latest = self._further or self
        latest.sender = 0 if latest is not self else self.sender
        if latest._outcome:
            latest._finish(*latest._outcome)
        further = type(self)(self._call.resume(), self._reply_object, False)
        further._set_changes(self._usage_fields if self.hides_usage else {})
        further.needs_whole_reply = False
        further.is_answered, further.sender, self._further = True, self.sender, further
        return further

    def rejected(self, status: int) -> None:
        self._status = status

    def reader(self, headers: Headers) -> Reader:
        request = self._call.request
        wire_format = request.format
        if wire_format.read_headers and self._call.endpoint.host not in MAKERS_HOSTS:
            self._headers = headers
        if not self.is_streamed:
            return reader_of(wire_format)
        return StreamReader(
            wire_format,
            framing_for(headers.get("content-type", "")),
            self.engine.emitter.captures_content or wire_format.needs_every_event(request.body),
            bool(request.tools or request.hidden_input),
        )

    def first_chunk(self) -> None:
        if reservation := self._call.reservation:
            reservation.hold.unread_since = 0.0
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
        self._outcome, self._truncated_body = None, reply.truncated_body if reply else None
        self._call.finish(reply, error_type(error))
        if reply and reply.pending:
            self.engine.state(AwaitedBills).expect(reply.id, self._call)

    def happened(self, start: float, end: float) -> None:
        self._call.backdate(start, end)

    def withdraw(self) -> None:
        self._call.cancel()

    def spent_check(self) -> SpentCheck | None:
        return self._call.reservation.spent_check() if self._call.reservation else None

    def is_cut_short(self) -> bool:
        self.read_unread()
        latest = self._further or self
        return latest._call.is_cut_short(latest._outcome[0] if latest._outcome else None)

    def lacks_price(self) -> bool:
        return self._call.record is not None and self._call.record.cost is None

    def raise_if_unchecked(self, reply_object: Any = None) -> None:
        reservation, record = self._call.reservation, self._call.record
        if reservation and record and (refusal := unchecked.refusal_of(reservation, record, self._call.request.model)):
            refusal.reply = reply_object
            raise refusal

    def raise_if_cut_short(self, reply_object: Any = None) -> None:
        if refusal := self._call.take_refusal():
            result = self._result() if self._result else None
            try:
                refusal.reply = self._reply_object(reply_object if result is None else result, self._truncated_body)
            except Exception:
                fault("parsing a reply that was cut short")
            raise refusal
