"""Moves a long-lived worker from the request that started it to the sender of each job that it takes from a queue.

A thread or task leaves a block that it inherited for as long as it works on another's job, from a queue that the block
has put jobs on too, and takes the sender's budgets in its place. Anything less certain changes nothing, since a queue
may as well hold replies or clients. A queue is known here by its mark, an object that does not keep it alive.
"""

from contextvars import ContextVar
from typing import NamedTuple

from msgspec.structs import replace

from otel_tokens.budgets.budget import BudgetState
from otel_tokens.scope.current import EMPTY, Scope, WithBlock, current

_MAX_QUEUES = 16  # That one block is remembered to have fed, or one worker to have taken from.


class Sender(NamedTuple):
    """The scope that a job came from, without keeping its runs alive."""

    blocks: tuple[object, ...]
    budgets: tuple[BudgetState, ...]


# The marks of the queues that this thread or task takes from. What it puts there, it is giving back or passing on.
_takes_from: ContextVar[tuple[object, ...]] = ContextVar("otel_tokens.takes_from", default=())
# The scope of the job in hand, and the worker's own that it was cut from.
_job: ContextVar[tuple[Scope, Scope] | None] = ContextVar("otel_tokens.job", default=None)


def note_put(mark: object, scope: Scope) -> Sender | None:
    """Note that the scope's blocks feed this queue. Return the item's sender, unless that is the queue's worker."""
    if mark in _takes_from.get():
        return None
    for block in scope.blocks:
        if mark not in block.fed:
            block.fed = (*block.fed[-_MAX_QUEUES:], mark)
    return Sender(tuple(block.mark for block in scope.blocks), scope.budgets)


def is_in_block_or_job() -> bool:
    return bool(current.as_set().blocks or _job.get())


def note_get(mark: object, sender: Sender | None, uncovered: Scope) -> None:
    """Set the scope in which this thread or task works on the item that it has taken.

    That is `uncovered` for a worker outside any block that takes an item from inside a budget.
    """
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
        scope = uncovered
    if scope is not now:
        current.set(scope)
        _job.set((scope, own))


def _with_budgets_of(sender: Sender, scope: Scope, mark: object) -> Scope:
    """Add them as a block that has fed the queue and ended, so that the worker leaves it as it would any other."""
    if not (added := [budget for budget in sender.budgets if budget not in scope.budgets]):
        return scope
    block = WithBlock(scope, replace(scope, budgets=(*scope.budgets, *added)), in_generator=False)
    block.has_ended, block.fed = True, (mark,)
    return block.added_to(scope)


def _is_left_for(sender: Sender, block: WithBlock) -> bool:
    """Return whether a worker leaves the block for this sender's job.

    A block that is still open covers its workers, unless it is elsewhere and the job has a budget in its place.
    """
    return block.has_ended or (
        not block.is_here() and any(own.name == sent.name for own in block.own_budgets() for sent in sender.budgets)
    )
