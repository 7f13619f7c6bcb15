"""Remembers the spend that this process saw in a store, to notice when the store forgets it."""

from collections import OrderedDict
from typing import NamedTuple

from otel_tokens.budgets import ledger_ids, periods
from otel_tokens.budgets.ledger import CALLS, NOTHING, Account, Amounts
from otel_tokens.budgets.stores.stored import seconds_to_keep
from otel_tokens.runtime.guard import warn_once

_MAX_WATCHED = 10_000


class SeenLedger(NamedTuple):
    used: Amounts = NOTHING
    resets: int = 0  # Rises when spend is reset or refunded.
    expires: float = 0  # 0: never.


class LossWatch:
    def __init__(self, place: str) -> None:
        self._place = place
        self.seen: OrderedDict[str, SeenLedger] = OrderedDict()  # By id, with the one that changed last at the end.

    def check(self, account: Account, used: Amounts, resets: int) -> None:
        """Take what the store says of an account."""
        last = self.seen.get(account.id) or SeenLedger()
        if (last.used, last.resets) == (used, resets):
            return
        now, keep = periods.now(), seconds_to_keep(account)
        if used[CALLS] < last.used[CALLS] and resets <= last.resets and not 0 < last.expires <= now + 1:
            self.report(account.id, "which can now be spent again, unless someone meant to delete it")
        self.seen[account.id] = SeenLedger(used, resets, keep and now + keep)
        self.seen.move_to_end(account.id)
        if len(self.seen) > _MAX_WATCHED:
            self.seen.popitem(last=False)

    def report(self, ledger_id: str, outcome: str) -> None:
        warn_once(
            f"{self._place} has lost spend of budget {ledger_ids.parts(ledger_id)[0]!r}, {outcome}. "
            "Check the store's persistence and eviction with `otel-tokens doctor`."
        )
