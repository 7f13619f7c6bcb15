"""The budgets over a call, sorted by store. An agent makes call after call under the same ones, so this is kept."""

from collections.abc import Sequence

from otel_tokens.budgets import periods
from otel_tokens.budgets.budget import BudgetState
from otel_tokens.budgets.ledger import Account
from otel_tokens.budgets.stores import memory
from otel_tokens.budgets.stores.memory import MEMORY
from otel_tokens.budgets.stores.protocol import BudgetStore


class ActiveBudgets:
    __slots__ = (
        *("outer", "accounts", "groups", "strict", "is_in_memory", "call_input", "repeats"),
        *("starts", "ends", "home", "moves"),
    )

    def __init__(self, budgets: Sequence[BudgetState]) -> None:
        self.outer, self.moves = budgets[:-1], MEMORY.moves
        self.accounts = [budget.account() for budget in budgets]
        self.strict = [account for account in self.accounts if account.terms.strict]
        groups: dict[BudgetStore, list[Account]] = {MEMORY: []}  # Memory goes first: its refusal costs no round trip.
        self.call_input = self.repeats = float("inf")
        self.starts = self.ends = 0  # When all of the accounts are current; 0 is always.
        self.home = None
        for account in self.accounts:
            terms = account.terms
            groups.setdefault(account.store, []).append(account)
            self.home = self.home or account.home
            if terms.call_input is not None:
                self.call_input = min(self.call_input, terms.call_input)
            if terms.repeats:
                self.repeats = min(self.repeats, terms.repeats)
            if account.ends:
                self.starts, self.ends = max(self.starts, account.starts), min(self.ends or account.ends, account.ends)
        # Strict ones go first, so that where two share a ledger it holds the worst case.
        self.groups = [(store, sorted(own, key=_is_lenient)) for store, own in groups.items() if own]
        self.is_in_memory = len(groups) == 1


def active_budgets_of(budgets: Sequence[BudgetState]) -> ActiveBudgets:
    active: ActiveBudgets | None = budgets[-1].last_active
    if (
        active is None
        or active.outer != budgets[:-1]
        or active.moves != MEMORY.moves
        or (active.ends and not active.starts <= periods.now() < active.ends)
        or (active.home and active.home is not memory.current_ledgers())
    ):
        active = budgets[-1].last_active = ActiveBudgets(budgets)
    return active


def _is_lenient(account: Account) -> bool:
    return not account.terms.strict
