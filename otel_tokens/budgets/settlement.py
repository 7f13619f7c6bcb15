"""Charges one call to all of its budgets, whichever stores they are in, and announces the limits that it crosses."""

import itertools
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from otel_tokens.budgets import alerts
from otel_tokens.budgets.active import ActiveBudgets
from otel_tokens.budgets.alerts import BudgetAlert
from otel_tokens.budgets.holds import open_holds
from otel_tokens.budgets.late_bills import Corrections, LateBill
from otel_tokens.budgets.ledger import UNITS, AccountTotals, Amounts, StoreError
from otel_tokens.budgets.stores.remote import Pending, running_loop
from otel_tokens.budgets.waiting import lines, wake_first
from otel_tokens.runtime import finalizers
from otel_tokens.runtime.guard import after_fork

_tickets = itertools.count(1)
_first_own_ticket = 0


def _disown_inherited_calls() -> None:
    """Keep a forked child from settling its parent's calls, whose streams it may see end."""
    global _first_own_ticket
    _first_own_ticket = next(_tickets)


after_fork(_disown_inherited_calls)


class Gauges(Protocol):
    def note(self, totals: AccountTotals, agent: str) -> None: ...


class Settlement:
    """A subclass says where the signals go."""

    _alerts: tuple[BudgetAlert, ...] = ()
    _in_async = False
    _unwritten: tuple[Pending[Any], ...] = ()

    def __init__(self, active: ActiveBudgets, gauges: Gauges, agent: str) -> None:
        self.active, self._gauges, self._agent = active, gauges, agent
        self._ticket = next(_tickets)

    def announce(self, alert: BudgetAlert) -> None:
        raise NotImplementedError

    def expect(self, alert: BudgetAlert) -> None:
        """Note an alert that the caller announces, so that settling does not report the same limit again."""
        self._alerts += (alert,)

    def settle(self, spend: Amounts) -> None:
        """Charge every budget, and drop the hold.

        Only the first settlement has a hold to drop; a further one is a further charge.
        """
        if self._ticket < _first_own_ticket:
            return
        if hold := open_holds.pop(self._ticket, None):
            hold.claims, hold.task = (), None
        answers = []  # Every store is charged before anything is waited for or announced.
        for store, accounts in self.active.groups:
            answers.append(store.settle(self._ticket, accounts, spend))
        if lines:
            wake_first(self.active.accounts)
        for answer in answers:
            if isinstance(answer, list):
                found = self._crossings(answer, spend)
            else:
                found = self._wait_for(answer, partial(self._crossings, spend=spend))
            for alert in found:
                self.announce(alert)

    def settle_late(self, bill: LateBill) -> None:
        """Give a bill, or the estimate that it will replace, to the store of every budget."""
        if bill.is_estimate and self._ticket < _first_own_ticket:
            return
        self._unwritten = tuple(answer for answer in self._unwritten if answer.store.is_awaiting(answer))
        answers = [store.settle_late(accounts, bill) for store, accounts in self.active.groups]
        if lines:
            wake_first(self.active.accounts)
        crossings = self._late_crossings
        for answer in answers:
            for alert in crossings(answer) if isinstance(answer, list) else self._wait_for(answer, crossings):
                self.announce(alert)

    def _wait_for(self, answer: Pending[Any], crossings: Callable[[Any], list[BudgetAlert]]) -> list[BudgetAlert]:
        """Return the crossings in the store's answer. While that is pending there are none, and they come later."""
        loop = running_loop()
        if not (loop or self._in_async or answer.store.failing):
            answer.wait()
        if answer.done():
            return crossings(_totals(answer))
        finalizers.watch()
        self._unwritten += (answer,)
        answer.add_done_callback(lambda _: self._announce_later(loop, crossings(_totals(answer))))
        return []

    def _announce_later(self, loop: Any, crossings: list[BudgetAlert]) -> None:
        """Announce the crossings on another thread.

        The store's thread must not run the app's callbacks, which may ask the store something.
        """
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

    def _late_crossings(self, corrections: Corrections) -> list[BudgetAlert]:
        return [alert for each, used, change in corrections for alert in self._crossings([(each, used)], change)]

    def _crossings(self, totals: AccountTotals, spend: Amounts) -> list[BudgetAlert]:
        self._gauges.note(totals, self._agent)
        found = []
        for account, used in totals:
            for limit in account.limits:
                if used[limit.unit] >= limit.warn_from:
                    unit, most, warn_from = limit.unit, limit.most, limit.warn_from
                    before, after = used[unit] - spend[unit], used[unit]
                    if before < warn_from <= most:
                        found.append(alerts.crossed(account, limit, after, "warning"))
                    said = any(alert.account is account and alert.event.unit == UNITS[unit] for alert in self._alerts)
                    if before <= most < after and not said:
                        found.append(alerts.crossed(account, limit, after, "exceeded"))
        return found


def _totals(answer: Pending[Any]) -> Any:
    totals = answer.result()
    return [] if isinstance(totals, StoreError) else totals
