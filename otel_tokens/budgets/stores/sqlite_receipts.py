"""The receipts of late bills, in a SQLite file."""

import json
import sqlite3

from otel_tokens.budgets.late_bills import Receipt
from otel_tokens.budgets.stores import stored

SCHEMA = """
CREATE TABLE IF NOT EXISTS otel_tokens_v1_receipts (name TEXT PRIMARY KEY, receipt TEXT, expires REAL) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS otel_tokens_v1_receipts_expires ON otel_tokens_v1_receipts (expires);
"""


def forget_expired(database: sqlite3.Connection, now: float) -> None:
    database.execute("DELETE FROM otel_tokens_v1_receipts WHERE expires < ?", (now,))


class Receipts:
    """They are for one transaction."""

    def __init__(self, database: sqlite3.Connection, now: float) -> None:
        self._run, self._now = database.execute, now

    def get(self, name: str) -> Receipt | None:
        found = self._run("SELECT receipt FROM otel_tokens_v1_receipts WHERE name = ?", (name,)).fetchone()
        return stored.read_receipt(found and found[0])

    def put(self, name: str, receipt: Receipt) -> None:
        fields = name, json.dumps(receipt), self._now + stored.KEPT_SECONDS
        self._run("INSERT OR REPLACE INTO otel_tokens_v1_receipts VALUES (?, ?, ?)", fields)

    def drop(self, name: str) -> None:
        self._run("DELETE FROM otel_tokens_v1_receipts WHERE name = ?", (name,))
