"""The holds of this process's calls, and whose they are. A call must not wait for one that is waiting for it."""

import gc
import sys
import threading
import time
from collections.abc import Collection, Sequence
from contextvars import ContextVar
from typing import Any

from otel_tokens.budgets.ledger import NOTHING, Claim, Standing, Ticket, minus, plus
from otel_tokens.budgets.planning import Holds
from otel_tokens.budgets.stores.remote import running_loop
from otel_tokens.runtime import finalizers
from otel_tokens.runtime.guard import after_fork

_UNREAD_SECONDS = 1.0
_COLLECTION_SECONDS = 10.0


class Hold:
    """Made by the thread or task whose call it is."""

    __slots__ = ("claims", "is_share", "thread", "task", "unread_since", "is_left_open")

    def __init__(self) -> None:
        self.claims: Sequence[Claim] = ()
        self.is_share = self.is_left_open = False
        self.thread = threading.get_ident()
        self.task: Any = sys.modules["asyncio"].current_task() if running_loop() else None
        self.unread_since = 0.0

    def leave_open(self, is_unread: bool) -> None:
        """Note that the app has the response, and ends the call when it likes."""
        self.is_left_open, self.unread_since = True, time.monotonic() if is_unread else 0.0
        _opened_here.set((*(hold for hold in _opened_here.get() if hold.claims), self))


open_holds: dict[Ticket, Hold] = {}
# A task or thread that starts while its parent has a stream open is probably awaited by that parent.
_opened_here: ContextVar[tuple[Hold, ...]] = ContextVar("otel_tokens.streams", default=())
_collected = -_COLLECTION_SECONDS
after_fork(open_holds.clear)


def held_by(caller: Hold, is_async: bool) -> list[Hold]:
    """Return the holds that cannot end while the caller waits. A plain call stops all the tasks of its thread."""
    return [
        hold
        for hold in list(open_holds.values())
        if hold.thread == caller.thread and (not is_async or (caller.task is not None and hold.task is caller.task))
    ]


def inherited() -> list[Hold]:
    return [hold for hold in _opened_here.get() if hold.claims]


def summarise(standing: Standing, stuck: Collection[Hold], idle: Collection[Hold], doubts_others: bool) -> Holds:
    """Sort an account's holds. With `doubts_others`, those of other processes count as idle."""
    identity, now = standing.account.identity, time.monotonic()
    stuck_sum = idle_sum = whole = local = NOTHING
    for hold in list(open_holds.values()):
        if amounts := _amounts_in(hold, identity):
            local = plus(local, amounts)
            if hold in stuck:
                stuck_sum = plus(stuck_sum, amounts)
            if hold in stuck or hold in idle or 0 < hold.unread_since < now - _UNREAD_SECONDS:
                idle_sum = plus(idle_sum, amounts)
            if not hold.is_share:
                whole = plus(whole, amounts)
    if doubts_others:
        idle_sum = plus(idle_sum, minus(standing.held, local))
    # The store's figure is a moment older than ours.
    return Holds._make(
        tuple(max(0, min(pair)) for pair in zip(each, standing.held, strict=True))
        for each in (stuck_sum, idle_sum, whole)
    )


def _amounts_in(hold: Hold, identity: object) -> Sequence[int] | None:
    return next((amounts for account, _, amounts in hold.claims if account.identity == identity), None)


def collect_dropped_streams() -> bool:
    """End the streams that the app dropped inside a reference cycle. Return whether any hold ended.

    A collection is a pause, so this is only for a call that would otherwise be refused or go on waiting.
    """
    global _collected
    streams = [hold for hold in list(open_holds.values()) if hold.is_left_open]
    if not streams or time.monotonic() < _collected + _COLLECTION_SECONDS:
        return False
    _collected = time.monotonic()
    gc.collect()
    finalizers.drain()
    return not all(hold.claims for hold in streams)
