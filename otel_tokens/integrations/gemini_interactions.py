"""Interactions and decisions in google-genai, which go through a generated client of their own."""

import json
from functools import partial
from types import ModuleType
from typing import Any

from otel_tokens import engine as engines
from otel_tokens.call import Call
from otel_tokens.formats import gemini_interactions
from otel_tokens.formats.body import BodyReader, parse_object
from otel_tokens.guard import fault
from otel_tokens.integrations import background, uncounted
from otel_tokens.integrations.endpoints import endpoint_at
from otel_tokens.integrations.patching import wrap
from otel_tokens.integrations.tap import observe
from otel_tokens.model import Reply

_uncounted_route = uncounted.by_path(
    {"Gemini agent triggers": ".*/triggers(?:/{id}/executions)?", "Gemini custom voices": ".*/voices"}
)


class APIStatusError(Exception):
    """Names a failure on the span. The SDK raises its own error only after our hook has returned."""


def patch(module: ModuleType) -> None:
    wrap(module, "BaseSDK.do_request", _request)
    wrap(module, "AsyncBaseSDK.do_request_async", _request_async)
    wrap(module, "BaseSDK.do_request", uncounted.gate(_describe), optional=True)
    wrap(module, "AsyncBaseSDK.do_request_async", uncounted.gate_async(_describe), optional=True)


def _describe(*_: Any, request: Any, **__: Any) -> str | None:
    return _uncounted_route(request.url.path) if request.method == "POST" else None


def _begin(kwargs: Any) -> Call | None:
    try:
        sent, engine = kwargs["request"], engines.active
        if not (engine and sent.method == "POST" and sent.url.path.endswith(("/interactions", "/decisions"))):
            return None
        is_vertex = "/projects/" in sent.url.path or "aiplatform" in sent.url.host
        endpoint = endpoint_at(str(sent.url), "gcp.vertex_ai" if is_vertex else "gcp.gemini")
        return Call(engine, gemini_interactions.read_request(parse_object(sent.content)), endpoint)
    except Exception:
        fault("reading a request")
        return None


def _request(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    call = _begin(kwargs)
    if call is None:
        return _polled(wrapped(*args, **kwargs))
    call.admit()
    with call:
        response = wrapped(*args, **_capped(call, kwargs))
    return _received(call, response)


async def _request_async(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    call = _begin(kwargs)
    if call is None:
        return _polled(await wrapped(*args, **kwargs))
    await call.admit_async()
    with call:
        response = await wrapped(*args, **_capped(call, kwargs))
    _received(call, response)
    await call.settled()
    return response


def _capped(call: Call, kwargs: Any) -> Any:
    if not call.capped_fields:
        return kwargs
    sent, content = kwargs["request"], json.dumps(call.request.body | call.capped_fields)
    headers = [header for header in sent.headers.multi_items() if header[0] != "content-length"]
    capped = type(sent)(sent.method, sent.url, headers=headers, content=content, extensions=sent.extensions)
    return kwargs | {"request": capped}


def _received(call: Call, response: Any) -> Any:
    if response.status_code >= 300:
        call.finish(None, APIStatusError())
        return response
    streamed = call.request.stream
    reader = BodyReader(gemini_interactions, streamed, True)  # The last event does not repeat the steps.
    if reply := observe(response, reader, partial(_finish, call), call.note_first_chunk if streamed else None):
        _finish(call, reply, None)
        call.raise_if_cut_short(parse_object(response.content) if reply.truncated else None)
    return response


def _finish(call: Call, reply: Reply, error: BaseException | None) -> None:
    reply.pending = bool(call.request.body.get("background") and reply.id and not reply.final)
    call.finish(reply, error)
    if reply.pending:
        background.expect(reply.id, call)


def _polled(response: Any) -> Any:
    try:
        if response.status_code < 300:
            background.read_poll(response.url.path.partition("/interactions/")[2].partition("/")[0], response)
    except Exception:
        fault("reading a response")
    return response
