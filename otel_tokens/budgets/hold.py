"""One call's dealings with all of its budgets, whichever stores they are in."""

import itertools
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from otel_tokens import finalizers
from otel_tokens.budgets import trips
from otel_tokens.budgets.errors import BudgetExceeded
from otel_tokens.budgets.ledger import (
    FITS,
    NOTHING,
    UNITS,
    USD,
    Account,
    Amounts,
    Quote,
    Standing,
    StoreError,
    Totals,
    Verdict,
)
from otel_tokens.budgets.nest import Nest
from otel_tokens.budgets.remote import Pending, running_loop
from otel_tokens.budgets.trips import Trip
from otel_tokens.guard import after_fork, fault, warn_once

_tickets = itertools.count(1)
_first_own_ticket = 0


def _disown_inherited_calls() -> None:
    """A forked child can see the end of a stream that its parent pays for."""
    global _first_own_ticket
    _first_own_ticket = next(_tickets)


after_fork(_disown_inherited_calls)


class Gauges(Protocol):
    def note(self, totals: Totals, agent: str) -> None: ...


class Hold:
    """Reserve at most once, then settle. A subclass says where the signals go."""

    __slots__ = ("nest", "quote", "tightest", "_gauges", "_agent", "_ticket", "_trips", "_in_async", "_unwritten")

    def __init__(self, nest: Nest, quote: Quote, gauges: Gauges, agent: str) -> None:
        self.nest, self.quote = nest, quote
        self.tightest: Standing | None = None  # The strict limit that lowered `quote.most`.
        self._gauges, self._agent = gauges, agent
        self._ticket = next(_tickets)
        self._trips: tuple[Trip, ...] = ()
        self._in_async = False
        self._unwritten: tuple[Pending[Totals], ...] = ()

    def announce(self, trip: Trip) -> None:
        raise NotImplementedError

    def reserve(self, model: str) -> None:
        """Raises BudgetExceeded, and then holds nothing."""
        asked = 0
        try:
            if self.quote.input > self.nest.call_input or not self.quote.priced:
                self._screen(model)
            for store, accounts in self.nest.groups:
                asked += 1
                answer = store.reserve(self._ticket, accounts, self.quote)
                if answer is not FITS:
                    self._accept(accounts, answer.wait() if isinstance(answer, Pending) else answer)
            for trip in self._trips:
                self.announce(trip)
        except BaseException as error:
            if self._withdraw(asked, error):
                raise

    async def reserve_async(self, model: str) -> None:
        self._in_async, asked = True, 0
        try:
            if self.quote.input > self.nest.call_input or not self.quote.priced:
                self._screen(model)
            for store, accounts in self.nest.groups:
                asked += 1
                answer = store.reserve(self._ticket, accounts, self.quote)
                if answer is not FITS:
                    self._accept(accounts, await answer.wait_async() if isinstance(answer, Pending) else answer)
            for trip in self._trips:
                self.announce(trip)
        except BaseException as error:
            if self._withdraw(asked, error):
                raise

    def _screen(self, model: str) -> None:
        """The checks that need no store."""
        quote = self.quote
        for account in self.nest.accounts:
            most = account.terms.call_input
            if most is not None and quote.input > most:
                self._trips += (trips.too_large(account, most, quote.input),)
            elif not quote.priced:
                limits = account.terms.limits
                self._trips += tuple(trips.unpriced(account, limit, model) for limit in limits if limit.unit == USD)
        self._refuse_if_blocked()

    def _accept(self, accounts: Sequence[Account], verdict: Verdict | StoreError) -> None:
        if isinstance(verdict, StoreError):
            unchecked = [a for a in accounts if a.terms.needs_store and a.terms.limits and not a.ledger]
            self._trips += tuple(trips.store_down(account, verdict) for account in unchecked)
            self._refuse_if_blocked()
            warn_once(f"calls are going out unchecked by a budget, because {verdict}.")
        else:
            for standing in verdict.shortfalls:
                if not (self._trips and self._trips[-1].account is standing.account):  # One trip for each budget.
                    need = self.quote.need_of(standing.account)
                    self._trips += (trips.no_room(standing, need[standing.limit.unit]),)
            if verdict.tightest:
                self.quote.most, self.tightest = verdict.output, verdict.tightest
            self._refuse_if_blocked()

    def _refuse_if_blocked(self) -> None:
        for trip in self._trips:
            if trip.account.terms.blocks:
                raise trip.error()

    def _withdraw(self, asked: int, error: BaseException) -> bool:
        """Whether the error is for the app: a refusal or a cancellation."""
        reason = error.reason if isinstance(error, BudgetExceeded) else ""
        if isinstance(error, Exception) and not reason:
            fault("admitting a call")  # The call goes out, and is settled as any other.
            return False
        if asked and reason == "limit":
            asked -= 1  # A store that said no holds nothing, while one that did not answer might.
        for store, accounts in self.nest.groups[:asked]:
            store.settle(self._ticket, accounts, NOTHING)
        for trip in self._trips if reason else ():
            self.announce(trip)
        return True

    def expect(self, trip: Trip) -> None:
        """The caller announces this one, so settling need not say that the same limit was crossed."""
        self._trips += (trip,)

    def settle(self, spend: Amounts) -> None:
        """Only the first settlement has a hold to drop; a further one is a further charge."""
        if self._ticket < _first_own_ticket:
            return
        answers = []  # Every store is charged before anything is waited for or announced.
        for store, accounts in self.nest.groups:
            answers.append(store.settle(self._ticket, accounts, spend))
        for answer in answers:
            for trip in self._crossings(answer if isinstance(answer, list) else self._wait_for(answer, spend), spend):
                self.announce(trip)

    def _wait_for(self, answer: Pending[Totals], spend: Amounts) -> Totals:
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

    def _announce_later(self, loop: Any, crossings: list[Trip]) -> None:
        """The store's thread must not run the app's callbacks, which may ask the store something."""
        if crossings:
            finalizers.pending.extend(partial(self.announce, trip) for trip in crossings)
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

    def _crossings(self, totals: Totals, spend: Amounts) -> list[Trip]:
        self._gauges.note(totals, self._agent)
        found = []
        for account, used in totals:
            for limit in account.terms.limits:
                if used[limit.unit] >= limit.warn_from:
                    unit, most, warn_from = limit.unit, limit.most, limit.warn_from
                    before, after = used[unit] - spend[unit], used[unit]
                    if before < warn_from <= most:
                        found.append(trips.crossed(account, limit, after, "warning"))
                    said = any(trip.account is account and trip.event.unit == UNITS[unit] for trip in self._trips)
                    if before <= most < after and not said:
                        found.append(trips.crossed(account, limit, after, "exceeded"))
        return found


def _totals(answer: Pending[Totals]) -> Totals:
    totals = answer.result()
    return [] if isinstance(totals, StoreError) else totals
