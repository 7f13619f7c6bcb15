"""wrapt patches, one library a module. Each module has `patch()`, and is imported only once its library is."""

from functools import partial
from importlib import import_module
from types import ModuleType

import wrapt

from otel_tokens.guard import fault
from otel_tokens.integrations import patching

# The library's module whose import sets off the patching, and our module that does it.
INTEGRATIONS = {
    "threading": "threads",
    "concurrent.futures.thread": "threads",
    "multiprocessing.pool": "threads",
    "openai._base_client": "openai",
    "anthropic._base_client": "anthropic",
    "google.genai._api_client": "gemini",
    "langchain_core.language_models.chat_models": "langchain",
    "langchain_core.language_models.llms": "langchain",
    "langchain_core.retrievers": "langchain",
    "langchain_core.tools.base": "langchain",
    "langgraph.pregel": "langgraph",
    "agents": "openai_agents",
}

_waiting: set[str] = set()  # wrapt cannot take a hook back, so each is registered once.
_patched: set[str] = set()
_installed = False


def install() -> None:
    global _installed
    _installed = True
    for name in INTEGRATIONS.keys() - _waiting - _patched:
        _waiting.add(name)
        wrapt.register_post_import_hook(partial(_on_import, name), name)


def uninstall() -> None:
    global _installed
    _installed = False
    _patched.clear()
    patching.restore_all()


def _on_import(name: str, module: ModuleType) -> None:
    _waiting.discard(name)
    if _installed:
        _patched.add(name)
        try:
            import_module(f"{__name__}.{INTEGRATIONS[name]}").patch(module)
        except Exception:
            fault(f"patching {name}")
