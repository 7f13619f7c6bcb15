"""New batches. A strict budget admits one on its worst case, and is charged that until the results replace it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from otel_tokens.budgets import spend_estimates
from otel_tokens.budgets.history import remember
from otel_tokens.budgets.ledger import CALLS, NOTHING, USD, Account, Amounts, minus, plus
from otel_tokens.budgets.reservation import Steps
from otel_tokens.calls import batch_sizes
from otel_tokens.calls.admission import Leeway, SignalledReservation
from otel_tokens.calls.batch_files import BatchFiles, needs_a_bound, off_the_loop
from otel_tokens.calls.batch_sizes import BatchBound
from otel_tokens.calls.exchange import Headers
from otel_tokens.calls.reply_reader import Reader, WholeBody
from otel_tokens.calls.routes import Match
from otel_tokens.calls.uncounted import ONE_CALL, Uncounted, alert_for
from otel_tokens.engine import Engine
from otel_tokens.formats.batch_requests import source_of
from otel_tokens.formats.batch_results import Outcome, id_of
from otel_tokens.model import CallRecord, Endpoint, Json
from otel_tokens.runtime.guard import LOCK, fault

_UNSEEN = (
    "cannot tell what this batch may cost, because this process has not read its requests. Nothing was sent. Upload "
    "its file inside the budget, with the provider's SDK, or set strict=False."
)


class AwaitedBatch:
    """It is charged the greater of its worst case and the results so far, until all of them have been read."""

    def __init__(self, reservation: SignalledReservation, worst: Amounts) -> None:
        self._reservation = reservation
        self._worst = self._charged = worst
        self._billed, self._is_complete = NOTHING, False
        self.lines = worst[CALLS]  # That its results have.

    @property
    def results(self) -> int:
        return self._billed[CALLS]

    def add(self, record: CallRecord) -> None:
        usage = record.usage
        cost = record.cost.total if record.cost else self._worst[USD] // max(1, self._worst[CALLS])
        with LOCK:
            self._billed = plus(self._billed, (usage.total_tokens, usage.input_tokens, usage.output_tokens, cost, 1))

    def settle(self, is_complete: bool) -> None:
        with LOCK:
            self._is_complete |= is_complete
            due = self._billed if self._is_complete else tuple(map(max, self._billed, self._worst))
            change, self._charged = minus(due, self._charged), due
        if any(change):
            self._reservation.settle(change)


class AwaitedBatches(dict[str, AwaitedBatch]):
    """By the id of the batch, and by that of its results' file once that is known."""

    def note(self, outcome: Outcome) -> None:
        if batch := self.get(outcome.batch_id):
            batch.lines = outcome.lines or batch.lines
            if outcome.file_id and outcome.file_id not in self:
                remember(self, outcome.file_id, batch)
            if outcome.is_unbilled:
                batch.settle(is_complete=True)


class _BatchReservation(SignalledReservation):
    bound: BatchBound | None = None

    def _begin(self, model: str) -> Steps | None:
        if self.bound is None:
            strict = [account for account in self.active.strict if account.limits]
            self._refuse([alert_for(each, each.limits[0], "exceeded", "unpriced", _UNSEEN) for each in strict])
        return super()._begin(model)

    def _screen(self, model: str, accounts: Sequence[Account]) -> None:
        """A limit on the input of one call applies to each request, and not to their sum."""
        whole = self.expected
        self.expected = replace(whole, input=self.bound.longest_input if self.bound else 0)
        try:
            super()._screen(model, accounts)
        finally:
            self.expected = whole


class Submission(Uncounted):
    _bound: BatchBound | None = None

    def __init__(self, engine: Engine, match: Match, endpoint: Endpoint, body: Callable[[], Json | None]) -> None:
        super().__init__(engine, match.route.uncounted)
        self._endpoint, self._body, self._named_model = endpoint, body, match.model
        self._is_bounded = needs_a_bound(self.budgets)

    def admit(self, leeway: Leeway) -> None:
        if self._is_bounded:
            self._find_bound()
        super().admit(leeway)

    async def admit_async(self, leeway: Leeway) -> None:
        if self._is_bounded:
            await off_the_loop(self._find_bound)
        await super().admit_async(leeway)

    def _find_bound(self) -> None:
        engine, endpoint, model = self.engine, self._endpoint, self._named_model
        try:
            if isinstance(source := source_of(self._body() or {}), str):
                size = engine.state(BatchFiles).size_of(engine, endpoint, source)
            else:
                size = None if source is None else batch_sizes.size_of(engine, endpoint, source, model)
            if size is not None:
                self._bound = bound = batch_sizes.bound_of(engine, endpoint, size, model)
                self.model, self.spend = bound.model, bound.expected.amounts(bound.expected.most)
        except Exception:
            fault("sizing a batch")

    def prepare(self) -> SignalledReservation:
        if not self._is_bounded:
            return super().prepare()
        expected = self._bound.expected if self._bound and self.spend[CALLS] else spend_estimates.uncounted()
        reservation = _BatchReservation(self.engine, self.budgets, expected, self.place, time.time_ns() // 1000)
        reservation.bound = self._bound
        return reservation

    def reader(self, headers: Headers) -> Reader | None:
        return None if self.spend is ONE_CALL else WholeBody(self._await_results)

    def _await_results(self, body: Json) -> None:
        if self.reservation and (batch_id := id_of(body)):
            remember(self.engine.state(AwaitedBatches), batch_id, AwaitedBatch(self.reservation, self.spend))
