"""Anthropic messages."""

from typing import Any

from otel_tokens.formats import gateways
from otel_tokens.formats.anthropic_usage import read_bill, read_usage
from otel_tokens.formats.mcp_names import qualified
from otel_tokens.formats.openai_options import read_options
from otel_tokens.formats.openai_usage import read_terms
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
    ASSISTANT,
    MEDIA,
    OUTPUT_SCHEMA,
    REASONING,
    SERVER,
    SYSTEM,
    TOOL_CALLS,
    TOOL_DEFINITIONS,
    TOOL_RESULTS,
    USER,
    Deferred,
    Format,
    Hosted,
    Json,
    Media,
    Part,
    Reply,
    Request,
    Sealed,
)

_ROLES = {"assistant": ASSISTANT, "system": SYSTEM}
_DELTA_FIELDS = {"text": "text", "thinking": "thinking", "partial_json": "arguments", "content": "content"}
_SMALLEST_THINKING_BUDGET = 1024


def read_request(body: Json) -> Request:
    get = body.get
    preamble = []
    if output_format := get("output_format") or mapping(get("output_config")).get("format"):
        preamble.append(Part(OUTPUT_SCHEMA, detail=mapping(mapping(output_format).get("schema"))))
    if system := get("system"):
        preamble += _content_parts(system, SYSTEM)
    thread = mapping(get("thread"))
    return Request(
        FORMAT,
        text(get("model")),
        sequence(get("messages")),
        sequence(get("tools")),
        preamble,
        body,
        get("stream") is True,
        count(get("max_tokens")),
        text(thread.get("previous_message_id")),
        stored=bool(thread),
        hidden_input=bool(get("mcp_servers") or get("container")),
        terms=read_terms(body),
    )


def tool_parts(tool: Any) -> list[Part]:
    get = mapping(tool).get
    if get("defer_loading"):
        return []
    kind = text(get("type"))
    if kind and kind != "custom":
        name = qualified(server, "*") if (server := text(get("mcp_server_name"))) else text(get("name")) or kind
        return [Part(TOOL_DEFINITIONS, "", name, "", Hosted(kind))]
    return [Part(TOOL_DEFINITIONS, text(get("description")), text(get("name")), "", mapping(get("input_schema")))]


def message_parts(message: Any) -> list[Part]:
    get = mapping(message).get
    return _content_parts(get("content"), _ROLES.get(text(get("role")), USER))


def _content_parts(content: Any, category: str, call_id: str = "") -> list[Part]:
    if isinstance(content, str):
        return [Part(category, content, "", call_id)]
    blocks = [content] if isinstance(content, dict) else mappings(content)
    return [part for block in blocks for part in _block_parts(block, category, call_id)]


def _block_parts(block: Json, category: str, call_id: str) -> list[Part]:
    get = block.get
    kind = text(get("type"))
    if kind == "text":
        return [Part(category, text(get("text")), "", call_id)]
    if kind.endswith("tool_use"):
        arguments = as_text(get("arguments") or get("input"))
        return [Part(TOOL_CALLS, arguments, _tool_name(block), text(get("id")))]
    if kind.endswith("tool_result"):
        return _content_parts(get("content") or "", TOOL_RESULTS, text(get("tool_use_id")))
    if kind == "thinking" and get("thinking"):
        return [Part(REASONING, text(get("thinking")))]
    if kind in ("thinking", "redacted_thinking"):
        return [Part(REASONING, detail=Sealed(len(text(get("data") or get("signature")))))]
    if kind in ("image", "document"):
        source = mapping(get("source"))
        if source.get("type") in ("text", "content"):
            return _content_parts(source.get("data") or source.get("content"), category, call_id)
        where = text(source.get("data") or source.get("url") or source.get("file_id"))
        return [Part(MEDIA, "", "", call_id, Media(kind, where))]
    if kind == "tool_reference":
        return [Part(TOOL_DEFINITIONS, tool=text(get("tool_name") or get("name")), detail=Deferred())]
    if kind == "compaction":
        return [Part(SERVER, text(get("content")))]
    if sealed := text(get("encrypted_content")):
        return [Part(category, text(get("title")), "", call_id, Sealed(len(sealed)))]
    if inner := get("tool_references") or get("tool") or get("content"):
        return _content_parts(inner, category, call_id)
    return [Part(category, as_text({key: block[key] for key in block if key != "cache_control"}), "", call_id)]


def _tool_name(use: Json) -> str:
    return qualified(text(use.get("server_name")), text(use.get("name")))


def read_reply(body: Json) -> Reply:
    get = body.get
    content, reason = mappings(get("content")), text(get("stop_reason"))
    reply = Reply(text(get("id")), text(get("model")), None, [reason] if reason else ())
    reply.output = [{"role": "assistant", "content": content}]
    uses = [block for block in content if text(block.get("type")).endswith("tool_use")]
    reply.called = [_tool_name(block) for block in uses]
    reply.server_work = any(block["type"] != "tool_use" for block in uses)
    reply.prompt_tokens = count(get("opening_input_tokens"))
    read_bill(reply, body, content)
    reply.final = not get("running_usage")
    reply.truncated = reason == "max_tokens"
    reply.error = error_code(get("error"))
    if diagnostics := get("diagnostics"):
        reply.cache_diagnosis = code(mapping(mapping(diagnostics).get("cache_miss_reason")).get("type"))
    return reply


def fold(body: Json, event: Json) -> None:
    kind, delta = event.get("type"), mapping(event.get("delta"))
    if kind == "content_block_delta":
        if content := body.get("content"):
            for source, target in _DELTA_FIELDS.items():
                extend(content[-1], target, delta.get(source))
    elif kind == "content_block_start":
        body.setdefault("content", []).append(mapping(event.get("content_block")))
    elif kind == "message_start":
        message = mapping(event.get("message"))
        body.update(message, content=mappings(message.get("content")), running_usage=True)
        body["opening_input_tokens"] = read_usage(mapping(message.get("usage"))).input_tokens
    elif kind == "message_delta":
        # The counts are running totals. Some compatible servers fill in zeros for the input, which says nothing.
        counts = {name: value for name, value in mapping(event.get("usage")).items() if value is not None}
        if not read_usage(counts).input_tokens:
            counts = {name: value for name, value in counts.items() if value}
        body["usage"] = mapping(body.get("usage")) | counts
        body["running_usage"] = "output_tokens" not in mapping(event.get("usage"))
        body["stop_reason"], body["stop_details"] = delta.get("stop_reason"), delta.get("stop_details")
    elif kind == "error":
        body["error"] = event.get("error") or event


def cap_output(body: Json, tokens: int) -> Json:
    changes: Json = {"max_tokens": tokens}
    thinking = mapping(body.get("thinking"))
    if count(thinking.get("budget_tokens")) >= tokens:  # The API wants the thinking budget below the cap.
        fits = tokens > _SMALLEST_THINKING_BUDGET
        changes["thinking"] = thinking | {"budget_tokens": tokens - 1} if fits else {"type": "disabled"}
    return changes


FORMAT: Format = Format(
    operation="chat",
    recognises=lambda body: "messages" in body and "max_tokens" in body,
    read_request=read_request,
    message_parts=message_parts,
    tool_parts=tool_parts,
    read_reply=read_reply,
    read_headers=gateways.read_headers,
    fold=fold,
    cap_output=cap_output,
    tool_call_markers=(b'tool_use"',),
    read_options=read_options,
    needs_every_event=lambda body: "thread" in body or "fallbacks" in body,
    trailer=b"event: message_stop",
)
