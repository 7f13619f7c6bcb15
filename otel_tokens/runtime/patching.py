"""Applies wrapt patches and takes them back."""

import inspect
import operator
import pkgutil
import sys
import weakref
from collections.abc import Callable
from copy import deepcopy
from functools import wraps
from typing import Any

import wrapt

from otel_tokens.runtime.guard import warn_once

Wrapper = Callable[[Any, Any, Any, Any], Any]  # (wrapped, instance, args, kwargs)

# By the patch's id. Apps' own classes are patched too, and must not be kept alive by that.
_applied: dict[int, tuple[weakref.ref[Any], str, weakref.ref[Any]]] = {}
undo: list[Callable[[], object]] = []  # For hooks that a library offers by itself.


class _Copyable:
    """A function is its own copy, and wrapt's proxies refuse to be copied at all."""

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: Any) -> Any:
        return self


class _BoundPatch(_Copyable, wrapt.BoundFunctionWrapper):  # type: ignore[type-arg]
    def __deepcopy__(self, memo: Any) -> Any:
        instance = self._self_instance
        return self if instance is None else self._self_parent.__get__(deepcopy(instance, memo), type(instance))

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle it by name, as the method that it stands for."""
        if self._self_instance is None:
            return pkgutil.resolve_name, (f"{self.__module__}:{self.__qualname__}",)
        return getattr, (self._self_instance, self.__name__)


class _Patch(_Copyable, wrapt.FunctionWrapper):  # type: ignore[type-arg]
    __bound_function_wrapper__ = _BoundPatch

    def __reduce_ex__(self, protocol: Any) -> Any:
        """cloudpickle copies a class from `__main__` by value. It gets the function without our patch."""
        if getattr(sys.modules.get(self.__module__), self.__qualname__, None) is self:
            return self.__qualname__  # A module's function.
        return operator.getitem, ((self.__wrapped__,), 0)


def wrap(target: Any, path: str, wrapper: Wrapper, optional: bool = False, light: bool = False) -> None:
    """Wrap `target.path`. `optional` is for what only some releases of the library have.

    `light` spares a busy method the proxy that wrapt binds at every call. A mock in its place still gets one.
    """
    try:
        parent, attribute, original = wrapt.resolve_path(target, path)
    except AttributeError:
        if not optional:
            warn_of_missing(f"{target.__name__}.{path}")
        return
    is_plain = light and hasattr(original, "__get__") and not inspect.iscoroutinefunction(original)
    patched: Any = _plain_patch(original, wrapper) if is_plain else _Patch(original, wrapper)
    setattr(parent, attribute, patched)
    key = id(patched)
    _applied[key] = (weakref.ref(parent), attribute, weakref.ref(patched, lambda _: _applied.pop(key, None)))


def _plain_patch(original: Any, wrapper: Wrapper) -> Callable[..., Any]:
    bind = original.__get__

    @wraps(original, updated=())
    def method(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
        return wrapper(bind(instance, type(instance)), instance, args, kwargs)

    return method


def warn_of_missing(name: str) -> None:
    warn_once(f"{name} is missing from this release of the library, so what goes through it may not be counted.")


def restore_all() -> None:
    while undo:
        undo.pop()()
    while _applied:
        _, (parent_reference, attribute, patch_reference) = _applied.popitem()
        parent, patched = parent_reference(), patch_reference()
        if parent is None or patched is None:
            continue
        layer: Any = inspect.getattr_static(parent, attribute, None)
        if layer is patched:
            setattr(parent, attribute, patched.__wrapped__)
            continue
        # Another library has wrapped ours since. Under a plain function ours stays, and passes calls through.
        while hasattr(layer, "_self_wrapper"):
            if layer.__wrapped__ is patched:
                layer.__wrapped__ = patched.__wrapped__
            layer = layer.__wrapped__


def is_wrapped(function: Any, wrapper: Wrapper) -> bool:
    """Return whether `wrapper` is on the function, under however many others."""
    while function is not None and getattr(function, "_self_wrapper", None) is not wrapper:
        function = getattr(function, "__wrapped__", None)
    return function is not None
