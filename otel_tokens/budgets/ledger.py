"""What every store keeps and decides. `stores/ledger.lua` is the same arithmetic for Redis."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

from otel_tokens.model import BudgetEvent, Spend

UNITS = Spend._fields
USD, CALLS = UNITS.index("usd"), UNITS.index("calls")
Amounts = Sequence[int]  # One for each unit, with money in picodollars.
NOTHING: Amounts = (0, 0, 0, 0, 0)
Ticket = int | str  # Names one call's hold.


@dataclass(slots=True, frozen=True)
class Limit:
    unit: int
    most: int
    warn_from: int  # Above `most` when there is no warning.


def limits_of(amounts: Mapping[int, int], warn_at: Decimal | None) -> tuple[Limit, ...]:
    """Return a limit for each amount, which is given by its unit."""
    return tuple(
        Limit(unit, most, math.ceil(most * warn_at) if warn_at else most + 1) for unit, most in sorted(amounts.items())
    )


@dataclass(slots=True, eq=False, kw_only=True)
class BudgetTerms:
    """A budget's options, checked."""

    name: str
    key: str
    per: str
    ttl: int  # Seconds for which a ledger without a period outlives its last call; 0 is for ever.
    limits: tuple[Limit, ...]
    warn_at: Decimal | None
    call_input: int | None
    repeats: int | None
    blocks: bool
    strict: bool
    wait: float
    needs_store: bool  # Refuse calls while the store is down.
    on_event: Callable[[BudgetEvent], object] | None


NO_LIMITS = BudgetTerms(
    name="",
    key="",
    per="",
    ttl=0,
    limits=(),
    warn_at=None,
    call_input=None,
    repeats=None,
    blocks=False,
    strict=False,
    wait=0,
    needs_store=False,
    on_event=None,
)


class Account:
    """A budget during one period. Accounts with the same id in the same store share a ledger."""

    __slots__ = ("terms", "store", "series", "id", "starts", "ends", "limits", "identity", "home", "ledger")

    def __init__(self, terms: BudgetTerms, store: Any, series: str = "") -> None:
        self.terms, self.store = terms, store
        self.series = self.id = series  # A series is the same budget in all of its periods.
        self.starts = self.ends = 0  # 0: never.
        self.limits = terms.limits  # With an operator's changes, as the store last reported them.
        self.identity: object = object()  # Equal for accounts that share a ledger.
        self.home: Any = None  # The SharedLedgers of a shared budget in memory.
        self.ledger: Any = None  # Its ledger in memory, once that is known to last.

    def apply_overrides(self, overrides: Mapping[int, int]) -> None:
        """Take the limits that an operator has set, by unit."""
        terms = self.terms
        own = {limit.unit: limit.most for limit in terms.limits}
        self.limits = limits_of(own | dict(overrides), terms.warn_at) if overrides else terms.limits


AccountTotals = list[tuple[Account, Amounts]]  # What each account has used.
Claim = tuple[Account, Amounts, Amounts]  # What must fit in an account, and what to hold of it if that does.
# Returns what a call in flight has probably been billed so far, for a store to charge if its process dies. Of several
# guesses, the store takes the next for each call that the ledger has lately lost.
Probable = Callable[[], Sequence[Amounts]]


class Place(NamedTuple):
    """A call's place among those that wait in other processes."""

    since: int  # Microseconds since the epoch.
    lines: Collection[Account] = ()  # The accounts whose line it joins or stays in.


LAST, FIRST = Place(2**53), Place(0)


class Standing(NamedTuple):
    """An account as its store has it."""

    account: Account
    used: Amounts = NOTHING
    held: Amounts = NOTHING
    is_behind: bool = False  # A call in another process has waited longer.
    is_contested: bool = False  # A call in another process is waiting.
    error: str = ""  # Why its ledger cannot be used.


class Decision(NamedTuple):
    admitted: bool
    standings: Sequence[Standing] = ()  # From before the call. Left out if it fits everywhere.


FITS = Decision(True)


class LimitStatus(NamedTuple):
    """Where one limit stood when a call was judged."""

    account: Account
    limit: Limit
    used: int
    held: int


class StoreError(RuntimeError):
    """A budget's store cannot be used now. The message says why, and never holds a password."""


def fits(account: Account, used: Amounts, held: Amounts, need: Amounts) -> bool:
    """Return whether the account has room for `need`.

    A call that needs none of a unit fits even where that is overdrawn, so a free model runs on spent dollars.
    """
    for limit in account.limits:
        unit = limit.unit
        if need[unit] and used[unit] + held[unit] + need[unit] > limit.most:
            return False
    return True


def judge(claims: Sequence[Claim], standings: Sequence[Standing]) -> Decision:
    admitted = is_clear = True
    for (account, need, _), standing in zip(claims, standings, strict=True):
        terms = account.terms
        if standing.error:
            is_clear, admitted = False, admitted and not (terms.blocks and terms.needs_store and terms.limits)
        elif (standing.is_behind and terms.strict) or not fits(account, standing.used, standing.held, need):
            is_clear, admitted = False, admitted and not terms.blocks
    return FITS if is_clear else Decision(admitted, standings)


def plus(a: Amounts, b: Amounts) -> Amounts:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3], a[4] + b[4]


def charged(used: Amounts, spend: Amounts) -> Amounts:
    """Return what is used after a charge. A refund can come after a reset, and must not lead below zero."""
    total = plus(used, spend)
    return total if min(total) >= 0 else tuple(max(0, amount) for amount in total)


def minus(a: Amounts, b: Amounts) -> Amounts:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3], a[4] - b[4]
