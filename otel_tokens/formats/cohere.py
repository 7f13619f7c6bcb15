"""Cohere's chat and embeddings, in version 2 of its API. Its messages and tools are close to OpenAI's."""

from dataclasses import replace
from typing import Any

from msgspec import structs

from otel_tokens.formats import bedrock_text, openai_chat, openai_options
from otel_tokens.formats.openai_common import tool_parts
from otel_tokens.formats.values import as_text, count, error_code, extend, mapping, mappings, sequence, text
from otel_tokens.model import ASSISTANT, OUTPUT_SCHEMA, USER, Format, Json, Part, Reply, Request, Usage


def preamble_of(body: Json) -> list[Part]:
    parts = [Part(USER, as_text(document)) for document in sequence(body.get("documents"))]
    output_format = mapping(body.get("response_format"))
    if schema := mapping(output_format.get("json_schema") or output_format.get("schema")):
        parts.insert(0, Part(OUTPUT_SCHEMA, detail=schema))
    return parts


def read_request(body: Json) -> Request:
    get = body.get
    return Request(
        format=CHAT,
        model=text(get("model")),
        messages=sequence(get("messages")),
        tools=sequence(get("tools")),
        preamble=preamble_of(body),
        body=body,
        stream=get("stream") is True,
        max_output=count(get("max_tokens")),
    )


def read_options(body: Json) -> Json:
    return openai_options.read_options(body | {"top_p": body.get("p"), "top_k": body.get("k")})


def message_parts(message: Any) -> list[Part]:
    plan = text(mapping(message).get("tool_plan"))
    return [Part(ASSISTANT, plan)] * bool(plan) + openai_chat.message_parts(message)


def billed(counts: Any, reason: str = "") -> Reply:
    """Return a reply with its counts. Cohere charges for `billed_units`, which leave out what its template adds."""
    units, seen = mapping(mapping(counts).get("billed_units")), mapping(mapping(counts).get("tokens"))
    usage = Usage(count(units.get("input_tokens")), count(units.get("output_tokens")))
    return Reply(
        usage=usage if usage.total_tokens else None,
        finish_reasons=[reason] if reason else (),
        truncated=reason == "MAX_TOKENS",
        error=reason if reason in ("ERROR", "TIMEOUT") else "",
        context_tokens=count(seen.get("input_tokens")),
    )


def read_reply(body: Json) -> Reply:
    message = mapping(body.get("message"))
    reply = billed(body.get("usage"), text(body.get("finish_reason")))
    reply.id, reply.output = text(body.get("id")), [message]
    reply.called = [text(mapping(call.get("function")).get("name")) for call in mappings(message.get("tool_calls"))]
    reply.error = reply.error or error_code(body.get("error"))
    return reply


def fold(body: Json, event: Json) -> None:
    kind, delta = event.get("type"), mapping(event.get("delta"))
    message, change = body.setdefault("message", {"role": "assistant"}), mapping(delta.get("message"))
    if kind == "content-delta":
        extend(message, "content", mapping(change.get("content")).get("text"))
        extend(message, "reasoning", mapping(change.get("content")).get("thinking"))
    elif kind == "tool-plan-delta":
        extend(message, "tool_plan", change.get("tool_plan"))
    elif kind == "tool-call-start":
        call = mapping(change.get("tool_calls"))
        message.setdefault("tool_calls", []).append(call | {"function": mapping(call.get("function"))})
    elif kind == "tool-call-delta" and message.get("tool_calls"):
        more = mapping(mapping(change.get("tool_calls")).get("function"))
        extend(message["tool_calls"][-1]["function"], "arguments", more.get("arguments"))
    elif kind == "message-start":
        body["id"] = event.get("id")
    elif kind == "message-end":
        body.update({key: delta.get(key) for key in ("finish_reason", "usage", "error")})


def cap_output(body: Json, tokens: int) -> Json:
    return {"max_tokens": tokens}


CHAT: Format = Format(
    operation="chat",
    recognises=lambda body: "model" in body and openai_chat.FORMAT.recognises(body),
    read_request=read_request,
    read_options=read_options,
    message_parts=message_parts,
    tool_parts=tool_parts,
    read_reply=read_reply,
    fold=fold,
    cap_output=cap_output,
    tool_call_markers=(b'"tool-call-start"',),
)
EMBEDDINGS = replace(
    bedrock_text.EMBEDDINGS,
    recognises=lambda body: "model" in body and "input_type" in body,
    read_reply=lambda body: structs.replace(billed(body.get("meta")), id=text(body.get("id"))),
)
