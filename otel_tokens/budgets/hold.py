"""One call's dealings with all of its budgets, whichever stores they are in."""

import itertools
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from otel_tokens import finalizers
from otel_tokens.budgets import trips
from otel_tokens.budgets.errors import BudgetExceeded
from otel_tokens.budgets.ledger import (
    NOTHING,
    UNITS,
    USD,
    Account,
    Amounts,
    Quote,
    Standing,
    Store,
    StoreError,
    Verdict,
)
from otel_tokens.budgets.memory import MEMORY
from otel_tokens.budgets.remote import Pending, running_loop
from otel_tokens.budgets.rules import Budget
from otel_tokens.budgets.trips import Trip
from otel_tokens.guard import after_fork, warn_once

_tickets = itertools.count(1)
_first_own_ticket = 0


def _disown_inherited_calls() -> None:
    """A forked child can see the end of a stream that its parent pays for."""
    global _first_own_ticket
    _first_own_ticket = next(_tickets)


after_fork(_disown_inherited_calls)


class Hold:
    """Reserve at most once, then settle. A subclass says where the signals go."""

    __slots__ = ("quote", "tightest", "_ticket", "_groups", "_trips", "_in_async", "_unwritten")

    def __init__(self, budgets: Sequence[Budget], quote: Quote) -> None:
        self.quote = quote
        self.tightest: Standing | None = None  # The strict limit that lowered `quote.most`.
        self._ticket = next(_tickets)
        self._trips: tuple[Trip, ...] = ()
        self._in_async = False
        self._unwritten: tuple[Pending[list[Amounts]], ...] = ()
        groups: dict[Store, list[Account]] = {MEMORY: []}  # Memory goes first: its refusal costs no round trip.
        for budget in budgets:
            groups.setdefault(budget.store, []).append(budget.account())
        self._groups = groups

    def announce(self, trip: Trip) -> None:
        raise NotImplementedError

    def observe(self, accounts: Sequence[Account], totals: Sequence[Amounts]) -> None:
        raise NotImplementedError

    def reserve(self, model: str) -> None:
        """Raises BudgetExceeded, and then holds nothing."""
        self._screen(model)
        asked: list[Store] = []
        try:
            for store, accounts in self._groups.items():
                asked.append(store)
                answer = store.reserve(self._ticket, accounts, self.quote)
                self._accept(asked, accounts, answer.wait() if isinstance(answer, Pending) else answer)
            if self._trips:
                self._announce_trips()
        except BaseException as error:
            self._withdraw(asked, error)
            raise

    async def reserve_async(self, model: str) -> None:
        self._in_async = True
        self._screen(model)
        asked: list[Store] = []
        try:
            for store, accounts in self._groups.items():
                asked.append(store)
                answer = store.reserve(self._ticket, accounts, self.quote)
                self._accept(asked, accounts, await answer.wait_async() if isinstance(answer, Pending) else answer)
            if self._trips:
                self._announce_trips()
        except BaseException as error:
            self._withdraw(asked, error)
            raise

    def _screen(self, model: str) -> None:
        """The checks that need no store."""
        quote = self.quote
        for accounts in self._groups.values():
            for account in accounts:
                most = account.terms.call_input
                if most is not None and quote.input > most:
                    self._trips += (trips.too_large(account, most, quote.input),)
                elif not quote.priced:
                    limits = account.terms.limits
                    self._trips += tuple(trips.unpriced(account, limit, model) for limit in limits if limit.unit == USD)
        if self._trips and (refusal := self._refusal()):
            self._announce_trips()
            raise refusal.error()

    def _accept(self, asked: list[Store], accounts: Sequence[Account], verdict: Verdict | StoreError) -> None:
        if isinstance(verdict, StoreError):
            unchecked = [a for a in accounts if a.terms.needs_store and a.terms.limits and not a.ledger]
            self._trips += tuple(trips.store_down(account, verdict) for account in unchecked)
            if not self._refusal():
                warn_once(f"calls are going out unchecked by a budget, because {verdict}.")
        else:
            for standing in verdict.shortfalls:
                if not (self._trips and self._trips[-1].account is standing.account):  # One trip for each budget.
                    need = self.quote.strict_need if standing.account.terms.strict else self.quote.need
                    self._trips += (trips.no_room(standing, need[standing.limit.unit]),)
            if verdict.tightest:
                self.quote, self.tightest = replace(self.quote, most=verdict.output), verdict.tightest
            if not verdict.admitted:
                asked.pop()  # A store that said no holds nothing, while one that did not answer might.
        if self._trips and (refusal := self._refusal()):
            raise refusal.error()

    def _refusal(self) -> Trip | None:
        return next((trip for trip in self._trips if trip.account.terms.blocks), None)

    def _withdraw(self, asked: list[Store], error: BaseException) -> None:
        for store in asked:
            store.settle(self._ticket, self._groups[store], NOTHING)
        if isinstance(error, BudgetExceeded):
            self._announce_trips()

    def _announce_trips(self) -> None:
        for trip in self._trips:
            self.announce(trip)

    def expect(self, trip: Trip) -> None:
        """The caller announces this one, so settling need not say that the same limit was crossed."""
        self._trips += (trip,)

    def settle(self, spend: Amounts) -> None:
        """Only the first settlement has a hold to drop; a further one is a further charge."""
        if self._ticket < _first_own_ticket:
            return
        answers = [(accounts, store.settle(self._ticket, accounts, spend)) for store, accounts in self._groups.items()]
        for accounts, answer in answers:
            if isinstance(answer, Pending):
                self._follow(answer, accounts, spend)
            else:
                self._report(accounts, spend, answer)

    def _follow(self, answer: Pending[list[Amounts]], accounts: Sequence[Account], spend: Amounts) -> None:
        loop = running_loop()
        if not (loop or self._in_async or answer.store.failing):
            answer.wait()
        if answer.done():
            self._report(accounts, spend, answer.result())
            return
        finalizers.watch()
        self._unwritten += (answer,)
        answer.add_done_callback(lambda _: self._report_elsewhere(loop, accounts, spend, answer.result()))

    def _report_elsewhere(
        self, loop: Any, accounts: Sequence[Account], spend: Amounts, totals: list[Amounts] | StoreError
    ) -> None:
        """The store's thread must not run the app's callbacks, which may ask the store something."""
        if isinstance(totals, StoreError):
            return
        self.observe(accounts, totals)
        if crossings := self._crossings(accounts, spend, totals):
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

    def _report(self, accounts: Sequence[Account], spend: Amounts, totals: list[Amounts] | StoreError) -> None:
        if not isinstance(totals, StoreError):
            self.observe(accounts, totals)
            for trip in self._crossings(accounts, spend, totals):
                self.announce(trip)

    def _crossings(self, accounts: Sequence[Account], spend: Amounts, totals: list[Amounts]) -> list[Trip]:
        found = []
        for index, account in enumerate(accounts):
            used = totals[index]
            for limit in account.terms.limits:
                unit, most, warn_from = limit
                if (after := used[unit]) >= warn_from:
                    before = after - spend[unit]
                    if before < warn_from <= most:
                        found.append(trips.crossed(account, limit, after, "warning"))
                    said = any(trip.account is account and trip.event.unit == UNITS[unit] for trip in self._trips)
                    if before <= most < after and not said:
                        found.append(trips.crossed(account, limit, after, "exceeded"))
        return found
