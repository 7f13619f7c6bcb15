"""Budgets inside one process."""

from collections.abc import Sequence

from otel_tokens.budgets import periods
from otel_tokens.budgets.ledger import (
    FITS,
    NOTHING,
    Account,
    AccountTotals,
    Amounts,
    Decision,
    Ledger,
    SpendEstimate,
    StoreError,
    judge,
    minus,
    plus,
)
from otel_tokens.runtime.guard import LOCK, after_fork

MAX_SHARED = 100_000  # Forgetting one would hand out its budget again, so a further one is refused.


class MemoryStore:
    def __init__(self) -> None:
        self._shared: dict[int, dict[str, Ledger]] = {}  # By the end of their period, then by id.
        self._holds: dict[int, dict[Ledger, Amounts]] = {}

    def reserve(self, ticket: int, accounts: Sequence[Account], expected: SpendEstimate) -> Decision | StoreError:
        with LOCK:
            ledgers = []
            for account in accounts:
                if (ledger := account.ledger) is None:
                    ledger, terms = self._open(account), account.terms
                    if not account.ledger and terms.needs_store and terms.blocks and terms.limits:
                        return StoreError(f"memory holds {MAX_SHARED:,} shared budgets already; use `per`, or Redis")
                ledgers.append((account, ledger))
            decision = judge(ledgers, expected)
            if decision is FITS or decision.admitted:
                likely, most = expected.shares(decision)
                hold = self._holds[ticket] = {}
                for account, ledger in ledgers:
                    if account.terms.strict:
                        hold[ledger] = most
                    elif ledger not in hold:
                        hold[ledger] = likely
                for ledger, share in hold.items():
                    ledger.held = share if ledger.held is NOTHING else plus(ledger.held, share)
        return decision

    def settle(self, ticket: int, accounts: Sequence[Account], spend: Amounts) -> AccountTotals:
        totals, charged = [], []
        with LOCK:
            if hold := self._holds.pop(ticket, None):
                for ledger, share in hold.items():
                    ledger.held = NOTHING if ledger.held is share else minus(ledger.held, share)
            for account in accounts:
                ledger = account.ledger or self._open(account)
                if ledger not in charged:
                    charged.append(ledger)
                    ledger.used = plus(ledger.used, spend)
                totals.append((account, ledger.used))
        return totals

    def read(self, account: Account) -> Ledger:
        with LOCK:
            ledger = account.ledger or self._shared.get(account.ends, {}).get(account.id) or Ledger()
            return Ledger(ledger.used, ledger.held)

    def _open(self, account: Account) -> Ledger:
        ledger = self._shared.get(account.ends, {}).get(account.id)
        if ledger is None:
            now = periods.now()
            self._shared = {ends: ledgers for ends, ledgers in self._shared.items() if not 0 < ends <= now}
            if sum(map(len, self._shared.values())) >= MAX_SHARED:
                return Ledger()  # Not kept, which `reserve` notices.
            ledger = self._shared.setdefault(account.ends, {})[account.id] = Ledger()
        account.ledger = ledger
        return ledger

    def drop_holds(self) -> None:
        for ticket in list(self._holds):
            self.settle(ticket, (), NOTHING)


MEMORY = MemoryStore()
after_fork(MEMORY.drop_holds)  # The calls in flight stayed with the parent.
