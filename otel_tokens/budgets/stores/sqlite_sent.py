"""What each call in flight is to be charged if its process dies. `ledger.lua` does the same for Redis.

A charge that awaits a late bill is kept here too, as one that has been made and can be taken back.

It is kept apart from the holds, since a process of the first release drops a lapsed hold and charges nothing.
"""

import json
import sqlite3
from collections.abc import Sequence

from otel_tokens.budgets.ledger import NOTHING, Amounts, plus
from otel_tokens.budgets.stores import remote, stored

SCHEMA = """
CREATE TABLE IF NOT EXISTS otel_tokens_v1_sent (
    id TEXT, ticket TEXT, spend TEXT, due REAL, is_charged INTEGER, PRIMARY KEY (id, ticket)
) WITHOUT ROWID;
"""


class SentCalls:
    """One ledger's, during one transaction. A record is charged when it is due, and forgotten when it is due again."""

    def __init__(self, database: sqlite3.Connection, ledger_id: str, now: float) -> None:
        self._run, self._id, self._now = database.execute, ledger_id, now

    def note(self, ticket: str, guesses: Sequence[Amounts]) -> None:
        lost = 0
        if len(guesses) > 1:
            recent = self._now + remote.REFUND_SECONDS - remote.RECENT_SECONDS
            query = "SELECT count(*) FROM otel_tokens_v1_sent WHERE id = ? AND due > ? AND due <= ?"
            (lost,) = self._run(query, (self._id, recent, self._now + remote.REFUND_SECONDS)).fetchone()
        spend, due = json.dumps(guesses[min(lost, len(guesses) - 1)]), self._now + remote.LEASE_SECONDS
        self._run("INSERT OR REPLACE INTO otel_tokens_v1_sent VALUES (?, ?, ?, ?, 0)", (self._id, ticket, spend, due))

    def note_charged(self, ticket: str, spend: Amounts) -> None:
        """Remember a charge for a late bill to replace."""
        call, due = (self._id, ticket), self._now + stored.KEPT_SECONDS
        self._run("INSERT OR IGNORE INTO otel_tokens_v1_sent VALUES (?, ?, '', ?, 1)", (*call, due))
        self._run("UPDATE otel_tokens_v1_sent SET spend = ? WHERE id = ? AND ticket = ?", (json.dumps(spend), *call))

    def charged(self, ticket: str) -> Amounts | None:
        query = "SELECT spend FROM otel_tokens_v1_sent WHERE id = ? AND ticket = ?"
        record = self._run(query, (self._id, ticket)).fetchone()
        return plus(NOTHING, json.loads(record[0])) if record else None

    def drop(self, ticket: str) -> Amounts | None:
        """Forget a call whose process is alive. Return what it was charged, if it had been taken for dead."""
        call = self._id, ticket
        found = self._run("SELECT spend, is_charged FROM otel_tokens_v1_sent WHERE id = ? AND ticket = ?", call)
        if (record := found.fetchone()) is None:
            return None
        self._run("DELETE FROM otel_tokens_v1_sent WHERE id = ? AND ticket = ?", call)
        return plus(NOTHING, json.loads(record[0])) if record[1] else None

    def charge_lapsed(self) -> Amounts:
        """Return the probable spend of the calls that nobody has renewed, which the caller adds to the ledger."""
        due, total = (self._id, self._now), NOTHING
        if found := self._run(
            "SELECT spend, is_charged FROM otel_tokens_v1_sent WHERE id = ? AND due <= ?", due
        ).fetchall():
            for spend, is_charged in found:
                total = total if is_charged else plus(total, json.loads(spend))
            self._run("DELETE FROM otel_tokens_v1_sent WHERE id = ? AND due <= ? AND is_charged", due)
            update = "UPDATE otel_tokens_v1_sent SET is_charged = 1, due = ? WHERE id = ? AND due <= ?"
            self._run(update, (self._now + remote.REFUND_SECONDS, *due))
        return total

    def forget_lapsed(self) -> None:
        """For a ledger that starts from zero, and so has nothing to give back."""
        self._run("DELETE FROM otel_tokens_v1_sent WHERE id = ? AND (is_charged OR due <= ?)", (self._id, self._now))
