"""Budgets shared by the processes of one machine, in a SQLite file."""

import atexit
import json
import os
import sqlite3
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

from otel_tokens.budgets.ledger import NOTHING, Account, Amounts, Ledger, StoreError, judge, minus, plus, shares
from otel_tokens.budgets.stores import remote
from otel_tokens.budgets.stores.remote import RemoteStore, Step
from otel_tokens.runtime.outputs import PRIVATE

_SCHEMA = """
PRAGMA synchronous = OFF;
PRAGMA journal_mode = PERSIST;
CREATE TABLE IF NOT EXISTS otel_tokens_v1 (id TEXT PRIMARY KEY, used TEXT, holds TEXT, expires REAL);
CREATE INDEX IF NOT EXISTS otel_tokens_v1_expires ON otel_tokens_v1 (expires);
"""

_in_use = threading.RLock()
_connections: dict[str, tuple[sqlite3.Connection, int]] = {}  # By path, with the inode that it led to.


def _disconnect_all() -> None:
    with _in_use:
        for path in list(_connections):
            _disconnect(path)


def _before_fork() -> None:
    """SQLite's locks do not survive a fork, so no connection is open during one."""
    _in_use.acquire()
    _disconnect_all()


def _disconnect(path: str) -> None:
    if path in _connections:
        _connections.pop(path)[0].close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_use.release, after_in_child=_in_use._at_fork_reinit)  # type: ignore[attr-defined]
atexit.register(_disconnect_all)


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
        with _in_use:
            try:
                with self._connection() as database:
                    database.execute("BEGIN IMMEDIATE")
                    return _transact(database, steps)
            except sqlite3.Error as error:
                _disconnect(self._path)
                raise StoreError(f"{self.place} cannot be used ({error})") from None

    def _connection(self) -> sqlite3.Connection:
        """A new one if the file has been deleted or replaced, so that every process keeps to the same file."""
        path = self._path
        if path not in _connections or _connections[path][1] != _inode(path):
            _disconnect(path)
            with suppress(OSError):  # SQLite says better what is wrong.
                os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, PRIVATE))
            database = sqlite3.connect(path, timeout=self.patience - 1, isolation_level=None, check_same_thread=False)
            _connections[path] = database, _inode(path)
            database.executescript(_SCHEMA)
        return _connections[path][0]


def _inode(path: str) -> int:
    try:
        return os.stat(path).st_ino
    except OSError:
        return 0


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
    decision = judge(zip(step.accounts, rows, strict=True), step.detail) if step.kind == "reserve" else None
    if decision is None or decision.admitted:
        held = shares(step.accounts, step.detail, decision) if decision else step.detail
        for row, share in zip(rows, held, strict=True):
            row.hold(step.ticket, share, until)
    return decision
