"""A response's body is produced after its handler has returned. It stays in the scope that it was made in."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import CodeType, FrameType
from typing import Any

import wrapt
from opentelemetry import context as otel_context

from otel_tokens.runtime import finalizers
from otel_tokens.scope.current import WithBlock, current
from otel_tokens.scope.frames import Frame
from otel_tokens.scope.lazy_streams import context_for, joined
from otel_tokens.scope.run_state import note_closed, note_open


class _Sending(Frame):
    """Current during each step of a body. The spans of its runs wait for it, so that their totals are whole."""

    __slots__ = ("first_chunk", "_runs")

    def __init__(self) -> None:
        super().__init__(current.get(), otel_context.get_current())
        self.first_chunk: float | None = None
        self._runs = note_open(self.scope.run, self) if self.scope.run else ()

    def __enter__(self) -> None:
        if self.first_chunk is None:
            self.first_chunk, reader = 0.0, current.get()
            self.scope = joined(self.scope, reader)
            self.context = context_for(self.scope, reader, self.context)
        super().__enter__()

    def end(self, error: BaseException | None, result: Any) -> None:
        runs, self._runs = self._runs, ()
        note_closed(runs, self)


class _Body(wrapt.ObjectProxy):  # type: ignore[type-arg]
    def __init__(self, body: Any) -> None:
        super().__init__(body)
        self._self_frame = _Sending()
        self._self_steps: Any = None
        finalizers.watch()
        weakref.finalize(self, self._self_frame.close)


class _SyncBody(_Body):
    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        try:
            with self._self_frame:
                if self._self_steps is None:
                    self._self_steps = iter(self.__wrapped__)
                return next(self._self_steps)
        except BaseException:
            self._self_frame.close()
            raise

    def close(self) -> None:
        self._self_frame.call(getattr(self.__wrapped__, "close", lambda: None), (), {})


class _AsyncBody(_Body):
    # The proxy has one, which would make it pass for a plain iterable.
    __iter__ = None  # type: ignore[assignment]

    def __aiter__(self) -> Any:
        return self

    async def __anext__(self) -> Any:
        try:
            with self._self_frame:
                if self._self_steps is None:
                    self._self_steps = aiter(self.__wrapped__)
                return await anext(self._self_steps)
        except BaseException:
            self._self_frame.close()
            raise

    async def aclose(self) -> None:
        if hasattr(self.__wrapped__, "aclose"):
            await self._self_frame.call_async(self.__wrapped__.aclose, (), {})


def bound(body: Any) -> Any:
    """Return a lazy body that runs in the current scope. Text, lists and files are returned as they are."""
    if isinstance(body, _Body) or any(hasattr(body, name) for name in ("__len__", "read", "file", "filelike")):
        return body
    if hasattr(body, "__aiter__"):
        return _AsyncBody(body)
    return _SyncBody(body) if hasattr(body, "__iter__") else body


def bound_function(write: Callable[..., Any]) -> Callable[..., Any]:
    """Return an async function that writes a body in the current scope."""
    frame = _Sending()

    async def write_in_scope(*args: Any, **kwargs: Any) -> Any:
        return await frame.call_async(write, args, kwargs)

    finalizers.watch()
    weakref.finalize(write_in_scope, frame.close)
    return write_in_scope


class ViewWatch:
    """Tells whether a view returned from inside a `with` block, for a framework that makes the response later."""

    def __init__(self, view: CodeType | None) -> None:
        self.view = view
        self._last: tuple[FrameType, int, Frame] | None = None

    def note_exit(self, caller: FrameType, block: WithBlock, inside: Frame) -> None:
        # The block may be inside a context manager of the app's, or on an ExitStack.
        while (parent := caller.f_back) and (_is_contextlib(caller) or _is_contextlib(parent)):
            if caller.f_code is self.view:
                break
            caller = parent
        if caller.f_code is self.view:
            is_unwinding = self._last and block in self._last[2].scope.blocks
            self._last = caller, caller.f_lineno, self._last[2] if self._last and is_unwinding else inside

    def rebind(self, result: Any, bind: Callable[[Any], Any]) -> Any:
        """Bind the result to the block that the view returned from, if any.

        A function that returns from inside a block ends on the line of its `with`.
        """
        if not self._last or self._last[0].f_lineno != self._last[1]:
            return result
        with Frame(self._last[2].scope, self._last[2].context):
            return bind(result)

    @contextmanager
    def watching(self) -> Iterator[None]:
        token = watched_view.set(self)
        try:
            yield
        finally:
            watched_view.reset(token)
            self.view = self._last = None


def _is_contextlib(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") == "contextlib"


watched_view: ContextVar[ViewWatch | None] = ContextVar("otel_tokens.view", default=None)
