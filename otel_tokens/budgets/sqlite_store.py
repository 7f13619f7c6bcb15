"""Budgets shared by the processes of one machine, in a SQLite file."""

import json
import os
import sqlite3
import threading
import time
from collections.abc import Sequence
from contextlib import closing
from functools import reduce
from typing import Any

from otel_tokens.budgets import remote
from otel_tokens.budgets.ledger import NOTHING, Account, Amounts, Ledger, StoreError, judge, minus, plus, shares
from otel_tokens.budgets.remote import RemoteStore, Step

_SCHEMA = """
PRAGMA synchronous = OFF;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS otel_tokens_v1 (id TEXT PRIMARY KEY, used TEXT, holds TEXT, expires REAL);
CREATE INDEX IF NOT EXISTS otel_tokens_v1_expires ON otel_tokens_v1 (expires);
"""

# SQLite's locks do not survive a fork, so no connection is open during one.
_connected = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_connected.acquire, after_in_parent=_connected.release, after_in_child=_connected.release
    )


class _Row(Ledger):
    """Amounts are JSON, which has no largest integer."""

    __slots__ = ("holds", "expires")

    def __init__(self, account: Account, stored: tuple[str, str] | None, now: float) -> None:
        used, holds = map(json.loads, stored) if stored else (NOTHING, {})
        self.holds: dict[str, tuple[float, Amounts]] = {ticket: hold for ticket, hold in holds.items() if hold[0] > now}
        self.expires = now + remote.seconds_to_keep(account) if account.ends else None
        super().__init__(used, reduce(plus, (share for _, share in self.holds.values()), NOTHING))

    def hold(self, ticket: str, share: Amounts, until: float) -> None:
        self.release(ticket)
        self.holds[ticket] = until, share
        self.held = plus(self.held, share)

    def release(self, ticket: str) -> None:
        if hold := self.holds.pop(ticket, None):
            self.held = minus(self.held, hold[1])


class SqliteStore(RemoteStore):
    patience = 10.0  # A file that is locked is busy, not down.

    def __init__(self, path: str) -> None:
        super().__init__(f"the SQLite file {path}")
        self._path = path

    def apply(self, steps: Sequence[Step]) -> list[Any]:
        try:
            with (
                _connected,
                closing(sqlite3.connect(self._path, timeout=self.patience - 1, isolation_level=None)) as database,
            ):
                database.executescript(_SCHEMA)
                answers = _transact(database, steps)
                database.commit()
        except sqlite3.Error as error:
            raise StoreError(f"{self.place} cannot be used ({error})") from None
        return answers


def _transact(database: sqlite3.Connection, steps: Sequence[Step]) -> list[Any]:
    now, rows = time.time(), {}
    for account in {account.id: account for step in steps for account in step.accounts}.values():
        stored = database.execute("SELECT used, holds FROM otel_tokens_v1 WHERE id = ?", (account.id,)).fetchone()
        rows[account.id] = _Row(account, stored, now)
    changed: dict[str, _Row] = {}
    answers = []
    for step in steps:
        answer = _take(step, [rows[account.id] for account in step.accounts], now + remote.LEASE_SECONDS)
        if step.kind != "read" and (step.kind != "reserve" or answer.admitted):
            changed |= {account.id: rows[account.id] for account in step.accounts}
        answers.append(answer)
    database.execute("DELETE FROM otel_tokens_v1 WHERE expires < ?", (now,))
    database.executemany(
        "INSERT OR REPLACE INTO otel_tokens_v1 VALUES (?, ?, ?, ?)",
        [(key, json.dumps(row.used), json.dumps(row.holds), row.expires) for key, row in changed.items()],
    )
    return answers


def _take(step: Step, rows: list[_Row], until: float) -> Any:
    if step.kind == "read":
        return Ledger(rows[0].used, rows[0].held) if rows else None
    if step.kind == "settle":
        for row in set(rows):
            row.release(step.ticket)
            row.used = plus(row.used, step.detail)
        return [(account, row.used) for account, row in zip(step.accounts, rows, strict=True)]
    verdict = judge(zip(step.accounts, rows, strict=True), step.detail) if step.kind == "reserve" else None
    if verdict is None or verdict.admitted:
        held = shares(step.accounts, step.detail, verdict) if verdict else step.detail
        for row, share in zip(rows, held, strict=True):
            row.hold(step.ticket, share, until)
    return verdict
