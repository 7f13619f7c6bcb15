"""Tells `scope.queued_jobs` who put each item on a queue of the standard library, and who has taken it."""

import _queue
import sys
import weakref
from collections import deque
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from types import CoroutineType, ModuleType
from typing import Any, NamedTuple

from otel_tokens import engine
from otel_tokens.integrations.stand_ins import StandInType
from otel_tokens.runtime.guard import fault
from otel_tokens.runtime.patching import undo, wrap
from otel_tokens.scope.current import current
from otel_tokens.scope.queued_jobs import Sender, is_in_block_or_job, note_get, note_put

# Pools carry the scope with each job, and our own queues hold no jobs, so these keep the quicker C type.
_OWN_THEIR_QUEUES = ("concurrent.futures.", "multiprocessing.", "otel_tokens.")
# Where a helper task leaves what it has taken, for the worker that waits for it.
_handed_over: ContextVar[list[tuple[object, Sender | None]] | None] = ContextVar("otel_tokens.taken", default=None)


def patch(module: ModuleType) -> None:
    # These run under the queue's own lock, in the caller's context. A LifoQueue has its own, and is a pool.
    for kind in ("Queue", "PriorityQueue"):
        if getattr(module, kind).__module__ != module.__name__:
            continue  # gevent's stand-ins are compiled and cannot be patched, so their workers stay bound.
        wrap(module, f"{kind}._put", _put)
        wrap(module, f"{kind}._get", _get)
    if module.__name__ == "queue":
        _replace(module, "SimpleQueue", _queue.SimpleQueue, SimpleQueue)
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


class _Jobs:
    """The senders of one queue's waiting items, by the item's id."""

    def __init__(self) -> None:
        self.mark = object()
        self.senders: dict[int, deque[Sender | None]] = {}


class _Queues(weakref.WeakKeyDictionary[Any, _Jobs]):
    """The queues that were fed inside a block."""


def _put(wrapped: Any, queue: Any, args: Any, kwargs: Any) -> Any:
    result = wrapped(*args, **kwargs)
    try:
        if engine.active and args and type(queue).__hash__ is not None:
            _note_sender(engine.active.state(_Queues), queue, args[0])
    except Exception:
        fault("following a queue")
    return result


def _note_sender(queues: _Queues, queue: Any, item: object) -> None:
    scope, jobs = current.get(), queues.get(queue)
    if jobs is None:
        if not scope.blocks:
            return
        jobs = queues[queue] = _Jobs()
    if len(jobs.senders) > len(queue._queue if hasattr(queue, "_queue") else queue.queue):
        jobs.senders.clear()  # The app has taken items out by other means.
    jobs.senders.setdefault(id(item), deque()).append(note_put(jobs.mark, scope))


def _get(wrapped: Any, queue: Any, args: Any, kwargs: Any) -> Any:
    item = wrapped(*args, **kwargs)
    try:
        if engine.active and type(queue).__hash__ is not None and (jobs := engine.active.state(_Queues).get(queue)):
            senders = jobs.senders.get(id(item))
            sender = senders.popleft() if senders else None
            if not senders:
                jobs.senders.pop(id(item), None)
            if (taken := _handed_over.get()) is None:
                note_get(jobs.mark, sender)
            else:
                taken.append((jobs.mark, sender))
    except Exception:
        fault("following a queue")
    return item


def _wait_for(get: Any, wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """Python 3.11 runs the `get` of `wait_for(queue.get(), timeout)` in a task of its own."""
    is_get = args and isinstance(args[0], CoroutineType) and args[0].cr_code is getattr(get, "__code__", None)
    if is_get and is_in_block_or_job():
        return _get_through_helper(partial(wrapped, *args, **kwargs))
    return wrapped(*args, **kwargs)


async def _get_through_helper(wait: Any) -> Any:
    taken: list[tuple[object, Sender | None]] = []
    _handed_over.set(taken)
    try:
        item = await wait()
    finally:
        _handed_over.set(None)
    for mark, sender in taken:
        note_get(mark, sender)
    return item


class _Envelope(NamedTuple):
    item: object
    sender: Sender | None


class SimpleQueue(_queue.SimpleQueue, metaclass=StandInType):  # type: ignore[type-arg]
    """Stands in for the C type. It takes no lock, so a finalizer can still call `put`.

    A subclass of the C type may call these methods as its base's. Its queues have no mark, and get no envelopes.
    """

    __module__ = "queue"
    _otel_tokens_mark: object = None  # Set once the queue has been fed inside a block.

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        is_plain = cls is SimpleQueue and str(sys._getframe(1).f_globals.get("__name__")).startswith(_OWN_THEIR_QUEUES)
        return _queue.SimpleQueue.__new__(_queue.SimpleQueue if is_plain else cls, *args, **kwargs)

    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        try:
            scope = current.get()
            if engine.active and SimpleQueue in type(self).__mro__ and (scope.blocks or self._otel_tokens_mark):
                item = _Envelope(item, note_put(vars(self).setdefault("_otel_tokens_mark", object()), scope))
        except Exception:
            fault("following a queue")
        _queue.SimpleQueue.put(self, item)

    def put_nowait(self, item: Any) -> None:
        SimpleQueue.put(self, item)

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        item, sender = _queue.SimpleQueue.get(self, block, timeout), None
        if type(item) is _Envelope:
            item, sender = item
        try:
            if engine.active and (mark := getattr(self, "_otel_tokens_mark", None)):
                note_get(mark, sender)
        except Exception:
            fault("following a queue")
        return item

    def get_nowait(self) -> Any:
        return SimpleQueue.get(self, False)
