"""What a budget needs of its store."""

from collections.abc import Sequence
from typing import Protocol

from otel_tokens.budgets.ledger import Account, AccountTotals, Amounts, Decision, Ledger, SpendEstimate, StoreError
from otel_tokens.budgets.stores.remote import Pending


class BudgetStore(Protocol):
    """Each method is one atomic step, and they take effect in the order of asking.

    A store outside the process answers later. Failure is an answer too, so that it can cross threads as a value.
    """

    def reserve(
        self, ticket: int, accounts: Sequence[Account], expected: SpendEstimate
    ) -> Decision | StoreError | Pending[Decision]:
        """Judge a call, and hold its share of every account if it is admitted."""

    def settle(
        self, ticket: int, accounts: Sequence[Account], spend: Amounts
    ) -> AccountTotals | Pending[AccountTotals]:
        """Drop the ticket's hold, if there is one, and charge `spend`."""

    def read(self, account: Account) -> Ledger | Pending[Ledger]: ...
