"""The current run and budgets, and the blocks and frames that make them current."""

import inspect
import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from opentelemetry import context as otel_context
from opentelemetry.context import Context

from otel_tokens import finalizers
from otel_tokens.decorating import F, decorate
from otel_tokens.guard import fault

if TYPE_CHECKING:
    from otel_tokens.budgets.rules import Budget
    from otel_tokens.runs import Run


class Scope(NamedTuple):
    run: "Run | None" = None
    budgets: "tuple[Budget, ...]" = ()  # Outermost first.
    conversation_id: str = ""
    # Called when a model call starts, so that a framework's stand-in for that call can step aside.
    on_call: Callable[[], None] | None = None
    blocks: "tuple[Block, ...]" = ()  # The `with` statements that it came from.


class Block:
    """One `with run(...)` or `with budget(...)`.

    In a generator, such a block can end out of order or in another task, and each step may run in a fresh copy of the
    context, as Starlette's do. So a block can take itself out of a scope, and put itself back in.
    """

    __slots__ = ("outer", "inner", "in_generator", "abandoned")

    def __init__(self, outer: Scope, inner: Scope, in_generator: bool) -> None:
        self.outer, self.inner = outer, inner
        self.in_generator = in_generator
        self.abandoned = False

    def taken_from(self, scope: Scope) -> Scope:
        own = [budget for budget in self.inner.budgets if budget not in self.outer.budgets]
        if scope.run is self.inner.run is not self.outer.run:
            scope = scope._replace(run=self.outer.run, conversation_id=self.outer.conversation_id)
        budgets = tuple(budget for budget in scope.budgets if budget not in own)
        return scope._replace(budgets=budgets, blocks=tuple(block for block in scope.blocks if block is not self))

    def added_to(self, scope: Scope) -> Scope:
        if scope.run is self.outer.run or scope.run is None:
            scope = scope._replace(run=self.inner.run, conversation_id=self.inner.conversation_id)
        budgets = (*scope.budgets, *(budget for budget in self.inner.budgets if budget not in scope.budgets))
        return scope._replace(budgets=budgets, blocks=(*scope.blocks, self))


EMPTY = Scope()
DETACHED = Scope()  # Empty, even inside a generator that has a block open.
_variable: ContextVar[Scope] = ContextVar("otel_tokens.scope", default=EMPTY)
_in_generators: dict[int, list[Block]] = {}  # The open blocks of each generator, by the id of its frame.
_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


class _Current:
    set, reset = _variable.set, _variable.reset

    def get(self) -> Scope:
        scope = _variable.get()
        for block in scope.blocks:
            if block.abandoned:
                scope = block.taken_from(scope)
                scope = EMPTY if scope == EMPTY else scope
        if scope is DETACHED:
            return EMPTY
        if _in_generators:
            missing: list[Block] = []
            frame: FrameType | None = sys._getframe()
            while frame := frame and frame.f_back:
                if id(frame) in _in_generators:
                    missing[:0] = [block for block in _in_generators.get(id(frame), ()) if block not in scope.blocks]
            for block in missing:
                scope = block.added_to(scope)
        return scope


current = _Current()


class Frame:
    """A scope and an OpenTelemetry context that are current inside `with`. It can be entered step after step."""

    __slots__ = ("scope", "context", "_tokens")

    def __init__(self, scope: Scope, context: Context) -> None:
        self.scope = scope
        self.context = context

    def __enter__(self) -> None:
        self._tokens = current.set(self.scope), otel_context.attach(self.context)

    def __exit__(self, *_: object) -> None:
        # A generator can pause inside a block of its own, which must be current again at its next step.
        self.scope, self.context = _variable.get(), otel_context.get_current()
        self.leave()

    def leave(self) -> bool:
        """False in another task than the one that entered, where there is nothing to restore."""
        scope_token, context_token = self._tokens
        try:
            current.reset(scope_token)
        except ValueError:
            return False
        otel_context.detach(context_token)
        return True

    def end(self, error: BaseException | None, result: Any) -> None:
        """What a subclass does when the work is over."""

    def close(self, error: BaseException | None = None, result: Any = None) -> None:
        try:
            finalizers.run_safely(lambda: self.end(None if isinstance(error, GeneratorExit) else error, result))
        except Exception:
            fault("ending a span")

    def call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        try:
            with self:
                result = function(*args, **kwargs)
        except BaseException as error:
            self.close(error)
            raise
        self.close(None, result)
        return result

    async def call_async(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        try:
            with self:
                result = await function(*args, **kwargs)
        except BaseException as error:
            self.close(error)
            raise
        self.close(None, result)
        return result


class Scoped:
    """Works with `with`, with `async with` and as a decorator."""

    def __init__(self) -> None:
        self._entries: list[tuple[Block, Frame, int]] = []  # With the id of the frame that holds the `with`.

    def open(self, scope: Scope, context: Context) -> Frame:
        raise NotImplementedError

    def fresh(self) -> Self:
        """An unused copy, for one call of a decorated function."""
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self._enter(sys._getframe(1))

    async def __aenter__(self) -> Self:
        return self._enter(sys._getframe(1))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._exit(sys._getframe(1), error)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._exit(sys._getframe(1), error)

    def _enter(self, caller: FrameType) -> Self:
        outer = current.get()
        frame = self.open(outer, otel_context.get_current())
        block = Block(outer, frame.scope, bool(caller.f_code.co_flags & _GENERATOR))
        frame.scope = frame.scope._replace(blocks=(*outer.blocks, block))
        frame.__enter__()
        self._entries.append((block, frame, id(caller)))
        if block.in_generator:
            finalizers.watch()
            _in_generators.setdefault(id(caller), []).append(block)
        return self

    def _exit(self, caller: FrameType, error: BaseException | None) -> None:
        # Several threads or tasks may be inside the same object.
        blocks, entries = _variable.get().blocks, self._entries[::-1]
        entry = next((each for each in entries if each[0].in_generator and each[2] == id(caller)), None) or next(
            (each for each in entries if each[0] in blocks), entries[0]
        )
        self._entries.remove(entry)
        block, frame, holder = entry
        if block.in_generator:
            _in_generators[holder].remove(block)
            if not _in_generators[holder]:
                del _in_generators[holder]
        # Restoring the outer scope drops the later blocks too, which suits only those left by a paused generator.
        later = blocks[blocks.index(block) + 1 :] if block in blocks else None
        on_top = later is not None and all(
            each.abandoned or (each.in_generator and not block.in_generator) for each in later
        )
        block.abandoned = not (on_top and frame.leave())
        frame.close(error)

    def __call__(self, function: F) -> F:
        return decorate(function, lambda *_, **__: self.fresh().open(current.get(), otel_context.get_current()))
