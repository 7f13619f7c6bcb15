"""Flask and Bottle make the response for a generator only after the view has returned it, and its blocks have ended."""

import inspect
from collections.abc import Iterator
from functools import partial, wraps
from types import ModuleType
from typing import Any

from otel_tokens.runtime.patching import wrap
from otel_tokens.scope.responses import ViewWatch, bound


def patch(module: ModuleType) -> None:
    if module.__name__ == "bottle":
        wrap(module, "Route._make_callback", _make_callback)
    else:
        wrap(module, "Flask.dispatch_request", partial(_dispatch, module))


def _dispatch(module: ModuleType, wrapped: Any, app: Any, args: Any, kwargs: Any) -> Any:
    request = module.request
    view = app.view_functions.get(request.endpoint) if request else None
    if view_class := getattr(view, "view_class", None):
        view = getattr(view_class, request.method.lower(), view_class.dispatch_request)
    return _call(view, wrapped, *args, **kwargs)


def _make_callback(wrapped: Any, route: Any, args: Any, kwargs: Any) -> Any:
    callback = wrapped(*args, **kwargs)
    return wraps(callback)(partial(_call, route.callback, callback))


def _call(view: Any, handler: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a handler that runs the view, and bind the body that it returns."""
    watch = ViewWatch(getattr(view and inspect.unwrap(view), "__code__", None))
    with watch.watching():
        return watch.rebind(handler(*args, **kwargs), _bind)


def _bind(result: Any) -> Any:
    if type(result) is tuple and result:  # With a status or headers.
        return (_bind(result[0]), *result[1:])
    return bound(result) if isinstance(result, Iterator) else result
