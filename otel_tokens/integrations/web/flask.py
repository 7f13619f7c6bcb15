"""Flask makes the response for a generator only after the view has returned it, and its blocks have ended."""

import inspect
from collections.abc import Iterator
from functools import partial
from types import ModuleType
from typing import Any

from otel_tokens.runtime.patching import wrap
from otel_tokens.scope.responses import ViewWatch, bound


def patch(module: ModuleType) -> None:
    wrap(module, "Flask.dispatch_request", partial(_dispatch, module))


def _dispatch(module: ModuleType, wrapped: Any, app: Any, args: Any, kwargs: Any) -> Any:
    request = module.request
    view = app.view_functions.get(request.endpoint) if request else None
    if view_class := getattr(view, "view_class", None):
        view = getattr(view_class, request.method.lower(), view_class.dispatch_request)
    watch = ViewWatch(getattr(view and inspect.unwrap(view), "__code__", None))
    with watch.watching():
        return watch.rebind(wrapped(*args, **kwargs), _bind)


def _bind(result: Any) -> Any:
    if type(result) is tuple and result:  # With a status or headers.
        return (_bind(result[0]), *result[1:])
    return bound(result) if isinstance(result, Iterator) else result
