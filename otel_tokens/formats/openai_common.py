"""What OpenAI's formats share, with the variations of servers that copy them."""

from typing import Any

from otel_tokens.formats.mcp_names import qualified
from otel_tokens.formats.parsing import parse_object
from otel_tokens.formats.values import as_text, mapping, mappings, text
from otel_tokens.model import (
    ASSISTANT,
    MEDIA,
    OUTPUT_SCHEMA,
    REASONING,
    SYSTEM,
    TOOL_DEFINITIONS,
    TOOL_RESULTS,
    USER,
    Hosted,
    Json,
    Media,
    Part,
)

STREAM_TRAILER = b"data: [DONE]"
USAGE_MARKER = b'_tokens"'  # Only an event with usage has this outside a string.
_SENDS_USAGE_UNASKED = frozenset(
    ("cerebras", "deepseek", "fireworks", "groq", "huggingface", "mistral_ai", "openrouter", "perplexity", "together")
)
ROLES = {
    "system": SYSTEM,
    "developer": SYSTEM,
    "user": USER,
    "assistant": ASSISTANT,
    "tool": TOOL_RESULTS,
    "function": TOOL_RESULTS,
}
_MEDIA_KINDS = {
    "image_url": "image",
    "input_image": "image",
    "computer_screenshot": "image",
    "input_audio": "audio",
    "audio_url": "audio",
    "video_url": "video",
    "input_video": "video",
    "file": "document",
    "input_file": "document",
    "document_url": "document",
}
_SOURCE_KEYS = ("url", "data", "file_data", "image_url", "file_url", "file_id")


def content_parts(content: Any, category: str, tool: str = "", call_id: str = "") -> list[Part]:
    if isinstance(content, str):
        return [Part(category, content, tool, call_id)]
    if not isinstance(content, (list, tuple)):
        content = [] if content is None else [content]
    parts = []
    for item in content:
        kind = text(mapping(item).get("type"))
        if kind in _MEDIA_KINDS:
            parts.append(Part(MEDIA, "", tool, call_id, _media(kind, item)))
        elif kind == "thinking":
            thought = item.get("thinking")
            parts.append(Part(REASONING, text(thought) or joined_text(thought)))
        else:
            parts.append(Part(category, as_text(item.get("text", item) if kind else item), tool, call_id))
    return parts


def joined_text(items: Any) -> str:
    return "".join(text(item.get("text")) for item in mappings(items))


def _media(kind: str, item: Json) -> Media:
    inner = item.get(kind)
    holder = inner if isinstance(inner, dict) else item
    source = text(inner) or next((found for key in _SOURCE_KEYS if (found := text(holder.get(key)))), "")
    return Media(_MEDIA_KINDS[kind], source, text(holder.get("detail")))


def tool_parts(tool: Any) -> list[Part]:
    tool = mapping(tool)
    kind = text(tool.get("type")) or "function"
    if tool.get("defer_loading"):
        return []
    if kind == "namespace":
        return [part for inner in mappings(tool.get("tools")) for part in tool_parts(inner)]
    if kind not in ("function", "custom"):
        name = qualified(server, "*") if (server := text(tool.get("server_label"))) else kind
        return [Part(TOOL_DEFINITIONS, "", name, "", Hosted(kind))]
    function = mapping(tool.get(kind)) or tool
    schema = mapping(function.get("parameters") or function.get("input_schema") or function.get("format"))
    return [Part(TOOL_DEFINITIONS, text(function.get("description")), text(function.get("name")), "", schema)]


def schema_parts(output_format: Any) -> list[Part]:
    output_format = mapping(output_format)
    named = mapping(output_format.get("json_schema")) or output_format
    if not isinstance(schema := named.get("schema"), dict):
        return []
    return [Part(OUTPUT_SCHEMA, text(named.get("name")) + text(named.get("description")), "", "", schema)]


def ask_for_usage(body: Json, provider: str) -> Json:
    given = body.get("stream_options") or {}
    if not isinstance(given, dict) or "include_usage" in given or provider in _SENDS_USAGE_UNASKED:
        return {}
    return {"stream_options": {**given, "include_usage": True}}


def is_usage_event(data: bytes) -> bool:
    """Return whether an event is the one that `ask_for_usage` adds, which has no choices."""
    event = parse_object(data)
    return bool(event.get("usage")) and not event.get("choices")
