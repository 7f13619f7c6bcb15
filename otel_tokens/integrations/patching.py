"""Applies wrapt patches and takes them back."""

import inspect
from collections.abc import Callable
from typing import Any

import wrapt

from otel_tokens.guard import warn_once

Wrapper = Callable[[Any, Any, Any, Any], Any]  # (wrapped, instance, args, kwargs)

_applied: list[tuple[Any, str, Any]] = []


def wrap(target: Any, path: str, wrapper: Wrapper, optional: bool = False) -> None:
    """Wrap `target.path`. `optional` is for what only some releases of the library have."""
    try:
        parent, attribute, original = wrapt.resolve_path(target, path)
    except AttributeError:
        if not optional:
            name = f"{target.__name__}.{path}"
            warn_once(f"{name} is missing from this release of the library, so what goes through it is not counted.")
        return
    patched: Any = wrapt.FunctionWrapper(original, wrapper)
    setattr(parent, attribute, patched)
    _applied.append((parent, attribute, patched))


def restore_all() -> None:
    while _applied:
        parent, attribute, patched = _applied.pop()
        layer: Any = inspect.getattr_static(parent, attribute, None)
        if layer is patched:
            setattr(parent, attribute, patched.__wrapped__)
            continue
        # Another library has wrapped ours since. Under a plain function ours stays, and passes calls through.
        while hasattr(layer, "_self_wrapper"):
            if layer.__wrapped__ is patched:
                layer.__wrapped__ = patched.__wrapped__
            layer = layer.__wrapped__
