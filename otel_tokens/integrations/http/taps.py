"""Sends the calls of some of a response's methods to a tap, while the response stays the app's own object.

The methods are replaced on the class. One on the instance would either hold the response in a cycle, or let
`urlopen(...).read()` lose it.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any
from weakref import WeakSet

from otel_tokens.runtime import patching
from otel_tokens.runtime.guard import LOCK

# Takes the method's name, the library's own method, the response, and the arguments.
Tap = Callable[[str, Any, Any, tuple[Any, ...], dict[str, Any]], Any]

_ATTRIBUTE = "_otel_tokens_tap"
_classes: WeakSet[type] = WeakSet()


def attach(response: Any, tap: Tap, methods: tuple[str, ...]) -> None:
    if (kind := type(response)) not in _classes:
        with LOCK:
            for name in methods if kind not in _classes else ():
                _redirect(kind, name)
            _classes.add(kind)
            patching.undo.append(_classes.clear)
    setattr(response, _ATTRIBUTE, tap)


def detach(response: Any) -> None:
    vars(response).pop(_ATTRIBUTE, None)


def _redirect(kind: type, name: str) -> None:
    if (original := getattr(kind, name, None)) is None:
        return

    @wraps(original)
    def method(response: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (tap := response.__dict__.get(_ATTRIBUTE)) is None:
            return original(response, *args, **kwargs)
        return tap(name, original, response, args, kwargs)

    patching.undo.append(partial(setattr, kind, name, original) if name in vars(kind) else partial(delattr, kind, name))
    setattr(kind, name, method)
