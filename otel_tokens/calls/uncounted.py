"""Requests that are billed in a way that we cannot read. Each leaves a span, so that no total passes for complete."""

import time
from collections.abc import Sequence
from typing import Self

from otel_tokens.budgets import spend_estimates
from otel_tokens.budgets.alerts import BudgetAlert
from otel_tokens.budgets.budget import BudgetState, shown
from otel_tokens.budgets.errors import BudgetExceeded
from otel_tokens.budgets.history import remember
from otel_tokens.budgets.ledger import CALLS, NOTHING, UNITS, USD, Account, Amounts, Limit
from otel_tokens.budgets.spend_estimates import SpendEstimate
from otel_tokens.calls.admission import UNCOUNTED, Leeway, SignalledReservation, budgets_over
from otel_tokens.calls.exchange import Exchange
from otel_tokens.calls.lost_replies import may_be_billed
from otel_tokens.engine import Engine
from otel_tokens.model import BudgetEvent, Json
from otel_tokens.runtime.guard import fault, warn_once
from otel_tokens.scope.current import current
from otel_tokens.scope.run_state import context_under, labels_under
from otel_tokens.telemetry import uncounted as signals

ONE_CALL = (0, 0, 0, 0, 1)
_MODELS = ("model", "model_id", "agent_id")
_PROMPTS = ("messages", "message", "prompt", "input", "text", "texts", "query", "document", "contents", "image", "file")
_WORK = ("inputs", "input_file_id", "input_files", "training_file", "training_files")  # These need no model's name.


def looks_billed(body: Json) -> bool:
    """Return whether the body of a request to a provider gives a model something to work on."""
    if any(map(body.get, _WORK)) or isinstance(body.get("input"), dict):
        return True
    return any(map(body.get, _MODELS)) and any(map(body.get, _PROMPTS))


def claimed(adapter: object) -> Exchange | None:
    """Return the exchange for a request on no route, if the framework's model that is running takes it for its own."""
    claim = getattr(current.get().on_call, "claim", None)
    return claim(adapter) if claim else None


class Local(str):
    """The name of requests to a model that costs nothing, of which only the tokens are missed."""


class WarnedBudgets(dict[tuple[object, str], bool]):
    """By an account's identity and the name of a request whose cost it has been told that it misses."""


class Uncounted(Exchange):
    """It is reported and charged unless it failed, since a provider does not charge for that.

    A subclass may know the most that it costs.
    """

    model = ""
    spend: Amounts = ONE_CALL  # What the budgets are charged.
    reservation: SignalledReservation | None = None
    _is_rejected = False
    _failure: BaseException | None = None  # What ended the last attempt beneath an SDK, or kept the next from starting.

    def __init__(self, engine: Engine, name: str) -> None:
        super().__init__(engine)
        self._name, self._is_free, scope = str(name), isinstance(name, Local), current.get()
        self.budgets: Sequence[BudgetState] = budgets_over(engine, scope) if name else ()
        self.place = scope.run, context_under(scope.run)

    def prepare(self) -> SignalledReservation:
        """Return the reservation to make of `budgets`."""
        expected = spend_estimates.uncounted()
        expected.input_cost = 0 if self._is_free else expected.input_cost
        return self.reservation_for(expected)

    def reservation_for(self, expected: SpendEstimate) -> SignalledReservation:
        return SignalledReservation(self.engine, self.budgets, expected, self.place, time.time_ns() // 1000)

    def admit(self, leeway: Leeway) -> None:
        self._reserve()

    async def admit_async(self, leeway: Leeway) -> None:
        await self._reserve_async()

    def _reserve(self) -> None:
        if reservation := self._prepared():
            reservation.reserve(self.model)
            self.reservation = reservation

    async def _reserve_async(self) -> None:
        if reservation := self._prepared():
            await reservation.reserve_async(self.model)
            self.reservation = reservation

    def _prepared(self) -> SignalledReservation | None:
        try:
            return self.prepare() if self.budgets else None
        except Exception:
            fault("estimating a call's spend")
            return Uncounted.prepare(self)
        finally:
            if self._name and self.spend is ONE_CALL:
                warn_once(
                    f"uncounted: {self._name}. Totals and budgets miss what this is billed; a spent budget still "
                    "refuses it."
                )
            elif self._name:
                warn_once(f"uncounted: {self._name}. Totals miss what this is billed; budgets are charged an estimate.")

    def attempt_failed(self, error: BaseException) -> None:
        self._failure = error

    def readmit(self) -> None:
        if self._charge_lost_attempt():
            try:
                self._reserve()
            except BudgetExceeded as refusal:
                self._failure = refusal
                raise

    async def readmit_async(self) -> None:
        if self._charge_lost_attempt():
            try:
                await self._reserve_async()
            except BudgetExceeded as refusal:
                self._failure = refusal
                raise

    def _charge_lost_attempt(self) -> bool:
        """An SDK tries again after a timeout, and the provider may bill both. Return whether to reserve anew."""
        self.should_resend()
        failure, self._failure, self._is_rejected = self._failure, None, False
        if not (failure and may_be_billed(failure) and self.reservation):
            return False
        lost, self.reservation = self.reservation, None
        lost.settle((*self.spend[:CALLS], 0))
        return True

    def should_resend(self) -> bool:
        if isinstance(self._failure, BudgetExceeded):
            raise self._failure from None  # In place of the connection error that the SDK has made of it.
        return False

    def rejected(self, status: int) -> None:
        self._is_rejected = True

    def answered(self) -> Self:
        self._is_rejected, self.is_answered = False, True
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        super().__exit__(kind, error, traceback)
        is_billed = not self._is_rejected and (not error or self.is_answered or may_be_billed(self._failure or error))
        try:
            if self.reservation:
                self.reservation.settle(self.spend if is_billed else NOTHING)
                if is_billed and self.spend is ONE_CALL:
                    warn_budgets(self.engine, self.reservation, self._name, (CALLS, USD) if self._is_free else (CALLS,))
            if self._name and is_billed:
                self._report()
        except Exception:
            fault("reporting an uncounted call")

    async def settled(self) -> None:
        if self.reservation:
            await self.reservation.written()

    def _report(self) -> None:
        run, settings, emitter = current.get().run, self.engine.settings, self.engine.emitter
        context = context_under(run)
        labels, agent = labels_under(run, settings, context), run.name if run else ""
        signals.emit(emitter, self._name, context, run_id=run.id if run else "", agent=agent, labels=labels)
        emitter.metrics.add_uncounted(self._name, agent, labels, settings.metric_labels)
        if run:
            run.note_uncounted(self._name, labels)


def warn_budgets(engine: Engine, reservation: SignalledReservation, name: str, covered: Sequence[int] = ()) -> None:
    """Tell each budget, once for each name, that it misses a cost. Limits in the `covered` units do not."""
    warned = engine.state(WarnedBudgets)
    for account in reservation.active.accounts:
        limits = [limit for limit in account.limits if limit.unit not in covered]
        if limits and (account.identity, name) not in warned:
            remember(warned, (account.identity, name), True)
            text = f"does not cover what is billed for {name}."
            text += " Only a limit on `calls` bounds that." if covered else ""
            reservation.announce(alert_for(account, limits[-1], "warning", UNCOUNTED, text))


def alert_for(account: Account, limit: Limit, kind: str, reason: str, text: str) -> BudgetAlert:
    terms, most = account.terms, shown(limit.unit, limit.most)
    action = "block" if terms.blocks else "warn"
    event = BudgetEvent(kind, terms.name, UNITS[limit.unit], most, 0, 0, action, reason, terms.key, terms.per)
    return BudgetAlert(account, event, f"Budget {terms.name!r}{f' for {terms.key!r}' if terms.key else ''} {text}")
