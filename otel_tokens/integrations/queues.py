"""Tells `scope.queued_jobs` who put each item on a queue of the standard library, and who has taken it."""

import _queue
import _thread
import sys
import weakref
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial, wraps
from importlib import import_module
from types import CoroutineType, ModuleType
from typing import Any

from otel_tokens import engine
from otel_tokens.integrations.c_types import set_method
from otel_tokens.runtime.guard import fault, warn_once
from otel_tokens.runtime.patching import undo, wrap
from otel_tokens.scope.current import Scope, current
from otel_tokens.scope.queued_jobs import Sender, is_in_block_or_job, note_get, note_put

# Pools carry the scope with each job, and our own queues hold no jobs, so these are not followed.
_OWN_THEIR_QUEUES = ("concurrent.futures.", "multiprocessing.", "otel_tokens.")
_MAX_INTERRUPTIONS = 8  # Of a `put` or a `get`, by finalizers and signal handlers that call one too.
# Where a helper task leaves what it has taken, for the worker that waits for it.
_handed_over: ContextVar[list[Callable[[], None]] | None] = ContextVar("otel_tokens.taken", default=None)


def patch(module: ModuleType) -> None:
    # These run under the queue's own lock, in the caller's context. A LifoQueue has its own, and is a pool.
    for kind in ("Queue", "PriorityQueue"):
        if getattr(module, kind).__module__ != module.__name__:
            continue  # gevent's stand-ins are compiled and cannot be patched, so their workers stay bound.
        wrap(module, f"{kind}._put", _put)
        wrap(module, f"{kind}._get", _get)
    if module.__name__ == "queue":
        for name, follow in _SIMPLE_QUEUE.items():
            _patch_simple_queue(name, follow)
        # `deepcopy` shares a bound C method, but copies the owner of a Python one, which a SimpleQueue refuses.
        set_method(_queue.SimpleQueue, "__deepcopy__", lambda queue, memo: queue)
        undo.append(partial(set_method, _queue.SimpleQueue, "__deepcopy__", None))
    elif sys.version_info < (3, 12):
        tasks = import_module("asyncio.tasks")
        original = tasks.wait_for
        wrap(tasks, "wait_for", partial(_wait_for, module.Queue.get))
        _replace(sys.modules["asyncio"], "wait_for", original, tasks.wait_for)


def _replace(module: ModuleType, name: str, original: object, ours: object) -> None:
    """Put `ours` in the place of `original` until the patches are taken back. Another library's stand-in stays."""

    def swap(old: object, new: object) -> None:
        if vars(module).get(name, old) is old:  # A package that is being imported lacks the name.
            setattr(module, name, new)

    swap(original, ours)
    undo.append(partial(swap, ours, original))


def _patch_simple_queue(name: str, follow: Callable[[Any], Any]) -> None:
    kind = _queue.SimpleQueue
    original = vars(kind)[name]
    ours = wraps(original)(follow(original))
    ours.__module__ = "queue"  # For pickle.
    set_method(kind, name, ours)
    undo.append(partial(set_method, kind, name, original))


class _Jobs:
    """The senders of one queue's waiting items, by the item's id."""

    def __init__(self, watch: weakref.ref[Any]) -> None:
        self.mark, self._watch = object(), watch
        self.senders: dict[int, deque[Sender | None]] = {}

    def take_sender(self, key: int) -> Sender | None:
        try:
            sender = (senders := self.senders[key]).popleft()
        except LookupError:
            return None
        if not senders and (senders := self.senders.pop(key, senders)):  # The same item has been put meanwhile.
            self.senders.setdefault(key, senders)
        return sender


class _Queues(dict[int, _Jobs]):
    """The queues that were fed inside a block, by their ids. Every job of a thread pool looks here."""

    def __init__(self) -> None:
        self.uncovered = Scope(on_call=self._warn_if_uncovered)

    def follow(self, queue: object) -> _Jobs:
        key = id(queue)
        return self.setdefault(key, _Jobs(weakref.ref(queue, lambda _: self.pop(key, None))))

    def _warn_if_uncovered(self, *_: object) -> None:
        # A worker keeps its scope after `uninstrument()`, which cannot reach into another thread's context.
        if (active := engine.active) and active.state(_Queues) is self and not current.get().budgets:
            warn_once(
                "a model call was made outside any budget block, after taking an item that was queued inside one. "
                "If that item is a job, open its budget in the worker, or send otel_tokens.carrier() with it."
            )


def _put(wrapped: Any, queue: Any, args: Any, kwargs: Any) -> Any:
    result = wrapped(*args, **kwargs)
    if args:
        _note_sender(queue, args[0])
    return result


def _get(wrapped: Any, queue: Any, args: Any, kwargs: Any) -> Any:
    _note_taker(queue, item := wrapped(*args, **kwargs))
    return item


def _simple_put(original: Any) -> Any:
    """A SimpleQueue has no lock that we could share, and must get none: finalizers and signal handlers call it."""
    is_finalizing = sys.is_finalizing  # They do so even after this module's names have been cleared.

    def put(queue: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (args or "item" in kwargs) and not is_finalizing():
            _note_sender(queue, args[0] if args else kwargs["item"])
        return original(queue, *args, **kwargs)

    return put


def _simple_get(original: Any) -> Any:
    is_finalizing = sys.is_finalizing

    def get(queue: Any, /, *args: Any, **kwargs: Any) -> Any:
        item = original(queue, *args, **kwargs)
        if not is_finalizing():
            _note_taker(queue, item)
        return item

    return get


_SIMPLE_QUEUE = {"put": _simple_put, "put_nowait": _simple_put, "get": _simple_get, "get_nowait": _simple_get}


def _note_sender(queue: Any, item: object) -> None:
    try:
        if not (active := engine.active):
            return
        scope, queues = current.get(), active.state(_Queues)
        if (jobs := queues.get(id(queue))) is None:
            if not scope.blocks or _is_kept_by_its_user(queue):
                return
            jobs = queues.follow(queue)
        if len(jobs.senders) > _most_items(queue):
            jobs.senders.clear()  # The app has taken items out by other means.
        senders = jobs.senders.setdefault(id(item), deque())
        senders.append(note_put(jobs.mark, scope))
        jobs.senders.setdefault(id(item), senders)  # A taker may have found it empty meanwhile.
    except Exception:
        fault("following a queue")


def _is_kept_by_its_user(queue: Any) -> bool:
    if type(queue) is not _queue.SimpleQueue or not (user := sys._getframe(2).f_back):
        return False
    return str(user.f_globals.get("__name__")).startswith(_OWN_THEIR_QUEUES)


def _most_items(queue: Any) -> int:
    if isinstance(queue, _queue.SimpleQueue):  # Each thread may be in the middle of a `put` or a `get`.
        return _queue.SimpleQueue.qsize(queue) + _thread._count() + _MAX_INTERRUPTIONS
    return len(queue._queue if hasattr(queue, "_queue") else queue.queue)


def _note_taker(queue: Any, item: object) -> None:
    try:
        if (active := engine.active) and (jobs := (queues := active.state(_Queues)).get(id(queue))):
            start_job = partial(note_get, jobs.mark, jobs.take_sender(id(item)), queues.uncovered)
            if (taken := _handed_over.get()) is None:
                start_job()
            else:
                taken.append(start_job)
    except Exception:
        fault("following a queue")


def _wait_for(get: Any, wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """Python 3.11 runs the `get` of `wait_for(queue.get(), timeout)` in a task of its own."""
    is_get = args and isinstance(args[0], CoroutineType) and args[0].cr_code is getattr(get, "__code__", None)
    if is_get and is_in_block_or_job():
        return _get_through_helper(partial(wrapped, *args, **kwargs))
    return wrapped(*args, **kwargs)


async def _get_through_helper(wait: Any) -> Any:
    taken: list[Callable[[], None]] = []
    _handed_over.set(taken)
    try:
        item = await wait()
    finally:
        _handed_over.set(None)
    for start_job in taken:
        start_job()
    return item
