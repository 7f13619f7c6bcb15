"""Streamed bodies and background tasks, which run after the handler has returned and its blocks have ended."""

import inspect
from functools import partial
from types import ModuleType
from typing import Any

from opentelemetry import context as otel_context

from otel_tokens.runtime.guard import fault
from otel_tokens.runtime.patching import undo, wrap
from otel_tokens.scope.current import EMPTY, current
from otel_tokens.scope.lazy_streams import Reading
from otel_tokens.scope.responses import bound, bound_function

# By module: the method that takes a body as its first argument, and that argument's name.
_BODIES = {
    "starlette.responses": ("StreamingResponse.__init__", "content"),
    "sse_starlette.sse": ("EventSourceResponse.__init__", "content"),
    "werkzeug.wrappers.response": ("Response.__init__", "response"),
    "django.http.response": ("StreamingHttpResponse._set_streaming_content", "value"),
    "quart.wrappers.response": ("IterableBody.__init__", "iterable"),
    "litestar.response.streaming": ("Stream.__init__", "content"),
}
# By module: a class, and its attribute that a body is assigned to.
_ATTRIBUTES = {
    "falcon.response": ("Response", "stream"),
    "falcon.asgi.response": ("Response", "sse"),
    "webob.response": ("Response", "app_iter"),
    "aiohttp.web_response": ("Response", "body"),
}
_IN_THREADS = ("content", "iterator")
_MADE_IN = "_otel_tokens_made_in"


def patch(module: ModuleType) -> None:
    if module.__name__ == "starlette.background":
        wrap(module, "BackgroundTask.__init__", _remember)
        wrap(module, "BackgroundTask.__call__", _run_task)
    if module.__name__ == "sanic.response.types":
        wrap(module, "ResponseStream.__init__", _bind_writer, optional=True)
    if module.__name__ == "webob.response":
        wrap(module, "Response.__init__", _bind_app_iter)
    if body := _BODIES.get(module.__name__):
        wrap(module, body[0], partial(bind_body, body[1]))
    if attribute := _ATTRIBUTES.get(module.__name__):
        _bind_assignments(getattr(module, attribute[0]), attribute[1])


def _bind_assignments(kind: type, name: str) -> None:
    original = vars(kind)[name]  # A slot or a property.

    def assign(response: Any, body: Any) -> None:
        original.__set__(response, body if current.get() is EMPTY else bound(body))

    setattr(kind, name, property(original.__get__, assign, original.__delete__, original.__doc__))
    undo.append(partial(setattr, kind, name, original))


def _bind_app_iter(wrapped: Any, response: Any, args: Any, kwargs: Any) -> None:
    wrapped(*args, **kwargs)
    if current.get() is not EMPTY:
        response._app_iter = bound(response._app_iter)


def _bind_writer(wrapped: Any, stream: Any, args: Any, kwargs: Any) -> None:
    """Sanic takes a function that writes the body."""
    wrapped(*args, **kwargs)
    if current.get() is not EMPTY:
        stream.streaming_fn = bound_function(stream.streaming_fn)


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
