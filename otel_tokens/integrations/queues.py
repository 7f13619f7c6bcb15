"""A worker is often started by the first request that needs it. The jobs of later requests are not that request's.

So a thread or task leaves a block that it inherited for as long as it works on another's job, from a queue that the
block has put jobs on too, and takes the sender's budgets in its place. Anything less certain changes nothing, since a
queue may as well hold replies or clients.
"""

import _queue
import sys
import weakref
from abc import ABCMeta
from collections import deque
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from types import CoroutineType, ModuleType
from typing import Any, NamedTuple

from otel_tokens import engine
from otel_tokens.budgets.budget import BudgetState
from otel_tokens.runtime.guard import fault, warn_once
from otel_tokens.runtime.patching import undo, wrap
from otel_tokens.scope.current import EMPTY, Scope, WithBlock, current

_MAX_QUEUES = 16  # That one block is remembered to have fed, or one worker to have taken from.
# Pools carry the scope with each job, and our own queues hold no jobs, so these keep the quicker C type.
_OWN_THEIR_QUEUES = ("concurrent.futures.", "multiprocessing.", "otel_tokens.")


def patch(module: ModuleType) -> None:
    # These run under the queue's own lock, in the caller's context. A LifoQueue has its own, and is a pool.
    for kind in ("Queue", "PriorityQueue"):
        if getattr(module, kind).__module__ != module.__name__:
            continue  # gevent's stand-ins are compiled and cannot be patched, so their workers stay bound.
        wrap(module, f"{kind}._put", _put)
        wrap(module, f"{kind}._get", _get)
    if getattr(module, "SimpleQueue", None) is _queue.SimpleQueue:
        vars(module)["SimpleQueue"] = SimpleQueue
        undo.append(partial(_restore_simple_queue, module))
    if module.__name__ == "asyncio.queues" and sys.version_info < (3, 12):
        package = sys.modules["asyncio"]  # While it is being imported, it has yet to copy the function.
        for owner in (import_module("asyncio.tasks"), package):
            wrap(owner, "wait_for", partial(_wait_for, module.Queue.get), optional=True)


def _restore_simple_queue(module: ModuleType) -> None:
    if module.SimpleQueue is SimpleQueue:
        vars(module)["SimpleQueue"] = _queue.SimpleQueue


class _Sender(NamedTuple):
    """The scope that a job came from, without keeping its runs alive."""

    blocks: tuple[object, ...]
    budgets: tuple[BudgetState, ...]


class _Jobs:
    """The senders of one queue's waiting items, by the item's id."""

    def __init__(self) -> None:
        self.mark = object()
        self.senders: dict[int, deque[_Sender | None]] = {}


class _Queues(weakref.WeakKeyDictionary[Any, _Jobs]):
    """The queues that were fed inside a block."""


# The marks of the queues that this thread or task takes from. What it puts there, it is giving back or passing on.
_takes_from: ContextVar[tuple[object, ...]] = ContextVar("otel_tokens.takes_from", default=())
# The scope of the job in hand, and the worker's own that it was cut from.
_job: ContextVar[tuple[Scope, Scope] | None] = ContextVar("otel_tokens.job", default=None)
# Where a helper task leaves what it has taken, for the worker that waits for it.
_handed_over: ContextVar[list[tuple[object, _Sender | None]] | None] = ContextVar("otel_tokens.taken", default=None)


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
    jobs.senders.setdefault(id(item), deque()).append(_feed(jobs.mark, scope))


def _feed(mark: object, scope: Scope) -> _Sender | None:
    if mark in _takes_from.get():
        return None
    for block in scope.blocks:
        if mark not in block.fed:
            block.fed = (*block.fed[-_MAX_QUEUES:], mark)
    return _Sender(tuple(block.mark for block in scope.blocks), scope.budgets)


def _get(wrapped: Any, queue: Any, args: Any, kwargs: Any) -> Any:
    item = wrapped(*args, **kwargs)
    try:
        if engine.active and type(queue).__hash__ is not None and (jobs := engine.active.state(_Queues).get(queue)):
            senders = jobs.senders.get(id(item))
            sender = senders.popleft() if senders else None
            if not senders:
                jobs.senders.pop(id(item), None)
            _take(jobs.mark, sender)
    except Exception:
        fault("following a queue")
    return item


def _wait_for(get: Any, wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """Python 3.11 runs the `get` of `wait_for(queue.get(), timeout)` in a task of its own."""
    is_worker = args and (current.as_set().blocks or _job.get())
    if is_worker and isinstance(args[0], CoroutineType) and args[0].cr_code is getattr(get, "__code__", None):
        return _take_through_helper(partial(wrapped, *args, **kwargs))
    return wrapped(*args, **kwargs)


async def _take_through_helper(wait: Any) -> Any:
    taken: list[tuple[object, _Sender | None]] = []
    _handed_over.set(taken)
    try:
        item = await wait()
    finally:
        _handed_over.set(None)
    for mark, sender in taken:
        _take(mark, sender)
    return item


class _Envelope(NamedTuple):
    item: object
    sender: _Sender | None


class _SimpleQueueType(ABCMeta):
    """Keeps `isinstance` true for queues that were made earlier. As an ABCMeta, it lets a subclass mix in an ABC."""

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, _queue.SimpleQueue) if cls is SimpleQueue else super().__instancecheck__(instance)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(subclass, _queue.SimpleQueue) if cls is SimpleQueue else super().__subclasscheck__(subclass)


class SimpleQueue(_queue.SimpleQueue, metaclass=_SimpleQueueType):  # type: ignore[type-arg]
    """Stands in for the C type, which cannot be patched. It takes no lock, so a finalizer can still call `put`."""

    _otel_tokens_mark: object = None  # Set once the queue has been fed inside a block.

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        is_plain = cls is SimpleQueue and sys._getframe(1).f_globals.get("__name__", "").startswith(_OWN_THEIR_QUEUES)
        return _queue.SimpleQueue.__new__(_queue.SimpleQueue if is_plain else cls, *args, **kwargs)

    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        try:
            scope = current.get()
            if engine.active and (scope.blocks or self._otel_tokens_mark):
                item = _Envelope(item, _feed(vars(self).setdefault("_otel_tokens_mark", object()), scope))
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
            if engine.active and self._otel_tokens_mark:
                _take(self._otel_tokens_mark, sender)
        except Exception:
            fault("following a queue")
        return item

    def get_nowait(self) -> Any:
        return SimpleQueue.get(self, False)


def _take(mark: object, sender: _Sender | None) -> None:
    if (taken := _handed_over.get()) is not None:
        taken.append((mark, sender))
        return
    if mark not in (takes_from := _takes_from.get()):
        _takes_from.set((*takes_from[-_MAX_QUEUES:], mark))
    if sender is None:
        return
    now, last = current.as_set(), _job.get()
    own = scope = last[1] if last and last[0] is now else now
    for block in reversed(own.blocks):
        if mark in block.fed and block.mark not in sender.blocks and _is_left_for(sender, block):
            scope = block.taken_from(scope)
    if scope is not own:
        scope = _with_budgets_of(sender, scope, mark)
    elif scope is EMPTY and sender.budgets:
        scope = _UNCOVERED
    if scope is not now:
        current.set(scope)
        _job.set((scope, own))


def _with_budgets_of(sender: _Sender, scope: Scope, mark: object) -> Scope:
    """Add them as a block that has fed the queue and ended, so that the worker leaves it as it would any other."""
    if not (added := [budget for budget in sender.budgets if budget not in scope.budgets]):
        return scope
    block = WithBlock(scope, scope._replace(budgets=(*scope.budgets, *added)), in_generator=False)
    block.has_ended, block.fed = True, (mark,)
    return block.added_to(scope)


def _warn_if_uncovered(*_: object) -> None:
    if not current.get().budgets:
        warn_once(
            "a model call was made outside any budget block, after taking an item that was queued inside one. "
            "If that item is a job, open its budget in the worker, or send otel_tokens.carrier() with it."
        )


_UNCOVERED = Scope(on_call=_warn_if_uncovered)


def _is_left_for(sender: _Sender, block: WithBlock) -> bool:
    """Return whether a worker leaves the block for this sender's job.

    A block that is still open covers its workers, unless it is elsewhere and the job has a budget in its place.
    """
    return block.has_ended or (
        not block.is_here() and any(own.name == sent.name for own in block.own_budgets() for sent in sender.budgets)
    )
