"""Bills that come after their estimate was charged, perhaps to another process: batches and background responses.

A store keeps a receipt, which leads to the ledgers that were charged. Each of those keeps what it was charged under the
receipt's ticket, until the final bill replaces that. A bill that finds no such amount changes nothing.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from otel_tokens.budgets.ledger import NOTHING, UNITS, USD, Account, Amounts

# What each account has used, and how much of that the bill added.
Corrections = list[tuple[Account, Amounts, Amounts]]


class Receipt(NamedTuple):
    ticket: str
    ledgers: list[str]
    lines: int  # That the results have at most, or 0 if that is unknown.


class LateBill(NamedTuple):
    names: Sequence[str]  # Of its receipt. The last one that has a receipt counts, and the first gets a copy.
    spend: Amounts = NOTHING
    lines: int = 0  # That have been read, or that an estimate is for.
    is_estimate: bool = False  # The given accounts have just been charged this.
    is_whole: bool = False
    is_priced: bool = True
    is_owed: bool = False  # If it has no receipt, the given accounts are charged.
    ends_receipt: bool = False  # No later copy of it `is_owed`, so a settled receipt need not be kept.

    def opens(self, found: Receipt | None) -> bool:
        """Return whether the given accounts join its receipt."""
        return self.is_estimate or (self.is_owed and found is None)

    def receipt(self, found: Receipt | None, ledgers: Sequence[str]) -> Receipt | None:
        """Return its receipt, from the stored one and the ledgers of the given accounts."""
        if not (ledgers and self.opens(found)):
            return found
        joined = sorted({*ledgers, *(found.ledgers if found else ())})
        return Receipt(self.names[-1], joined, self.lines) if self.is_estimate else Receipt(self.names[0], joined, 0)

    def exact_units(self, receipt: Receipt) -> list[bool]:
        """Return for each unit whether the bill is all of it. It is final if that holds for every unit."""
        is_whole = self.is_whole or (not self.is_estimate and 0 < receipt.lines <= self.lines)
        return [is_whole and (self.is_priced or unit != USD) for unit in range(len(UNITS))]

    @property
    def opening(self) -> Amounts:
        """Return what a ledger has been charged when it joins the receipt."""
        return self.spend if self.is_estimate else NOTHING

    def due(self, charged: Amounts, exact: Sequence[bool]) -> Amounts:
        """Return what replaces `charged`. A part of a bill can only raise it."""
        units = zip(self.spend, charged, exact, strict=True)
        return tuple(new if is_exact else max(new, old) for new, old, is_exact in units)


def name_of(provider_id: str) -> str:
    """Return the name of a receipt. An id can be enough to fetch a reply, so stores get only its hash."""
    return hashlib.sha256(provider_id.encode(errors="replace")).hexdigest()[:32]
