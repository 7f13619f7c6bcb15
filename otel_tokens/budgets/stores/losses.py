"""Notices when a store has forgotten spend that this process saw in it."""

from otel_tokens.budgets import periods
from otel_tokens.budgets.ledger import CALLS, Account, Amounts
from otel_tokens.runtime.guard import warn_once

_MAX_WATCHED = 10_000


class LossWatch:
    def __init__(self, place: str) -> None:
        self._place = place
        self._seen: dict[str, tuple[int, int, float]] = {}  # By ledger: its calls, its resets, and when that changed.

    def check(self, account: Account, used: Amounts, resets: int) -> None:
        """Take what the store says of an account. `resets` rises when spend is reset or refunded."""
        calls, known_resets, changed = self._seen.get(account.id, (0, 0, 0.0))
        if (calls, known_resets) == (used[CALLS], resets):
            return
        now, terms = periods.now(), account.terms
        has_expired = terms.ttl and now >= changed + terms.ttl - 1
        if used[CALLS] < calls and resets <= known_resets and not has_expired:
            warn_once(
                f"{self._place} has lost spend of budget {terms.name!r}, which can now be spent again. Unless someone "
                "deleted it, check the store's persistence and eviction with `otel-tokens doctor`."
            )
        if len(self._seen) >= _MAX_WATCHED:
            self._seen.clear()
        self._seen[account.id] = used[CALLS], resets, now
