"""One model call's life: estimate, reserve, start its span, then account, settle and emit. Private to `calls`."""

import time
from collections.abc import Sequence

from msgspec.structs import replace
from opentelemetry.trace import SpanKind

from otel_tokens.accounting import CallAccounting
from otel_tokens.budgets.errors import BudgetExceeded
from otel_tokens.calls.admission import Leeway, Reservation, budgets_over
from otel_tokens.engine import Engine
from otel_tokens.formats import mcp_names
from otel_tokens.model import ESTIMATED, CallRecord, Endpoint, Reply, Request, Usage
from otel_tokens.runtime import finalizers
from otel_tokens.runtime.guard import fault
from otel_tokens.scope.current import current
from otel_tokens.scope.frames import Frame
from otel_tokens.scope.run_state import RunState, context_under, labels_under, note_closed, note_open
from otel_tokens.telemetry import calls as call_spans
from otel_tokens.telemetry import content, names
from otel_tokens.telemetry.agents import add_labels
from otel_tokens.telemetry.metrics import CallMeasurements
from otel_tokens.telemetry.spans import Attributes, OpenSpan

_CLIENT = SpanKind.CLIENT  # Looking up an enum's member is slow.


class Call:
    """Only admission raises, with BudgetExceeded. Only the first `finish` or `cancel` counts."""

    def __init__(
        self,
        engine: Engine,
        request: Request,
        endpoint: Endpoint,
        is_exported: bool = True,
        *,
        has_prompt: bool = True,
    ) -> None:
        if finalizers.pending:
            finalizers.drain()
        self.engine, self.request, self.endpoint = engine, request, endpoint
        self.first_chunk: float | None = None  # Seconds from the start.
        self.record: CallRecord | None = None
        self.reservation: Reservation | None = None  # Of the latest attempt.
        self._replaces: CallRecord | None = None  # The estimate that stood in for a background response.
        self._waited = 0.0  # Seconds, for room in a budget.
        self._attempt_started = 0.0  # Of a further attempt, in seconds since the epoch.
        self._span: OpenSpan | None = None
        self._is_exported = is_exported
        self._is_recorded = False  # A provider or a file takes its span.
        self._duration: float | None = None  # Of a call that is reported afterwards.
        self._content: Attributes | None = None
        self._open_in: Sequence[RunState] = ()  # The runs whose spans may wait for this stream.
        self._scope = scope = current.get()
        self._run = run = scope.run
        self._context = context_under(run)
        self._labels = labels_under(run, engine.settings, self._context)
        self._started, self._clock = time.time_ns(), time.perf_counter()
        self._unfinished = iter((True,))  # Taken by whichever way out comes first.
        self.budgets = budgets_over(engine, scope)
        self._attributes: Attributes = {}
        self._conversation_id = scope.conversation_id or request.conversation_id
        if scope.on_call and request.format.operation != "embeddings":
            scope.on_call(request)
        tracker = engine.tracker
        sizer = tracker.sizer(endpoint.host, request.model, endpoint.port)
        self._accounting = CallAccounting(
            request=request, endpoint=endpoint, sizer=sizer, tracker=tracker, prices=engine.prices, on_fault=fault
        )
        if has_prompt:
            self._accounting.size_prompt(run.owner if run else None, self._conversation_id)

    def prepare_admission(self, leeway: Leeway) -> Reservation:
        """Return the reservation to make of `budgets`."""
        place = self._run, self._context
        return Reservation(self.engine, self.budgets, self._accounting, leeway, place, self._started // 1000)

    def prepare_resending(self, reply: Reply | None, failure: str, is_sdk_retry: bool) -> Reservation | None:
        """End an attempt, as a call of its own if it was billed. Return the reservation to make for the next."""
        spent, self.reservation = self.reservation, None
        if spent:
            spent.is_superseded = True
        if reply:
            attempt = self.resume()
            attempt.reservation = spent
            attempt.backdate(self._attempt_started or self._started / 1e9, time.time())
            attempt.finish(reply, failure)
        elif spent:
            spent.charge(None, None, False)
        self._attempt_started = time.time()
        if not spent:
            return None
        goes_on = is_sdk_retry and not failure  # It is a further call, and its prompt holds the last reply.
        if goes_on and reply and reply.usage:
            self._accounting.estimate = max(self._accounting.estimate, reply.usage.total_tokens)
        following = spent.next_attempt(self._accounting, is_sdk_retry)
        if goes_on:
            following.expected.calls = 1
        return following

    def admitted(self, reservation: Reservation) -> None:
        self.reservation = reservation
        if reservation.tightest:
            reservation.cap()
        if reservation.waited and not self._span:  # The wait is no part of the model's latency.
            self._waited, self._started, self._clock = reservation.waited, time.time_ns(), time.perf_counter()

    def is_cut_short(self, reply: Reply | None) -> bool:
        """Return whether our cap ended `reply`, or else the reply that the call has finished with."""
        reservation = self.reservation
        return bool(reservation and (reservation.has_cut(reply) if reply else reservation.has_refusal))

    def take_refusal(self) -> BudgetExceeded | None:
        """Return the error for a reply that our cap ended, once, after `finish`."""
        return self.reservation.take_refusal() if self.reservation else None

    async def settled(self) -> None:
        """Wait until the budgets' stores have the bill, since `finish` never blocks an event loop."""
        if self.reservation:
            await self.reservation.written()

    def start_span(self, is_sending: bool = False) -> OpenSpan:
        request, emitter, run = self.request, self.engine.emitter, self._run
        name, self._opening = call_spans.opening(request.format.operation, request.model, self.endpoint)
        span = emitter.start(name, self._context, self._opening, _CLIENT, self._started, self._is_exported)
        self._span = span
        try:
            self._is_recorded = bool(span.sampled_as or span.sinks)
            if self._is_recorded or emitter.content_in_events:
                run_id, agent = (run.id, run.name) if run else ("", "")
                self._attributes = call_spans.requested(
                    request, self.endpoint, self._accounting.estimate, self._conversation_id, run_id, agent
                )
                if self._labels:
                    add_labels(self._attributes, self._labels)
                if self._waited:
                    self._attributes[names.BUDGET_WAITED] = self._waited
                if emitter.captures_content and request.format.operation != "embeddings":
                    self._content = content.read_input(request)
        except Exception:
            fault("starting a span")
        if is_sending and request.stream and run:
            self._open_in = note_open(run, self)
        return span

    def note_first_chunk(self) -> None:
        if self.first_chunk is None:
            self.first_chunk = time.perf_counter() - self._clock

    def backdate(self, start: float, end: float) -> None:
        self._started, self._duration = round(start * 1e9), max(0.0, end - start)

    def cancel(self) -> None:
        """Forget a call whose span has not started."""
        if next(self._unfinished, False):
            self._settle(None)

    def finish(self, reply: Reply | None, failure: str = "") -> None:
        """`reply` is None when nothing was billed. `failure` is the type of an error."""
        if not next(self._unfinished, False):
            return
        duration = time.perf_counter() - self._clock if self._duration is None else self._duration
        failure = failure or (reply.error if reply else "")
        span = self._span or self.start_span()
        try:
            if reply:
                self._account(reply, duration, failure)
        except Exception:
            fault("accounting for a call")
        if self.budgets:
            self._settle(reply)
        try:
            if not span.is_suppressed:
                self._emit(reply, span, duration, failure)
        except Exception:
            fault("recording a call")
        span.end(self._attributes, failure, self._started + round(duration * 1e9))
        if self._open_in:
            note_closed(self._open_in, self)
        self._content = None

    def _account(self, reply: Reply, duration: float, failure: str) -> None:
        request, run = self.request, self._run
        is_whole = reply.finish_reasons or reply.pending or (reply.usage and reply.final)
        if self.reservation and not (is_whole or reply.error) and (failure or request.stream or not reply.final):
            record = self._probable_record(self.reservation, reply, duration, bool(failure))
        else:
            record = self._accounting.record(
                reply, self._started / 1e9, duration, is_read=bool(run or self._is_recorded)
            )
        self.record, record.error, record.labels = record, failure, self._labels
        if not (is_whole or request.format.operation == "embeddings"):
            reply.finish_reasons = ("error",) if failure else ("interrupted",) if request.stream else ()
        if run:
            if run.tool_names:
                mcp_names.qualify(record, run.tool_names)
            record.run_id, record.agent = run.id, run.name
            run.add(record, self._replaces)

    def _probable_record(self, reservation: Reservation, reply: Reply, duration: float, has_failed: bool) -> CallRecord:
        """Account for a reply that broke off or never came, with the output that was probably billed."""
        usage = reply.usage.copy() if reply.usage else Usage()
        received = max(usage.output_tokens, self._accounting.size_of(reply))
        usage.output_tokens = reservation.probable_output(received, has_failed, duration)
        probable = replace(reply, usage=usage, final=False)
        record = self._accounting.record(probable, self._started / 1e9, duration, calibrates=bool(reply.usage))
        record.source = record.source if reply.usage else ESTIMATED
        return record

    def _settle(self, reply: Reply | None) -> None:
        try:
            if self.reservation is None and reply:  # Billed without having been admitted.
                self.reservation = self.prepare_admission(Leeway(is_soft=True))
            if self.reservation:
                self.reservation.charge(reply, self.record, self._replaces is not None)
        except Exception:
            fault("settling a budget")

    def _emit(self, reply: Reply | None, span: OpenSpan, duration: float, failure: str) -> None:
        emitter, run, record = self.engine.emitter, self._run, self.record
        emitter.metrics.add(
            CallMeasurements(
                opening=self._opening,
                agent=run.name if run else "",
                labels=self._labels,
                label_keys=self.engine.settings.metric_labels,
                ids=span.sampled_as,
                seconds=duration,
                error=failure,
                first_chunk=self.first_chunk,
                response_model=reply.model if reply else "",
                billed=record,
                reported=reply.usage if reply else None,
                is_final=reply.final if reply else False,
            )
        )
        if self._is_recorded:
            if reply and record:
                call_spans.add_outcome(self._attributes, record, reply, self.first_chunk)
            else:
                call_spans.add_unbilled(self._attributes, self._accounting.expected_categories())
        if self._content is not None:
            content.emit(
                emitter,
                span.context,
                self._attributes,
                self._opening,
                self._content,
                self.request.format,
                reply or Reply(),
            )

    def resume(self) -> "Call":
        """Return a further call in this one's scope, for a later bill. It is charged, and never refused.

        If this one was only an estimate for a background response, that bill replaces it.
        """
        with Frame(replace(self._scope, on_call=None), self._context):
            call = Call(self.engine, self.request, self.endpoint)
        call.budgets, call.reservation = self.budgets, self.reservation and self.reservation.again()
        call._replaces = self.record if self.record and self.record.pending else None
        return call

    def forget_prompt(self) -> None:
        """Let go of the request's content. A later bill then has no categories but `server`."""
        self.request = self._accounting.request = Request(
            self.request.format, self.request.model, (), hidden_input=True, terms=self.request.terms
        )
