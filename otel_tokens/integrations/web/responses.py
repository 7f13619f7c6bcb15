"""Streamed bodies and background tasks, which run after the handler has returned and its blocks have ended."""

import inspect
from functools import partial
from types import ModuleType
from typing import Any

from opentelemetry import context as otel_context

from otel_tokens.runtime.guard import fault
from otel_tokens.runtime.patching import wrap
from otel_tokens.scope.current import EMPTY, current
from otel_tokens.scope.lazy_streams import Reading
from otel_tokens.scope.responses import bound

# By module: the method that takes a body as its first argument, and that argument's name.
_BODIES = {
    "starlette.responses": ("StreamingResponse.__init__", "content"),
    "sse_starlette.sse": ("EventSourceResponse.__init__", "content"),
    "werkzeug.wrappers.response": ("Response.__init__", "response"),
    "django.http.response": ("StreamingHttpResponse._set_streaming_content", "value"),
    "quart.wrappers.response": ("IterableBody.__init__", "iterable"),
    "litestar.response.streaming": ("Stream.__init__", "content"),
}
_IN_THREADS = ("content", "iterator")
_MADE_IN = "_otel_tokens_made_in"


def patch(module: ModuleType) -> None:
    if module.__name__ == "starlette.background":
        wrap(module, "BackgroundTask.__init__", _remember)
        wrap(module, "BackgroundTask.__call__", _run_task)
    else:
        method, argument = _BODIES[module.__name__]
        wrap(module, method, partial(bind_body, argument))


def bind_body(argument: str, wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    try:
        body = args[0] if args else kwargs.get(argument)
        if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
            body = body() if wrapped.__module__.startswith("litestar") else None  # It would make the call later.
        # Starlette runs each step of a plain iterator in a fresh context, which loses a block that the body opens.
        if body is not None and (current.get() is not EMPTY or (argument in _IN_THREADS and hasattr(body, "__next__"))):
            args, kwargs = ((bound(body), *args[1:]), kwargs) if args else (args, kwargs | {argument: bound(body)})
    except Exception:
        fault("binding a response")
    return wrapped(*args, **kwargs)


def _remember(wrapped: Any, task: Any, args: Any, kwargs: Any) -> Any:
    if (scope := current.get()) is not EMPTY:
        setattr(task, _MADE_IN, (scope, otel_context.get_current()))
    return wrapped(*args, **kwargs)


def _run_task(wrapped: Any, task: Any, args: Any, kwargs: Any) -> Any:
    made_in = getattr(task, _MADE_IN, None)
    return Reading(*made_in).call_async(wrapped, args, kwargs) if made_in else wrapped(*args, **kwargs)
