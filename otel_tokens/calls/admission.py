"""Joins a call to its budgets: estimates its spend, caps it, charges it, and sends out their signals."""

from copy import copy
from typing import Self

from opentelemetry.context import Context

from otel_tokens.budgets import alerts
from otel_tokens.budgets.active import ActiveBudgets, active_budgets_of
from otel_tokens.budgets.alerts import BudgetAlert
from otel_tokens.budgets.errors import BudgetExceeded
from otel_tokens.budgets.ledger import NOTHING, SpendEstimate, minus
from otel_tokens.budgets.reservation import StoreReservation
from otel_tokens.budgets.spend_estimates import UNCOUNTED
from otel_tokens.engine import Engine
from otel_tokens.model import REPORTED, CallRecord, Endpoint, Json, Reply, Request
from otel_tokens.runtime.guard import fault, warn_once
from otel_tokens.scope import current as scope
from otel_tokens.scope.run_state import RunState, context_under
from otel_tokens.telemetry import budgets as signals

_ONE_CALL = UNCOUNTED.amounts(0)


def budgets_over(engine: Engine, current: scope.Scope) -> ActiveBudgets | None:
    budgets = current.budgets
    if engine.process_budget:
        budgets = (engine.process_budget, *budgets)
    elif engine.run_budget and not current.run:
        warn_once("a model call was made outside any run, so it gets a whole per-run budget to itself.")
        budgets = (engine.run_budget.fresh(), *budgets)
    return active_budgets_of(budgets) if budgets else None


class Reservation(StoreReservation):
    """Keeps no part of the request, because it may have to wait for a store long after the call."""

    __slots__ = ("capped_fields", "_engine", "_run", "_context", "_charged", "_cap", "_cut")

    def __init__(
        self, engine: Engine, active: ActiveBudgets, expected: SpendEstimate, run: RunState | None, context: Context
    ) -> None:
        StoreReservation.__init__(self, active, expected, engine.budget_metrics, run.name if run else "")
        self._engine, self._run, self._context = engine, run, context
        self.capped_fields: Json = {}
        self._charged = NOTHING
        self._cap = 0  # For each reply.
        self._cut: BudgetAlert | None = None

    def cap(self, request: Request) -> None:
        """After `reserve`, when a strict budget has lowered the output."""
        try:
            self.capped_fields = request.format.cap_output(request.body, self.expected.most)
            self._cap = request.format.read_request(self.capped_fields).max_output
        except Exception:
            fault("capping a request")

    def again(self) -> Self:
        """For a further bill of the same call, which goes to the same periods and was made under the same cap."""
        further = copy(self)
        further._cut = None
        return further

    def has_cut(self, reply: Reply) -> bool:
        """Whether it was our cap that ended the reply, and not a lower one of the server's."""
        if not (reply.truncated and self.capped_fields):
            return False
        return not (reply.usage and reply.final) or reply.usage.output_tokens >= 0.9 * self._cap

    @property
    def has_refusal(self) -> bool:
        return self._cut is not None

    def take_refusal(self) -> BudgetExceeded | None:
        alert, self._cut = self._cut, None
        return alert.error() if alert else None

    def charge(self, model: str, reply: Reply | None, turn: CallRecord | None, replaces: bool) -> None:
        """`reply` is None when nothing was billed. `replaces`: in place of the charge made before `again()`."""
        expected = self.expected
        if reply is None:
            spend = NOTHING
        elif turn is None or reply.pending:
            spend = expected.amounts(expected.most or expected.likely)
        else:
            sent, written = turn.usage.input_tokens, turn.usage.output_tokens
            if turn.source == REPORTED and written:
                self._engine.spend_estimator.learn(model, written)
            if reply.advisor:
                sent, written = sent + reply.advisor.input_tokens, written + reply.advisor.output_tokens
            # A bill that cannot be priced is charged at the expected rates.
            cost = (
                turn.cost.total
                if turn.cost
                else expected.input_cost * sent // (expected.input or 1) + expected.rate * written
            )
            spend = (sent + written, sent, written, cost, 1)
        if reply and self.tightest and self.has_cut(reply):
            needed = expected.amounts(expected.most + 1)[self.tightest.limit.unit]
            self._cut = alerts.cut_short(self.tightest, needed, expected.most)
            self.expect(self._cut)
        before, self._charged = self._charged, spend
        self.settle(minus(spend, before) if replaces else spend)
        if self._cut:
            self.announce(self._cut)

    def announce(self, alert: BudgetAlert) -> None:
        run, event = self._run, alert.event
        run_id, agent = (run.id, run.name) if run else ("", "")
        try:
            if run:
                run.note(event)
            self._engine.budget_metrics.count(event, agent)
            signals.emit(self._engine.emitter, event, alert.message, self._context, run_id, agent)
        except Exception:
            fault("reporting a budget")
        if on_event := alert.account.terms.on_event:
            try:
                on_event(event)
            except Exception as error:
                warn_once(f"the on_event callback of budget {event.name!r} raised {type(error).__name__}.")


def spend_estimate_for(
    engine: Engine, active: ActiveBudgets, request: Request, endpoint: Endpoint, estimate: int, at: float
) -> SpendEstimate:
    try:
        options = request.format.read_options(request.body)
        tariff = engine.prices.tariff(
            endpoint, request.model, at, options.get("speed") or options.get("service_tier", "")
        )
        expected = engine.spend_estimator.estimate(request, estimate, tariff)
    except Exception:
        fault("estimating a call's spend")
        return SpendEstimate((estimate, estimate, 1, 1, 1), estimate)
    try:
        if active.strict:
            engine.spend_estimator.make_strict(expected, request, endpoint, tariff)
    except Exception:
        fault("capping a request")
    return expected


def admit_uncounted(engine: Engine, name: str) -> None:
    """Report a billed request whose usage we cannot read. Refuse it if a budget is spent, else count one call."""
    if reservation := _uncounted(engine, name):
        reservation.reserve("")
        reservation.settle(_ONE_CALL)


async def admit_uncounted_async(engine: Engine, name: str) -> None:
    if reservation := _uncounted(engine, name):
        await reservation.reserve_async("")
        reservation.settle(_ONE_CALL)


def _uncounted(engine: Engine, name: str) -> Reservation | None:
    warn_once(f"uncounted: {name}. Totals and budgets miss what this is billed; a spent budget still refuses it.")
    current = scope.current.get()
    active = budgets_over(engine, current)
    return Reservation(engine, active, UNCOUNTED, current.run, context_under(current.run)) if active else None
