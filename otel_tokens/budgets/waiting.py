"""The calls of this process that wait for room, in a line for each ledger. Only the first of a line asks the store."""

import bisect
import threading
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

from otel_tokens.budgets.holds import Hold
from otel_tokens.budgets.ledger import Account
from otel_tokens.budgets.pools import SpareThread
from otel_tokens.budgets.stores.remote import running_loop
from otel_tokens.runtime.guard import LOCK, after_fork

LONGEST_PAUSE = 1.0
_ABSENT_SECONDS = 3.0  # A waiter that has not stirred for so long is in an event loop that has stopped.

lines: dict[object, list["Waiter"]] = {}
after_fork(lines.clear)


class Waiter:
    def __init__(self, since: int, own: Collection[Hold]) -> None:
        """`since` orders it. `own` are the holds that cannot end before it does."""
        self.since, self.own = since, own
        self.accounts: list[Account] = []  # Whose lines it is in.
        self.pause = 0.0
        self._stirred = time.monotonic()
        self._woken = threading.Event()
        self._future: Any = None
        self._spare = SpareThread()

    def behind(self, accounts: Iterable[Account]) -> list[Account]:
        """Begin a round, and return the accounts for which another call has waited longer."""
        self._woken.clear()
        self._stirred = now = time.monotonic()
        with LOCK:
            return [
                account
                for account in accounts
                if (first := _first(account, now)) and first is not self and first.since <= self.since
            ]

    def has_company(self, accounts: Iterable[Account]) -> bool:
        with LOCK:
            return any(other is not self for account in accounts for other in lines.get(account.identity, ()))

    def stand_in(self, accounts: Iterable[Account]) -> bool:
        """Be in the lines of just these accounts. Return whether it has joined one."""
        accounts = list(accounts)
        old, new = ({account.identity for account in each} for each in (self.accounts, accounts))
        with LOCK:
            for identity in new - old:
                bisect.insort(lines.setdefault(identity, []), self, key=lambda waiter: waiter.since)
            for identity in old - new:
                with suppress(KeyError, ValueError):  # A fork empties the lines.
                    lines[identity].remove(self)
                    if not lines[identity]:
                        del lines[identity]
        left, self.accounts = [account for account in self.accounts if account.identity not in new], accounts
        wake_first(left)
        return bool(new - old)

    def wake(self) -> None:
        self._woken.set()
        if (future := self._future) is not None:
            with suppress(RuntimeError):  # Its loop is closed.
                future.get_loop().call_soon_threadsafe(_resolve, future)

    def wait(self) -> None:
        if not self._woken.wait(self.pause):
            self._spare.provide()

    def leave(self) -> None:
        self.stand_in(())
        self._spare.take_back()

    async def wait_async(self) -> None:
        if (loop := running_loop()) is None:  # Trio, which the SDKs support through anyio.
            import anyio

            until = time.monotonic() + self.pause
            while not self._woken.is_set() and time.monotonic() < until:
                await anyio.sleep(0.01)
            return
        self._future = future = loop.create_future()
        timer = loop.call_later(0 if self._woken.is_set() else self.pause, _resolve, future)
        try:
            await future
        finally:
            self._future = None
            timer.cancel()


def wake_first(accounts: Iterable[Account]) -> None:
    """Wake the first of each line, and those that may go out of turn."""
    now = time.monotonic()
    for account in accounts:
        with LOCK:
            waiters = [_first(account, now), *(each for each in lines.get(account.identity, ()) if each.own)]
        for waiter in filter(None, waiters):
            waiter.wake()


def holds_of_waiters() -> list[Hold]:
    with LOCK:
        return [hold for line in lines.values() for waiter in line for hold in waiter.own]


def _first(account: Account, now: float) -> Waiter | None:
    return next((each for each in lines.get(account.identity, ()) if now - each._stirred < _ABSENT_SECONDS), None)


def _resolve(future: Any) -> None:
    if not future.done():
        future.set_result(None)
