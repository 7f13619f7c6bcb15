"""Budgets shared by the processes of one machine, in a SQLite file."""

import atexit
import json
import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from typing import Any

from otel_tokens.budgets.late_bills import Corrections, LateBill
from otel_tokens.budgets.ledger import NOTHING, Account, Amounts, Standing, StoreError, charged, judge, minus, plus
from otel_tokens.budgets.stores import remote, sqlite_receipts, sqlite_sent
from otel_tokens.budgets.stores.remote import RemoteStore, Step
from otel_tokens.budgets.stores.stored import (
    StoredLedger,
    declared_limits,
    place_name,
    read_limits,
    seconds_to_keep,
    write_limits,
)
from otel_tokens.runtime.outputs import PRIVATE

_SCHEMA = """
PRAGMA synchronous = OFF;
PRAGMA journal_mode = PERSIST;
CREATE TABLE IF NOT EXISTS otel_tokens_v1 (id TEXT PRIMARY KEY, used TEXT, holds TEXT, expires REAL);
CREATE INDEX IF NOT EXISTS otel_tokens_v1_expires ON otel_tokens_v1 (expires);
CREATE TABLE IF NOT EXISTS otel_tokens_v1_notes (id TEXT PRIMARY KEY, limits TEXT, resets INTEGER);
CREATE TABLE IF NOT EXISTS otel_tokens_v1_limits (series TEXT PRIMARY KEY, limits TEXT);
"""
_LEDGER = (
    "SELECT used, holds, limits, resets FROM otel_tokens_v1 LEFT JOIN otel_tokens_v1_notes USING (id) WHERE id = ?"
)
_WAITING = "waiting:"  # A place in line is kept as a hold of nothing, whose name starts like this.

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
    # The lock is looked up at each fork, since `eventlet.monkey_patch()` replaces it.
    os.register_at_fork(before=_before_fork, after_in_parent=lambda: _in_use.release())
    os.register_at_fork(after_in_child=lambda: _in_use._at_fork_reinit())  # type: ignore[attr-defined]
atexit.register(_disconnect_all)


class _Row:
    """Amounts are JSON, which has no largest integer."""

    def __init__(self, database: sqlite3.Connection, ledger_id: str, now: float) -> None:
        """Read a ledger, and charge it for the calls of processes that have died."""
        stored = _one(database, _LEDGER, ledger_id)
        used, holds, limits, resets = stored or ("", "{}", None, 0)
        self.limits: str | None = limits
        self.sent = sqlite_sent.SentCalls(database, ledger_id, now)
        self.resets, self.is_damaged = resets or 0, False
        self.used = NOTHING
        self.holds: dict[str, tuple[float, Amounts]] = {}
        try:
            self.used = plus(NOTHING, json.loads(used)) if stored else NOTHING
            self.holds = {ticket: hold for ticket, hold in json.loads(holds).items() if hold[0] > now}
            if not stored:
                self.sent.forget_lapsed()
            elif any(lapsed := self.sent.charge_lapsed()):
                self.used = plus(self.used, lapsed)
                database.execute("UPDATE otel_tokens_v1 SET used = ? WHERE id = ?", (json.dumps(self.used), ledger_id))
        except (ValueError, TypeError, LookupError, AttributeError):
            self.is_damaged = True
        self.changed_by: Account | None = None
        self.has_refunded = False

    @property
    def held(self) -> Amounts:
        return reduce(plus, (share for _, share in self.holds.values()), NOTHING)

    def refund(self, ticket: str) -> None:
        """Take back what the call was charged while its process seemed dead."""
        if not self.is_damaged and (estimate := self.sent.drop(ticket)):
            self.used, self.resets, self.has_refunded = minus(self.used, estimate), self.resets + 1, True

    def correct(self, ticket: str, bill: LateBill, exact: Sequence[bool]) -> Amounts:
        """Put the bill in place of what is charged under the ticket, if anything is. Return the change."""
        if (before := self.sent.charged(ticket)) is None:
            return NOTHING
        change = minus(due := bill.due(before, exact), before)
        if all(exact):
            self.sent.drop(ticket)
        else:
            self.sent.note_charged(ticket, due)
        self.used, self.resets = charged(self.used, change), self.resets + (min(change) < 0)
        return change

    def leave(self, ticket: str) -> bool:
        """Drop the ticket's place in line, and return whether it had one."""
        places = [name for name in self.holds if name.startswith(_WAITING) and name.endswith(f":{ticket}")]
        for name in places:
            del self.holds[name]
        return bool(places)


class SqliteStore(RemoteStore):
    patience = 10.0  # A file that is locked is busy, not down.

    def __init__(self, path: str) -> None:
        super().__init__(f"the SQLite file {path}")
        self.path = path

    def apply(self, steps: Sequence[Step]) -> list[Any]:
        with self._transaction() as database:
            now, rows = time.time(), dict[str, _Row]()
            _forget_expired(database, now)
            for account in dict.fromkeys(account for step in steps for account in step.accounts):
                if account.id not in rows:
                    row = rows[account.id] = _Row(database, account.id, now)
                    if not row.is_damaged:
                        self.losses.check(account, row.used, row.resets)
                account.apply_overrides(_overrides(database, account.series))
            answers = [
                _settle_late(database, step, rows, now)
                if step.kind == "late"
                else self._take(step, [rows[account.id] for account in step.accounts], now)
                for step in steps
            ]
            written = [(row.changed_by, row) for row in rows.values() if row.changed_by and not row.is_damaged]
            for account, row in written:
                _write(database, account, row, now)
        for account, row in written:
            self.losses.check(account, row.used, row.resets)
        return answers

    def _take(self, step: Step, rows: list[_Row], now: float) -> Any:
        pairs, ticket = list(zip(step.accounts, rows, strict=True)), step.ticket
        own_place = _WAITING + place_name(ticket, step.place)
        for account, row in pairs if step.kind != "renew" else ():
            if row.leave(ticket) or account in step.place.lines:
                row.changed_by = account
        if step.kind == "settle":
            for row, account in {row: account for account, row in pairs}.items():
                row.holds.pop(ticket, None)
                row.refund(ticket)
                row.used, row.changed_by = charged(row.used, step.detail), account
            return [(account, row.used) for account, row in pairs if not row.is_damaged]
        standings = [self._standing(account, row, own_place) for account, row in pairs if step.kind != "renew"]
        decision = judge(step.detail, standings) if step.kind == "reserve" else None
        if step.kind == "renew" or (decision and decision.admitted):
            for (account, _, share), row in reversed(list(zip(step.detail, rows, strict=True))):
                row.holds[ticket], row.changed_by = (now + remote.LEASE_SECONDS, share), account
            for row in set(rows):
                if step.kind == "renew":
                    row.refund(ticket)
                if step.probable and not row.is_damaged:
                    row.sent.note(ticket, step.probable())
        else:
            for account, row in pairs:
                if account in step.place.lines:
                    row.holds[own_place] = now + remote.PLACE_SECONDS, NOTHING
        return decision or standings

    def _standing(self, account: Account, row: _Row, own_place: str) -> Standing:
        if row.is_damaged:
            return Standing(account, error=f"its row in {self.place} is damaged; `otel-tokens budget reset` mends it")
        waiting = [name for name in row.holds if name.startswith(_WAITING)]
        return Standing(account, row.used, row.held, any(name < own_place for name in waiting), bool(waiting))

    def ledgers(self, prefix: str) -> list[StoredLedger]:
        with self._transaction() as database:
            _forget_expired(database, now := time.time())
            names = database.execute("SELECT id FROM otel_tokens_v1 WHERE instr(id, ?) = 1", (prefix,)).fetchall()
            rows = {name: _Row(database, name, now) for (name,) in names}
        return [
            StoredLedger(name, None if row.is_damaged else row.used, row.held, read_limits(row.limits))
            for name, row in rows.items()
        ]

    def overrides(self, prefix: str) -> dict[str, dict[int, int]]:
        with self._transaction() as database:
            stored = database.execute("SELECT * FROM otel_tokens_v1_limits WHERE instr(series, ?) = 1", (prefix,))
            return {series: read_limits(limits) for series, limits in stored}

    def override(self, series: str, limits: Mapping[int, int] | None) -> None:
        with self._transaction() as database:
            if limits is None:
                database.execute("DELETE FROM otel_tokens_v1_limits WHERE series = ?", (series,))
            else:
                merged = write_limits(_overrides(database, series) | dict(limits))
                database.execute("INSERT OR REPLACE INTO otel_tokens_v1_limits VALUES (?, ?)", (series, merged))

    def reset(self, ledger_id: str) -> None:
        with self._transaction() as database:
            row = _Row(database, ledger_id, time.time())
            row.sent.forget_lapsed()
            fresh = json.dumps(NOTHING), json.dumps(row.holds), ledger_id
            database.execute("UPDATE otel_tokens_v1 SET used = ?, holds = ? WHERE id = ?", fresh)
            _write_notes(database, ledger_id, row.limits, row.resets + 1)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with _in_use:
            try:
                with self._connection() as database:
                    database.execute("BEGIN IMMEDIATE")
                    yield database
            except sqlite3.Error as error:
                _disconnect(self.path)
                raise StoreError(f"{self.place} cannot be used ({error})") from None

    def _connection(self) -> sqlite3.Connection:
        """Return the connection. It is made anew if the file was replaced, so that all processes use one file."""
        path = self.path
        if path not in _connections or _connections[path][1] != _inode(path):
            _disconnect(path)
            with suppress(OSError):  # SQLite says better what is wrong.
                os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, PRIVATE))
            database = sqlite3.connect(path, timeout=self.patience - 1, isolation_level=None, check_same_thread=False)
            _connections[path] = database, _inode(path)
            database.executescript(_SCHEMA + sqlite_sent.SCHEMA + sqlite_receipts.SCHEMA)
        return _connections[path][0]


def _settle_late(database: sqlite3.Connection, step: Step, rows: dict[str, _Row], now: float) -> Corrections:
    bill: LateBill = step.detail
    receipts, own = sqlite_receipts.Receipts(database, now), {account.id: account for account in step.accounts}
    known = [receipts.get(name) for name in bill.names]
    found = next(filter(None, reversed(known)), None)
    if (receipt := bill.receipt(found, list(own))) is None:
        return []
    exact, changes = bill.exact_units(receipt), {}
    if bill.ends_receipt and all(exact):
        receipts.drop(bill.names[0])
    elif receipt != known[0]:
        receipts.put(bill.names[0], receipt)
    for name in receipt.ledgers:
        row = rows[name] = rows.get(name) or _Row(database, name, now)
        if row.is_damaged:
            continue
        if name in own and bill.opens(found):
            row.sent.note_charged(receipt.ticket, bill.opening)
            row.changed_by = own[name]
        changes[name] = row.correct(receipt.ticket, bill, exact)
        if any(changes[name]):  # The reader may know neither the ledger's limits nor when it expires.
            database.execute("UPDATE otel_tokens_v1 SET used = ? WHERE id = ?", (json.dumps(row.used), name))
            _write_notes(database, name, row.limits, row.resets)
    return [(each, rows[each.id].used, changes[each.id]) for each in step.accounts if each.id in changes]


def _inode(path: str) -> int:
    try:
        return os.stat(path).st_ino
    except OSError:
        return 0


def _one(database: sqlite3.Connection, query: str, value: str) -> Any:
    return database.execute(query, (value,)).fetchone()


def _overrides(database: sqlite3.Connection, series: str) -> dict[int, int]:
    stored = _one(database, "SELECT limits FROM otel_tokens_v1_limits WHERE series = ?", series)
    return read_limits(stored[0]) if stored else {}


def _forget_expired(database: sqlite3.Connection, now: float) -> None:
    sqlite_receipts.forget_expired(database, now)
    expired = database.execute("SELECT id FROM otel_tokens_v1 WHERE expires < ?", (now,)).fetchall()
    for table in ("otel_tokens_v1", "otel_tokens_v1_notes", "otel_tokens_v1_sent") if expired else ():
        database.executemany(f"DELETE FROM {table} WHERE id = ?", expired)


def _write(database: sqlite3.Connection, account: Account, row: _Row, now: float) -> None:
    keep = seconds_to_keep(account)
    expires = now + (max(keep, remote.LEASE_SECONDS) if row.holds else keep) if keep else None
    fields = account.id, json.dumps(row.used), json.dumps(row.holds), expires
    database.execute("INSERT OR REPLACE INTO otel_tokens_v1 VALUES (?, ?, ?, ?)", fields)
    if (limits := declared_limits(account.terms.limits)) != row.limits or row.has_refunded:
        _write_notes(database, account.id, limits, row.resets)


def _write_notes(database: sqlite3.Connection, ledger_id: str, limits: str | None, resets: int) -> None:
    database.execute("INSERT OR REPLACE INTO otel_tokens_v1_notes VALUES (?, ?, ?)", (ledger_id, limits, resets))
