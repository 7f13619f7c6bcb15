"""Prompts, replies and tool arguments in the conventions' message format. Used only when capture is on."""

import json
from collections.abc import Sequence
from typing import Any

from opentelemetry.context import Context

from otel_tokens.model import REASONING, SYSTEM, TOOL_CALLS, TOOL_RESULTS, Format, Json, Media, Part, Reply, Request
from otel_tokens.telemetry.emitter import Emitter
from otel_tokens.telemetry.spans import Attributes

MAX_CHARACTERS = 500_000  # In one attribute. A collector refuses a whole batch that passes its size limit.
_ROLES = {
    SYSTEM: "system",
    TOOL_RESULTS: "tool",
    TOOL_CALLS: "assistant",
    REASONING: "assistant",
    "assistant": "assistant",
}
_FINISH_REASONS = {"end_turn": "stop", "max_tokens": "length", "tool_use": "tool_call", "tool_calls": "tool_call"}

_encode = json.JSONEncoder(separators=(",", ":"), default=str, skipkeys=True).encode


def read_input(request: Request) -> Attributes:
    """Read before the call is sent: the app may change its messages while a stream is open."""
    content: Attributes = {"gen_ai.input.messages": _messages(request.format, request.messages)}
    if system := [_part(part) for part in request.preamble if part.category == SYSTEM]:
        content["gen_ai.system_instructions"] = system
    if tools := [_tool(part) for tool in request.tools for part in request.format.tool_parts(tool)]:
        content["gen_ai.tool.definitions"] = tools
    return content


def emit(
    emitter: Emitter,
    context: Context,
    attributes: Attributes,
    opening: Attributes,
    content: Attributes,
    wire_format: Format,
    reply: Reply,
) -> None:
    messages = _messages(wire_format, reply.output)
    if len(messages) > max(1, len(reply.finish_reasons)):  # Several items that make up one answer.
        messages = [{"parts": [part for message in messages for part in message["parts"]]}]
    for message, reason in zip(messages, [*reply.finish_reasons, "error"], strict=False):
        message.update(role="assistant", finish_reason=_FINISH_REASONS.get(reason, reason))
    if messages:
        content["gen_ai.output.messages"] = messages
    if emitter.content_in_events:
        standard = {key: value for key, value in attributes.items() if not key.startswith("otel_tokens.")}
        emitter.event("gen_ai.client.inference.operation.details", context, opening | standard | content)
    if emitter.content_on_spans:
        attributes.update({key: _encode(value) for key, value in content.items()})


def tool_attributes(arguments: Any, result: Any) -> Attributes:
    given = {"gen_ai.tool.call.arguments": arguments, "gen_ai.tool.call.result": result}
    return {key: _as_text(value) for key, value in given.items() if value is not None}


def retrieval_attributes(query: Any, documents: Sequence[Any] | None) -> Attributes:
    given = {"gen_ai.retrieval.query.text": query, "gen_ai.retrieval.documents": documents}
    return {key: _as_text(value) for key, value in given.items() if value is not None}


def _as_text(value: Any) -> str:
    return (value if isinstance(value, str) else _encode(value))[:MAX_CHARACTERS]


def _messages(wire_format: Format, items: Sequence[Any]) -> list[Json]:
    """The latest messages that fit."""
    messages: list[Json] = []
    size = 0
    for item in reversed(items):
        parts = wire_format.message_parts(item)
        size += sum(len(part.text) + 50 for part in parts)
        if messages and size > MAX_CHARACTERS:
            break
        if parts:
            messages.append({"role": _ROLES.get(parts[0].category, "user"), "parts": [_part(part) for part in parts]})
    return messages[::-1]


def _part(part: Part) -> Json:
    text = part.text[:MAX_CHARACTERS]
    if isinstance(media := part.detail, Media):
        if media.source.startswith(("http://", "https://", "gs://", "s3://")):
            return {"type": "uri", "modality": media.kind, "uri": media.source}
        return {"type": "blob", "modality": media.kind, "content": ""}
    if part.category == TOOL_CALLS:
        return {"type": "tool_call", "id": part.call_id, "name": part.tool, "arguments": _parsed(text)}
    if part.category == TOOL_RESULTS:
        return {"type": "tool_call_response", "id": part.call_id, "response": text}
    return {"type": "reasoning" if part.category == REASONING else "text", "content": text}


def _parsed(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except (ValueError, RecursionError):
        return arguments


def _tool(part: Part) -> Json:
    if isinstance(part.detail, dict):
        return {"type": "function", "name": part.tool, "description": part.text, "parameters": part.detail}
    return {"type": getattr(part.detail, "kind", "function"), "name": part.tool}
