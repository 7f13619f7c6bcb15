"""Notices a release that lacks the module that we patch, for whose import we would otherwise wait in silence."""

from importlib.util import find_spec
from types import ModuleType

from otel_tokens.runtime.patching import warn_of_missing

_NEEDED = {
    "openai": "_base_client",
    "anthropic": "_base_client",
    "google.genai": "_api_client",
    "langchain_core.language_models": "chat_models",
}


def patch(package: ModuleType) -> None:
    name = f"{package.__name__}.{_NEEDED[package.__name__]}"
    if hasattr(package, "__path__") and not find_spec(name):
        warn_of_missing(name)
