"""One model call's life: read, estimate, reserve, send, settle, emit. Integrations drive it:

call = Call(engine, request, endpoint)
call.admit()                  # Raises BudgetExceeded, as the last line can; nothing else here raises.
with call:                    # Its span is current, and an exception finishes it.
    response = send()         # With `call.capped_fields` over the body.
call.finish(reply)            # At once, or when the stream ends. Only the first finish counts.
call.raise_if_cut_short(response)
"""

import time
from collections.abc import Sequence
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry.trace import INVALID_SPAN, Span, SpanKind

from otel_tokens import finalizers, scope, servers
from otel_tokens.admission import Admission, nest_over, quote_for
from otel_tokens.context.tracker import Plan
from otel_tokens.engine import Engine
from otel_tokens.guard import fault
from otel_tokens.model import ESTIMATED, PARTIAL, REPORTED, Endpoint, Json, Reply, Request, Turn, Usage
from otel_tokens.runs import Run, context_under, note_closed, note_open
from otel_tokens.telemetry import calls as call_spans
from otel_tokens.telemetry import content
from otel_tokens.telemetry.emitter import Attributes, end, error_type, is_suppressed
from otel_tokens.telemetry.metrics import Measured

# The request went out and no answer came back, so the provider may well have billed it.
_LOST_REPLIES = {
    *("ReadTimeout", "ReadError", "RemoteProtocolError", "DecodingError"),  # httpx
    *("TimeoutError", "ServerDisconnectedError", "ClientPayloadError"),  # aiohttp
}


class Call:
    def __init__(self, engine: Engine, request: Request, endpoint: Endpoint) -> None:
        if finalizers.pending:
            finalizers.drain()
        self.engine, self.request, self.endpoint = engine, request, endpoint
        self.scope = current = scope.current.get()
        self.context = context_under(current.run)
        self.span: Span = INVALID_SPAN
        self.started = time.time_ns()
        self.first_chunk: float | None = None  # Seconds from the start.
        self.reply: Reply | None = None  # Known before the call is over, as when parsing it then fails.
        self.turn: Turn | None = None
        self.replaces: Turn | None = None  # The estimate that stood in for a background response.
        self.muted = False  # Another library makes the span.
        self.capped_fields: Json = {}  # The body fields that a strict budget overrides.
        self._clock = time.perf_counter()
        self._unfinished = [True]  # Popped by whichever way out comes first.
        self._admission: Admission | None = None
        self._opening: Attributes | None = None
        self._attributes: Attributes = {}
        self._content: Attributes | None = None
        self._span_context = self.context
        self._plan: Plan | None = None
        self._open_in: Sequence[Run] = ()  # The runs whose spans may wait for this stream.
        self._sizer = engine.tracker.sizer(endpoint.host, request.model, endpoint.port)
        self._conversation_id = current.conversation_id or request.conversation_id
        if current.on_call and request.format.OPERATION != "embeddings":
            current.on_call()
        try:
            self.estimate = self._estimate()
        except Exception:
            fault("sizing a request")
            self.estimate = len(repr(request.body)) // 4

    def _estimate(self) -> int:
        request, sizer, run = self.request, self._sizer, self.scope.run
        if request.format.OPERATION not in ("chat", "generate_content"):
            return round(
                sum(sizer.part(part) for item in request.messages for part in request.format.message_parts(item))
            )
        self._plan = self.engine.tracker.plan(request, sizer, run.owner if run else None, self._conversation_id)
        return self._plan.sizes.expected

    def admit(self) -> None:
        if admission := self._new_admission():
            admission.reserve(self.request.model)
            self._admitted(admission)

    async def admit_async(self) -> None:
        if admission := self._new_admission():
            await admission.reserve_async(self.request.model)
            self._admitted(admission)

    def _admitted(self, admission: Admission) -> None:
        self._admission = admission
        if admission.tightest:
            admission.cap(self.request)
            self.capped_fields = admission.capped_fields

    def _new_admission(self) -> Admission | None:
        if not (nest := nest_over(self.engine, self.scope)):
            return None
        quote = quote_for(self.engine, nest, self.request, self.endpoint, self.estimate, self.started / 1e9)
        return Admission(self.engine, nest, quote, self.scope.run, self.context)

    @property
    def has_budgets(self) -> bool:
        """The process's budget, and the one for each run, are not in `scope`."""
        return bool(self.scope.budgets or self.engine.process_budget or self.engine.run_budget)

    def is_cut_short(self, reply: Reply) -> bool:
        return bool(self._admission and self._admission.has_cut(reply))

    def raise_if_cut_short(self, reply_object: Any) -> None:
        """After `finish`: raises BudgetExceeded, once, if `capped_fields` ended the reply."""
        if self._admission:
            self._admission.raise_if_cut_short(reply_object)

    async def settled(self) -> None:
        """After `finish`, which never blocks an event loop: wait until the budgets' stores have the bill."""
        if self._admission:
            await self._admission.written()

    def start_span(self) -> None:
        request, emitter, run = self.request, self.engine.emitter, self.scope.run
        try:
            self._opening = call_spans.opening(request, self.endpoint)
            name = f"{request.format.OPERATION} {request.model}".rstrip()
            if self.muted:
                self.span = emitter.start_unexported(name, self.context, self._opening, self.started)
            else:
                self.span, self._span_context = emitter.start(
                    name, self.context, self._opening, SpanKind.CLIENT, self.started
                )
            run_id, agent = (run.id, run.name) if run else ("", "")
            self._attributes = call_spans.requested(
                request, self.endpoint, self.estimate, self._conversation_id, run_id, agent
            )
            if emitter.captures_content and request.format.OPERATION != "embeddings":
                self._content = content.read_input(request)
        except Exception:
            fault("starting a span")

    def __enter__(self) -> None:
        self.start_span()
        if self.request.stream and self.scope.run:
            self._open_in = note_open(self.scope.run, self)
        self._token = otel_context.attach(self._span_context)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        otel_context.detach(self._token)
        if error is not None:
            self.finish(self.reply or (Reply(final=False) if _may_be_billed(error) else None), error)

    def note_first_chunk(self) -> None:
        self.first_chunk = time.perf_counter() - self._clock

    def cancel(self) -> None:
        """Forget a call that was never started."""
        if self._claim():
            self._settle(None)

    def _claim(self) -> bool:
        try:
            return self._unfinished.pop()
        except IndexError:
            return False

    def finish(self, reply: Reply | None, error: BaseException | None = None) -> None:
        """`reply` is None when nothing was billed."""
        if not self._claim():
            return
        duration = time.perf_counter() - self._clock
        failure = error_type(error) or (reply.error if reply else "")
        if self._opening is None:
            self.start_span()
        try:
            if reply:
                self._account(reply, duration, failure)
        except Exception:
            fault("accounting for a call")
        turn = self.turn
        self._settle(reply)
        try:
            self._emit(reply, turn, duration, failure)
        except Exception:
            fault("recording a call")
        try:
            end(self.span, self._attributes, failure, self.started + round(duration * 1e9))
        except Exception:
            fault("ending a span")
        try:
            if self._open_in:
                note_closed(self._open_in, self)
        except Exception:
            fault("ending a span")
        self._plan = self._content = None

    def _account(self, reply: Reply, duration: float, failure: str) -> None:
        request, run, start = self.request, self.scope.run, self.started / 1e9
        usage, source = reply.usage, REPORTED
        billed_input = usage.input_tokens if usage else 0
        if not (usage and (billed_input or "audio_seconds" in usage.details) and reply.final):
            usage, source = self._estimated_usage(reply), PARTIAL if usage else ESTIMATED
            if not (reply.finish_reasons or reply.pending or request.format.OPERATION == "embeddings"):
                reply.finish_reasons = ("error",) if failure else ("interrupted",) if request.stream else ()
        self.turn = turn = Turn(
            request.format.OPERATION,
            self.endpoint.provider,
            reply.model or request.model,
            start,
            duration,
            usage,
            source,
        )
        turn.called, turn.response_id, turn.error = reply.called, reply.id, failure
        turn.context_tokens, turn.cache_diagnosis = reply.context_tokens, reply.cache_diagnosis
        try:
            prices = self.engine.prices
            tariff = prices.tariff(self.endpoint, turn.model, start, reply.tier, request.model)
            turn.window, turn.cost = tariff.window, prices.cost(self.endpoint, tariff, usage, reply, start)
        except Exception:
            fault("pricing a call")
        try:
            if self._plan and reply.pending:
                turn.categories = self.engine.tracker.expected_categories(self._plan)
            elif self._plan:
                turn.categories, turn.delta = self.engine.tracker.commit(self._plan, billed_input or None, reply)
            if run and run.tool_names:
                servers.qualify(turn, run.tool_names)
        except Exception:
            fault("following a conversation")
        if run:
            turn.run_id, turn.agent = run.id, run.name
            run.add(turn, self.replaces)

    def _estimated_usage(self, reply: Reply) -> Usage:
        usage = Usage()
        if reply.usage:
            usage.add(reply.usage)
        usage.input_tokens = usage.input_tokens or self.estimate
        if not (reply.usage and reply.final):
            parts = (part for item in reply.output for part in self.request.format.message_parts(item))
            try:
                received = round(sum(map(self._sizer.part, parts)) * self._sizer.scale)
            except Exception:
                fault("sizing a reply")
                received = len(repr(reply.output)) // 4
            usage.output_tokens = max(usage.output_tokens, received)
        return usage

    def _settle(self, reply: Reply | None) -> None:
        try:
            if self._admission is None and reply:  # Billed without having been admitted.
                self._admission = self._new_admission()
            if self._admission:
                self._admission.charge(self.request.model, reply, self.turn, self.replaces is not None)
        except Exception:
            fault("settling a budget")

    def _emit(self, reply: Reply | None, turn: Turn | None, duration: float, failure: str) -> None:
        if is_suppressed(self.context) or self._opening is None:
            return
        emitter, context, run = self.engine.emitter, self._span_context, self.scope.run
        if self.span.is_recording():
            if reply and turn:
                call_spans.add_outcome(self._attributes, turn, reply, self.first_chunk)
            else:
                categories = self.engine.tracker.expected_categories(self._plan) if self._plan else {}
                call_spans.add_unbilled(self._attributes, categories)
        usage = reply.usage if reply else None
        measured = Measured(
            self._opening,
            reply.model if reply else "",
            run.name if run else "",
            context,
            duration,
            failure,
            self.first_chunk,
            turn if reply and not reply.pending else None,
            bool(usage and usage.input_tokens),
            bool(usage and reply and reply.final and self.request.format.OPERATION != "embeddings"),
        )
        emitter.metrics.add(measured, self._clock + duration)
        if self._content is not None:
            wire_format = self.request.format
            content.emit(
                emitter, context, self._attributes, self._opening, self._content, wire_format, reply or Reply()
            )

    def resume(self) -> "Call":
        """A further call in this one's scope, for a bill that arrives later. It is charged, and never refused."""
        with scope.Frame(self.scope._replace(on_call=None), self.context):
            call = Call(self.engine, self.request, self.endpoint)
        call._admission = self._admission and self._admission.again()
        call.capped_fields = self.capped_fields
        return call


def _may_be_billed(error: Any) -> bool:
    if not isinstance(error, Exception):
        return True  # Cancelled or interrupted in flight.
    return type(error).__name__ in _LOST_REPLIES or type(error.__cause__).__name__ in _LOST_REPLIES
