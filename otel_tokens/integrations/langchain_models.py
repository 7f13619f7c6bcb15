"""LangChain's chat models and LLMs."""

from types import ModuleType

from otel_tokens.integrations import lazy
from otel_tokens.integrations.patching import wrap


def patch_chat_models(module: ModuleType) -> None:
    wrap(module, "BaseChatModel.stream", lazy.bind)
    wrap(module, "BaseChatModel.astream", lazy.bind)


def patch_llms(module: ModuleType) -> None:
    wrap(module, "BaseLLM.stream", lazy.bind)
    wrap(module, "BaseLLM.astream", lazy.bind)
