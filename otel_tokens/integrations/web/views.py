"""Flask, Quart and Bottle make a generator's response only after the view has returned, and its blocks have ended."""

import inspect
from collections.abc import AsyncIterator, Iterator
from functools import partial, wraps
from types import ModuleType
from typing import Any

from otel_tokens.runtime.patching import wrap
from otel_tokens.scope.responses import ViewWatch, bound


def patch(module: ModuleType) -> None:
    if module.__name__ == "bottle":
        wrap(module, "Route._make_callback", _make_callback)
    elif module.__name__ == "quart.app":
        wrap(module, "Quart.dispatch_request", partial(_dispatch_async, module))
    else:
        wrap(module, "Flask.dispatch_request", partial(_dispatch, module))


def _dispatch(module: ModuleType, wrapped: Any, app: Any, args: Any, kwargs: Any) -> Any:
    return _call(_view_for(app, module.request), wrapped, *args, **kwargs)


async def _dispatch_async(module: ModuleType, wrapped: Any, app: Any, args: Any, kwargs: Any) -> Any:
    watch = _watch_for(_view_for(app, module.request))
    with watch.watching():
        return watch.rebind(await wrapped(*args, **kwargs), _bind)


def _view_for(app: Any, request: Any) -> Any:
    view = app.view_functions.get(request.endpoint) if request else None
    if view_class := getattr(view, "view_class", None):
        return getattr(view_class, request.method.lower(), view_class.dispatch_request)
    return view


def _watch_for(view: Any) -> ViewWatch:
    return ViewWatch(getattr(view and inspect.unwrap(view), "__code__", None))


def _make_callback(wrapped: Any, route: Any, args: Any, kwargs: Any) -> Any:
    callback = wrapped(*args, **kwargs)
    return wraps(callback)(partial(_call, route.callback, callback))


def _call(view: Any, handler: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a handler that runs the view, and bind the body that it returns."""
    watch = _watch_for(view)
    with watch.watching():
        return watch.rebind(handler(*args, **kwargs), _bind)


def _bind(result: Any) -> Any:
    if type(result) is tuple and result:  # With a status or headers.
        return (_bind(result[0]), *result[1:])
    return bound(result) if isinstance(result, Iterator | AsyncIterator) else result
