"""What a budget needs of its store."""

from collections.abc import Sequence
from typing import Protocol

from otel_tokens.budgets.late_bills import Corrections, LateBill
from otel_tokens.budgets.ledger import (
    Account,
    AccountTotals,
    Amounts,
    Claim,
    Decision,
    Place,
    Probable,
    Standing,
    Ticket,
)
from otel_tokens.budgets.stores.remote import Pending


class BudgetStore(Protocol):
    """Each method is one atomic step, and they take effect in the order of asking.

    A store only checks amounts. What to ask for when the worst case does not fit is decided in `planning.py`.
    A store outside the process answers later. Failure is an answer too, so that it can cross threads as a value.
    """

    def reserve(
        self, ticket: Ticket, claims: Sequence[Claim], place: Place, probable: Probable | None = None
    ) -> Decision | Pending[Decision]:
        """Judge a call, and hold its claims if it is admitted. Of claims on one ledger, it holds the first.

        If the process then dies before it settles, the call is charged what `probable` last returned.
        """

    def look(
        self, ticket: Ticket, accounts: Sequence[Account], place: Place
    ) -> list[Standing] | Pending[list[Standing]]:
        """Report the accounts, and keep the ticket's place in their lines."""

    def settle(
        self, ticket: Ticket, accounts: Sequence[Account], spend: Amounts
    ) -> AccountTotals | Pending[AccountTotals]:
        """Drop the ticket's hold and its place in line, if it has them, and charge `spend`."""

    def settle_late(self, accounts: Sequence[Account], bill: LateBill) -> Corrections | Pending[Corrections]:
        """Correct every ledger on the bill's receipt. Report those that are among `accounts`."""
