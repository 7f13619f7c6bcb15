"""Runs a plain, async or generator function inside a frame."""

import functools
import inspect
import sys
import weakref
from collections.abc import AsyncGenerator, Callable, Generator
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, TypeVar, cast

from otel_tokens.runtime import finalizers
from otel_tokens.scope.frames import Frame

F = TypeVar("F", bound=Callable[..., Any])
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
                item = frame.step(advance, sent)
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
        advance: Any = functools.partial(_first_step, generator)
        sent = None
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


def _first_step(generator: Any, sent: None) -> Any:
    """Keep the event loop from closing the generator too. It would do so while we do, and log an error."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return generator.asend(sent)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def _continued(work: Any, frame: Frame) -> Any:
    """Return a coroutine or generator that does `work` in a frame that is already open."""

    def take_over() -> Frame:
        if_dropped.detach()
        return frame

    async def finish() -> Any:
        return await take_over().call_async(lambda: work, (), {})

    if isinstance(work, CoroutineType):
        rest: Any = finish()
    else:
        rest = (stepping if isinstance(work, GeneratorType) else stepping_async)(lambda: work, take_over)()
    finalizers.watch()
    if_dropped = weakref.finalize(rest, frame.close)
    return rest


def decorate(function: F, open_frame: Opener) -> F:
    """Give each call of a plain, async or generator function a frame of its own."""

    def plain(*args: Any, **kwargs: Any) -> Any:
        frame = open_frame(*args, **kwargs)
        try:
            with frame:
                result = function(*args, **kwargs)
        except BaseException as error:
            frame.close(error)
            raise
        if isinstance(result, (CoroutineType, GeneratorType, AsyncGeneratorType)):
            return _continued(result, frame)  # Behind another decorator, the work has not even begun.
        if type(result) is tuple and result and isinstance(result[0], GeneratorType):
            return (_continued(result[0], frame), *result[1:])  # As a Flask view returns a body with its headers.
        frame.close(None, result)
        return result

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
