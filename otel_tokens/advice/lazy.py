"""A cached property that takes no lock."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

_Value = TypeVar("_Value")


class lazy(Generic[_Value]):
    """As `functools.cached_property`, which before Python 3.12 has one lock for all instances.

    With that lock, the end of a short run would wait for another thread's analysis of a long one.
    """

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> _Value:
        if instance is None:
            return self  # type: ignore[return-value]
        setattr(instance, self._name, value := self._compute(instance))
        return value
