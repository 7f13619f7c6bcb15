"""One call's dealings with all of its budgets, whichever stores they are in."""

import itertools
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from otel_tokens.budgets import alerts
from otel_tokens.budgets.active import ActiveBudgets
from otel_tokens.budgets.alerts import BudgetAlert
from otel_tokens.budgets.errors import BudgetExceeded
from otel_tokens.budgets.ledger import (
    FITS,
    NOTHING,
    UNITS,
    USD,
    Account,
    AccountTotals,
    Amounts,
    Decision,
    LimitStatus,
    SpendEstimate,
    StoreError,
)
from otel_tokens.budgets.stores.remote import Pending, running_loop
from otel_tokens.runtime import finalizers
from otel_tokens.runtime.guard import after_fork, fault, warn_once

_tickets = itertools.count(1)
_first_own_ticket = 0


def _disown_inherited_calls() -> None:
    """A forked child can see the end of a stream that its parent pays for."""
    global _first_own_ticket
    _first_own_ticket = next(_tickets)


after_fork(_disown_inherited_calls)


class Gauges(Protocol):
    def note(self, totals: AccountTotals, agent: str) -> None: ...


class StoreReservation:
    """Reserve at most once, then settle. A subclass says where the signals go."""

    __slots__ = ("active", "expected", "tightest", "_gauges", "_agent", "_ticket", "_alerts", "_in_async", "_unwritten")

    def __init__(self, active: ActiveBudgets, expected: SpendEstimate, gauges: Gauges, agent: str) -> None:
        self.active, self.expected = active, expected
        self.tightest: LimitStatus | None = None  # The strict limit that lowered `expected.most`.
        self._gauges, self._agent = gauges, agent
        self._ticket = next(_tickets)
        self._alerts: tuple[BudgetAlert, ...] = ()
        self._in_async = False
        self._unwritten: tuple[Pending[AccountTotals], ...] = ()

    def announce(self, alert: BudgetAlert) -> None:
        raise NotImplementedError

    def reserve(self, model: str) -> None:
        """Raises BudgetExceeded, and then holds nothing."""
        asked = 0
        try:
            if self.expected.input > self.active.call_input or not self.expected.priced:
                self._screen(model)
            for store, accounts in self.active.groups:
                asked += 1
                answer = store.reserve(self._ticket, accounts, self.expected)
                if answer is not FITS:
                    self._accept(accounts, answer.wait() if isinstance(answer, Pending) else answer)
            for alert in self._alerts:
                self.announce(alert)
        except BaseException as error:
            if self._withdraw(asked, error):
                raise

    async def reserve_async(self, model: str) -> None:
        self._in_async, asked = True, 0
        try:
            if self.expected.input > self.active.call_input or not self.expected.priced:
                self._screen(model)
            for store, accounts in self.active.groups:
                asked += 1
                answer = store.reserve(self._ticket, accounts, self.expected)
                if answer is not FITS:
                    self._accept(accounts, await answer.wait_async() if isinstance(answer, Pending) else answer)
            for alert in self._alerts:
                self.announce(alert)
        except BaseException as error:
            if self._withdraw(asked, error):
                raise

    def _screen(self, model: str) -> None:
        """The checks that need no store."""
        expected = self.expected
        for account in self.active.accounts:
            most = account.terms.call_input
            if most is not None and expected.input > most:
                self._alerts += (alerts.too_large(account, most, expected.input),)
            elif not expected.priced:
                limits = account.terms.limits
                self._alerts += tuple(alerts.unpriced(account, limit, model) for limit in limits if limit.unit == USD)
        self._refuse_if_blocked()

    def _accept(self, accounts: Sequence[Account], decision: Decision | StoreError) -> None:
        if isinstance(decision, StoreError):
            unchecked = [a for a in accounts if a.terms.needs_store and a.terms.limits and not a.ledger]
            self._alerts += tuple(alerts.store_down(account, decision) for account in unchecked)
            self._refuse_if_blocked()
            warn_once(f"calls are going out unchecked by a budget, because {decision}.")
        else:
            for status in decision.shortfalls:
                if not (self._alerts and self._alerts[-1].account is status.account):  # One trip for each budget.
                    need = self.expected.need_of(status.account)
                    self._alerts += (alerts.no_room(status, need[status.limit.unit]),)
            if decision.tightest:
                self.expected.most, self.tightest = decision.output, decision.tightest
            self._refuse_if_blocked()

    def _refuse_if_blocked(self) -> None:
        for alert in self._alerts:
            if alert.account.terms.blocks:
                raise alert.error()

    def _withdraw(self, asked: int, error: BaseException) -> bool:
        """Whether the error is for the app: a refusal or a cancellation."""
        reason = error.reason if isinstance(error, BudgetExceeded) else ""
        if isinstance(error, Exception) and not reason:
            fault("admitting a call")  # The call goes out, and is settled as any other.
            return False
        if asked and reason == "limit":
            asked -= 1  # A store that said no holds nothing, while one that did not answer might.
        for store, accounts in self.active.groups[:asked]:
            store.settle(self._ticket, accounts, NOTHING)
        for alert in self._alerts if reason else ():
            self.announce(alert)
        return True

    def expect(self, alert: BudgetAlert) -> None:
        """The caller announces this one, so settling need not say that the same limit was crossed."""
        self._alerts += (alert,)

    def settle(self, spend: Amounts) -> None:
        """Only the first settlement has a hold to drop; a further one is a further charge."""
        if self._ticket < _first_own_ticket:
            return
        answers = []  # Every store is charged before anything is waited for or announced.
        for store, accounts in self.active.groups:
            answers.append(store.settle(self._ticket, accounts, spend))
        for answer in answers:
            for alert in self._crossings(answer if isinstance(answer, list) else self._wait_for(answer, spend), spend):
                self.announce(alert)

    def _wait_for(self, answer: Pending[AccountTotals], spend: Amounts) -> AccountTotals:
        """Nothing, if the answer is left to be reported when it comes."""
        loop = running_loop()
        if not (loop or self._in_async or answer.store.failing):
            answer.wait()
        if answer.done():
            return _totals(answer)
        finalizers.watch()
        self._unwritten += (answer,)
        answer.add_done_callback(lambda _: self._announce_later(loop, self._crossings(_totals(answer), spend)))
        return []

    def _announce_later(self, loop: Any, crossings: list[BudgetAlert]) -> None:
        """The store's thread must not run the app's callbacks, which may ask the store something."""
        if crossings:
            finalizers.pending.extend(partial(self.announce, alert) for alert in crossings)
            with suppress(RuntimeError):  # The process is ending, and drains the queue as it does.
                if loop and loop.is_running():
                    loop.call_soon_threadsafe(finalizers.drain)
                else:
                    threading.Thread(target=finalizers.drain).start()

    async def written(self) -> None:
        """Wait until the stores have the settlement, as a synchronous call does."""
        for answer in self._unwritten:
            if not answer.store.failing:
                await answer.wait_async()

    def _crossings(self, totals: AccountTotals, spend: Amounts) -> list[BudgetAlert]:
        self._gauges.note(totals, self._agent)
        found = []
        for account, used in totals:
            for limit in account.terms.limits:
                if used[limit.unit] >= limit.warn_from:
                    unit, most, warn_from = limit.unit, limit.most, limit.warn_from
                    before, after = used[unit] - spend[unit], used[unit]
                    if before < warn_from <= most:
                        found.append(alerts.crossed(account, limit, after, "warning"))
                    said = any(alert.account is account and alert.event.unit == UNITS[unit] for alert in self._alerts)
                    if before <= most < after and not said:
                        found.append(alerts.crossed(account, limit, after, "exceeded"))
        return found


def _totals(answer: Pending[AccountTotals]) -> AccountTotals:
    totals = answer.result()
    return [] if isinstance(totals, StoreError) else totals
