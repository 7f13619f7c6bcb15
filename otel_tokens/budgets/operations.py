"""What an operator does with the budgets in a store: list them, change their limits and reset them."""

from collections.abc import Mapping
from typing import NamedTuple

from otel_tokens.budgets import ledger_ids, periods
from otel_tokens.budgets.ledger import NOTHING, Amounts
from otel_tokens.budgets.stores.remote import RemoteStore
from otel_tokens.budgets.stores.stored import StoredLedger


class Selection(NamedTuple):
    """None matches anything."""

    name: str | None = None
    key: str | None = None
    per: str | None = None

    @property
    def prefix(self) -> str:
        return "" if self.name is None else ledger_ids.series(self.name, self.key or "", "")

    def matches(self, ledger_id: str) -> bool:
        return all(wanted in (None, part) for wanted, part in zip(self, ledger_ids.parts(ledger_id), strict=False))


class Entry(NamedTuple):
    """One budget in one period."""

    name: str
    key: str
    per: str
    period: str  # Its start.
    is_current: bool
    used: Amounts | None  # None if the ledger is damaged.
    held: Amounts
    limits: Mapping[int, int]  # By unit.
    overridden: frozenset[int]  # The units whose limit an operator has set.

    @property
    def series(self) -> str:
        return ledger_ids.series(self.name, self.key, self.per)


def entries(store: RemoteStore, selection: Selection) -> list[Entry]:
    """Return the budgets in order, including those that have a limit from an operator and no calls in this period."""
    ledgers = {ledger.id: ledger for ledger in store.ledgers(selection.prefix)}
    overrides = store.overrides(selection.prefix)
    for name in map(current_id, overrides):
        ledgers.setdefault(name, StoredLedger(name, NOTHING, NOTHING, {}))
    found = []
    for ledger in ledgers.values():
        if selection.matches(ledger.id):
            name, key, per, period = ledger_ids.parts(ledger.id)
            changed = overrides.get(series := ledger_ids.series(name, key, per), {})
            entry = Entry(
                name=name,
                key=key,
                per=per,
                period=period,
                is_current=ledger.id == current_id(series),
                used=ledger.used,
                held=ledger.held,
                limits=ledger.limits | changed,
                overridden=frozenset(changed),
            )
            found.append(entry)
    return sorted(found, key=lambda entry: entry[:4])


def current_id(series: str) -> str:
    per = ledger_ids.parts(series)[2]
    return ledger_ids.in_period(series, periods.bounds(per, periods.now())[0]) if per in periods.KINDS else series
