"""The current run and budgets, and the ways to make them current: a block, a function or a generator."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar, cast

from opentelemetry import context as otel_context
from opentelemetry.context import Context

from otel_tokens import finalizers
from otel_tokens.guard import fault

if TYPE_CHECKING:
    from otel_tokens.budgets.rules import Budget
    from otel_tokens.runs import Run

F = TypeVar("F", bound=Callable[..., Any])


class Scope(NamedTuple):
    run: "Run | None" = None
    budgets: "tuple[Budget, ...]" = ()  # Outermost first.
    conversation_id: str = ""
    # Called when a model call starts, so that a framework's stand-in for that call can step aside.
    on_call: Callable[[], None] | None = None


EMPTY = Scope()
current: ContextVar[Scope] = ContextVar("otel_tokens.scope", default=EMPTY)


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
        self.scope, self.context = current.get(), otel_context.get_current()
        scope_token, context_token = self._tokens
        try:
            current.reset(scope_token)
        except ValueError:
            return  # Left from another task or by the garbage collector, where it never was current.
        otel_context.detach(context_token)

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


Opener = Callable[..., Frame]  # Takes the arguments of the function that the frame is opened for.


def stepping(function: Callable[..., Any], open_frame: Opener) -> Callable[..., Generator[Any, Any, Any]]:
    """Wrap a generator function so that the frame is current while it runs, and never across a yield."""

    def steps(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        finalizers.watch()
        generator = function(*args, **kwargs)
        frame = open_frame(*args, **kwargs)
        advance, sent = generator.send, None
        try:
            while True:
                with frame:
                    item = advance(sent)
                try:
                    advance, sent = generator.send, (yield item)
                except GeneratorExit:
                    with frame:
                        generator.close()
                    raise
                except BaseException as thrown:
                    advance, sent = generator.throw, thrown
        except StopIteration as stop:
            frame.close(None, stop.value)
            return stop.value
        except BaseException as error:
            frame.close(error)
            raise

    return steps


def stepping_async(function: Callable[..., Any], open_frame: Opener) -> Callable[..., AsyncGenerator[Any, Any]]:
    async def steps(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        finalizers.watch()
        generator = function(*args, **kwargs)
        frame = open_frame(*args, **kwargs)
        advance, sent = generator.asend, None
        try:
            while True:
                with frame:
                    item = await advance(sent)
                try:
                    advance, sent = generator.asend, (yield item)
                except GeneratorExit:
                    with frame:
                        await generator.aclose()
                    raise
                except BaseException as thrown:
                    advance, sent = generator.athrow, thrown
        except StopAsyncIteration:
            frame.close()
        except BaseException as error:
            frame.close(error)
            raise

    return steps


def decorate(function: F, open_frame: Opener) -> F:
    """Give each call of a plain, async or generator function a frame of its own."""

    def plain(*args: Any, **kwargs: Any) -> Any:
        return open_frame(*args, **kwargs).call(function, args, kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await open_frame(*args, **kwargs).call_async(function, args, kwargs)

    wrapper: Callable[..., Any] = plain
    if inspect.isasyncgenfunction(function):
        wrapper = stepping_async(function, open_frame)
    elif inspect.isgeneratorfunction(function):
        wrapper = stepping(function, open_frame)
    elif inspect.iscoroutinefunction(function):
        wrapper = coroutine
    return cast(F, functools.wraps(function)(wrapper))


class Scoped:
    """Works with `with`, with `async with` and as a decorator."""

    def __init__(self) -> None:
        self._frames: list[Frame] = []

    def open(self, scope: Scope, context: Context) -> Frame:
        raise NotImplementedError

    def fresh(self) -> Self:
        """An unused copy, for one call of a decorated function."""
        raise NotImplementedError

    def __enter__(self) -> Self:
        frame = self.open(current.get(), otel_context.get_current())
        frame.__enter__()
        self._frames.append(frame)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # Several threads or tasks may be inside the same object.
        scope, frames = current.get(), self._frames.copy()
        frame = next((frame for frame in frames if frame.scope is scope), frames[-1])
        self._frames.remove(frame)
        frame.__exit__()
        frame.close(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def __call__(self, function: F) -> F:
        return decorate(function, lambda *_, **__: self.fresh().open(current.get(), otel_context.get_current()))
