"""OpenAI chat completions."""

import re
from functools import partial
from typing import Any

from otel_tokens.formats import gateways
from otel_tokens.formats.fees import add_fee
from otel_tokens.formats.openai_common import (
    ROLES,
    STREAM_TRAILER,
    ask_for_usage,
    content_parts,
    schema_parts,
    tool_parts,
)
from otel_tokens.formats.openai_options import read_options
from otel_tokens.formats.openai_usage import read_bill, read_terms, read_usage
from otel_tokens.formats.values import as_text, count, error_code, extend, mapping, mappings, sequence, text
from otel_tokens.model import (
    ASSISTANT,
    MEDIA,
    REASONING,
    TOOL_CALLS,
    TOOL_RESULTS,
    USER,
    Format,
    Json,
    Media,
    Part,
    Reply,
    Request,
)

_ENVELOPE = frozenset(
    ("id", "model", "usage", "service_tier", "system_fingerprint", "error", "usage_breakdown", "provider_metadata")
)
# Each choice has its usual case first, and is written as a branch, since `re` is slow at optional groups.
_ONLY_TEXT = re.compile(
    rb'delta": ?\{(?:|"role": ?"assistant", ?)"content": ?"([^"\\\n]*+|(?:[^"\\\n]++|\\.)++)"\}'
    rb'(?!, ?"(?:|logprobs": ?null, ?")finish_reason": ?")'
)
_EVENT = re.compile(rb"\ndata:")


def read_request(body: Json) -> Request:
    get = body.get
    return Request(
        FORMAT,
        text(get("model")),
        sequence(get("messages")),
        sequence(get("tools") or get("functions")),
        schema_parts(body["response_format"]) if "response_format" in body else (),
        body,
        get("stream") is True,
        count(get("max_completion_tokens") or get("max_tokens")),
        terms=read_terms(body),
    )


def message_parts(message: Any) -> list[Part]:
    get = mapping(message).get
    category = ROLES.get(text(get("role")), USER)
    if category == TOOL_RESULTS:
        return content_parts(get("content") or "", category, text(get("name")), text(get("tool_call_id")))
    if category != ASSISTANT:
        return content_parts(get("content"), category)
    parts = []
    if thought := text(get("reasoning_content") or get("reasoning")):
        parts.append(Part(REASONING, thought))
    if content := get("content") or get("refusal"):
        parts += content_parts(content, category)
    if audio := get("audio"):
        parts.append(Part(MEDIA, detail=Media("audio", text(mapping(audio).get("id")))))
    for call_id, function in _calls(message):
        arguments = as_text(function.get("arguments") or function.get("input"))
        parts.append(Part(TOOL_CALLS, arguments, text(function.get("name")), call_id))
    return parts or [Part(ASSISTANT)]


def _calls(message: Json) -> list[tuple[str, Json]]:
    if legacy := message.get("function_call"):
        return [("", mapping(legacy))]
    return [
        (text(call.get("id")), mapping(call.get("function") or call.get("custom")))
        for call in mappings(message.get("tool_calls"))
    ]


def read_reply(body: Json) -> Reply:
    get = body.get
    counts = get("usage")
    reasons, output, called = [], [], []
    for choice in mappings(get("choices")):
        if reason := text(choice.get("finish_reason")):
            reasons.append(reason)
        # A legacy completion has `text` in place of a message.
        message = mapping(choice.get("message")) or {"role": "assistant", "content": choice.get("text")}
        output.append(message)
        if message.get("tool_calls") or message.get("function_call"):
            called += [text(function.get("name")) for _, function in _calls(message)]
    reply = Reply(
        id=text(get("id")),
        model=text(get("model")),
        finish_reasons=reasons,
        output=output,
        called=called,
        truncated="length" in reasons,
    )
    if "service_tier" in body or "system_fingerprint" in body:
        reply.tier, reply.fingerprint = text(get("service_tier")), text(get("system_fingerprint"))
    read_bill(reply, counts)
    if reply.cost is None and (holder := output[0] if output and "provider_metadata" in output[0] else body).get(
        "provider_metadata"
    ):
        reply.cost = gateways.metadata_cost(holder)
    if "usage_breakdown" in body:
        _read_compound(reply, body)
    if "error" in body:
        reply.error = error_code(body["error"])
    if reply.usage and "server_tool_use_details" in body["usage"]:
        reply.server_work = True
    if reply.usage and not reasons and get("running_usage"):
        reply.final = False  # A server that counts in every chunk has only a running count until a choice finishes.
    return reply


def _read_compound(reply: Reply, body: Json) -> None:
    """Groq's compound systems are billed for each model that they ran, and for each tool."""
    runs = mappings(mapping(body["usage_breakdown"]).get("models"))
    reply.passes = [(text(run.get("model")), usage) for run in runs if (usage := read_usage(run.get("usage")))]
    for message in reply.output:
        for tool in mappings(message.get("executed_tools")):
            add_fee(reply, text(tool.get("type")))


def fold(body: Json, event: Json) -> None:
    for key in _ENVELOPE.intersection(event):
        if event[key]:
            body[key] = event[key]
    if "x_groq" in event and (usage := mapping(event["x_groq"]).get("usage")):
        body["usage"] = usage
    changes = mappings(event.get("choices"))
    if event.get("usage"):
        body["running_usage"] = any(mapping(change.get("delta")).get("content") for change in changes)
    for change in changes:
        choice = _numbered(body.setdefault("choices", []), change)
        if reason := change.get("finish_reason"):
            choice["finish_reason"] = reason
        message, delta = choice.setdefault("message", {"role": "assistant"}), mapping(change.get("delta"))
        extend(message, "content", delta.get("content") or delta.get("refusal") or change.get("text"))
        if thought := delta.get("reasoning_content") or delta.get("reasoning"):
            extend(message, "reasoning", thought)
        if "provider_metadata" in delta:
            body["provider_metadata"] = delta["provider_metadata"]
        if "executed_tools" in delta:  # Each comes once as it starts, and again with its output.
            message.setdefault("executed_tools", []).extend(
                tool for tool in mappings(delta["executed_tools"]) if tool.get("output")
            )
        if legacy := delta.get("function_call"):
            _fold_call(message, {"function": legacy})
        elif "tool_calls" in delta:
            for piece in mappings(delta["tool_calls"]):
                _fold_call(message, piece)


def _fold_call(message: Json, piece: Json) -> None:
    call = _numbered(message.setdefault("tool_calls", []), piece)
    function, more = call.setdefault("function", {}), mapping(piece.get("function"))
    call["id"] = call.get("id") or piece.get("id")
    function["name"] = function.get("name") or more.get("name")
    extend(function, "arguments", more.get("arguments"))


def _numbered(items: list[Json], piece: Json) -> Json:
    index = piece.get("index", 0)
    for item in items:
        if item["index"] == index:
            return item
    items.append({"index": index})
    return items[-1]


def join_text(events: bytes) -> bytes:
    """An event that has more than text, or that ends the reply, does not fit the pattern."""
    pieces = _ONLY_TEXT.findall(events)
    if not pieces or len(pieces) != len(_EVENT.findall(events)) + events.startswith(b"data:"):
        return events
    return b'data: {"choices":[{"delta":{"content":"%b"}}]}' % b"".join(pieces)


def cap_output(body: Json, tokens: int) -> Json:
    # OpenAI's reasoning models reject `max_tokens`, while many compatible servers ignore the newer name.
    model = text(body.get("model")).removeprefix("ft:")
    by_openai = model.startswith(("gpt-", "chatgpt-", "o1", "o3", "o4")) and not model.startswith("gpt-oss")
    keys = [key for key in ("max_tokens", "max_completion_tokens") if body.get(key)]
    cap = max(1, tokens // (count(body.get("n")) or 1))
    return dict.fromkeys(keys or ["max_completion_tokens" if by_openai else "max_tokens"], cap)


FORMAT: Format = Format(
    operation="chat",
    recognises=lambda body: any("role" in message for message in mappings(body.get("messages"))),
    read_request=read_request,
    message_parts=message_parts,
    tool_parts=tool_parts,
    read_reply=read_reply,
    read_headers=gateways.read_headers,
    fold=fold,
    join_text=join_text,
    cap_output=cap_output,
    tool_call_markers=(b'"name"',),
    read_options=partial(read_options, api_type="chat_completions"),
    ask_for_usage=ask_for_usage,
    needs_every_event=lambda body: body.get("n", 1) != 1,
    trailer=STREAM_TRAILER,
)
