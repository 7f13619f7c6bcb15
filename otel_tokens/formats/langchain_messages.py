"""LangChain's own messages and usage, for a model whose wire format we never see."""

from typing import Any

from otel_tokens.formats import openai_common, openai_usage
from otel_tokens.formats.openai_options import read_options
from otel_tokens.formats.values import as_text, code, count, extend, mapping, mappings, sequence, text
from otel_tokens.model import (
    ASSISTANT,
    MEDIA,
    REASONING,
    TOOL_CALLS,
    TOOL_DEFINITIONS,
    TOOL_RESULTS,
    USER,
    Format,
    Json,
    Media,
    Part,
    Reply,
    Request,
    Sealed,
    Usage,
)

_ROLES = {"ai": ASSISTANT, "AIMessageChunk": ASSISTANT, **openai_common.ROLES}
_MEDIA_KINDS = {"image": "image", "audio": "audio", "video": "video", "file": "document", "document": "document"}
_CALL_BLOCKS = ("tool_call", "tool_use", "function_call", "tool_call_chunk")  # Repeated in `tool_calls`.
_REASON_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_CUT_SHORT = ("length", "max_tokens")
_MODALITIES = ("text", "image", "audio")


def plain(message: Any) -> Json:
    """What the model is sent of a message object, which leaves out its id and metadata."""
    get = vars(message).get
    return {
        "role": get("role") or get("type"),
        "content": get("content"),
        "name": get("name"),
        "tool_calls": get("tool_calls"),
        "tool_call_id": get("tool_call_id"),
    }


def read_request(body: Json) -> Request:
    get = body.get
    return Request(
        FORMAT,
        text(get("model")),
        sequence(get("messages")),
        sequence(get("tools")),
        openai_common.schema_parts(get("response_format")),
        body,
        get("stream") is True,
        count(get("max_tokens")),
    )


def tool_parts(tool: Any) -> list[Part]:
    """Each provider's package binds tools in that provider's shape."""
    tool = mapping(tool)
    if declared := mappings(tool.get("function_declarations")):
        return [part for each in declared for part in tool_parts(each)]
    tool = mapping(tool.get("toolSpec")) or tool
    if schema := mapping(tool.get("input_schema") or tool.get("inputSchema")):
        schema = mapping(schema.get("json")) or schema
        return [Part(TOOL_DEFINITIONS, text(tool.get("description")), text(tool.get("name")), "", schema)]
    return openai_common.tool_parts(tool)


def message_parts(message: Any) -> list[Part]:
    get = mapping(message).get
    category = _ROLES.get(text(get("role")), USER)
    tool, call_id = (text(get("name")), text(get("tool_call_id"))) if category == TOOL_RESULTS else ("", "")
    content, calls = get("content"), mappings(get("tool_calls"))
    parts = []
    for block in sequence(content) or ([content] if content else []):
        if not (calls and mapping(block).get("type") in _CALL_BLOCKS):
            parts += _block_parts(block, category, tool, call_id)
    parts += [
        Part(TOOL_CALLS, as_text(call.get("args")), text(call.get("name")), text(call.get("id"))) for call in calls
    ]
    return parts or [Part(category, "", tool, call_id)]


def _block_parts(block: Any, category: str, tool: str, call_id: str) -> list[Part]:
    get = mapping(block).get
    kind = text(get("type"))
    if kind in _MEDIA_KINDS and not get("file"):
        holder = mapping(get("source")) or block
        source = next((found for key in ("base64", "data", "url", "file_id") if (found := text(holder.get(key)))), "")
        return [Part(MEDIA, "", tool, call_id, Media(_MEDIA_KINDS[kind], source))]
    if kind in ("reasoning", "reasoning_content"):
        return [Part(REASONING, text(get(kind)) or text(mapping(get(kind)).get("text")))]
    if kind == "redacted_thinking":
        return [Part(REASONING, detail=Sealed(len(text(get("data")))))]
    return openai_common.content_parts([block], category, tool, call_id)


def read_reply(body: Json) -> Reply:
    """`body` has `messages`, their `metadata`, and `usage`: a list of `usage_metadata`, which add up."""
    metadata, output = mapping(body.get("metadata")), mappings(body.get("messages"))
    reason = next((found for key in _REASON_KEYS if (found := code(metadata.get(key)))), "")
    reply = Reply(
        text(metadata.get("id")),
        text(metadata.get("model_name") or metadata.get("model")),
        _total(mappings(body.get("usage"))) or _raw_usage(metadata),
        [reason] if reason else (),
        output,
        [text(call.get("name")) for message in output for call in mappings(message.get("tool_calls"))],
    )
    reply.tier = code(metadata.get("service_tier"))
    reply.truncated = reason.lower() in _CUT_SHORT
    return reply


def _total(counts: list[Json]) -> Usage | None:
    total = Usage()
    for each in counts:
        total.add(_read_usage(each))
    return total if total.total_tokens else None


def _read_usage(counts: Json) -> Usage:
    given, made = mapping(counts.get("input_token_details")), mapping(counts.get("output_token_details"))
    hour = count(given.get("ephemeral_1h_input_tokens"))
    usage = Usage(
        count(counts.get("input_tokens")),
        count(counts.get("output_tokens")),
        _detail(given, "cache_read"),
        # Where the lifetimes are known, LangChain moves the count to them and zeroes the usual key.
        max(_detail(given, "cache_creation"), hour + count(given.get("ephemeral_5m_input_tokens"))),
        _detail(made, "reasoning"),
    )
    if hour:
        usage.details["cache_write_1h_tokens"] = hour
    for side, details in (("input", given), ("output", made)):
        usage.details |= {f"{side}_{kind}_tokens": n for kind in _MODALITIES if (n := count(details.get(kind)))}
    cached = usage.cache_read_tokens + usage.cache_write_tokens
    if cached > usage.input_tokens > 0:  # Some packages pass on an input count that leaves the cache out.
        usage.input_tokens += cached
    on_top = count(counts.get("total_tokens")) - usage.total_tokens
    if on_top > 0 and on_top == cached:
        usage.input_tokens += cached
    elif on_top > 0 and on_top == usage.reasoning_tokens:
        usage.output_tokens += on_top
    return usage


def _detail(details: Json, name: str) -> int:
    """A service tier can prefix the name, as in `priority_cache_read`."""
    return max((count(value) for key, value in details.items() if text(key).endswith(name)), default=0)


def _raw_usage(metadata: Json) -> Usage | None:
    """Older models have no `usage_metadata`; they pass on the provider's own counts."""
    return openai_usage.read_usage(metadata.get("token_usage") or metadata.get("usage"))


def _ollama_usage(metadata: Json) -> Json | None:
    if "eval_count" not in metadata:
        return None
    return {"input_tokens": metadata.get("prompt_eval_count"), "output_tokens": metadata["eval_count"]}


def read_result(result: Any) -> Json:
    """A ChatResult, or an LLMResult with its list for each prompt, as a body for `read_reply`."""
    body: Json = {"messages": [], "metadata": dict(mapping(getattr(result, "llm_output", None)))}
    for entry in getattr(result, "generations", ()):
        counts = None
        for generation in entry if isinstance(entry, list) else [entry]:
            body["messages"].append({"role": "assistant"})
            event = answer(generation)
            counts = event.pop("usage") or counts
            fold(body, event)
        # The choices of one chat request each repeat its usage.
        if counts and (isinstance(entry, list) or counts not in body.get("usage", ())):
            body.setdefault("usage", []).append(counts)
    return body


def answer(generation: Any) -> Json:
    """A generation or a streamed chunk of one, as an event for `fold`."""
    message = getattr(generation, "message", None)
    get = vars(message).get if message is not None else {"content": generation.text}.get
    metadata = {**mapping(generation.generation_info), **mapping(get("response_metadata"))}
    return {
        "content": get("content"),
        "calls": get("tool_call_chunks") or get("tool_calls"),
        "usage": get("usage_metadata") or metadata.get("usage_metadata") or _ollama_usage(metadata),
        "metadata": metadata,
    }


def protocol_answer(event: Any) -> Json:
    """The same for an event of the v3 stream."""
    get = mapping(event).get
    delta, finished = mapping(get("delta")), mapping(get("content")) if get("event") == "content-block-finish" else {}
    return {
        "content": delta.get("text") or delta.get("reasoning"),
        "calls": [finished] if finished.get("type") == "tool_call" else None,
        "usage": get("usage"),
        "metadata": {**mapping(get("metadata")), **{key: event[key] for key in ("id", "finish_reason") if get(key)}},
    }


def fold(body: Json, event: Json) -> None:
    message = body.setdefault("messages", [{"role": "assistant"}])[-1]
    content = event.get("content")
    for block in sequence(content) or [content]:
        get = mapping(block).get
        extend(message, "content", text(block) or get("text") or get("reasoning") or get("thinking"))
    for piece in mappings(event.get("calls")):
        calls = message.setdefault("tool_calls", [])
        index = piece.get("index")
        call = next((call for call in calls if index is not None and call["index"] == index), None)
        if call is None:
            calls.append(call := {"index": index})
        call["id"], call["name"] = call.get("id") or piece.get("id"), call.get("name") or piece.get("name")
        extend(call, "args", as_text(piece.get("args")))
    if usage := event.get("usage"):
        body.setdefault("usage", []).append(usage)
    body.setdefault("metadata", {}).update(item for item in mapping(event.get("metadata")).items() if item[1])


def cap_output(body: Json, tokens: int) -> Json:
    return {"max_tokens": max(1, tokens)}


FORMAT: Format = Format(
    operation="chat",
    recognises=lambda body: False,  # It is never on a wire.
    read_request=read_request,
    message_parts=message_parts,
    tool_parts=tool_parts,
    read_reply=read_reply,
    fold=fold,
    cap_output=cap_output,
    read_options=read_options,
)
