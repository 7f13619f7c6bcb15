"""Carries the current run and budgets into threads, thread pools and greenlets, which start with an empty context."""

import sys
from collections.abc import Callable
from contextvars import Context
from functools import partial
from types import ModuleType
from typing import Any

from otel_tokens.runtime.patching import undo, wrap
from otel_tokens.scope import current as scope


def patch(module: ModuleType) -> None:
    match module.__name__:
        case "threading":
            wrap(module, "Thread.start", _start)
        case "concurrent.futures.thread":
            wrap(module, "ThreadPoolExecutor.submit", submit_to_thread)
            wrap(module, "_base.Future.add_done_callback", _add_callback)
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


def unscoped(wrapped: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    """A pool's workers outlive the scope that happened to start them."""
    return _within(scope.DETACHED, wrapped, *args, **kwargs)


def submit_to_thread(wrapped: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    carried = scope.current.get()
    if carried is scope.EMPTY:
        return wrapped(*args, **kwargs)
    if isinstance(pool, getattr(sys.modules.get("concurrent.futures.interpreter"), "InterpreterPoolExecutor", ())):
        return unscoped(wrapped, pool, args, kwargs)  # A scope cannot be pickled.
    return submit_bound(partial(_within, carried), wrapped, pool, args, kwargs)


def submit_bound(runner: Callable[..., Any], wrapped: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    """Submit a job whose function is called by `runner`."""
    if args:
        args = (partial(runner, args[0]), *args[1:])
    elif name := next((name for name in ("func", "fn") if name in kwargs), None):
        kwargs = kwargs | {name: partial(runner, kwargs[name])}
    return unscoped(wrapped, pool, args, kwargs)
