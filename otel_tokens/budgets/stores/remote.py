"""Talks to a store outside the process, from one thread of its own.

One queue keeps the steps in order, lets concurrent calls share a round trip, and keeps I/O off event loops. The same
thread renews the holds of calls in flight, and retries settlements until they are written.
"""

import atexit
import contextvars
import itertools
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from otel_tokens.budgets import periods
from otel_tokens.budgets.ledger import (
    Account,
    AccountTotals,
    Amounts,
    Decision,
    Ledger,
    SpendEstimate,
    StoreError,
    shares,
)
from otel_tokens.runtime import finalizers
from otel_tokens.runtime.guard import LOCK, after_fork, fault, warn_once

LEASE_SECONDS = 30.0  # A hold that is not renewed for this long belongs to a dead process.
MAX_BACKLOG = 100_000
_KEPT_SECONDS = 3600  # How long a ledger outlives its period.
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
                if self.store.answered == answered:
                    return self._silence()

    async def wait_async(self) -> T | StoreError:
        import asyncio

        if running_loop() is None:  # Trio, which the SDKs support through anyio.
            import anyio.to_thread

            return await anyio.to_thread.run_sync(self.wait)
        waiter, answered = asyncio.wrap_future(self), None
        try:
            while not self.done() and self.store.answered != answered:
                answered = self.store.answered
                await asyncio.wait((waiter,), timeout=self.store.patience)
        finally:
            waiter.cancel()
        return self.result() if self.done() else self._silence()

    def _silence(self) -> StoreError:
        return StoreError(f"{self.store.place} did not answer within {self.store.patience:g} s")


def running_loop() -> Any:
    asyncio = sys.modules.get("asyncio")
    return asyncio and asyncio._get_running_loop()


def seconds_to_keep(account: Account) -> int:
    """0 is for ever."""
    return max(0, int(account.ends - periods.now())) + _KEPT_SECONDS if account.ends else 0


@dataclass(slots=True)
class Step:
    kind: str  # reserve, renew, settle or read
    ticket: str
    accounts: Sequence[Account]
    detail: Any  # In that order: a Quote, the amounts held of each account, the amounts spent, nothing.
    answer: Pending[Any] | None = None
    number: int = 0  # Rises in the order of sending, and stays the same in a retry. A renewal borrows the latest.


class RemoteStore:
    patience: float  # Seconds that a caller waits on a store which answers nobody.

    def __init__(self, place: str) -> None:
        self.place = place
        self._reset()
        after_fork(self._reset)

    def apply(self, steps: Sequence[Step]) -> list[Any]:
        """Take the steps in order, and answer each. Raises StoreError."""
        raise NotImplementedError

    def _reset(self) -> None:
        self.writer = os.urandom(8).hex()
        self.answered = 0
        self.failing = False
        self._inbox: SimpleQueue[Step] = SimpleQueue()
        self._backlog: deque[Step] = deque()
        self._in_flight: dict[str, tuple[Sequence[Account], list[Amounts]]] = {}
        self._numbered = 0
        self._unanswered: set[object] = set()
        self._started = False

    def reserve(self, ticket: int, accounts: Sequence[Account], expected: SpendEstimate) -> Pending[Decision]:
        return self._ask("reserve", ticket, accounts, expected)

    def settle(self, ticket: int, accounts: Sequence[Account], spend: Amounts) -> Pending[AccountTotals]:
        return self._ask("settle", ticket, accounts, spend)

    def read(self, account: Account) -> Pending[Ledger]:
        return self._ask("read", 0, (account,), None)

    def _ask(self, kind: str, ticket: int, accounts: Sequence[Account], detail: Any) -> Pending[Any]:
        answer: Pending[Any] = Pending(self)
        self._unanswered.add(answer)
        self._inbox.put(Step(kind, f"{self.writer}-{ticket}", accounts, detail, answer))
        if not self._started:
            self._start()
        return answer

    def _start(self) -> None:
        with LOCK:
            if self._started:
                return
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
            self._ask("read", 0, (), None).wait()
            if unwritten := sum(any(step.detail) for step in self._backlog.copy()):
                warn_once(f"{self.place} is down, so the spend of {unwritten} calls was never written to it.")
        finalizers.drain()

    def _work(self) -> None:
        renewed = time.monotonic()
        while True:
            steps = self._next_steps(renewed + LEASE_SECONDS / 3)
            now = time.monotonic()
            # After an outage, renewing also puts back the holds that lapsed or were lost.
            due = self.failing or not self._in_flight or now >= renewed + LEASE_SECONDS / 3
            holds = self._in_flight.items() if due else ()
            renewals = [Step("renew", ticket, *hold, number=self._numbered) for ticket, hold in holds]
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
        except Empty:
            pass
        return steps

    def _number(self, step: Step) -> Step:
        step.number = self._numbered = self._numbered + 1
        return step

    def _deliver(self, steps: list[Step], answers: list[Any]) -> None:
        self.failing = False
        self.answered += 1
        for step, answer in zip(steps, answers, strict=True):
            if self._backlog and self._backlog[0] is step:
                self._backlog.popleft()
            if step.kind == "reserve" and answer.admitted:
                self._in_flight[step.ticket] = step.accounts, shares(step.accounts, step.detail, answer)
            elif step.kind == "settle":
                self._in_flight.pop(step.ticket, None)
            self._answer(step, answer)

    def _fail(self, steps: list[Step], error: StoreError) -> None:
        """Everyone who is waiting hears of it at once. Settlements join the backlog, in order."""
        self.failing = True
        fresh = steps[len(self._backlog) :] + [self._number(self._inbox.get()) for _ in range(self._inbox.qsize())]
        for step in fresh:
            if step.kind == "settle":
                self._in_flight.pop(step.ticket, None)
                # A hold that is never released lapses by itself, so only spend is worth a long queue.
                if len(self._backlog) < (MAX_BACKLOG if any(step.detail) else _MAX_BATCH // 2):
                    self._backlog.append(step)
                    continue
                if any(step.detail):
                    warn_once(f"{self.place} has been down for {MAX_BACKLOG:,} calls; further spend is not recorded.")
            self._answer(step, error)

    def _answer(self, step: Step, answer: object) -> None:
        self._unanswered.discard(step.answer)
        if step.answer:
            step.answer.set_result(answer)
