"""LiteLLM. The openai SDK's hook and the HTTP hooks count its calls; this keeps a refusal a refusal on the way out."""

import re
import sys
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from otel_tokens.budgets.errors import BudgetExceeded
from otel_tokens.calls import routes
from otel_tokens.integrations.uncounted import gate, gate_async
from otel_tokens.runtime.patching import wrap

# Its HTTP client also carries logs, files and log-ins.
_BILLED_KINDS = re.compile(
    r"completion|embedding|responses$|messages$|generate_content|image_|video_(gen|remix|edit|ext)|rerank|speech"
    r"|transcription|ocr|create_batch"
)
_BILLED_PATHS = re.compile(
    r"/(invocations(-response-stream)?|chat|generate|embed|rerank|predictions)$|:(predict|rawPredict|streamRawPredict)$"
)
_MAX_CAUSES = 10


def patch(module: ModuleType) -> None:
    wrap(module, "llms.custom_httpx.http_handler.HTTPHandler.post", gate(_describe_post))
    wrap(module, "llms.custom_httpx.http_handler.AsyncHTTPHandler.post", gate_async(_describe_post))
    map_error = module.exception_type  # LiteLLM imports it on first use, and each of its APIs has the name too.
    for name, holder in list(sys.modules.items()):
        if name.partition(".")[0] == "litellm" and getattr(holder, "__dict__", {}).get("exception_type") is map_error:
            wrap(holder, "exception_type", _keep_refusal)
    stream = module.litellm_core_utils.streaming_handler.CustomStreamWrapper
    wrap(stream, "_handle_stream_fallback_error", _raise_refusal, optional=True)
    if native := sys.modules.get("litellm.rust_bridge.runtime"):
        wrap(native, "_attempt_native", gate(_describe_native))
        wrap(native, "_aattempt_native", gate_async(_describe_native))


def _describe_post(url: Any, *_: Any, **options: Any) -> str | None:
    """Name a model call in a format that the HTTP hook will not know."""
    parts, kind = urlsplit(str(url)), str(getattr(options.get("logging_obj"), "call_type", ""))
    if (match := routes.find("POST", parts.path)) and match.route.format:
        return None
    is_billed = _BILLED_PATHS.search(parts.path) or _BILLED_KINDS.search(kind)
    return f"LiteLLM calls to {parts.hostname} in that provider's own format" if is_billed else None


def _describe_native(context: Any, *_: Any, **__: Any) -> str | None:
    route = context.route.value
    return None if route.startswith("token") else f"LiteLLM's {route} route, which runs in native code"


def _keep_refusal(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """LiteLLM would turn a refusal into a server error, for which its router takes a deployment out of use."""
    error = args[1] if len(args) > 1 else kwargs.get("original_exception")
    for depth in range(_MAX_CAUSES):
        if not isinstance(error, BaseException) or (depth and not _caught_by_provider_code(error)):
            break
        if isinstance(error, BudgetExceeded):
            if error.reason != "store_unavailable":
                vars(error)["num_retries"] = 0  # The router obeys this, and would otherwise wait and ask again.
            return error
        error = error.__context__
    return wrapped(*args, **kwargs)


def _raise_refusal(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    if args and isinstance(args[0], BudgetExceeded):
        raise args[0]
    return wrapped(*args, **kwargs)


def _caught_by_provider_code(error: BaseException) -> bool:
    """Otherwise it is an earlier error, which the app was handling when it made this call."""
    traceback = error.__traceback__
    return bool(traceback and traceback.tb_frame.f_globals.get("__name__", "").startswith("litellm.llms."))
