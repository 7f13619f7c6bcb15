"""The current run and budgets."""

import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar
from types import FrameType

from msgspec import Struct
from msgspec.structs import replace

from otel_tokens.budgets.budget import BudgetState
from otel_tokens.scope.run_state import RunState


class Scope(Struct, frozen=True):
    run: RunState | None = None
    budgets: tuple[BudgetState, ...] = ()  # Outermost first.
    conversation_id: str = ""
    # Called when a model call starts, so that a framework's fallback for that call can step aside.
    on_call: Callable[..., None] | None = None
    blocks: "tuple[WithBlock, ...]" = ()  # The `with` statements that it came from.


class _Mark:
    """Stands for a block without keeping its scope alive."""

    __slots__ = ("worker",)

    def __init__(self, worker: int) -> None:
        self.worker = worker


def _worker() -> int:
    """Return a number for the running task, or else for the thread."""
    asyncio = sys.modules.get("asyncio")
    loop = asyncio and asyncio._get_running_loop()
    return id(asyncio.current_task(loop)) if asyncio and loop else threading.get_ident()


class WithBlock:
    """One `with run(...)` or `with budget(...)`, or one call of a function that they decorate.

    In a generator, such a block can end out of order or in another task, and each step may run in a fresh copy of the
    context, as Starlette's do. So a block can take itself out of a scope, and put itself back in.
    """

    __slots__ = ("outer", "inner", "in_generator", "abandoned", "has_ended", "is_adopted", "mark", "fed")

    def __init__(self, outer: Scope, inner: Scope, in_generator: bool) -> None:
        self.outer, self.inner = outer, inner
        self.in_generator = in_generator
        self.abandoned = False  # It ended where it could not restore the outer scope, so it binds nothing.
        self.has_ended = False  # The threads and tasks that it started may still have it.
        self.is_adopted = False  # Other code has made it current elsewhere, and will restore the outer scope there.
        self.mark = _Mark(_worker())
        self.fed: tuple[object, ...] = ()  # The marks of the queues that it has put jobs on.

    def is_here(self) -> bool:
        """Return whether this thread or task opened it."""
        return self.mark.worker == _worker()

    def own_budgets(self) -> list[BudgetState]:
        return [budget for budget in self.inner.budgets if budget not in self.outer.budgets]

    def taken_from(self, scope: Scope) -> Scope:
        own, run = self.own_budgets(), scope.run
        while run and run is not self.inner.run and not run.owner.open:
            run = run.parent  # A sub-agent that has ended goes with it.
        if run is self.inner.run is not self.outer.run:
            scope = replace(scope, run=self.outer.run, conversation_id=self.outer.conversation_id)
        budgets = tuple(budget for budget in scope.budgets if budget not in own)
        return replace(scope, budgets=budgets, blocks=tuple(block for block in scope.blocks if block is not self))

    def added_to(self, scope: Scope) -> Scope:
        if scope.run is self.outer.run or scope.run is None:
            scope = replace(scope, run=self.inner.run, conversation_id=self.inner.conversation_id)
        budgets = (*scope.budgets, *(budget for budget in self.inner.budgets if budget not in scope.budgets))
        return replace(scope, budgets=budgets, blocks=(*scope.blocks, self))


EMPTY = Scope()
DETACHED = Scope()  # Empty, even inside a generator that has a block open.
_variable: ContextVar[Scope] = ContextVar("otel_tokens.scope", default=EMPTY)
open_in_generators: dict[int, list[WithBlock]] = {}  # The open blocks of each generator, by the id of its frame.


class _Current:
    def __init__(self) -> None:
        self.set, self.reset, self.as_set = _variable.set, _variable.reset, _variable.get
        self.adjust: Callable[[Scope], Scope] | None = None  # Adds the agent whose span a framework has made current.

    def get(self) -> Scope:
        """Return the scope without blocks that have ended and with those of the generators that are running."""
        scope = _variable.get() if self.adjust is None else self.adjust(_variable.get())
        if scope is EMPTY and not open_in_generators:
            return scope
        for block in scope.blocks:
            if block.abandoned:
                scope = block.taken_from(scope)
                scope = EMPTY if scope == EMPTY else scope
        if scope is DETACHED:
            return EMPTY
        if open_in_generators:
            missing: list[WithBlock] = []
            frame: FrameType | None = sys._getframe()
            while frame := frame and frame.f_back:
                if id(frame) in open_in_generators:
                    missing[:0] = [
                        block for block in open_in_generators.get(id(frame), ()) if block not in scope.blocks
                    ]
            for block in missing:
                scope = block.added_to(scope)
        return scope


current = _Current()
