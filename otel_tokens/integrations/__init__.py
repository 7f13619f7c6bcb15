"""wrapt patches, one library a module. Each module has `patch()`, and is imported only once its library is."""

from otel_tokens import imports

TYPE_CHECKING = False  # `otel-tokens run` imports this in every process, so it does without the typing module.
if TYPE_CHECKING:
    from types import ModuleType

# The library's module whose import sets off the patching, and our module that does it.
INTEGRATIONS = {
    "threading": "threads",
    "concurrent.futures.thread": "threads",
    "concurrent.futures.process": "threads",
    "multiprocessing.pool": "threads",
    "gevent": "threads",
    "openai._base_client": "openai",
    "anthropic._base_client": "anthropic",
    "google.genai._api_client": "gemini",
    "langchain_core.language_models.chat_models": "langchain",
    "langchain_core.language_models.llms": "langchain",
    "langchain_core.retrievers": "langchain",
    "langchain_core.runnables.base": "langchain",
    "langchain_core.runnables.branch": "langchain",
    "langchain_core.runnables.configurable": "langchain",
    "langchain_core.runnables.fallbacks": "langchain",
    "langchain_core.runnables.passthrough": "langchain",
    "langchain_core.runnables.retry": "langchain",
    "langchain_core.runnables.router": "langchain",
    "langchain_core.tools.base": "langchain",
    "langchain.agents.middleware.model_retry": "langchain",
    "langchain.agents.middleware.tool_retry": "langchain",
    "langgraph.pregel": "langgraph",
    "agents": "openai_agents",
    "openai.resources.responses.responses": "openai_websockets",
    "openai.resources.beta.responses.responses": "openai_websockets",
    "agents.models.openai_responses": "openai_websockets",
    "openai.resources.realtime.realtime": "realtime",
    "openai.resources.realtime.translations.translations": "realtime",
    "openai.resources.beta.realtime.realtime": "realtime",
    "openai.resources.live.live": "realtime",
    "openai.resources.live.forks": "realtime",
    "agents.realtime.openai_realtime": "realtime",
    "google.genai.live": "realtime",
    "google.genai.live_music": "realtime",
    "google.genai._interactions_websocket": "realtime",
    "google.genai._gaos.basesdk": "gemini_interactions",
    "anthropic.lib.tools._beta_runner": "anthropic_runner",
    "openai": "moved",
    "anthropic": "moved",
    "google.genai": "moved",
    "langchain_core.language_models": "moved",
    "litellm": "litellm",
    "logfire._internal.integrations.llm_providers.llm_provider": "logfire",  # After the SDKs, whose patches it uses.
}
# Until one of these is imported, a process has nothing to count.
SIGNS_OF_USE = (*(name for name, ours in INTEGRATIONS.items() if ours != "threads"), "otel_tokens.engine")

patched: "dict[str, object]" = {}


def install() -> None:
    for name in INTEGRATIONS:
        imports.when_imported(name, _patch)


def uninstall() -> None:
    from otel_tokens.integrations import patching

    imports.forget(_patch)
    patched.clear()
    patching.restore_all()


def _patch(module: "ModuleType") -> None:
    from importlib import import_module

    from otel_tokens.guard import fault

    name, claim = module.__name__, object()
    if patched.setdefault(name, claim) is claim:
        try:
            import_module(f"{__name__}.{INTEGRATIONS[name]}").patch(module)
        except Exception:
            fault(f"patching {name}")
