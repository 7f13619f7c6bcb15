"""SDKs that call a model from native code, from another program or in a format of their own. Each call is uncounted."""

from types import ModuleType
from typing import Any

from otel_tokens.calls.uncounted import Local
from otel_tokens.formats.values import mapping
from otel_tokens.integrations.uncounted import Describe, gate, gate_async
from otel_tokens.runtime.patching import Wrapper, wrap


def _json_rpc(name: str, billed: str) -> Describe:
    """One method carries all that the SDK asks of its program. These are the requests that set a model to work."""
    methods = frozenset(billed.split())

    def describe(method: str = "", params: Any = None, *_: Any, **__: Any) -> str | None:
        is_pause = method.endswith("goal/set") and mapping(params).get("status", "active") != "active"
        return name if method in methods and not is_pause else None

    return describe


_BAML, _TENSORZERO, _OCI = "BAML functions", "TensorZero calls", "OCI Generative AI calls"
_LM_STUDIO = Local("LM Studio calls")
_CODEX = _json_rpc("Codex turns", "turn/start turn/steer review/start thread/compact/start thread/goal/set")
_COPILOT = _json_rpc(
    "GitHub Copilot turns",
    "session.send session.sendAndWait session.sendMessages session.fleet.start session.history.compact "
    "session.history.summarizeForHandoff session.tasks.startAgent session.tasks.sendMessage session.ui.ephemeralQuery "
    "session.workflow.run",
)
_TENSORZERO_METHODS = (
    "inference experimental_run_evaluation experimental_launch_optimization experimental_launch_optimization_workflow"
)
# By module: a class, its methods and their gate. A release may lack all of those methods but the first.
# A native method's future runs whether or not it is awaited, so that method has a plain gate.
_GATES: dict[str, list[tuple[str, str, Wrapper]]] = {
    "baml_py": [("BamlRuntime", "call_function call_function_sync stream_function stream_function_sync", gate(_BAML))],
    "tensorzero": [
        ("TensorZeroGateway", _TENSORZERO_METHODS, gate(_TENSORZERO)),
        ("AsyncTensorZeroGateway", _TENSORZERO_METHODS, gate(_TENSORZERO)),
    ],
    "lmstudio.sync_api": [
        ("PredictionStream", "start", gate(_LM_STUDIO)),
        ("_SyncSessionEmbedding", "_embed_text", gate(_LM_STUDIO)),
    ],
    "lmstudio.async_api": [
        ("AsyncPredictionStream", "start", gate_async(_LM_STUDIO)),
        ("_AsyncSessionEmbedding", "_embed_text", gate_async(_LM_STUDIO)),
    ],
    "oci.generative_ai_inference": [
        (
            "GenerativeAiInferenceClient",
            "generate_text chat embed_text rerank_text summarize_text apply_guardrails",
            gate(_OCI),
        )
    ],
    "oci.generative_ai_agent_runtime": [("GenerativeAiAgentRuntimeClient", "chat", gate(_OCI))],
    "openai_codex.client": [("CodexClient", "request", gate(_CODEX))],
    "copilot._jsonrpc": [("JsonRpcClient", "request", gate_async(_COPILOT))],
}


def patch(module: ModuleType) -> None:
    for kind, methods, wrapper in _GATES[module.__name__]:
        for number, method in enumerate(methods.split()):
            wrap(module, f"{kind}.{method}", wrapper, optional=number > 0)
