"""Ends calls and runs that the app dropped or left open.

The garbage collector can interrupt code that holds any lock, ours or OpenTelemetry's. Work that it sets off is
therefore queued, and done on another thread or before the next call, whichever comes first.
"""

import _thread
import atexit
import gc
from collections import deque
from collections.abc import Callable
from functools import cache, partial

from otel_tokens.runtime.guard import after_fork, fault

Work = Callable[[], object]

pending: deque[Work] = deque()
unfinished: set[Work] = set()  # What to call at exit for each stream that is still open.
_collecting_thread: int | None = None


@cache
def watch() -> None:
    """Start watching the collector. Called once something exists that the app could drop."""
    gc.callbacks.append(_on_collection)
    atexit.register(finish_all)


def unwatch() -> None:
    if _on_collection in gc.callbacks:
        gc.callbacks.remove(_on_collection)
    atexit.unregister(finish_all)
    watch.cache_clear()


def run_safely(work: Callable[..., object], *args: object) -> None:
    """Do `work` now, unless the garbage collector is what called us."""
    if _collecting_thread == _thread.get_ident():
        pending.append(partial(work, *args))
    else:
        work(*args)


def drain() -> None:
    while pending:
        try:
            work = pending.popleft()
        except IndexError:
            return
        try:
            work()
        except Exception:
            fault("finishing a dropped call")


def finish_all() -> None:
    pending.extend(unfinished.copy())
    drain()


def _on_collection(phase: str, info: dict[str, int]) -> None:
    global _collecting_thread
    if phase == "start":
        _collecting_thread = _thread.get_ident()
        return
    _collecting_thread = None
    if pending:
        try:
            _thread.start_new_thread(drain, ())  # threading.Thread.start() takes locks.
        except RuntimeError:
            pass  # No thread to be had; the next call or the exit drains the queue.


after_fork(pending.clear)
after_fork(unfinished.clear)
