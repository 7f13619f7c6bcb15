"""Carries the current run and budgets into threads, pools and greenlets, which start with an empty context."""

import os
import weakref
from collections.abc import Callable
from contextvars import Context
from functools import partial
from types import ModuleType
from typing import Any

from otel_tokens.budgets.budget import BudgetState
from otel_tokens.budgets.stores.memory import MEMORY
from otel_tokens.runtime.guard import warn_once
from otel_tokens.runtime.imports import call_public
from otel_tokens.runtime.patching import undo, wrap
from otel_tokens.scope import current as scope

_POOL_METHODS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")
_PROCESS_POOLS = ("Pool", "ProcessPoolExecutor", "InterpreterPoolExecutor")
_MAX_COPIES = 256

_tokens: "weakref.WeakKeyDictionary[BudgetState, bytes]" = weakref.WeakKeyDictionary()
_copies: "dict[bytes, BudgetState]" = {}  # In a worker process, by token.


def patch(module: ModuleType) -> None:
    match module.__name__:
        case "threading":
            wrap(module, "Thread.start", _start)
        case "concurrent.futures.thread":
            wrap(module, "ThreadPoolExecutor.submit", _submit)
            wrap(module, "_base.Future.add_done_callback", _add_callback)
        case "concurrent.futures.process":
            wrap(module, "ProcessPoolExecutor.submit", _submit)
        case "multiprocessing.pool":
            wrap(module, "Pool.__init__", _unscoped)
            for method in _POOL_METHODS:
                wrap(module, f"Pool.{method}", _submit)
        case "gevent":
            module.Greenlet.add_spawn_callback(_spawned)
            undo.append(partial(module.Greenlet.remove_spawn_callback, _spawned))


def _within(carried: scope.Scope, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = scope.current.set(carried)
    try:
        return function(*args, **kwargs)
    finally:
        scope.current.reset(token)


def _start(wrapped: Any, thread: Any, args: Any, kwargs: Any) -> Any:
    carried = scope.current.get()
    if carried is not scope.EMPTY and thread.ident is None and "run" not in vars(thread):

        def run() -> None:
            del thread.run
            _within(carried, thread.run)

        thread.run = run
    return wrapped(*args, **kwargs)


def _spawned(greenlet: Any) -> None:
    carried = scope.current.get()
    if carried is not scope.EMPTY and greenlet.gr_context is None:
        greenlet.gr_context = Context()
        greenlet.gr_context.run(scope.current.set, carried)


def _add_callback(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    carried = scope.current.get()
    return wrapped(partial(_within, carried, *args)) if args and carried.budgets else wrapped(*args, **kwargs)


def _unscoped(wrapped: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    """A pool's workers outlive the scope that happened to start them."""
    return _within(scope.DETACHED, wrapped, *args, **kwargs)


def _submit(wrapped: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    carried = scope.current.get()
    if carried is scope.EMPTY:
        return wrapped(*args, **kwargs)
    kind = next(
        base.__name__ for base in type(pool).__mro__ if base.__module__.startswith(("concurrent.", "multiproc"))
    )
    if kind not in _PROCESS_POOLS:
        bound = partial(_within, carried)
    elif carried.budgets and kind != "InterpreterPoolExecutor":
        bound = partial(_in_worker, [_described(budget) for budget in carried.budgets])
    else:
        return _unscoped(wrapped, pool, args, kwargs)
    if args:
        args = (partial(bound, args[0]), *args[1:])
    elif "func" in kwargs:
        kwargs = kwargs | {"func": partial(bound, kwargs["func"])}
    return _unscoped(wrapped, pool, args, kwargs)


def _described(budget: BudgetState) -> tuple[bytes, dict[str, Any]]:
    if budget.store is MEMORY:
        warn_once(f"budget {budget.name!r} is in memory, so each worker process has its own. Give it a `store`.")
    return _tokens.setdefault(budget, os.urandom(12)), budget.options | {
        "key": budget.terms.key or None,
        "on_event": None,
    }


def _in_worker(budgets: list[tuple[bytes, dict[str, Any]]], function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if len(_copies) > _MAX_COPIES:
        del _copies[next(iter(_copies))]
    for token, options in budgets:
        if token not in _copies:
            _copies[token] = call_public("budget", options)  # In a spawned worker, this also patches.
    return _within(scope.Scope(budgets=tuple(_copies[token] for token, _ in budgets)), function, *args, **kwargs)
