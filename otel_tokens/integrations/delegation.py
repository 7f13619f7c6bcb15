"""Tells whether a LangChain model hands its work to something that we count anyway: an SDK, or another model."""

import dis
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

import wrapt

_SDKS = ("openai", "anthropic", "google.genai")
_SDK_PACKAGES = ("langchain_openai", "langchain_anthropic")
_FOUNDATIONS = ("langchain_core", "pydantic", "builtins", "abc", "typing")
_MAX_LOOKED_AT = 2000


def sits_on_sdk(model: Any) -> bool:
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if "langchain_google_genai" in packages:  # Its older releases sit on another library.
        return _is_sdk(type(vars(model).get("client")).__module__)
    return not packages.isdisjoint(_SDK_PACKAGES)


def seems_to_delegate(model: Any) -> bool:
    """A guess, before the model has ever run, from what it holds and what its class's code refers to.

    Only types and names are looked at, so none of the app's code runs.
    """
    own = [kind for kind in type(model).__mro__ if kind.__module__.partition(".")[0] not in _FOUNDATIONS]
    methods = [value for kind in own for name, value in vars(kind).items() if not name.startswith("__")]
    found = [*vars(model).values(), *(getattr(model, "__pydantic_private__", None) or {}).values(), *methods]
    packages = {kind.__module__.partition(".")[0] for kind in own}
    seen = {id(model), *map(id, type(model).__mro__)}
    for value in islice(found, _MAX_LOOKED_AT):  # The list grows as it is read.
        if id(value) in seen:
            continue
        seen.add(id(value))
        if _is_counted(value):
            return True
        found += _reachable(value, packages)
    return False


def _is_sdk(module: str) -> bool:
    return any(module == sdk or module.startswith(f"{sdk}.") for sdk in _SDKS)


def _is_counted(value: Any) -> bool:
    if type(value) is ModuleType:
        return value.__name__ in _SDKS + _SDK_PACKAGES
    if type(value) is FunctionType:
        return value.__name__ == "init_chat_model"
    return any(
        kind.__name__ == "BaseLanguageModel"
        or (kind.__name__.endswith(("Client", "Resource", "Module")) and _is_sdk(kind.__module__))
        for kind in (value if issubclass(type(value), type) else type(value)).__mro__
    )


def _reachable(value: Any, packages: set[str]) -> Iterator[Any]:
    kind = type(value)
    if kind in (list, tuple, dict):
        yield from islice(value.values() if kind is dict else value, 8)
    elif kind is FunctionType:
        yield vars(value).get("__wrapped__")
        if (value.__module__ or "").partition(".")[0] in packages:
            yield from _referred_to(value)
    elif any(base.__name__ == "Runnable" for base in kind.__mro__):
        yield from vars(value).values()
    elif kind.__module__ in ("builtins", "functools") or issubclass(kind, wrapt.FunctionWrapper):
        yield from (getattr(value, name, None) for name in ("__wrapped__", "fget", "func"))


def _referred_to(function: FunctionType) -> Iterator[Any]:
    for instruction in dis.get_instructions(function):
        if instruction.opname == "LOAD_GLOBAL":
            yield function.__globals__.get(instruction.argval)
        elif instruction.opname == "IMPORT_NAME" and instruction.argval in _SDKS + _SDK_PACKAGES:
            yield ModuleType(instruction.argval)  # It may not have been imported yet.
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # A cell that is still empty.
            yield cell.cell_contents
