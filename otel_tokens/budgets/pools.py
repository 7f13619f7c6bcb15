"""Gives an event loop's thread pool a spare thread for each of its threads that waits for a budget.

The calls that hold the room may need that pool to end: to resolve a host's name, or to read a stream's next chunk.
An app's own pools are left alone, since their size may be a limit that it relies on.
"""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from otel_tokens.runtime.guard import LOCK

_MAX_SPARE = 500
_borrowers: set["SpareThread"] = set()


class SpareThread:
    """Made and used on the thread that waits."""

    _resize: Callable[[int], None] | None = None

    def provide(self) -> None:
        """Call this now and then while waiting."""
        with suppress(AttributeError, RuntimeError):  # The pool is of another design, or is shutting down.
            if self._resize:
                self._resize(0)
            elif len(_borrowers) < _MAX_SPARE and (resize := _resizer(threading.current_thread())):
                resize(1)
                self._resize = resize
                _borrowers.add(self)

    def take_back(self) -> None:
        if self._resize:
            _borrowers.discard(self)
            with suppress(AttributeError, RuntimeError):
                self._resize(-1)


def _resizer(thread: Any) -> Callable[[int], None] | None:
    if type(thread).__module__ == "anyio._backends._asyncio":
        token = getattr(sys.modules["anyio._core._eventloop"].threadlocals, "current_token", None)
        return partial(_resize_anyio, token.native_token if token else thread.loop)  # It moved in anyio 4.11.
    if thread.name.startswith("asyncio_") and (executor := thread._args[0]()):
        return partial(_resize_executor, executor)
    return None


def _resize_executor(executor: Any, change: int) -> None:
    with LOCK:
        executor._max_workers += change
    if not executor._work_queue.empty() and len(executor._threads) < executor._max_workers:
        while executor._idle_semaphore.acquire(blocking=False):  # Before Python 3.12, it counts busy threads too.
            pass
        executor.submit(int)  # Only a new job starts a thread.


def _resize_anyio(loop: Any, change: int) -> None:
    import asyncio

    from anyio.to_thread import current_default_thread_limiter

    async def resize() -> None:
        current_default_thread_limiter().total_tokens += change

    if change and loop.is_running():
        asyncio.run_coroutine_threadsafe(resize(), loop)
