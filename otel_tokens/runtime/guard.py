"""What keeps our own faults and locking away from the app."""

import logging
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("otel_tokens")

# One lock for all shared state, so there is no lock order to get wrong. Hold it only around plain Python: no I/O,
# no OpenTelemetry, no user callback.
LOCK = threading.RLock()

fault_listeners: list[Callable[[str, BaseException | None], None]] = []
_said: set[str] = set()
_MAX_SAID = 1000


def after_fork(reset: Callable[[], None]) -> None:
    """Call `reset` in the child of every fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


if hasattr(os, "register_at_fork"):
    # The lock is looked up at each fork, since `eventlet.monkey_patch()` replaces it.
    os.register_at_fork(before=lambda: LOCK.acquire(), after_in_parent=lambda: LOCK.release())
after_fork(lambda: LOCK._at_fork_reinit())  # type: ignore[attr-defined]


def warn_once(message: str) -> None:
    if message not in _said and len(_said) < _MAX_SAID:
        _said.add(message)
        log.warning("otel-tokens: %s", message)


def forget_warnings() -> None:
    _said.clear()


@contextmanager
def warning_afresh() -> Iterator[None]:
    """Say each warning once more inside the block, without that counting afterwards."""
    before = _said.copy()
    forget_warnings()
    try:
        yield
    finally:
        forget_warnings()
        _said.update(before)


def fault(stage: str) -> None:
    """Report the exception being handled, from an `except Exception` that surrounds only our code."""
    error = sys.exception()
    for listener in fault_listeners:
        listener(stage, error)
    # The exception's own text is left out: it may quote a prompt.
    place = traceback.extract_tb(sys.exc_info()[2])[-1]
    where = f"{os.path.basename(place.filename)}:{place.lineno}"
    warn_once(f"{type(error).__name__} at {where} while {stage}. Your app is not affected; please report this.")
