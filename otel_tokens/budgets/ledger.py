"""What every store keeps and decides. `stores/ledger.lua` is the same arithmetic for Redis."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from otel_tokens.model import BudgetEvent, Spend

UNITS = Spend._fields
USD = UNITS.index("usd")
Amounts = Sequence[int]  # One for each unit, with money in picodollars.
NOTHING: Amounts = (0, 0, 0, 0, 0)


@dataclass(slots=True, frozen=True)
class Limit:
    unit: int
    most: int
    warn_from: int  # Above `most` when there is no warning.


@dataclass(slots=True, eq=False)
class BudgetTerms:
    """A budget's options, checked."""

    name: str
    key: str
    per: str
    limits: tuple[Limit, ...]
    call_input: int | None
    blocks: bool
    strict: bool
    needs_store: bool  # Refuse calls while the store is down.
    on_event: Callable[[BudgetEvent], object] | None


class Ledger:
    __slots__ = ("used", "held")

    def __init__(self, used: Amounts = NOTHING, held: Amounts = NOTHING) -> None:
        self.used, self.held = used, held


@dataclass(slots=True, eq=False)
class Account:
    """A budget during one period. Accounts with the same id in the same store share a ledger."""

    terms: BudgetTerms
    id: str = ""
    starts: int = 0
    ends: int = 0  # 0: never.
    ledger: Ledger | None = None  # Set in memory only.


AccountTotals = list[tuple[Account, Amounts]]  # What each account has used.


@dataclass(slots=True)
class SpendEstimate:
    """What a call asks of its budgets."""

    need: Amounts  # Must fit.
    input: int = 0
    input_cost: int = 0
    rate: int = 0  # Picodollars for an output token.
    likely: int = 0  # Output tokens to hold.
    priced: bool = True
    # A strict budget holds between these many output tokens instead: as many as fit.
    least: int = 0
    most: int = 0

    def amounts(self, output: int) -> Amounts:
        return self.input + output, self.input, output, self.input_cost + self.rate * output, 1

    def need_of(self, account: Account) -> Amounts:
        return self.amounts(self.least) if self.least and account.terms.strict else self.need

    def shares(self, decision: "Decision") -> tuple[Amounts, Amounts]:
        """What an admitted call holds of an ordinary budget, and of a strict one."""
        output = decision.output or self.most or self.likely
        most = self.amounts(output)
        return self.amounts(self.likely) if self.likely < output else most, most

    @property
    def per_output_token(self) -> Amounts:
        return 1, 0, 1, self.rate, 0


class LimitStatus(NamedTuple):
    """Where one limit stood when a call was judged."""

    account: Account
    limit: Limit
    used: int
    held: int


class Decision(NamedTuple):
    admitted: bool
    shortfalls: tuple[LimitStatus, ...] = ()
    tightest: LimitStatus | None = None  # The strict limit that lowers the output,
    output: int = 0  # to this many tokens.


FITS = Decision(True)


class StoreError(RuntimeError):
    """A budget's store cannot be used now. The message says why, and never holds a password."""


def judge(ledgers: Iterable[tuple[Account, Ledger]], expected: SpendEstimate) -> Decision:
    decision = FITS
    worst = expected.amounts(expected.most) if expected.most else expected.need
    for account, ledger in ledgers:
        terms, used, held = account.terms, ledger.used, ledger.held
        wanted = worst if terms.strict else expected.need
        for limit in terms.limits:
            unit = limit.unit
            if used[unit] + held[unit] + wanted[unit] > limit.most:
                decision = _squeeze(decision, LimitStatus(account, limit, used[unit], held[unit]), expected)
    return decision


def _squeeze(decision: Decision, status: LimitStatus, expected: SpendEstimate) -> Decision:
    """For a limit without room for all that a call wants: a lower output, where that helps, or else a shortfall."""
    account, limit, used, held = status
    spare = limit.most - used - held - expected.need_of(account)[limit.unit]
    if spare < 0:
        admitted = decision.admitted and not account.terms.blocks
        return Decision(admitted, (*decision.shortfalls, status), decision.tightest, decision.output)
    output = expected.least + spare // expected.per_output_token[limit.unit]
    is_tightest = output < (decision.output or expected.most)
    return Decision(decision.admitted, decision.shortfalls, status, output) if is_tightest else decision


def shares(accounts: Sequence[Account], expected: SpendEstimate, decision: Decision) -> list[Amounts]:
    """What an admitted call holds of each account. Of those that share a ledger, a strict one decides."""
    likely, most = expected.shares(decision)
    strict = {account.id for account in accounts if account.terms.strict}
    return [most if account.id in strict else likely for account in accounts]


def plus(a: Amounts, b: Amounts) -> Amounts:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3], a[4] + b[4]


def minus(a: Amounts, b: Amounts) -> Amounts:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3], a[4] - b[4]
