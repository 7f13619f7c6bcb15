"""Replaces a method of a class that is written in C.

A subclass in its place would miss the names, instances and subclasses from before, and would change the app's types.
"""

import gc

_IMMUTABLE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_ABSTRACT_METHODS = vars(type)["__abstractmethods__"]


def set_method(kind: type, name: str, method: object) -> None:
    """Do as `setattr` would. It is not for the special methods that such a class keeps in slots."""
    if not kind.__flags__ & _IMMUTABLE:
        setattr(kind, name, method)
        return
    [attributes] = gc.get_referents(vars(kind))
    replaced = attributes.get(name)  # The interpreter's caches point to it, and do not keep it alive.
    attributes[name] = method
    # Each of these calls PyType_Modified, as the C API asks after such a change. So ctypes is not needed.
    _ABSTRACT_METHODS.__set__(kind, frozenset())
    _ABSTRACT_METHODS.__delete__(kind)
    del replaced
