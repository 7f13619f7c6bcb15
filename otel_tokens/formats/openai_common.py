"""What OpenAI's formats share, with the variations of servers that copy them."""

from typing import Any

from otel_tokens.formats.mcp_names import qualified
from otel_tokens.formats.parsing import parse_object
from otel_tokens.formats.values import as_text, count, mapping, mappings, text
from otel_tokens.model import (
    ASSISTANT,
    MEDIA,
    OUTPUT_SCHEMA,
    PICO,
    REASONING,
    SYSTEM,
    TOOL_DEFINITIONS,
    TOOL_RESULTS,
    USER,
    Hosted,
    Json,
    Media,
    Part,
    Usage,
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
_INPUT_DETAILS = {name: f"input_{name}" for name in ("text_tokens", "image_tokens", "audio_tokens", "video_tokens")}
_OUTPUT_DETAILS = {name: f"output_{name}" for name in ("text_tokens", "image_tokens", "audio_tokens")}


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


def read_usage(counts: Any) -> Usage | None:
    """Chat and Responses spell the same counts differently, and some servers mix the two."""
    if not isinstance(counts, dict):
        return None
    get = counts.get
    usage = Usage(
        count(get("prompt_tokens") or get("input_tokens")), count(get("completion_tokens") or get("output_tokens"))
    )
    if isinstance(details := get("prompt_tokens_details") or get("input_tokens_details"), dict):
        _read_details(usage, details, _INPUT_DETAILS)
    if isinstance(details := get("completion_tokens_details") or get("output_tokens_details"), dict):
        _read_details(usage, details, _OUTPUT_DETAILS)
    if not usage.cache_read_tokens:  # DeepSeek, Mistral, Moonshot.
        usage.cache_read_tokens = count(
            get("prompt_cache_hit_tokens") or get("num_cached_tokens") or get("cached_tokens")
        )
    # Some servers count reasoning on top of the completion, which only the total shows.
    on_top = count(get("total_tokens")) - usage.input_tokens - usage.output_tokens
    if on_top > 0 and usage.input_tokens:
        usage.output_tokens += on_top
        usage.reasoning_tokens = usage.reasoning_tokens or on_top
    return usage if usage.input_tokens or usage.output_tokens else None


def _read_details(usage: Usage, details: Json, names: dict[str, str]) -> None:
    for name, value in details.items():
        if not value:
            continue
        if name == "cached_tokens":
            usage.cache_read_tokens = count(value)
        elif name == "cache_write_tokens":
            usage.cache_write_tokens = count(value)
        elif name == "reasoning_tokens":
            usage.reasoning_tokens = count(value)
        elif name == "cache_write_tokens_details":
            if long_lived := count(mapping(value).get("ttl_12h_tokens")):
                usage.details["cache_write_12h_tokens"] = long_lived
        elif name in names and count(value):
            usage.details[names[name]] = count(value)


def host_cost(counts: Any) -> int | None:
    """What the host says that it charged: OpenRouter, Perplexity and xAI do."""
    if not isinstance(counts, dict):
        return None
    if (cost := counts.get("cost")) is None:
        return count(counts.get("cost_in_usd_ticks")) * 100 or None
    amounts: list[Any] = [cost.get("total_cost") if isinstance(cost, dict) else cost]
    if counts.get("is_byok"):  # The host's fee comes on top of what the user's own key was charged.
        amounts.append(mapping(counts.get("cost_details")).get("upstream_inference_cost") or 0)
    if all(type(amount) in (int, float) and 0 <= amount < 1e6 for amount in amounts):
        return round(float(sum(amounts)) * PICO)
    return None
