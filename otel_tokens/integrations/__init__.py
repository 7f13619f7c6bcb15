"""wrapt patches, one library a module. Each module has `patch()`, and is imported only once its library is."""

from otel_tokens.runtime import imports

TYPE_CHECKING = False  # `otel-tokens run` imports this in every process, so it does without the typing module.
if TYPE_CHECKING:
    from types import ModuleType

# The library's module whose import sets off the patching, and our module that does it.
INTEGRATIONS = {
    "threading": "threads",
    "concurrent.futures.thread": "threads",
    "os": "processes",
    "concurrent.futures.process": "processes",
    "multiprocessing.pool": "processes",
    "multiprocessing.process": "processes",
    "multiprocessing.reduction": "processes",
    "joblib.externals.loky.process_executor": "processes",
    "loky.process_executor": "processes",
    "gevent": "threads",
    "eventlet.greenthread": "threads",
    "queue": "queues",
    "asyncio.queues": "queues",
    "starlette.responses": "web.responses",
    "starlette.background": "web.responses",
    "sse_starlette.sse": "web.responses",
    "werkzeug.wrappers.response": "web.responses",
    "django.http.response": "web.responses",
    "quart.wrappers.response": "web.responses",
    "litestar.response.streaming": "web.responses",
    "falcon.response": "web.responses",
    "falcon.asgi.response": "web.responses",
    "sanic.response.types": "web.responses",
    "webob.response": "web.responses",
    "aiohttp.web_response": "web.responses",
    "fastapi.dependencies.utils": "web.fastapi",
    "fastapi.routing": "web.fastapi",
    "flask.app": "web.views",
    "quart.app": "web.views",
    "bottle": "web.views",
    "openai._base_client": "sdks.openai",
    "anthropic._base_client": "sdks.anthropic",
    "google.genai._api_client": "sdks.gemini",
    "langchain_core.language_models.chat_models": "frameworks.langchain",
    "langchain_core.language_models.llms": "frameworks.langchain",
    "langchain_core.retrievers": "frameworks.langchain",
    "langchain_core.runnables.base": "frameworks.langchain",
    "langchain_core.runnables.branch": "frameworks.langchain",
    "langchain_core.runnables.configurable": "frameworks.langchain",
    "langchain_core.runnables.fallbacks": "frameworks.langchain",
    "langchain_core.runnables.passthrough": "frameworks.langchain",
    "langchain_core.runnables.retry": "frameworks.langchain",
    "langchain_core.runnables.router": "frameworks.langchain",
    "langchain_core.tools.base": "frameworks.langchain",
    "langchain.agents.middleware.model_retry": "frameworks.langchain",
    "langchain.agents.middleware.tool_retry": "frameworks.langchain",
    "langgraph.pregel": "frameworks.langgraph",
    "agents": "frameworks.openai_agents",
    "langchain_mcp_adapters.tools": "frameworks.langchain_mcp",
    "autogen_agentchat.teams._group_chat._base_group_chat": "frameworks.autogen",
    "agent_framework.observability": "frameworks.agent_framework",
    "autogen_agentchat.agents._base_chat_agent": "frameworks.agent_streams",
    "strands.agent.agent": "frameworks.agent_streams",
    "strands.multiagent.graph": "frameworks.agent_streams",
    "strands.multiagent.swarm": "frameworks.agent_streams",
    "dspy.primitives.module": "frameworks.dspy",
    "minisweagent.agents.default": "frameworks.mini_swe_agent",
    "crewai": "frameworks.crewai",
    "llama_index.core.agent.workflow": "frameworks.llama_index",
    "pydantic_ai.agent": "frameworks.pydantic_ai",
    "smolagents.agents": "frameworks.smolagents",
    "tenacity": "frameworks.refusals",
    "agent_framework.exceptions": "frameworks.refusals",
    "dspy.utils.exceptions": "frameworks.refusals",
    "instructor.v2.core.errors": "frameworks.refusals",
    "smolagents.utils": "frameworks.refusals",
    "strands.types.exceptions": "frameworks.refusals",
    "claude_agent_sdk": "sdks.claude_agent",
    "openai.resources.responses.responses": "sdks.openai_websockets",
    "openai.resources.beta.responses.responses": "sdks.openai_websockets",
    "agents.models.openai_responses": "sdks.openai_websockets",
    "openai.resources.realtime.realtime": "sdks.realtime",
    "openai.resources.realtime.translations.translations": "sdks.realtime",
    "openai.resources.beta.realtime.realtime": "sdks.realtime",
    "openai.resources.live.live": "sdks.realtime",
    "openai.resources.live.forks": "sdks.realtime",
    "agents.realtime.openai_realtime": "sdks.realtime",
    "google.genai.live": "sdks.realtime",
    "google.genai.live_music": "sdks.realtime",
    "google.genai._interactions_websocket": "sdks.realtime",
    "baml_py": "sdks.gated",
    "tensorzero": "sdks.gated",
    "lmstudio.sync_api": "sdks.gated",
    "lmstudio.async_api": "sdks.gated",
    "oci.generative_ai_inference": "sdks.gated",
    "oci.generative_ai_agent_runtime": "sdks.gated",
    "openai_codex.client": "sdks.gated",
    "copilot._jsonrpc": "sdks.gated",
    "aws_sdk_bedrock_runtime.client": "sdks.smithy",
    "anthropic.lib.tools._beta_runner": "sdks.anthropic_runner",
    "openai": "version_check",
    "anthropic": "version_check",
    "google.genai": "version_check",
    "langchain_core.language_models": "version_check",
    "litellm": "sdks.litellm",
    "logfire._internal.integrations.llm_providers.llm_provider": "logfire",
}
# These also carry other traffic. They get light hooks, which import the engine at the first request for a model.
CLIENTS = (
    *("httpx", "httpx2", "requests.sessions", "aiohttp", "http.client", "urllib.request", "urllib3.connectionpool"),
    *("tornado.httpclient", "niquests.async_session", "aiosonic.client", "pycurl"),
    *("pyreqwest.request", "smithy_http.aio.crt"),
    *("curl_cffi.curl", "curl_cffi.aio", "curl_cffi.requests.session"),
    *("botocore.client", "botocore.auth", "aiobotocore.client", "grpc._channel", "grpc.aio._channel"),
    *("opentelemetry.trace", "opentelemetry.sdk.trace"),
    *(f"{package}.transports.{kind}" for package in ("lm15", "dspy._vendor.lm15") for kind in ("_sync", "_async")),
)
_ASYNC_CLIENTS = {
    *("httpx", "httpx2", "aiohttp", "tornado.httpclient", "niquests.async_session", "aiosonic.client"),
    *("curl_cffi.requests.session", "aiobotocore.client"),
}
_MODEL_SDKS = ("._base_client", "google.genai._api_client")
_PLUMBING = ("threads", "processes", "queues", "web.responses", "frameworks.refusals")
# Until one of these is imported, a process has nothing to count.
SIGNS_OF_USE = (
    *(name for name, ours in INTEGRATIONS.items() if ours not in _PLUMBING),
    "otel_tokens.engine",
)

patched: "dict[str, object]" = {}


def install() -> None:
    for name in INTEGRATIONS:
        imports.when_imported(name, _patch)
    watch_clients()


def watch_clients() -> None:
    for name in CLIENTS:
        imports.when_imported(name, _patch)
    imports.when_any_imported("_base_client", _patch)  # Every SDK that Stainless generates has one.


def load_for_event_loops() -> None:
    """Load now what a first request through an async client would, since a whole event loop would wait for that."""
    import sys
    from importlib import import_module

    for name in _ASYNC_CLIENTS & sys.modules.keys():
        import_module(f"{__name__}.clients").load_adapters(name)


def uninstall() -> None:
    from otel_tokens.integrations import clients
    from otel_tokens.runtime import patching

    imports.forget(_patch)
    patched.clear()
    patching.restore_all()
    clients.restore()


def _patch(module: "ModuleType") -> None:
    from importlib import import_module

    name, claim = module.__name__, object()
    if patched.setdefault(name, claim) is claim:
        try:
            import_module(f"{__name__}.{INTEGRATIONS.get(name, 'clients')}").patch(module)
            if name.endswith(_MODEL_SDKS):  # The app is importing now, and would be serving at its first call.
                import_module("otel_tokens.pricing").load_list()
        except Exception:
            from otel_tokens.runtime.guard import fault

            fault(f"patching {name}")


def check_bundled() -> None:
    """Refuse to promise a limit in a frozen app that lacks our patches."""
    from importlib.util import find_spec

    from otel_tokens.runtime.errors import ConfigurationError

    for name in {*INTEGRATIONS.values(), "clients", "http.httpx"}:
        try:
            is_there = bool(find_spec(f"{__name__}.{name}"))
        except ImportError:
            is_there = False
        if not is_there:
            raise ConfigurationError("this app was bundled without all of otel_tokens; include its whole package")
