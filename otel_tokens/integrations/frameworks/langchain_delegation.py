"""Tells whether a LangChain model hands its work to something that we count anyway: a client, or another model."""

import inspect
from contextlib import suppress
from types import FunctionType
from typing import Any

_SDK_PACKAGES = ("langchain_openai", "langchain_anthropic")
_WORKING_METHODS = ("_generate", "_agenerate", "_stream", "_astream", "_call", "_acall")
_CLIENT_MODULES = {"requests", "httpx", "httpx2", "aiohttp", "urlopen", "boto3", "openai", "anthropic", "litellm"}
_CLIENT_NAMES = ("Client", "Session", "Resource", "Runnable")  # How the names of their base classes end.


def sits_on_sdk(model: Any) -> bool:
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if "langchain_google_genai" in packages:  # Its older releases sit on another library.
        return type(vars(model).get("client")).__module__.startswith("google.genai")
    return not packages.isdisjoint(_SDK_PACKAGES)


def holds_client_or_model(model: Any) -> bool:
    """Guess, before the model has ever run, from the types of what it and its methods can reach."""
    held = [*vars(model).values(), *(getattr(model, "__pydantic_private__", None) or {}).values()]
    for name in _WORKING_METHODS:
        if isinstance(method := inspect.unwrap(getattr(type(model), name, len)), FunctionType):
            if not _CLIENT_MODULES.isdisjoint(method.__code__.co_names):
                return True
            held += map(method.__globals__.get, method.__code__.co_names)
            with suppress(ValueError):  # A cell that is still empty.
                held += (cell.cell_contents for cell in method.__closure__ or ())
    held += [item for value in held if type(value) in (list, tuple) for item in value[:1]]
    return any(kind.__name__.endswith(_CLIENT_NAMES) for value in held for kind in type(value).__mro__)
