"""LangChain's chat models and LLMs. Those that sit on an SDK of ours are left to it; any other gets a fallback.

The fallback wraps the methods of the model's own class, when that class is first used. They run only after LangChain's
cache has missed, so a hit costs nothing and is never refused.
"""

from collections.abc import AsyncIterator, Iterator
from functools import partial
from inspect import iscoroutine
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from opentelemetry import context as otel_context

from otel_tokens.calls.response_body import close_inner
from otel_tokens.integrations import other_instrumentation
from otel_tokens.integrations.frameworks.langchain_delegation import held_models, sits_on_sdk
from otel_tokens.integrations.frameworks.langchain_fallback import AsyncFallbackCall, FallbackCall
from otel_tokens.runtime.guard import LOCK, fault
from otel_tokens.runtime.patching import is_wrapped, wrap
from otel_tokens.scope import current as scope
from otel_tokens.scope import lazy_streams

_prepared: WeakSet[type] = WeakSet()
_origins: WeakKeyDictionary[Any, tuple[scope.Scope, otel_context.Context]] = WeakKeyDictionary()  # Of v3 streams.


def patch_chat_models(module: ModuleType) -> None:
    _patch(module.BaseChatModel, "_generate_with_cache", "_agenerate_with_cache")
    if hasattr(module.BaseChatModel, "_iter_v2_events"):
        wrap(module, "BaseChatModel.stream_events", _open_events, optional=True)
        wrap(module, "BaseChatModel.astream_events", _open_events)
        wrap(module, "BaseChatModel._iter_v2_events", _events)
        wrap(module, "BaseChatModel._aiter_v2_events", _events)


def patch_llms(module: ModuleType) -> None:
    _patch(module.BaseLLM, "generate", "agenerate")


def _patch(base: type, *entries: str) -> None:
    _prepared.clear()
    for method in entries:
        wrap(base, method, _enter, light=True)
    for method in ("stream", "astream"):
        wrap(base, method, _enter_lazily)


def _enter(wrapped: Any, model: Any, args: Any, kwargs: Any) -> Any:
    _prepare(model)
    return wrapped(*args, **kwargs)


def _enter_lazily(wrapped: Any, model: Any, args: Any, kwargs: Any) -> Any:
    _prepare(model)
    return lazy_streams.bind(wrapped, model, args, kwargs)


def _open_events(wrapped: Any, model: Any, args: Any, kwargs: Any) -> Any:
    """A v3 stream is an object that starts a generator later, so its origin is kept for that generator."""
    stream = _enter(wrapped, model, args, kwargs)
    if kwargs.get("version") != "v3":
        return stream
    origin = scope.current.get(), otel_context.get_current()

    def noted(opened: Any) -> Any:
        _origins[opened] = origin
        return opened

    async def noted_async() -> Any:
        return noted(await stream)

    return noted_async() if iscoroutine(stream) else noted(stream)


def _events(wrapped: Any, model: Any, args: Any, kwargs: Any) -> Any:
    events = wrapped(*args, **kwargs)
    origin = _origins.pop(kwargs["stream"], None) if "stream" in kwargs else None
    return lazy_streams.stepped(events, partial(lazy_streams.Reading, *origin)) if origin else events


def _prepare(model: Any) -> None:
    outer = scope.current.as_set().on_call
    if outer and getattr(outer, "model", None) is not model:
        outer()  # The outer model is a wrapper, even if this one now answers from its cache.
    if type(model) in _prepared:
        return
    other_instrumentation.warn_of_overlap("langchain")
    try:
        with LOCK:
            for each in (model, *held_models(model)):  # A wrapper may call their `_generate` itself.
                if not sits_on_sdk(each):
                    _wrap_own_methods(type(each))
            _prepared.add(type(model))
    except Exception:
        fault("patching a LangChain model")


def _wrap_own_methods(kind: type) -> None:
    for method, wrapper in _WRAPPERS.items():
        owners = [owner for owner in kind.__mro__ if vars(owner).get(method)]
        if not owners:
            continue
        # LangChain looks for its own defaults to tell what a model can do, and they only call the other methods.
        function, last = vars(owners[0])[method], owners[-1]
        is_default = last.__name__ in ("BaseChatModel", "BaseLLM") and function is vars(last)[method]
        if not (is_default or is_wrapped(function, wrapper)):
            wrap(owners[0], method, wrapper)


def _calls_itself(model: Any) -> bool:
    return getattr(scope.current.get().on_call, "model", None) is model


def _generate(wrapped: Any, model: Any, args: Any, kwargs: Any) -> Any:
    if _calls_itself(model):
        return wrapped(*args, **kwargs)
    call = FallbackCall(wrapped, model, args, kwargs, is_stream=False)
    try:
        call.conclude(result := call.start())
    finally:
        call.close()
    return result


async def _generate_async(wrapped: Any, model: Any, args: Any, kwargs: Any) -> Any:
    if _calls_itself(model):
        return await wrapped(*args, **kwargs)
    call = AsyncFallbackCall(wrapped, model, args, kwargs, is_stream=False)
    try:
        call.conclude(result := await call.start())
    finally:
        call.close()
    return result


def _stream(wrapped: Any, model: Any, args: Any, kwargs: Any) -> Iterator[Any]:
    if _calls_itself(model):
        yield from wrapped(*args, **kwargs)
        return
    call = FallbackCall(wrapped, model, args, kwargs, is_stream=True)
    try:
        yield from call.start()
        call.conclude()
    finally:
        call.close()


async def _stream_async(wrapped: Any, model: Any, args: Any, kwargs: Any) -> AsyncIterator[Any]:
    if _calls_itself(model):
        async for chunk in wrapped(*args, **kwargs):
            yield chunk
        return
    call = AsyncFallbackCall(wrapped, model, args, kwargs, is_stream=True)
    try:
        chunks = await call.start()
        try:
            async for chunk in chunks:
                yield chunk
        finally:
            await close_inner(chunks)
        await call.settled()
        call.conclude()
    finally:
        call.close()


_WRAPPERS = {
    "_generate": _generate,
    "_agenerate": _generate_async,
    "_stream": _stream,
    "_astream": _stream_async,
    "_stream_chat_model_events": _stream,
    "_astream_chat_model_events": _stream_async,
}
