"""New batches. A strict budget admits one on its worst case, and is charged that until the results replace it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from otel_tokens.budgets import spend_estimates
from otel_tokens.budgets.history import remember
from otel_tokens.budgets.late_bills import LateBill, name_of
from otel_tokens.budgets.ledger import CALLS, Account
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
from otel_tokens.formats.batch_results import id_of
from otel_tokens.model import Endpoint, Json
from otel_tokens.runtime.guard import fault

_UNSEEN = (
    "cannot tell what this batch may cost, because this process has not read its requests, or a line of its file "
    "is not a request. Nothing was sent. Upload the file inside the budget, with the provider's SDK, or set "
    "strict=False."
)


class AdmittedBatches(dict[str, SignalledReservation]):
    """By id. Their stores get the results, even from a reader that is inside no budget."""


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
            remember(self.engine.state(AdmittedBatches), batch_id, self.reservation)
            self.reservation.settle_late(
                LateBill((name_of(batch_id),), self.spend, self.spend[CALLS], is_estimate=True)
            )
