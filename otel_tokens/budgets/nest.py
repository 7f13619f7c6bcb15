"""The budgets over a call, sorted by store. An agent makes call after call under the same ones, so this is kept."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from otel_tokens.budgets import periods
from otel_tokens.budgets.ledger import Account, Store
from otel_tokens.budgets.memory import MEMORY

if TYPE_CHECKING:
    from otel_tokens.budgets.rules import Budget


class Nest:
    __slots__ = ("outer", "accounts", "groups", "strict", "call_input", "starts", "ends")

    def __init__(self, budgets: "Sequence[Budget]") -> None:
        self.outer = budgets[:-1]
        self.accounts = accounts = [budget.account() for budget in budgets]
        groups: dict[Store, list[Account]] = {MEMORY: []}  # Memory goes first: its refusal costs no round trip.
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


def nest_of(budgets: "Sequence[Budget]") -> Nest:
    nest = budgets[-1].nest
    if nest is None or nest.outer != budgets[:-1] or (nest.ends and not nest.starts <= periods.now() < nest.ends):
        nest = budgets[-1].nest = Nest(budgets)
    return nest
