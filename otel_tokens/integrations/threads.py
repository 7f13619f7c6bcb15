"""Carries the current run and budgets into threads, which Python starts with an empty context."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from otel_tokens import scope
from otel_tokens.integrations.patching import wrap

_POOL_METHODS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")


def patch(module: ModuleType) -> None:
    if module.__name__ == "threading":
        wrap(module, "Thread.start", _start)
    elif module.__name__ == "concurrent.futures.thread":
        wrap(module, "ThreadPoolExecutor.submit", _submit)
    else:
        wrap(module, "ThreadPool.__init__", _unscoped)
        for method in _POOL_METHODS:
            wrap(module, f"ThreadPool.{method}", _submit)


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


def _unscoped(wrapped: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    """A pool's workers outlive the scope that happened to start them."""
    return _within(scope.EMPTY, wrapped, *args, **kwargs)


def _submit(wrapped: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    carried = scope.current.get()
    if carried is scope.EMPTY or type(pool).__name__ == "InterpreterPoolExecutor":
        return wrapped(*args, **kwargs)
    if args:
        args = (partial(_within, carried, args[0]), *args[1:])
    elif "func" in kwargs:
        kwargs = kwargs | {"func": partial(_within, carried, kwargs["func"])}
    return _unscoped(wrapped, pool, args, kwargs)
