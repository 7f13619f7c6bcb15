"""A worker is often started by the first request that needs it, and so inherits that request's tenant.

It leaves that tenant when it opens another's budget, whatever brought it the job. Budgets of one name can also be
nested on purpose, and a wrong guess would lift a limit, so something must show that the job is not the request's.
"""

from collections.abc import Sequence

from otel_tokens.budgets.budget import BudgetState
from otel_tokens.scope.current import Scope, WithBlock, current

_UNSEEN_QUEUE = object()  # The mark of a queue that is known only by what its worker does.
_PARENT = 0  # Stands for the thread that opened a block, where that is in the parent process.


def note_child_process() -> None:
    """Note that the current blocks are the parent's, whose end this process will not see."""
    for block in current.get().blocks:
        block.mark.worker = _PARENT


def scope_for_budget(scope: Scope, budget: BudgetState) -> Scope:
    """Return the scope in which to open a budget that has a key."""
    earlier = []
    for block in scope.blocks:
        for other in block.own_budgets():
            if _is_for_other_tenant(other, budget):
                has_same_limits = other.terms.limits == budget.terms.limits
                is_parents = block.mark.worker == _PARENT and has_same_limits
                if not (block.has_ended or is_parents or (_UNSEEN_QUEUE in block.fed and not block.is_here())):
                    return scope
                earlier.append(block)
            elif _is_for_same_tenant(other, budget) and not block.is_here() and _UNSEEN_QUEUE not in block.fed:
                block.fed += (_UNSEEN_QUEUE,)  # Only code that opens each job's budget would open this one again.
    return scope if any(map(_is_reentry, scope.blocks)) else _without_requests(scope, earlier)


def scope_for_carrier(scope: Scope, carried: Sequence[BudgetState]) -> Scope:
    """Return the scope in which to resume a job. A carrier that was made inside a tenant's budget has that budget."""
    earlier = [
        block
        for block in scope.blocks
        for other in block.own_budgets()
        if any(_is_for_other_tenant(other, budget) for budget in carried)
        and not any(_is_for_same_tenant(other, budget) for budget in carried)
        and not block.is_here()
    ]
    scope = _without_requests(scope, earlier)
    for block in reversed(scope.blocks):
        if block.has_ended:
            scope = block.taken_from(scope)
    return scope


def _without_requests(scope: Scope, tenants: Sequence[WithBlock]) -> Scope:
    """Drop these blocks, and their requests' runs and inner budgets. An outer budget may be everyone's, and stays."""
    if not tenants:
        return scope
    first, open_in = scope.blocks.index(tenants[0]), {block.mark.worker for block in tenants if not block.has_ended}
    for index, block in reversed(list(enumerate(scope.blocks))):
        is_inherited = block.has_ended or block.mark.worker in open_in
        if block in tenants or (is_inherited and (index > first or block.inner.run is not block.outer.run)):
            scope = block.taken_from(scope)
    return scope


def _is_reentry(block: WithBlock) -> bool:
    """Return whether it is a second, open `with` on a budget that an outer block holds, and so needs that block."""
    is_empty = not block.own_budgets() and block.inner.run is block.outer.run
    return is_empty and not block.has_ended and block.mark.worker != _PARENT


def _is_for_same_tenant(one: BudgetState, other: BudgetState) -> bool:
    return (one.name, one.terms.per, one.terms.key) == (other.name, other.terms.per, other.terms.key)


def _is_for_other_tenant(one: BudgetState, other: BudgetState) -> bool:
    ours, theirs = one.terms, other.terms
    # Two budgets that nobody named may be an organisation's and its user's.
    is_same_kind = (ours.name, ours.per) == (theirs.name, theirs.per) and (
        ours.name != "budget" or ours.limits == theirs.limits
    )
    return is_same_kind and bool(ours.key and theirs.key) and ours.key != theirs.key
