"""A worker is often started by the first request that needs it. The jobs of later requests are not that request's.

So a thread or task leaves a block that it inherited for as long as it works on another's job, from a queue that the
block has put jobs on too. Anything less certain leaves it bound, since a queue may as well hold replies or clients.
"""

import weakref
from collections import deque
from contextvars import ContextVar
from types import ModuleType
from typing import Any, NamedTuple

from otel_tokens import engine
from otel_tokens.runtime.guard import fault
from otel_tokens.runtime.patching import wrap
from otel_tokens.scope.current import Scope, WithBlock, current

_MAX_QUEUES = 16  # That one block is remembered to have fed, or one worker to have taken from.


def patch(module: ModuleType) -> None:
    # These run under the queue's own lock, in the caller's context. A LifoQueue has its own, and is a pool.
    for kind in ("Queue", "PriorityQueue"):
        if getattr(module, kind).__module__ != module.__name__:
            continue  # gevent's stand-ins are compiled and cannot be patched, so their workers stay bound.
        wrap(module, f"{kind}._put", _put)
        wrap(module, f"{kind}._get", _get)


class _Sender(NamedTuple):
    """The scope that a job came from, without keeping its runs alive."""

    blocks: tuple[object, ...]
    budget_names: tuple[str, ...]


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
    sender = None
    if jobs.mark not in _takes_from.get():
        sender = _Sender(tuple(block.mark for block in scope.blocks), tuple(budget.name for budget in scope.budgets))
        for block in scope.blocks:
            if jobs.mark not in block.fed:
                block.fed = (*block.fed[-_MAX_QUEUES:], jobs.mark)
    jobs.senders.setdefault(id(item), deque()).append(sender)


def _get(wrapped: Any, queue: Any, args: Any, kwargs: Any) -> Any:
    item = wrapped(*args, **kwargs)
    try:
        if engine.active and type(queue).__hash__ is not None and (jobs := engine.active.state(_Queues).get(queue)):
            _take(jobs, item)
    except Exception:
        fault("following a queue")
    return item


def _take(jobs: _Jobs, item: object) -> None:
    if jobs.mark not in (takes_from := _takes_from.get()):
        _takes_from.set((*takes_from[-_MAX_QUEUES:], jobs.mark))
    senders = jobs.senders.get(id(item))
    sender = senders.popleft() if senders else None
    if not senders:
        jobs.senders.pop(id(item), None)
    if sender is None:
        return
    now, last = current.as_set(), _job.get()
    own = scope = last[1] if last and last[0] is now else now
    for block in reversed(own.blocks):
        if jobs.mark in block.fed and block.mark not in sender.blocks and _is_left_for(sender, block):
            scope = block.taken_from(scope)
    if scope is not now:
        current.set(scope)
        _job.set((scope, own))


def _is_left_for(sender: _Sender, block: WithBlock) -> bool:
    """Return whether a worker leaves the block for this sender's job.

    A block that is still open covers its workers, unless it is elsewhere and the job has a budget in its place.
    """
    return block.has_ended or (
        not block.is_here() and any(budget.name in sender.budget_names for budget in block.own_budgets())
    )
