"""Budgets inside one process."""

import heapq
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from otel_tokens.budgets import periods
from otel_tokens.budgets.late_bills import Corrections, LateBill, Receipt
from otel_tokens.budgets.ledger import (
    FIRST,
    FITS,
    NO_LIMITS,
    NOTHING,
    Account,
    AccountTotals,
    Amounts,
    Claim,
    Decision,
    Place,
    Probable,
    Standing,
    Ticket,
    charged,
    fits,
    judge,
    minus,
    plus,
)
from otel_tokens.runtime.guard import LOCK, after_fork

MAX_SHARED = 100_000  # Forgetting a live one would hand out its budget again, so a further one is refused.
MAX_RECEIPTS = 10_000
_SWEPT_AT_ONCE = 8
_DENIED = Decision(False)


class Ledger:
    __slots__ = ("used", "held", "expires", "moved")

    def __init__(self) -> None:
        self.used = self.held = NOTHING
        self.expires = 0.0  # 0: never.
        self.moved: Account | None = None  # Where calls that are still in flight must settle too.

    def has_expired(self, now: float) -> bool:
        return 0 < self.expires <= now and not any(self.held)


class SharedLedgers:
    """The ledgers that budgets find by name and key. Each engine has its own."""

    def __init__(self) -> None:
        self.name = os.urandom(4).hex()
        self.url = ""  # Of the store that all of them have moved to, for the sake of child processes.
        self.store: Any = MEMORY
        self._by_id: dict[str, Ledger] = {}
        self._expiries: list[tuple[float, str]] = []  # A heap.
        # Of every budget in memory, by name. Each comes with what its ledgers are charged, or None once that is final.
        self.receipts: dict[str, tuple[Receipt, dict[Ledger, Amounts | None]]] = {}

    def find(self, account: Account) -> Ledger | None:
        ledger = self._by_id.get(account.id)
        if ledger and account.terms.ttl and ledger.has_expired(periods.now()):
            expired, ledger = ledger, Ledger()  # A late bill for the old one must not come out of its spend.
            ledger.expires, ledger.moved, self._by_id[account.id] = expired.expires, expired.moved, ledger
        return ledger

    def open(self, account: Account) -> Ledger | None:
        """Return the account's ledger, or None if there is no room for a new one."""
        now, ttl, ledger = periods.now(), account.terms.ttl, self.find(account)
        if ledger is None:
            self._sweep(now)
            if len(self._by_id) >= MAX_SHARED:
                return None
            ledger = self._by_id[account.id] = Ledger()
            if self.url:  # The call began just before the move.
                ledger.moved = self._moved_account(account.id, ledger)
            if ttl or account.ends:
                ledger.expires = account.ends or now + ttl
                heapq.heappush(self._expiries, (ledger.expires, account.id))
        if ttl:
            ledger.expires = now + ttl
        else:
            account.ledger = ledger
            ledger.expires = account.ends
        return ledger

    def is_empty(self) -> bool:
        return not self._by_id

    def move(self, url: str, store: Any) -> None:
        """Hand every ledger to another store, with those that are still to be opened. The caller holds the lock."""
        self.url, self.store, now = url, store, periods.now()
        live = ((name, ledger) for name, ledger in self._by_id.items() if not ledger.has_expired(now))
        MEMORY.move({ledger: self._moved_account(name, ledger) for name, ledger in live})

    def _moved_account(self, ledger_id: str, ledger: Ledger) -> Account:
        """Return an account that can only be charged. The next call under the budget brings its limits."""
        seconds_left = max(1, round(ledger.expires - periods.now())) if ledger.expires else 0
        return Account(replace(NO_LIMITS, ttl=seconds_left), self.store, ledger_id)

    def _sweep(self, now: float) -> None:
        for _ in range(_SWEPT_AT_ONCE):
            if not (self._expiries and self._expiries[0][0] <= now):
                return
            _, name = heapq.heappop(self._expiries)
            if (ledger := self._by_id[name]).has_expired(now):
                del self._by_id[name]
            elif ledger.expires:
                heapq.heappush(self._expiries, (max(ledger.expires, now + 1), name))


current_ledgers: Callable[[], SharedLedgers | None] = lambda: None  # noqa: E731  # `engine.py` supplies it.


class MemoryStore:
    def __init__(self) -> None:
        self.moves = 0  # How many ledgers have left it.
        self._holds: dict[Ticket, tuple[dict[Ledger, Amounts], Probable | None]] = {}

    def reserve(
        self, ticket: Ticket, claims: Sequence[Claim], place: Place, probable: Probable | None = None
    ) -> Decision:
        decision = FITS
        hold: dict[Ledger, Amounts] = {}
        with LOCK:
            for account, need, share in claims:
                ledger = account.ledger or _open(account)
                if ledger is None or ledger.moved or not fits(account, ledger.used, ledger.held, need):
                    decision = _DENIED
                if ledger is not None and ledger not in hold:
                    hold[ledger] = share
            if decision is not FITS:
                decision = judge(claims, [_standing(claim[0]) for claim in claims])
                if any(ledger.moved for ledger in hold):
                    return _DENIED  # The caller asks again, and finds where it went.
                if not decision.admitted:
                    return decision
            self._holds[ticket] = hold, probable
            for ledger, share in hold.items():
                ledger.held = share if ledger.held is NOTHING else plus(ledger.held, share)
        return decision

    def look(self, ticket: Ticket, accounts: Sequence[Account], place: Place) -> list[Standing]:
        with LOCK:
            ledgers = [each.ledger or (each.home and each.home.find(each)) or Ledger() for each in accounts]
            return [Standing(each, ledger.used, ledger.held) for each, ledger in zip(accounts, ledgers, strict=True)]

    def settle(self, ticket: Ticket, accounts: Sequence[Account], spend: Amounts) -> AccountTotals:
        totals, done = [], []
        with LOCK:
            for account in accounts:
                ledger = account.ledger or _open(account) or Ledger()
                if ledger not in done:
                    done.append(ledger)
                    ledger.used = charged(ledger.used, spend)
                    if moved := ledger.moved:
                        moved.store.settle(f"{ticket}:{moved.id}", (moved,), spend)
                totals.append((account, ledger.used))
            # Only now, since the hold is what keeps a ledger whose `ttl` ran out during the call.
            if in_flight := self._holds.pop(ticket, None):
                for ledger, share in in_flight[0].items():
                    ledger.held = NOTHING if ledger.held is share else minus(ledger.held, share)
        return totals

    def settle_late(self, accounts: Sequence[Account], bill: LateBill) -> Corrections:
        home = current_ledgers()
        receipts, changes = home.receipts if home else {}, {}
        with LOCK:
            own = [(account, account.ledger or _open(account) or Ledger()) for account in accounts]
            found, charges = next(filter(None, map(receipts.get, reversed(bill.names))), (None, {}))
            if (receipt := bill.receipt(found, [account.id for account in accounts])) is None:
                return []
            if bill.opens(found):
                charges.update((ledger, bill.opening) for _, ledger in own)
            exact, moved = bill.exact_units(receipt), dict[Any, list[Account]]()
            for ledger, before in charges.items():
                if ledger.moved:
                    moved.setdefault(ledger.moved.store, []).append(ledger.moved)
                if before is not None:
                    changes[ledger] = minus(due := bill.due(before, exact), before)
                    ledger.used, charges[ledger] = charged(ledger.used, changes[ledger]), None if all(exact) else due
            for store, its_accounts in moved.items():
                store.settle_late(its_accounts, bill._replace(is_owed=bill.opens(found)))
            receipts[bill.names[0]] = receipt, charges
            if bill.ends_receipt and all(exact):
                del receipts[bill.names[0]]
            elif len(receipts) > MAX_RECEIPTS:
                del receipts[next(iter(receipts))]
            return [(account, ledger.used, changes[ledger]) for account, ledger in own if ledger in changes]

    def move(self, accounts: Mapping[Ledger, Account]) -> None:
        """Hand each ledger's spend, holds and receipts to its account in another store. The caller holds the lock."""
        self.moves += 1
        for ledger, new in accounts.items():
            ledger.moved = new
            new.store.settle(f"moved:{new.id}", (new,), ledger.used)
        for ticket, (hold, probable) in self._holds.items():
            for ledger in hold.keys() & accounts.keys():
                new = accounts[ledger]
                new.store.reserve(f"{ticket}:{new.id}", [(new, NOTHING, hold[ledger])], FIRST, probable)
        for name, (receipt, charges) in home.receipts.items() if (home := current_ledgers()) else ():
            for ledger in charges.keys() & accounts.keys():
                new, spend = accounts[ledger], charges[ledger]
                bill = LateBill((name, receipt.ticket), spend or NOTHING, receipt.lines, is_estimate=True)
                new.store.settle_late((new,), bill._replace(is_whole=spend is None))

    def drop_holds(self) -> None:
        for ticket in list(self._holds):
            self.settle(ticket, (), NOTHING)


def _open(account: Account) -> Ledger | None:
    home: SharedLedgers | None = account.home
    return home.open(account) if home else None


def _standing(account: Account) -> Standing:
    if ledger := account.ledger or _open(account):
        return Standing(account, ledger.used, ledger.held)
    return Standing(account, error=f"memory holds {MAX_SHARED:,} shared budgets already; use `per`, `ttl` or Redis")


MEMORY = MemoryStore()
after_fork(MEMORY.drop_holds)  # The calls in flight stayed with the parent.
