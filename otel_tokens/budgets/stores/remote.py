"""Talks to a store outside the process, from one thread of its own.

One queue keeps the steps in order, lets concurrent calls share a round trip, and keeps I/O off event loops. The same
thread renews the holds of calls in flight, and retries settlements until they are written.
"""

import atexit
import contextvars
import itertools
import os
import queue
import sys
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from otel_tokens.budgets.late_bills import Corrections, LateBill
from otel_tokens.budgets.ledger import (
    FIRST,
    Account,
    AccountTotals,
    Amounts,
    Claim,
    Decision,
    Place,
    Probable,
    Standing,
    StoreError,
    Ticket,
)
from otel_tokens.budgets.stores.losses import LossWatch
from otel_tokens.budgets.stores.stored import StoredLedger
from otel_tokens.runtime import finalizers
from otel_tokens.runtime.guard import LOCK, after_fork, fault, warn_once

LEASE_SECONDS = 30.0  # A hold that is not renewed for this long belongs to a dead process.
PLACE_SECONDS = 2.0  # Likewise for a place in line.
REFUND_SECONDS = 7 * 86400  # A process that was taken for dead has this long to replace the estimate with the bill.
RECENT_SECONDS = 3600  # The calls that a ledger has lost in this time raise the guess for the next.
MAX_BACKLOG = 100_000
_MAX_BATCH = 200
_RETRY_SECONDS = 0.25

T = TypeVar("T")


class Pending(Future[T | StoreError]):
    """An answer to come. Waiting ends once the store has answered nobody for its `patience`."""

    def __init__(self, store: "RemoteStore") -> None:
        super().__init__()
        self.store = store
        self.set_running_or_notify_cancel()  # A cancelled caller does not take its step out of the queue.

    def wait(self) -> T | StoreError:
        while True:
            answered = self.store.answered
            try:
                return self.result(self.store.patience)
            except TimeoutError:
                if self.store.is_silent(answered):
                    return self._silence()

    async def wait_async(self) -> T | StoreError:
        import asyncio

        if running_loop() is None:  # Trio, which the SDKs support through anyio.
            import anyio.to_thread

            return await anyio.to_thread.run_sync(self.wait)
        waiter, answered = asyncio.wrap_future(self), -1
        try:
            while not self.done() and not self.store.is_silent(answered):
                answered = self.store.answered
                await asyncio.wait((waiter,), timeout=self.store.patience)
        finally:
            waiter.cancel()
        return self.result() if self.done() else self._silence()

    def _silence(self) -> StoreError:
        self.store.failing = True
        return StoreError(f"{self.store.place} did not answer within {self.store.patience:g} s")


def running_loop() -> Any:
    asyncio = sys.modules.get("asyncio")
    return asyncio and asyncio._get_running_loop()


@dataclass(slots=True)
class Step:
    kind: str  # reserve, renew, settle, late, look or restore
    ticket: str
    accounts: Sequence[Account]
    detail: Any  # In that order: the claims, the claims again, the amounts spent, a LateBill, nothing, a SeenLedger.
    place: Place = FIRST
    probable: Probable | None = None
    answer: Pending[Any] | None = None
    number: int = 0  # Rises in the order of sending, and stays the same in a retry. A renewal borrows the latest.


class RemoteStore:
    patience: float  # Seconds that a caller waits on a store which answers nobody.

    def __init__(self, place: str) -> None:
        self.place = place
        self._start_afresh()
        after_fork(self._start_afresh)

    def apply(self, steps: Sequence[Step]) -> list[Any]:
        """Take the steps in order, and answer each. Raises StoreError."""
        raise NotImplementedError

    # These serve an operator's commands. They run on the caller's thread, and raise StoreError.

    def ledgers(self, prefix: str) -> list[StoredLedger]:
        """Return the ledgers whose ids start like this."""
        raise NotImplementedError

    def overrides(self, prefix: str) -> dict[str, dict[int, int]]:
        """Return the limits that operators have set, by series and unit."""
        raise NotImplementedError

    def override(self, series: str, limits: Mapping[int, int] | None) -> None:
        """Set these limits in place of the code's. None goes back to the code's for every unit."""
        raise NotImplementedError

    def reset(self, ledger_id: str) -> None:
        """Set what is used to zero. Calls in flight keep their holds."""
        raise NotImplementedError

    def risks(self) -> list[str]:
        """Return the ways in which the store's settings can lose spend."""
        return []

    def is_silent(self, answered: int) -> bool:
        """Return whether to give up on it, given how many batches it had answered when the wait began."""
        return self.answered == answered and (self.failing or time.monotonic() >= self.connecting_until)

    def is_awaiting(self, answer: object) -> bool:
        """Return whether the answer is still to come. One that a forked child has inherited never does."""
        return answer in self._unanswered

    def _start_afresh(self) -> None:
        self.writer = os.urandom(8).hex()
        self.answered = 0
        self.failing = False
        self.connecting_until = 0.0  # A new connection may take longer than a step.
        self.losses = LossWatch(self.place)
        self._inbox: Any = None  # Made with the thread: gevent may patch both between a fork and the first call.
        self._backlog: deque[Step] = deque()
        self._in_flight: dict[str, Step] = {}  # The renewal of each ticket's hold.
        self._in_doubt: set[str] = set()  # Tickets that the store may have admitted just as it went down.
        self._numbered = 0
        self._unanswered: set[object] = set()
        self._started = False

    def reserve(
        self, ticket: Ticket, claims: Sequence[Claim], place: Place, probable: Probable | None = None
    ) -> Pending[Decision]:
        return self._ask("reserve", ticket, [claim[0] for claim in claims], claims, place, probable)

    def look(self, ticket: Ticket, accounts: Sequence[Account], place: Place) -> Pending[list[Standing]]:
        return self._ask("look", ticket, accounts, None, place)

    def settle(self, ticket: Ticket, accounts: Sequence[Account], spend: Amounts) -> Pending[AccountTotals]:
        return self._ask("settle", ticket, accounts, spend, FIRST)

    def settle_late(self, accounts: Sequence[Account], bill: LateBill) -> Pending[Corrections]:
        return self._ask("late", "", accounts, bill, FIRST)

    def _ask(
        self,
        kind: str,
        ticket: Ticket,
        accounts: Sequence[Account],
        detail: Any,
        place: Place,
        probable: Probable | None = None,
    ) -> Pending[Any]:
        answer: Pending[Any] = Pending(self)
        self._unanswered.add(answer)
        if not self._started:
            self._start()
        self._inbox.put(
            Step(kind, f"{self.writer}-{ticket}", accounts, detail, place, probable=probable, answer=answer)
        )
        return answer

    def _start(self) -> None:
        with LOCK:
            if self._started:
                return
            self._inbox = self._inbox or queue.SimpleQueue()
            self._started = True
        thread = threading.Thread(target=self._work, name="otel-tokens budgets", daemon=True)
        try:
            contextvars.Context().run(thread.start)  # It outlives the scope that happened to start it.
        except RuntimeError:
            self._started = False  # No thread to be had now, which the caller sees as a silent store.
            return
        atexit.register(self.flush)
        if workers := sys.modules.get("multiprocessing.util"):  # Its children leave without running atexit.
            workers.Finalize(None, self.flush, exitpriority=0)

    def flush(self) -> None:
        """Wait for the settlements that are still to be written."""
        if self._unanswered:
            self.look(0, (), FIRST).wait()
            if unwritten := sum(any(step.detail) for step in self._backlog.copy()):
                warn_once(
                    f"{self.place} is down, so the bills of {unwritten} calls were never written to it. "
                    "It will charge an estimate for each one that it had admitted."
                )
        finalizers.drain()

    def _work(self) -> None:
        renewed = time.monotonic()
        while True:
            steps = self._next_steps(renewed + LEASE_SECONDS / 3)
            now = time.monotonic()
            # After an outage, renewing also puts back the holds that lapsed or were lost.
            due = self.failing or not self._in_flight or now >= renewed + LEASE_SECONDS / 3
            renewals = [replace(step, number=self._numbered) for step in self._in_flight.values()] if due else []
            try:
                answers = self.apply([*renewals, *steps])[len(renewals) :]
            except StoreError as error:
                self._fail(steps, StoreError(str(error)))  # A copy, without the frames that know the password.
            except Exception:
                fault("using a budget store")
                self._fail(steps, StoreError(f"{self.place} gave an answer that could not be read"))
            else:
                renewed = now if due else renewed
                self._deliver(steps, answers)

    def _next_steps(self, renew_at: float) -> list[Step]:
        wait: float | None = None
        if self._backlog or self._in_flight:
            wait = _RETRY_SECONDS if self.failing else 0 if self._backlog else max(0, renew_at - time.monotonic())
        steps = list(itertools.islice(self._backlog, _MAX_BATCH))
        if len(self._backlog) > _MAX_BATCH:  # New steps wait their turn.
            time.sleep(wait or 0)
            return steps
        try:
            for _ in range(_MAX_BATCH):
                step = self._inbox.get(timeout=wait)
                steps.append(self._number(step))
                wait = 0
        except queue.Empty:
            pass
        return steps

    def _number(self, step: Step) -> Step:
        step.number = self._numbered = self._numbered + 1
        return step

    def _deliver(self, steps: list[Step], answers: list[Any]) -> None:
        self.failing, self.connecting_until = False, 0.0
        self.answered += 1
        self._in_doubt.clear()
        for step, answer in zip(steps, answers, strict=True):
            if self._backlog and self._backlog[0] is step:
                self._backlog.popleft()
            if step.kind == "reserve" and answer.admitted:
                self._in_flight[step.ticket] = Step(
                    "renew", step.ticket, step.accounts, step.detail, probable=step.probable
                )
            elif step.kind == "settle":
                self._in_flight.pop(step.ticket, None)
            self._answer(step, answer)

    def _fail(self, steps: list[Step], error: StoreError) -> None:
        """Everyone who is waiting hears of it at once. Settlements join the backlog, in order."""
        self.failing = True
        if len(self._in_doubt) < _MAX_BATCH:
            self._in_doubt.update(step.ticket for step in steps if step.kind == "reserve")
        fresh = steps[len(self._backlog) :] + [self._number(self._inbox.get()) for _ in range(self._inbox.qsize())]
        for step in fresh:
            if step.kind in ("settle", "late"):
                # A hold that is never released is charged. Calls that were refused later in the outage have none.
                may_hold = self._in_flight.pop(step.ticket, None) or step.ticket in self._in_doubt
                if len(self._backlog) < (MAX_BACKLOG if may_hold or any(step.detail) else _MAX_BATCH // 2):
                    self._backlog.append(step)
                    continue
                if any(step.detail):
                    warn_once(f"{self.place} has been down for {MAX_BACKLOG:,} calls; further spend is not recorded.")
            self._answer(step, error)

    def _answer(self, step: Step, answer: object) -> None:
        self._unanswered.discard(step.answer)
        if step.answer:
            step.answer.set_result(answer)
