"""Gates a library's method that is billed in a way that we cannot read. A spent budget refuses it all the same."""

from collections.abc import Callable
from typing import Any

from otel_tokens.calls import driver
from otel_tokens.calls.exchange import Exchange
from otel_tokens.runtime.patching import Wrapper

Describe = Callable[..., str | None]  # Takes the wrapped method's arguments, and names what is not counted.


class _Gated(driver.Adapter):
    def __init__(self, name: Describe | str, wrapped: Any, args: Any, kwargs: Any) -> None:
        self._name, self._wrapped, self._args, self._kwargs = name, wrapped, args, kwargs

    def describe(self, match: object) -> str | None:
        return self._name if isinstance(self._name, str) else self._name(*self._args, **self._kwargs)

    def send(self, exchange: Exchange | None) -> Any:
        return self._wrapped(*self._args, **self._kwargs)


def gate(name: Describe | str) -> Wrapper:
    return lambda wrapped, _, args, kwargs: driver.send(_Gated(name, wrapped, args, kwargs))


def gate_async(name: Describe | str) -> Wrapper:
    return lambda wrapped, _, args, kwargs: driver.send_async(_Gated(name, wrapped, args, kwargs))
