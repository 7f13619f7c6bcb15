"""What a call asks of its budgets."""

from collections.abc import Sequence
from dataclasses import dataclass

from otel_tokens.budgets.history import Replies
from otel_tokens.budgets.ledger import NOTHING, USD, Account, Amounts, Claim, plus

_BEYOND_ANY_LIMIT = 10**22


@dataclass(slots=True)
class SpendEstimate:
    """Output tokens are counted over all of a call's replies."""

    input: int
    input_cost: int  # With the fee for a request. Zero only if the model is free.
    rate: int = 0  # Picodollars for an output token.
    likely: int = 0  # The output that a lenient budget holds.
    # A strict budget holds between these many output tokens: as many as fit. They are equal if there is no cap.
    least: int = 0
    most: int = 0
    calls: int = 1  # An SDK's retry is part of a call that has been counted.
    priced: bool = True
    is_partial: bool = False  # A part of its bill has no price.
    is_stream: bool = False
    takes_no_cap: bool = False
    # No cap bounds what hosted tools add: a generous guess, and the most that bills have shown, if any have.
    extra: Amounts = NOTHING
    seen_extra: Amounts | None = None
    replies: Replies | None = None  # The model's earlier ones.

    def amounts(self, output: int) -> Amounts:
        return self.input + output, self.input, output, self.input_cost + self.rate * output, self.calls

    @property
    def per_output_token(self) -> Amounts:
        return 1, 0, 1, self.rate, 0

    def need_of(self, account: Account) -> Amounts:
        """Return the least that must fit."""
        if account.terms.strict:
            return self.amounts(self.least)
        return self.input, self.input, min(1, self.likely), self.input_cost, self.calls

    def claims(self, accounts: Sequence[Account], output: int) -> list[Claim]:
        """Return what a call with this much output asks of each account."""
        worst = self.amounts(output) if self.extra is NOTHING else plus(self.amounts(output), self.extra)
        claims = [
            (account, worst, worst)
            if account.terms.strict
            else (account, self.need_of(account), self.amounts(min(self.likely, output or self.likely)))
            for account in accounts
        ]
        if self.priced:
            return claims
        # The code's dollar limits are checked beforehand. This finds one that an operator has added.
        return [(each, (*need[:USD], _BEYOND_ANY_LIMIT, *need[USD + 1 :]), hold) for each, need, hold in claims]


def uncounted() -> SpendEstimate:
    """Return an estimate that any limit with nothing left refuses."""
    return SpendEstimate(input=1, input_cost=1, likely=1, least=1, most=1)
