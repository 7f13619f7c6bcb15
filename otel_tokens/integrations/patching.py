"""Applies wrapt patches and takes them back."""

import inspect
import operator
import weakref
from collections.abc import Callable
from typing import Any

import wrapt

from otel_tokens.guard import warn_once

Wrapper = Callable[[Any, Any, Any, Any], Any]  # (wrapped, instance, args, kwargs)

# By the patch's id. Apps' own classes are patched too, and must not be kept alive by that.
_applied: dict[int, tuple[weakref.ref[Any], str, weakref.ref[Any]]] = {}
undo: list[Callable[[], object]] = []  # For hooks that a library offers by itself.


class _Patch(wrapt.FunctionWrapper):  # type: ignore[type-arg]
    def __reduce_ex__(self, protocol: Any) -> Any:
        """cloudpickle copies a class from `__main__` by value. It gets the function without our patch."""
        return operator.getitem, ((self.__wrapped__,), 0)


def wrap(target: Any, path: str, wrapper: Wrapper, optional: bool = False) -> None:
    """Wrap `target.path`. `optional` is for what only some releases of the library have."""
    try:
        parent, attribute, original = wrapt.resolve_path(target, path)
    except AttributeError:
        if not optional:
            warn_of_missing(f"{target.__name__}.{path}")
        return
    patched: Any = _Patch(original, wrapper)
    setattr(parent, attribute, patched)
    key = id(patched)
    _applied[key] = (weakref.ref(parent), attribute, weakref.ref(patched, lambda _: _applied.pop(key, None)))


def warn_of_missing(name: str) -> None:
    warn_once(f"{name} is missing from this release of the library, so what goes through it is not counted.")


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


def reach_past_subclasses(base: type, name: str) -> None:
    """Another library may have wrapped an inherited method on a subclass, before we patched it on `base`.

    Its wrapper holds the bare function, and calls would go round us. Hand it the patched one.
    """
    patched = vars(base).get(name)
    if not isinstance(patched, _Patch):
        return
    bare = inspect.unwrap(patched)
    kinds: list[type] = base.__subclasses__()
    for kind in kinds:  # The list grows as it is read.
        kinds += kind.__subclasses__()
        layer = vars(kind).get(name)
        if layer is bare:  # As that library leaves it once it is switched off.
            delattr(kind, name)
        while layer is not None and hasattr(layer, "_self_wrapper") and not isinstance(layer, _Patch):
            if layer.__wrapped__ is bare:
                layer.__wrapped__ = patched
            layer = layer.__wrapped__
