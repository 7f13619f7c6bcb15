"""Realtime sessions of OpenAI and Google. They are not counted, and a spent budget refuses to open one."""

from types import ModuleType

from otel_tokens.integrations.uncounted import gate, gate_async
from otel_tokens.runtime.patching import wrap

_OPENAI = "OpenAI realtime and live sessions"
_GOOGLE = "Gemini live sessions"
_GOOGLE_CONNECTORS = {
    "google.genai.live": "AsyncLive.connect",
    "google.genai.live_music": "AsyncLiveMusic.connect",
    "google.genai._interactions_websocket": "ws_connect",
}


def patch(module: ModuleType) -> None:
    if connector := _GOOGLE_CONNECTORS.get(module.__name__):
        wrap(module, connector, gate(_GOOGLE))
    elif module.__name__.startswith("agents."):
        wrap(module, "OpenAIRealtimeWebSocketModel.connect", gate_async(_OPENAI))
    else:
        for name in [name for name in vars(module) if name.endswith("ConnectionManager")]:
            is_async = name.startswith("Async")
            for method in ("__aenter__" if is_async else "__enter__", "enter"):
                wrap(module, f"{name}.{method}", gate_async(_OPENAI) if is_async else gate(_OPENAI))
