"""Joins a call to its budgets: quotes it, caps it where they are strict, charges it, and sends out their signals."""

from copy import copy
from typing import Any, Self

from opentelemetry.context import Context

from otel_tokens import scope
from otel_tokens.budgets import trips
from otel_tokens.budgets.hold import Hold
from otel_tokens.budgets.ledger import NOTHING, Quote, minus
from otel_tokens.budgets.nest import Nest, nest_of
from otel_tokens.budgets.trips import Trip
from otel_tokens.engine import Engine
from otel_tokens.guard import fault, warn_once
from otel_tokens.model import REPORTED, Endpoint, Json, Reply, Request, Turn
from otel_tokens.quotes import UNCOUNTED
from otel_tokens.runs import Run, context_under
from otel_tokens.telemetry import budgets as signals

_ONE_CALL = UNCOUNTED.amounts(0)


def nest_over(engine: Engine, current: scope.Scope) -> Nest | None:
    budgets = current.budgets
    if engine.process_budget:
        budgets = (engine.process_budget, *budgets)
    elif engine.run_budget and not current.run:
        warn_once("a model call was made outside any run, so it gets a whole per-run budget to itself.")
        budgets = (engine.run_budget.fresh(), *budgets)
    return nest_of(budgets) if budgets else None


class Admission(Hold):
    """Keeps no part of the request, because it may have to wait for a store long after the call."""

    __slots__ = ("capped_fields", "_engine", "_run", "_context", "_charged", "_cap", "_cut")

    def __init__(self, engine: Engine, nest: Nest, quote: Quote, run: Run | None, context: Context) -> None:
        Hold.__init__(self, nest, quote, engine.budget_metrics, run.name if run else "")
        self._engine, self._run, self._context = engine, run, context
        self.capped_fields: Json = {}
        self._charged = NOTHING
        self._cap = 0  # For each reply.
        self._cut: Trip | None = None

    def cap(self, request: Request) -> None:
        """After `reserve`, when a strict budget has lowered the output."""
        try:
            self.capped_fields = request.format.cap_output(request.body, self.quote.most)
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

    def raise_if_cut_short(self, reply_object: Any) -> None:
        trip, self._cut = self._cut, None
        if trip:
            error = trip.error()
            error.reply = reply_object
            raise error

    def charge(self, model: str, reply: Reply | None, turn: Turn | None, replaces: bool) -> None:
        """`reply` is None when nothing was billed. `replaces`: in place of the charge made before `again()`."""
        quote = self.quote
        if reply is None:
            spend = NOTHING
        elif turn is None or reply.pending:
            spend = quote.amounts(quote.most or quote.likely)
        else:
            sent, written = turn.usage.input_tokens, turn.usage.output_tokens
            if turn.source == REPORTED and written:
                self._engine.quoter.learn(model, written)
            if reply.advisor:
                sent, written = sent + reply.advisor.input_tokens, written + reply.advisor.output_tokens
            # A bill that cannot be priced is charged at the quote's rates.
            cost = (
                turn.cost.total if turn.cost else quote.input_cost * sent // (quote.input or 1) + quote.rate * written
            )
            spend = (sent + written, sent, written, cost, 1)
        if reply and self.tightest and self.has_cut(reply):
            needed = quote.amounts(quote.most + 1)[self.tightest.limit.unit]
            self._cut = trips.cut_short(self.tightest, needed, quote.most)
            self.expect(self._cut)
        before, self._charged = self._charged, spend
        self.settle(minus(spend, before) if replaces else spend)
        if self._cut:
            self.announce(self._cut)

    def announce(self, trip: Trip) -> None:
        run, event = self._run, trip.event
        run_id, agent = (run.id, run.name) if run else ("", "")
        try:
            if run:
                run.note(event)
            self._engine.budget_metrics.count(event, agent)
            signals.emit(self._engine.emitter, event, trip.message, self._context, run_id, agent)
        except Exception:
            fault("reporting a budget")
        if on_event := trip.account.terms.on_event:
            try:
                on_event(event)
            except Exception as error:
                warn_once(f"the on_event callback of budget {event.name!r} raised {type(error).__name__}.")


def quote_for(engine: Engine, nest: Nest, request: Request, endpoint: Endpoint, estimate: int, at: float) -> Quote:
    try:
        tier = request.body.get("speed") or request.body.get("service_tier")
        tariff = engine.prices.tariff(endpoint, request.model, at, tier if isinstance(tier, str) else "")
        quote = engine.quoter.quote(request, estimate, tariff)
    except Exception:
        fault("quoting a call")
        return Quote((estimate, estimate, 1, 1, 1), estimate)
    try:
        if nest.strict:
            engine.quoter.make_strict(quote, request, endpoint, tariff)
    except Exception:
        fault("capping a request")
    return quote


def admit_uncounted(engine: Engine) -> None:
    """For a billed route whose usage we cannot read: refuse it if a budget is spent, else count one call."""
    if admission := _uncounted(engine):
        admission.reserve("")
        admission.settle(_ONE_CALL)


async def admit_uncounted_async(engine: Engine) -> None:
    if admission := _uncounted(engine):
        await admission.reserve_async("")
        admission.settle(_ONE_CALL)


def _uncounted(engine: Engine) -> Admission | None:
    current = scope.current.get()
    nest = nest_over(engine, current)
    return Admission(engine, nest, UNCOUNTED, current.run, context_under(current.run)) if nest else None
