"""What the readers of batches and of background responses share, to bill work that another process may have begun."""

import time

from otel_tokens.budgets import spend_estimates
from otel_tokens.budgets.late_bills import LateBill
from otel_tokens.budgets.ledger import plus
from otel_tokens.calls.admission import SignalledReservation, budgets_over
from otel_tokens.calls.exchange import Exchange
from otel_tokens.engine import Engine
from otel_tokens.model import Endpoint, Reply, Request
from otel_tokens.runtime.guard import fault
from otel_tokens.scope.current import current
from otel_tokens.scope.run_state import context_under


class BillReader(Exchange):
    _sent_by: tuple[SignalledReservation, ...] = ()

    def __init__(self, engine: Engine, endpoint: Endpoint) -> None:
        super().__init__(engine)
        self._endpoint, self._scope = endpoint, current.get()
        self._context = context_under(self._scope.run)
        self._is_in_budget = bool(self._scope.budgets or engine.process_budget or engine.imposed_budgets)

    def _with(self, bill: LateBill, request: Request, reply: Reply) -> LateBill:
        """Return the bill with one more reply on it."""
        if (usage := reply.usage) is None:
            return bill
        sent, written, cost = usage.input_tokens, usage.output_tokens, None
        if reply.advisor:
            sent, written = sent + reply.advisor.input_tokens, written + reply.advisor.output_tokens
        try:
            _, cost = self.engine.prices.bill(self._endpoint, request, reply, usage, time.time())
        except Exception:
            fault("pricing a call")
        spend = plus(bill.spend, (sent + written, sent, written, cost.total if cost else 0, 1))
        return bill._replace(spend=spend, is_priced=bill.is_priced and bool(cost and not cost.partial))

    def _send(self, bill: LateBill, charged: SignalledReservation | None = None) -> None:
        """Send it to the stores that were `charged`, if this process knows them, or else to those of the reader."""
        if charged is None and self._is_in_budget:
            budgets, place = budgets_over(self.engine, self._scope), (self._scope.run, self._context)
            charged = SignalledReservation(self.engine, budgets, spend_estimates.uncounted(), place, 0)
        if charged:
            self._sent_by += (charged,)
            charged.settle_late(bill)

    async def settled(self) -> None:
        for reservation in self._sent_by:
            await reservation.written()
