"""LiteLLM. It reaches OpenAI's chat API through the openai SDK, and most else through an HTTP client of its own."""

import json
import re
import sys
import weakref
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from otel_tokens import engine as engines
from otel_tokens.admission import admit_uncounted, admit_uncounted_async
from otel_tokens.budgets.errors import BudgetExceeded
from otel_tokens.call import Call
from otel_tokens.formats import anthropic_messages, openai_chat, openai_completions, openai_embeddings, openai_responses
from otel_tokens.formats.body import BodyReader, parse_object
from otel_tokens.guard import fault, warn_once
from otel_tokens.integrations import gemini, uncounted
from otel_tokens.integrations.endpoints import endpoint_at
from otel_tokens.integrations.patching import wrap
from otel_tokens.integrations.tap import observe
from otel_tokens.model import Format, Json, Reply

_ROUTES: dict[str, Format] = {  # By the end of the path.
    "/chat/completions": openai_chat,
    "/completions": openai_completions,
    "/responses": openai_responses,
    "/embeddings": openai_embeddings,
    "/v1/messages": anthropic_messages,
    **{f":{action}": wire_format for action, wire_format in gemini.ROUTES.items()},
}
# The same client carries logs, files and log-ins. A model call is known by its kind, or else by its path.
_BILLED_KINDS = re.compile(
    r"completion|embedding|responses$|messages$|generate_content|image_|video_(gen|remix|edit|ext)|rerank|speech"
    r"|transcription|ocr|create_batch"
)
_BILLED_PATHS = re.compile(
    r"/(converse(-stream)?|invoke(-with-response-stream)?|invocations(-response-stream)?|chat|generate|embed|rerank"
    r"|predictions)$|:(predict|rawPredict|streamRawPredict)$"
)
_MAX_CAUSES = 10

# By the logging object, the one thing that a request and the stream that the app reads have in common.
_capped_streams: weakref.WeakKeyDictionary[Any, tuple[Call, weakref.ref[Any]]] = weakref.WeakKeyDictionary()


def patch(module: ModuleType) -> None:
    wrap(module, "llms.custom_httpx.http_handler.HTTPHandler.post", _post)
    wrap(module, "llms.custom_httpx.http_handler.AsyncHTTPHandler.post", _post_async)
    module.exception_type  # noqa: B018  # LiteLLM imports it on first use.
    for holder in ("", "main.", "litellm_core_utils.streaming_handler."):
        wrap(module, f"{holder}exception_type", _keep_refusal)
    stream = module.litellm_core_utils.streaming_handler.CustomStreamWrapper
    wrap(stream, "_handle_stream_fallback_error", _raise_refusal, optional=True)
    wrap(stream, "__next__", _next)
    wrap(stream, "__anext__", _next_async)
    if native := sys.modules.get("litellm.rust_bridge.runtime"):
        wrap(native, "_attempt_native", uncounted.gate(_describe_native))
        wrap(native, "_aattempt_native", uncounted.gate_async(_describe_native))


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


def _read(url: Any, data: Any = None, *_: Any, **options: Any) -> Call | str | None:
    """The call, the name of a billed route that cannot be counted, or None for anything else."""
    engine = engines.active
    if engine is None:
        return None
    parts = urlsplit(str(url))
    ending = next((ending for ending in _ROUTES if parts.path.endswith(ending)), None)
    body = options.get("json") or data if ending else None
    if isinstance(body, str | bytes):
        body = parse_object(body)
    if not (ending and body and isinstance(body, dict)):
        kind = str(getattr(options.get("logging_obj"), "call_type", ""))
        is_billed = ending or _BILLED_PATHS.search(parts.path) or _BILLED_KINDS.search(kind)
        return f"LiteLLM calls to {parts.hostname} in that provider's own format" if is_billed else None
    request = _ROUTES[ending].read_request(body)
    provider = "anthropic" if request.format is anthropic_messages else "openai"
    if ending.startswith(":"):
        provider = "gcp.vertex_ai" if "/publishers/" in parts.path else "gcp.gemini"
        request.model = parts.path.removesuffix(ending).rpartition("/")[2]
        request.stream = ending == ":streamGenerateContent"
    return Call(engine, request, endpoint_at(str(url).partition("?")[0], provider))


def _begin(args: Any, kwargs: Any) -> Call | str | None:
    try:
        found = _read(*args, **kwargs)
    except Exception:
        fault("reading a LiteLLM request")
        return None
    if isinstance(found, str):
        uncounted.report(found)
    return found


def _post(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    call = _begin(args, kwargs)
    if not isinstance(call, Call):
        if call and engines.active:
            admit_uncounted(engines.active)
        return wrapped(*args, **kwargs)
    call.admit()
    with call:
        response = wrapped(*args, **_capped(call, kwargs))
    _watch(call, response, kwargs.get("logging_obj"))
    call.raise_if_cut_short(response)
    return response


async def _post_async(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    call = _begin(args, kwargs)
    if not isinstance(call, Call):
        if call and engines.active:
            await admit_uncounted_async(engines.active)
        return await wrapped(*args, **kwargs)
    await call.admit_async()
    with call:
        response = await wrapped(*args, **_capped(call, kwargs))
    _watch(call, response, kwargs.get("logging_obj"))
    await call.settled()
    call.raise_if_cut_short(response)
    return response


def _capped(call: Call, options: Json) -> Json:
    if not call.capped_fields:
        return options
    body = call.request.body | call.capped_fields
    is_signed = "AWS4-HMAC" in str(options.get("headers"))
    if options.get("json"):
        return options | {"json": body}
    if options.get("data") and not is_signed:
        return options | {"data": json.dumps(body)}
    warn_once(f"a strict budget cannot cap LiteLLM's requests to {call.endpoint.host}.")
    call.capped_fields.clear()
    return options


def _watch(call: Call, response: Any, logging_obj: Any) -> None:
    request = call.request
    try:
        needs_content = call.engine.emitter.captures_content or request.body.get("n", 1) != 1
        reader = BodyReader(request.format, request.stream, needs_content)
        reply = observe(response, reader, call.finish, call.note_first_chunk if request.stream else None)
        if reply is None and call.capped_fields and logging_obj:
            _capped_streams[logging_obj] = call, weakref.ref(response)
    except Exception:
        fault("reading a response")
        reply = Reply()
    if reply:
        call.finish(reply)


def _next(wrapped: Any, stream: Any, args: Any, kwargs: Any) -> Any:
    """LiteLLM stops reading at the last event, so only its own stream can say that a cap cut the reply short."""
    try:
        return wrapped()
    except StopIteration:
        if capped := _capped_stream(stream):
            if response := capped[1]():
                response.close()
            capped[0].raise_if_cut_short(stream)
        raise


async def _next_async(wrapped: Any, stream: Any, args: Any, kwargs: Any) -> Any:
    try:
        return await wrapped()
    except StopAsyncIteration:
        if capped := _capped_stream(stream):
            if (response := capped[1]()) and hasattr(response.stream, "aclose"):
                await response.aclose()
            capped[0].raise_if_cut_short(stream)
        raise


def _capped_stream(stream: Any) -> tuple[Call, weakref.ref[Any]] | None:
    logging_obj = getattr(stream, "logging_obj", None)
    return _capped_streams.pop(logging_obj, None) if _capped_streams and logging_obj else None
