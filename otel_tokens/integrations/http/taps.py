"""Sends the calls of some of a response's methods to a tap, while the response stays the app's own object.

The methods are replaced on the class. One on the instance would either hold the response in a cycle, or let
`urlopen(...).read()` lose it.
"""

from collections.abc import Callable
from functools import partial, wraps
from inspect import iscoroutinefunction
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
            if kind not in _classes:
                for name in methods:
                    _redirect(kind, name)
                _leave_out_of_copies(kind)
                _classes.add(kind)
                patching.undo.append(_classes.clear)
    setattr(response, _ATTRIBUTE, tap)


def detach(response: Any) -> None:
    vars(response).pop(_ATTRIBUTE, None)


def _redirect(kind: type, name: str) -> None:
    if (original := getattr(kind, name, None)) is None:
        return

    def method(response: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (tap := response.__dict__.get(_ATTRIBUTE)) is None:
            return original(response, *args, **kwargs)
        return tap(name, original, response, args, kwargs)

    async def async_method(response: Any, /, *args: Any, **kwargs: Any) -> Any:
        return await method(response, *args, **kwargs)

    _replace(kind, name, async_method if iscoroutinefunction(original) else method)


def _leave_out_of_copies(kind: Any) -> None:
    """A tap cannot be pickled, and a copy of the response is not the one that it watches."""
    original = kind.__getstate__

    def get_state(response: Any) -> Any:
        state = original(response)
        if isinstance(state, dict) and _ATTRIBUTE in state:
            return {name: value for name, value in state.items() if name != _ATTRIBUTE}
        return state

    _replace(kind, "__getstate__", get_state)


def _replace(kind: type, name: str, method: Any) -> None:
    original = getattr(kind, name)
    patching.undo.append(partial(setattr, kind, name, original) if name in vars(kind) else partial(delattr, kind, name))
    setattr(kind, name, wraps(original)(method))
