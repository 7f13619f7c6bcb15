"""The budgets over a call, sorted by store. An agent makes call after call under the same ones, so this is kept."""

from collections.abc import Sequence

from otel_tokens.budgets import periods
from otel_tokens.budgets.budget import BudgetState
from otel_tokens.budgets.ledger import Account
from otel_tokens.budgets.stores.memory import MEMORY
from otel_tokens.budgets.stores.protocol import BudgetStore


class ActiveBudgets:
    __slots__ = ("outer", "accounts", "groups", "strict", "call_input", "starts", "ends")

    def __init__(self, budgets: Sequence[BudgetState]) -> None:
        self.outer = budgets[:-1]
        self.accounts = accounts = [budget.account() for budget in budgets]
        groups: dict[BudgetStore, list[Account]] = {MEMORY: []}  # Memory goes first: its refusal costs no round trip.
        self.strict = False
        self.call_input = float("inf")
        self.starts = self.ends = 0  # When all of the accounts are current; 0 is always.
        for budget, account in zip(budgets, accounts, strict=True):
            groups.setdefault(budget.store, []).append(account)
            self.strict |= account.terms.strict
            if account.terms.call_input is not None:
                self.call_input = min(self.call_input, account.terms.call_input)
            if account.ends:
                self.starts, self.ends = max(self.starts, account.starts), min(self.ends or account.ends, account.ends)
        self.groups = [group for group in groups.items() if group[1]]


def active_budgets_of(budgets: Sequence[BudgetState]) -> ActiveBudgets:
    active: ActiveBudgets | None = budgets[-1].last_active
    if (
        active is None
        or active.outer != budgets[:-1]
        or (active.ends and not active.starts <= periods.now() < active.ends)
    ):
        active = budgets[-1].last_active = ActiveBudgets(budgets)
    return active
