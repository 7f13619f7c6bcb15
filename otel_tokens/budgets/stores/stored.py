"""What the Redis and SQLite stores write alike."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from otel_tokens.budgets import periods
from otel_tokens.budgets.late_bills import Receipt
from otel_tokens.budgets.ledger import UNITS, Account, Amounts, Limit, Place

KEPT_SECONDS = 35 * 86400  # How long a ledger outlives its period, and a receipt lasts: enough for a month's invoices.


def seconds_to_keep(account: Account) -> int:
    """0 is for ever."""
    return max(0, int(account.ends - periods.now())) + KEPT_SECONDS if account.ends else account.terms.ttl


def place_name(ticket: str, place: Place) -> str:
    """Return a name that sorts after those of calls which have waited longer."""
    return f"{place.since:016}:{ticket}"


class StoredLedger(NamedTuple):
    id: str
    used: Amounts | None  # None if it is damaged.
    held: Amounts
    limits: dict[int, int]  # The code's, by unit, as of its latest call.


def read_receipt(text: str | bytes | None) -> Receipt | None:
    """Text that we did not write holds none."""
    try:
        ticket, ledgers, lines, *_ = json.loads(text or "")
        return Receipt(str(ticket), list(map(str, ledgers)), int(lines))
    except (ValueError, TypeError):
        return None


def write_limits(limits: Mapping[int, int]) -> str:
    return json.dumps({UNITS[unit]: most for unit, most in limits.items()})


@lru_cache(maxsize=256)
def declared_limits(limits: tuple[Limit, ...]) -> str:
    """Return the code's limits as they are stored, for an operator to read."""
    return write_limits({limit.unit: limit.most for limit in limits})


def read_limits(text: str | bytes | None) -> dict[int, int]:
    """Return the limits by unit. Text that we did not write holds none."""
    try:
        return {UNITS.index(unit): int(most) for unit, most in json.loads(text or "{}").items()}
    except (ValueError, TypeError, AttributeError):
        return {}
