"""What runs and budgets have in common: they work with `with`, with `async with` and as decorators."""

import inspect
import sys
from types import FrameType
from typing import Any, Self

from msgspec.structs import replace
from opentelemetry import context as otel_context
from opentelemetry.context import Context

from otel_tokens.runtime import finalizers
from otel_tokens.scope.current import Scope, WithBlock, current, open_in_generators
from otel_tokens.scope.decorating import F, decorate
from otel_tokens.scope.frames import Frame
from otel_tokens.scope.responses import watched_view

_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


class Scoped:
    def __init__(self) -> None:
        self._entries: list[tuple[WithBlock, Frame, int]] = []  # With the id of the frame that holds the `with`.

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

    def _open_block(self, in_generator: bool) -> tuple[Frame, WithBlock]:
        outer = current.get()
        frame = self.open(outer, otel_context.get_current())
        frame.block = block = WithBlock(outer, frame.scope, in_generator)
        frame.scope = replace(frame.scope, blocks=(*frame.scope.blocks, block))
        return frame, block

    def _enter(self, caller: FrameType) -> Self:
        frame, block = self._open_block(bool(caller.f_code.co_flags & _GENERATOR))
        frame.__enter__()
        self._entries.append((block, frame, id(caller)))
        if block.in_generator:
            finalizers.watch()
            open_in_generators.setdefault(id(caller), []).append(block)
        return self

    def _exit(self, caller: FrameType, error: BaseException | None) -> None:
        # Several threads or tasks may be inside the same object.
        blocks, entries = current.as_set().blocks, self._entries[::-1]
        entry = next((each for each in entries if each[0].in_generator and each[2] == id(caller)), None) or next(
            (each for each in entries if each[0] in blocks), entries[0]
        )
        self._entries.remove(entry)
        block, frame, holder = entry
        if block.in_generator:
            open_in_generators[holder].remove(block)
            if not open_in_generators[holder]:
                del open_in_generators[holder]
        # Restoring the outer scope drops the later blocks too, which suits only those left by a paused generator.
        later = blocks[blocks.index(block) + 1 :] if block in blocks else None
        on_top = later is not None and all(
            each.abandoned or (each.in_generator and not block.in_generator) for each in later
        )
        block.abandoned = not (block.is_adopted or (on_top and frame.leave()))
        if watch := watched_view.get():
            watch.note_exit(caller, block, frame)
        frame.close(error)

    def __call__(self, function: F) -> F:
        return decorate(function, self._open_afresh)

    def _open_afresh(self, /, *_: Any, **__: Any) -> Frame:
        """A method and not a closure, so that a decorated function can be pickled with its run or budget."""
        return self.fresh()._open_block(in_generator=False)[0]
