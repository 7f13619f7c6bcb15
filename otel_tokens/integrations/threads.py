"""Carries the current run and budgets into threads, thread pools and greenlets, which start with an empty context."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextvars import Context
from functools import partial
from types import ModuleType
from typing import Any

from otel_tokens.integrations.jobs import restore_run
from otel_tokens.runtime.patching import undo, wrap
from otel_tokens.scope import current as scope


def patch(module: ModuleType) -> None:
    match module.__name__:
        case "threading":
            wrap(module, "Thread.start", _start, light=True)
        case "concurrent.futures.thread":
            wrap(module, "ThreadPoolExecutor.submit", submit_to_thread, light=True)
            wrap(module, "_base.Future.add_done_callback", _add_callback, light=True)
        case "gevent":
            module.Greenlet.add_spawn_callback(_spawned)
            undo.append(partial(module.Greenlet.remove_spawn_callback, _spawned))
        case "eventlet.greenthread":
            wrap(module, "GreenThread.__init__", _make_green_thread)
            wrap(module, "_spawn_n", _spawn_plain_greenlet)


def _within(carried: scope.Scope, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = scope.current.set(carried)
    try:
        return function(*args, **kwargs)
    finally:
        scope.current.reset(token)


def _start(wrapped: Any, thread: Any, args: Any, kwargs: Any) -> Any:
    carried = scope.current.get()
    if carried is not scope.EMPTY and thread.ident is None:
        own_run = vars(thread).get("run")

        def run(*_: object) -> None:  # Sentry wraps this in turn, and passes it the thread.
            restore_run(thread, own_run)
            _within(carried, thread.run)

        thread.run = run
    return wrapped(*args, **kwargs)


def _spawned(greenlet: Any) -> None:
    carried = scope.current.get()
    if carried is not scope.EMPTY and greenlet.gr_context is None:
        greenlet.gr_context = Context()
        greenlet.gr_context.run(scope.current.set, carried)


def _make_green_thread(wrapped: Any, thread: Any, args: Any, kwargs: Any) -> None:
    wrapped(*args, **kwargs)
    _spawned(thread)


def _spawn_plain_greenlet(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    timer_and_greenlet = wrapped(*args, **kwargs)
    _spawned(timer_and_greenlet[1])
    return timer_and_greenlet


def _add_callback(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    carried = scope.current.get()
    if carried.budgets:
        args, kwargs = _with_argument_changed(
            args, kwargs, 0, "fn", lambda callback: partial(_within, carried, callback)
        )
    return wrapped(*args, **kwargs)


def bind_helpers(method: str, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """Bind the arguments that a `multiprocessing` pool's own threads run: callbacks, and the items of `imap`."""
    carried = scope.current.get()
    if carried is not scope.EMPTY and method.startswith("imap"):
        return _with_argument_changed(args, kwargs, 1, "iterable", partial(_items_within, carried))
    if carried is not scope.EMPTY and method.endswith("_async"):
        for position, name in ((3, "callback"), (4, "error_callback")):
            args, kwargs = _with_argument_changed(
                args, kwargs, position, name, lambda callback: partial(_within, carried, callback)
            )
    return args, kwargs


def _items_within(carried: scope.Scope, items: Iterable[Any]) -> Iterator[Any]:
    iterator, end = _within(carried, iter, items), object()
    while (item := _within(carried, next, iterator, end)) is not end:
        yield item


def _with_argument_changed(
    args: Any, kwargs: Any, position: int, name: str, change: Callable[[Any], Any]
) -> tuple[Any, Any]:
    """Return the arguments with one of them changed, however it was passed, unless it is absent or None."""
    if len(args) > position and args[position] is not None:
        return (*args[:position], change(args[position]), *args[position + 1 :]), kwargs
    return args, kwargs if kwargs.get(name) is None else kwargs | {name: change(kwargs[name])}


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
