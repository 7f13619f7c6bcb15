"""Amazon Bedrock's Converse, which is also the format of the Nova models under InvokeModel.

boto3 takes and gives the same fields as the wire has, but with bytes in place of base64.
"""

from base64 import b64encode
from collections import Counter
from collections.abc import Mapping
from typing import Any

from otel_tokens.formats import anthropic_messages, openai_options
from otel_tokens.formats.parsing import parse_object
from otel_tokens.formats.values import as_text, code, count, extend, mapping, mappings, sequence, text
from otel_tokens.model import (
    ASSISTANT,
    EMPTY,
    MEDIA,
    NO_TERMS,
    OUTPUT_SCHEMA,
    REASONING,
    SYSTEM,
    TOOL_CALLS,
    TOOL_DEFINITIONS,
    TOOL_RESULTS,
    USER,
    Format,
    Hosted,
    Json,
    Media,
    Part,
    Reply,
    Request,
    Sealed,
    Terms,
    Usage,
)

_MEDIA_KINDS = ("image", "document", "video", "audio")
_LIMITS = ("maxTokens", "max_new_tokens")  # Nova's own format takes either.
_OPTIONS = {"temperature": "temperature", "topP": "top_p", "topK": "top_k", "stopSequences": "stop"}
_MODEL_FIELDS = "additionalModelRequestFields"


def recognises(body: Json) -> bool:
    """Its content is a list of blocks that have no `type`."""
    messages = mappings(body.get("messages"))
    blocks = mappings(messages[0].get("content")) if messages and "role" in messages[0] else []
    return bool(blocks and "type" not in blocks[0]) or "promptVariables" in body


def read_request(body: Json) -> Request:
    get = body.get
    preamble = _content_parts(get("system"), SYSTEM)
    if text_format := mapping(get("outputConfig")).get("textFormat"):
        schema = mapping(mapping(mapping(text_format).get("structure")).get("jsonSchema"))
        preamble.insert(0, Part(OUTPUT_SCHEMA, detail=parse_object(text(schema.get("schema")))))
    limits = mapping(get("inferenceConfig"))
    return Request(
        format=FORMAT,
        model="",  # The path names it.
        messages=sequence(get("messages")),
        tools=sequence(mapping(get("toolConfig")).get("tools")),
        preamble=preamble,
        body=body,
        max_output=count(limits.get("maxTokens") or limits.get("max_new_tokens")),
        hidden_input="promptVariables" in body,
        terms=Terms(_tier(body)) if "serviceTier" in body or "performanceConfig" in body else NO_TERMS,
    )


def read_options(body: Json) -> Json:
    config = mapping(body.get("inferenceConfig"))
    options = {ours: config[theirs] for theirs, ours in _OPTIONS.items() if theirs in config}
    return openai_options.read_options(mapping(body.get(_MODEL_FIELDS)) | options)


def _tier(body: Json) -> str:
    if mapping(body.get("performanceConfig")).get("latency") == "optimized":
        return "optimized"
    return code(mapping(body.get("serviceTier")).get("type"))


def tool_parts(tool: Any) -> list[Part]:
    get = mapping(tool).get
    if spec := mapping(get("toolSpec")):
        schema = mapping(mapping(spec.get("inputSchema")).get("json"))
        return [Part(TOOL_DEFINITIONS, text(spec.get("description")), text(spec.get("name")), "", schema)]
    name = text(mapping(get("systemTool")).get("name"))
    return [Part(TOOL_DEFINITIONS, "", name, "", Hosted(name))] if name else []


def message_parts(message: Any) -> list[Part]:
    get = mapping(message).get
    return _content_parts(get("content"), ASSISTANT if get("role") == "assistant" else USER)


def _content_parts(blocks: Any, category: str, call_id: str = "") -> list[Part]:
    """A block has one field, whose name is its kind."""
    return [
        part
        for block in mappings(blocks)
        for kind, value in block.items()
        if value is not None and kind != "cachePoint"
        for part in _block_parts(kind, value, category, call_id)
    ]


def _block_parts(kind: str, value: Any, category: str, call_id: str) -> list[Part]:
    if kind == "text":
        return [Part(category, text(value) or text(mapping(value).get("text")), "", call_id)]
    get = mapping(value).get
    if kind == "toolUse":
        return [Part(TOOL_CALLS, as_text(get("input")), text(get("name")), text(get("toolUseId")))]
    if kind == "toolResult":
        call_id = text(get("toolUseId"))
        return _content_parts(get("content"), TOOL_RESULTS, call_id) or [Part(TOOL_RESULTS, "", "", call_id)]
    if kind == "reasoningContent":
        thought = mapping(get("reasoningText"))
        sealed = Sealed(len(_base64(get("redactedContent") or thought.get("signature"))))
        return [Part(REASONING, said) if (said := text(thought.get("text"))) else Part(REASONING, detail=sealed)]
    if kind in _MEDIA_KINDS:
        source = mapping(get("source"))
        if "text" in source or "content" in source:
            return _content_parts(source.get("content") or [source], category, call_id)
        where = _base64(source.get("bytes")) or text(mapping(source.get("s3Location")).get("uri"))
        return [Part(MEDIA, "", "", call_id, Media(kind, where))]
    if kind in ("guardContent", "citationsContent"):
        return _content_parts(get("content") or [value], category, call_id)
    return [Part(category, as_text(value), "", call_id)]


def _base64(blob: Any) -> str:
    return b64encode(blob).decode() if isinstance(blob, bytes | bytearray) else text(blob)


def read_usage(counts: Json) -> Usage | None:
    """Bedrock leaves the cache's tokens out of the input, and has several names for each count."""
    get = counts.get
    read = count(get("cacheReadInputTokens") or get("cacheReadInputTokenCount"))
    written = count(get("cacheWriteInputTokens") or get("cacheWriteInputTokenCount"))
    sent = count(get("inputTokens") or get("inputTokenCount")) + read + written
    usage = Usage(sent, count(get("outputTokens") or get("outputTokenCount")), read, written)
    details = mappings(get("cacheDetails"))
    if for_an_hour := sum(count(each.get("inputTokens")) for each in details if each.get("ttl") == "1h"):
        usage.details["cache_write_1h_tokens"] = for_an_hour
    return usage if usage.total_tokens else None


def read_reply(body: Json) -> Reply:
    get = body.get
    message, reason = mapping(mapping(get("output")).get("message")), text(get("stopReason"))
    uses = [mapping(block["toolUse"]) for block in mappings(message.get("content")) if "toolUse" in block]
    hosted = [code(use.get("name")) or "system_tool" for use in uses if use.get("type") == "server_tool_use"]
    is_guarded = reason == "guardrail_intervened" or "guardrail" in mapping(get("trace"))
    return Reply(
        model=text(mapping(mapping(get("trace")).get("promptRouter")).get("invokedModelId")),
        usage=read_usage(mapping(get("usage"))),
        finish_reasons=[reason] if reason else (),
        output=[message],
        called=[text(use.get("name")) for use in uses],
        truncated=reason == "max_tokens",
        error=code(get("exception")),
        tier=_tier(body),
        server_work=bool(hosted),
        fees=Counter(hosted) + Counter(guardrail=is_guarded) if hosted or is_guarded else EMPTY,
    )


def fold(body: Json, event: Json) -> None:
    content = body.setdefault("content", [])
    body.setdefault("output", {"message": {"role": "assistant", "content": content}})
    if delta := mapping(mapping(event.get("contentBlockDelta")).get("delta")):
        _fold_delta(content, delta)
    elif start := mapping(mapping(event.get("contentBlockStart")).get("start")):
        content.append({kind: mapping(value) for kind, value in start.items() if kind.startswith("tool")})
    elif "exception" in event:
        body["exception"] = event["exception"]
    else:
        ending = mapping(event.get("messageStop") or event.get("metadata"))
        body.update({key: value for key, value in ending.items() if key not in ("content", "output")})


def _fold_delta(content: list[Json], delta: Json) -> None:
    kind = next(iter(delta))
    if not (content and kind in content[-1]):
        content.append({kind: "" if kind == "text" else {}})
    block, piece = content[-1], mapping(delta[kind])
    if kind == "text":
        extend(block, kind, delta[kind])
    elif kind == "toolUse":
        extend(block[kind], "input", piece.get("input"))
    elif kind == "reasoningContent":
        extend(block[kind].setdefault("reasoningText", {}), "text", piece.get("text"))


def cap_output(body: Json, tokens: int) -> Json:
    config, fields = mapping(body.get("inferenceConfig")), mapping(body.get(_MODEL_FIELDS))
    limit = next((key for key in _LIMITS if key in config), _LIMITS[0])
    changes: Json = {"inferenceConfig": config | {limit: tokens}}
    if thinking := anthropic_messages.cap_output(fields, tokens).get("thinking"):
        changes[_MODEL_FIELDS] = fields | {"thinking": thinking}
    return changes


def read_headers(reply: Reply, headers: Mapping[str, str]) -> None:
    reply.id = reply.id or headers.get("x-amzn-requestid", "")


FORMAT: Format = Format(
    operation="chat",
    recognises=recognises,
    read_request=read_request,
    read_options=read_options,
    message_parts=message_parts,
    tool_parts=tool_parts,
    read_reply=read_reply,
    read_headers=read_headers,
    fold=fold,
    cap_output=cap_output,
    tool_call_markers=(b'"toolUseId"',),
)
