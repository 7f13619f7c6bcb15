"""OpenAI Responses, and their compaction."""

from dataclasses import replace
from typing import Any

from msgspec import structs

from otel_tokens.formats import gateways
from otel_tokens.formats.mcp_names import qualified
from otel_tokens.formats.openai_common import (
    ROLES,
    STREAM_TRAILER,
    content_parts,
    joined_text,
    schema_parts,
    tool_parts,
)
from otel_tokens.formats.openai_hosted_tools import read_hosted_tools
from otel_tokens.formats.openai_options import read_options
from otel_tokens.formats.openai_usage import read_bill, read_terms
from otel_tokens.formats.values import (
    as_text,
    code,
    count,
    error_code,
    extend,
    mapping,
    mappings,
    sequence,
    text,
)
from otel_tokens.model import (
    MEDIA,
    REASONING,
    SERVER,
    SYSTEM,
    TOOL_CALLS,
    TOOL_RESULTS,
    USER,
    Format,
    Json,
    Media,
    Part,
    Reply,
    Request,
    Sealed,
)

_SMALLEST_CAP = 16  # The API refuses less.
_ARGUMENT_KEYS = ("arguments", "input", "action", "actions", "operation", "code", "queries")
_RUN_BY_SERVER = frozenset(
    ("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call", "mcp_call", "compaction")
)
_INCOMPLETE = {"max_output_tokens": "length"}


def read_request(body: Json) -> Request:
    get = body.get
    given, conversation = get("input"), get("conversation")
    preamble = schema_parts(mapping(body["text"]).get("format")) if "text" in body else []
    if instructions := text(get("instructions")):
        preamble.append(Part(SYSTEM, instructions))
    return Request(
        FORMAT,
        text(get("model")),
        [{"role": "user", "content": given}] if isinstance(given, str) else sequence(given),
        sequence(get("tools")),
        preamble,
        body,
        get("stream") is True,
        count(get("max_output_tokens")),
        text(get("previous_response_id")),
        text(conversation) or text(mapping(conversation).get("id")),
        stored=get("store") is not False,
        hidden_input=bool(get("prompt")),
        terms=read_terms(body),
    )


def message_parts(message: Any) -> list[Part]:
    item = mapping(message)
    kind, call_id = text(item.get("type")), text(item.get("call_id"))
    if "tools" in item:  # Tools that were loaded on the way.
        parts = [part for tool in mappings(item["tools"]) for part in tool_parts(tool | {"defer_loading": False})]
        return [structs.replace(part, tool=qualified(text(item.get("server_label")), part.tool)) for part in parts]
    if "role" in item:
        return content_parts(item.get("content"), ROLES.get(text(item["role"]), USER))
    if kind == "reasoning":
        if thought := joined_text(item.get("content")):
            return [Part(REASONING, thought)]
        return [Part(REASONING, call_id=text(item.get("id")), detail=Sealed(len(text(item.get("encrypted_content")))))]
    if kind.endswith("_output"):
        return content_parts(item.get("output") or "", TOOL_RESULTS, "", call_id or text(item.get("id")))
    if kind == "image_generation_call":
        return [Part(MEDIA, detail=Media("image", text(item.get("result") or item.get("id"))))]
    if kind.endswith("_call"):
        name, call_id = _tool_name(item), call_id or text(item.get("id"))
        arguments = next((item[key] for key in _ARGUMENT_KEYS if item.get(key)), "")
        result = item.get("output") or item.get("outputs") or item.get("results")
        call = Part(TOOL_CALLS, as_text(arguments), name, call_id)
        return [call, Part(TOOL_RESULTS, as_text(result), name, call_id)] if result else [call]
    # A compaction, or a reference to an item that the server holds.
    return [Part(SERVER, call_id=text(item.get("id")), detail=Sealed(len(text(item.get("encrypted_content")))))]


def _tool_name(call: Json) -> str:
    name = text(call.get("name")) or text(call.get("type")).removesuffix("_call")
    return qualified(text(call.get("server_label")), name)


def read_reply(body: Json) -> Reply:
    get = body.get
    output, status = mappings(get("output")), text(get("status"))
    reply = Reply(text(get("id")), text(get("model")), output=output, tier=text(get("service_tier")))
    read_bill(reply, get("usage"))
    calls = []
    for item in output:
        kind = text(item.get("type"))
        if kind.endswith("_call"):
            calls.append(item)
        if kind in _RUN_BY_SERVER or item.get("execution") == "server":
            reply.server_work = True
    reply.called = [_tool_name(call) for call in calls]
    if reply.usage and (calls or get("tool_usage")):
        read_hosted_tools(reply, reply.usage, body, calls)
    if status in ("queued", "in_progress"):
        reply.final = False
        reply.pending = status == "queued" or bool(get("background"))
    elif status == "incomplete":
        reason = code(mapping(get("incomplete_details")).get("reason")) or status
        reply.finish_reasons = [_INCOMPLETE.get(reason, reason)]
        reply.truncated = reason == "max_output_tokens"
    elif status in ("failed", "cancelled"):
        reply.finish_reasons = ["error" if status == "failed" else "interrupted"]
    elif status or reply.usage:
        asks_app = bool(output) and "call_id" in output[-1]
        reply.finish_reasons = ["tool_calls" if asks_app else "stop"]
    reply.error = error_code(get("error"))
    if reply.cost is None and "provider_metadata" in body:
        reply.cost = gateways.metadata_cost(body)
    reply.cache_diagnosis = code(mapping(get("prompt_cache_diagnostics")).get("reason"))
    return reply


def fold(body: Json, event: Json) -> None:
    kind = text(event.get("type"))
    if response := mapping(event.get("response")):
        body.update(response, output=mappings(response.get("output")) or body.get("output", []))
    elif kind == "error" or event.get("error"):
        body["error"] = event.get("error") or event
    elif kind.endswith(".delta") and "audio.delta" not in kind:
        # Kept only to size a reply that breaks off.
        output = body.setdefault("output", [])
        if not output:
            output.append({"role": "assistant"})
        extend(output[-1], "content", event.get("delta"))


def cap_output(body: Json, tokens: int) -> Json:
    return {"max_output_tokens": max(_SMALLEST_CAP, tokens)}


FORMAT: Format = Format(
    operation="chat",
    recognises=lambda body: (
        ("model" in body and ("input" in body or "previous_response_id" in body)) or "id" in mapping(body.get("prompt"))
    ),
    read_request=read_request,
    message_parts=message_parts,
    tool_parts=tool_parts,
    read_reply=read_reply,
    read_headers=gateways.read_headers,
    fold=fold,
    cap_output=cap_output,
    read_options=lambda body: read_options(body, api_type="responses"),
    trailer=STREAM_TRAILER,
)
COMPACTION = replace(FORMAT, cap_output=lambda body, tokens: {})
