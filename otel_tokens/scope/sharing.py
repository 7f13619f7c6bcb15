"""Keeps a budget one budget when other processes get it, by moving it from memory to a temporary SQLite file."""

import os
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from otel_tokens.budgets.budget import BudgetState, share_keyed
from otel_tokens.budgets.stores import memory
from otel_tokens.runtime.guard import LOCK, warn_once
from otel_tokens.runtime.outputs import PRIVATE

_FOLDER_PREFIX = "otel-tokens-budgets-"
_ABANDONED_SECONDS = 86400  # A spawned child has no lock, and may work on after its parent was killed.
_MAX_IDLE = 500  # Each takes two transactions to move, while the fork waits.


class HeldBudgets(weakref.WeakSet[BudgetState]):
    """The budgets that the app has a reference to. A forked child may enter any of them."""

    def share_all(self) -> None:
        if (home := memory.current_ledgers()) and not home.url:
            with suppress(OSError):  # With no temporary folder, only a budget that is in use is worth a message.
                share_keyed(home, _temporary_store())
        with LOCK:
            held = list(self)
        idle = [budget for budget in held if budget.is_in_memory]
        if len(idle) > _MAX_IDLE:
            warn_once(f"a forked child has its own copy of budgets past the first {_MAX_IDLE}. Give them a `store`.")
        share(idle[:_MAX_IDLE])


def share(budgets: Iterable[BudgetState]) -> None:
    for budget in budgets:
        if budget.is_in_memory:
            budget.share(_temporary_store())


def is_temporary(budget: BudgetState) -> bool:
    """Return whether it was given no store, and so lasts only as long as this family of processes."""
    return budget.is_in_memory or f"/{_FOLDER_PREFIX}" in (budget.options["store"] or "")


def hand_to(user: int) -> None:
    """Let a process that is about to stop being root go on using the store, as a server's worker must.

    The folder stays root's, so that the other user cannot put anything in the files' place.
    """
    if _temporary_folder.cache_info().currsize and user > 0 and os.geteuid() == 0:
        _temporary_folder().chmod(0o711)
        for path in _temporary_folder().iterdir():
            os.chown(path, user, -1)


def _temporary_store() -> str:
    """Return the URL of the temporary store.

    Each engine has a file of its own, since its keyed budgets start from zero.
    """
    home = memory.current_ledgers()
    file = _temporary_folder() / f"{home.name if home else 'budgets'}.sqlite"
    for path in (file, Path(f"{file}-journal")):  # They are made now, for `hand_to`.
        if not path.exists():  # Closing a file that SQLite has open would drop its locks.
            path.touch(PRIVATE)
    return f"sqlite:///{file.as_posix().lstrip('/')}"


@cache
def _temporary_folder() -> Path:
    from multiprocessing.util import Finalize

    _remove_abandoned()
    folder = tempfile.mkdtemp(prefix=_FOLDER_PREFIX)
    # A negative priority runs after multiprocessing has joined its children.
    Finalize(None, _remove_unless_held, (folder, _lock(folder, exclusive=False)), exitpriority=-1)
    return Path(folder)


def _remove_abandoned() -> None:
    """Remove the folders of processes that were killed, or that a forked child outlived."""
    if not hasattr(os, "fork"):
        return  # No lock tells whether one is in use.
    for folder in Path(tempfile.gettempdir()).glob(f"{_FOLDER_PREFIX}*"):
        with suppress(OSError):
            last_used = max(path.lstat().st_mtime for path in (folder, *folder.iterdir()))
            if folder.lstat().st_uid == os.getuid() and last_used < time.time() - _ABANDONED_SECONDS:
                _remove_unless_held(str(folder), None)


def _lock(folder: str, exclusive: bool) -> int | None:
    """Forked children inherit the lock, which tells whether any of them outlives this process, as a daemon does."""
    if not hasattr(os, "fork"):
        return None
    import fcntl

    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(handle, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except OSError:
        os.close(handle)
        raise
    return handle


def _remove_unless_held(folder: str, own_lock: int | None) -> None:
    with suppress(OSError):
        if own_lock is not None:
            os.close(own_lock)
        lock = _lock(folder, exclusive=True)
        shutil.rmtree(folder, ignore_errors=True)
        if lock is not None:
            os.close(lock)
