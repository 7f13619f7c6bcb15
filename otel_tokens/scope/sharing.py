"""Keeps a budget one budget when other processes get it, by moving it from memory to a temporary SQLite file."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from otel_tokens.budgets.budget import BudgetState
from otel_tokens.runtime.guard import LOCK, warn_once

_FOLDER_PREFIX = "otel-tokens-budgets-"
_MAX_IDLE = 500  # Each takes two transactions to move, while the fork waits.


class HeldBudgets(weakref.WeakSet[BudgetState]):
    """The budgets that the app has a reference to. A forked child may enter any of them."""

    def share_all(self) -> None:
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


@cache
def _temporary_store() -> str:
    from multiprocessing.util import Finalize

    folder = tempfile.mkdtemp(prefix=_FOLDER_PREFIX)
    # A negative priority runs after multiprocessing has joined its children.
    Finalize(None, _remove_unless_held, (folder, _lock(folder, exclusive=False)), exitpriority=-1)
    return f"sqlite:///{Path(folder, 'budgets.sqlite').as_posix().lstrip('/')}"


def _lock(folder: str, exclusive: bool) -> int | None:
    """Forked children inherit the lock, which tells whether any of them outlives this process, as a daemon does."""
    if not hasattr(os, "fork"):
        return None
    import fcntl

    fcntl.flock(handle := os.open(folder, os.O_RDONLY), (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    return handle


def _remove_unless_held(folder: str, own_lock: int | None) -> None:
    with suppress(OSError):
        if own_lock is not None:
            os.close(own_lock)
        _lock(folder, exclusive=True)
        shutil.rmtree(folder)
