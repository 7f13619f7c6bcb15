"""Cohere's chat and text generation in version 1 of its API. Command R on Bedrock takes this chat too."""

from dataclasses import replace
from typing import Any

from msgspec import structs

from otel_tokens.formats import bedrock_text, cohere
from otel_tokens.formats.values import as_text, count, extend, mapping, mappings, sequence, text
from otel_tokens.model import (
    ASSISTANT,
    SYSTEM,
    TOOL_CALLS,
    TOOL_DEFINITIONS,
    TOOL_RESULTS,
    USER,
    Format,
    Json,
    Part,
    Reply,
    Request,
)

_ROLES = {"SYSTEM": SYSTEM, "CHATBOT": ASSISTANT}


def _names_a_model(body: Json) -> bool:
    """A `message` posted to /v1/chat could be for anyone."""
    return any(name in text(body.get("model")) for name in ("command", "c4ai"))


def read_request(body: Json) -> Request:
    get = body.get
    messages = [*sequence(get("chat_history"))]
    if get("message"):
        messages.append({"role": "USER", "message": get("message")})
    if get("tool_results"):
        messages.append({"role": "TOOL", "tool_results": get("tool_results")})
    system = text(get("preamble"))
    return Request(
        format=CHAT,
        model=text(get("model")),
        messages=messages,
        tools=sequence(get("tools")),
        preamble=[Part(SYSTEM, system)] * bool(system) + cohere.preamble_of(body),
        body=body,
        stream=get("stream") is True,
        max_output=count(get("max_tokens")),
        hidden_input=bool(get("connectors") or get("conversation_id")),
    )


def tool_parts(tool: Any) -> list[Part]:
    get = mapping(tool).get
    schema = {"properties": mapping(get("parameter_definitions"))}
    return [Part(TOOL_DEFINITIONS, text(get("description")), text(get("name")), "", schema)]


def message_parts(message: Any) -> list[Part]:
    get = mapping(message).get
    parts = [Part(_ROLES.get(text(get("role")).upper(), USER), said)] if (said := text(get("message"))) else []
    for call in mappings(get("tool_calls")):
        parts.append(Part(TOOL_CALLS, as_text(call.get("parameters")), text(call.get("name"))))
    for result in mappings(get("tool_results")):
        parts.append(Part(TOOL_RESULTS, as_text(result.get("outputs")), text(mapping(result.get("call")).get("name"))))
    return parts


def read_reply(body: Json) -> Reply:
    get = body.get
    reply = cohere.billed(get("meta"), text(get("finish_reason")))
    reply.id = text(get("response_id"))
    reply.output = [{"role": "CHATBOT", "message": get("text"), "tool_calls": get("tool_calls")}]
    reply.called = [text(call.get("name")) for call in mappings(get("tool_calls"))]
    return reply


def fold(body: Json, event: Json) -> None:
    if event.get("is_finished"):  # The last event has the whole reply.
        body.update(mapping(event.get("response")), finish_reason=event.get("finish_reason"))
    else:
        extend(body, "text", event.get("text"))


def _read_generation_request(body: Json) -> Request:
    request = bedrock_text.COMPLETIONS.read_request(body)
    request.model, request.stream = text(body.get("model")), body.get("stream") is True
    return request


def _read_generation(body: Json) -> Reply:
    return structs.replace(bedrock_text.COMPLETIONS.read_reply(body), usage=cohere.billed(body.get("meta")).usage)


CHAT: Format = Format(
    operation="chat",
    recognises=lambda body: "message" in body and _names_a_model(body),
    read_request=read_request,
    read_options=cohere.read_options,
    message_parts=message_parts,
    tool_parts=tool_parts,
    read_reply=read_reply,
    fold=fold,
    cap_output=cohere.cap_output,
)
GENERATION = replace(
    bedrock_text.COMPLETIONS,
    recognises=lambda body: "prompt" in body and _names_a_model(body),
    read_request=_read_generation_request,
    read_reply=_read_generation,
    fold=fold,
)
