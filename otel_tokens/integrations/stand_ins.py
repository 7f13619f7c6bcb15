"""For subclasses that take the place of a class that is written in C, whose methods cannot be replaced."""

from abc import ABCMeta
from typing import Any, Protocol


class StandInType(type(Protocol)):  # type: ignore[misc]
    """Makes instances of the real class pass for the stand-in's. A subclass can still mix in an ABC or a protocol."""

    def __instancecheck__(cls, instance: Any) -> bool:
        real = _real_class(cls)
        return isinstance(instance, real) if real else ABCMeta.__instancecheck__(cls, instance)

    def __subclasscheck__(cls, subclass: type) -> bool:
        real = _real_class(cls)
        return issubclass(subclass, real) if real else ABCMeta.__subclasscheck__(cls, subclass)


def _real_class(kind: Any) -> Any:
    """Return the class that this one stands in for, or None if it is an app's subclass of a stand-in."""
    return None if any(isinstance(base, StandInType) for base in kind.__bases__) else kind.__bases__[0]
