"""OpenAI's usage object, with the spellings of the servers and gateways that copy it."""

from itertools import filterfalse
from typing import Any

from otel_tokens.formats.fees import add_fee, add_unknown
from otel_tokens.formats.gateways import COST_KEYS, host_cost
from otel_tokens.formats.values import code, count, mapping, sequence, text
from otel_tokens.model import NO_TERMS, Json, Reply, Terms, Usage

_TOTALS = frozenset(("prompt_tokens", "input_tokens", "completion_tokens", "output_tokens", "total_tokens"))
_INPUT_DETAILS = ("prompt_tokens_details", "input_tokens_details", "input_token_details", "prompt_token_details")
_OUTPUT_DETAILS = ("completion_tokens_details", "output_tokens_details", "output_token_details")
# Each of these can stand at the top or among the details, and a gateway may give one count under several names.
_READS = (
    "cached_tokens",
    "cache_read_input_tokens",
    "cache_read_tokens",
    "prompt_cache_hit_tokens",
    "num_cached_tokens",
)
_WRITES = ("cache_write_tokens", "cache_creation_input_tokens", "cache_creation_tokens", "cache_write_input_tokens")
_WRITES_BY_LIFETIME = (
    "cache_write_tokens_details",
    "cache_creation",
    "cache_creation_token_details",
    "cache_write_details",
)
_LIFETIMES = {
    "ttl_30m_tokens": "",
    "ephemeral_5m_input_tokens": "",
    "write_5m_tokens": "",
    "ttl_12h_tokens": "cache_write_12h_tokens",
    "ephemeral_1h_input_tokens": "cache_write_1h_tokens",
    "write_1h_tokens": "cache_write_1h_tokens",
}
_MODALITIES = ("text_tokens", "image_tokens", "audio_tokens", "video_tokens")
_SEARCHES = ("web_search_requests", "num_search_queries")
_TOOL_COUNTS = ("server_tool_use", "server_tool_use_details")
_MEANINGS = {
    **dict.fromkeys(_READS, "read"),
    **dict.fromkeys(_WRITES, "write"),
    **dict.fromkeys(_WRITES_BY_LIFETIME, "lifetimes"),
    **dict.fromkeys(_MODALITIES, "modality"),
    **dict.fromkeys(_SEARCHES, "searches"),
    **dict.fromkeys(_INPUT_DETAILS, "input"),
    **dict.fromkeys(_OUTPUT_DETAILS, "output"),
    **dict.fromkeys(_TOOL_COUNTS, "tools"),
    "reasoning_tokens": "reasoning",
    "cached_tokens_details": "cached modalities",
    "prompt_audio_seconds": "seconds",
    "google_maps_grounding_requests": "maps",
    # These are parts of a total at its price, cost nothing, or are read elsewhere.
    **dict.fromkeys(_TOTALS, ""),
    **dict.fromkeys(("accepted_prediction_tokens", "rejected_prediction_tokens", "prompt_cache_miss_tokens"), ""),
    **dict.fromkeys(("tool_use_tokens", "initial_prompt_tokens", "image_count", "character_count", "iterations"), ""),
    **dict.fromkeys(("web_fetch_requests", "tool_search_requests", "tool_calls_requested", "tool_calls_executed"), ""),
    **dict.fromkeys(("request_count", "seconds", "pydantic_ai_gateway", "cost", "cost_details", "is_byok"), ""),
    **dict.fromkeys(("multimodal_tokens", "created_cache_tokens"), ""),
}
_PASSED_OVER = frozenset(name for name, meaning in _MEANINGS.items() if not meaning)
_TERMS = frozenset(
    ("service_tier", "speed", "background_options", "inference_geo", "fallbacks", "models", "modalities")
)
_EXTRAS = frozenset((*COST_KEYS, "inference_geo", "speed"))
_MAX_FALLBACKS = 16


def read_terms(body: Json) -> Terms:
    """Read what a request in OpenAI's or Anthropic's format asks for that changes its price."""
    if _TERMS.isdisjoint(body):
        return NO_TERMS
    get = body.get
    tier = "fast" if get("speed") == "fast" else code(get("service_tier"))
    window = code(mapping(get("background_options")).get("completion_window"))
    fallbacks = []
    for other in sequence(get("fallbacks") or get("models"))[:_MAX_FALLBACKS]:  # OpenRouter lists only names.
        speed = code(mapping(other).get("speed"))
        if model := text(other) or text(mapping(other).get("model")):
            fallbacks.append((model, speed or tier))
    return Terms(
        tier=tier,
        window="" if window == "soonest" else window,
        region=code(get("inference_geo")),
        fallbacks=tuple(fallbacks),
        speaks="audio" in sequence(get("modalities")),
    )


def read_bill(reply: Reply, counts: Any) -> Reply:
    """Give a reply its usage, what else the counts say may be billed, and the cost if the host states one."""
    reply.usage = read_usage(counts, reply)
    if reply.usage and not _EXTRAS.isdisjoint(counts):
        reply.cost = host_cost(counts)
        if "inference_geo" in counts or "speed" in counts:  # Claude's, through a gateway.
            reply.region = code(counts.get("inference_geo"))
            reply.tier = "fast" if counts.get("speed") == "fast" else reply.tier
    return reply


def read_usage(counts: Any, reply: Reply | None = None) -> Usage | None:
    """Chat and Responses spell the same counts differently, and some servers mix the two."""
    if not isinstance(counts, dict):
        return None
    get = counts.get
    usage = Usage(
        count(get("prompt_tokens") or get("input_tokens")), count(get("completion_tokens") or get("output_tokens"))
    )
    if not _TOTALS.issuperset(counts):
        _read_parts(usage, counts, "", reply or Reply())
    cached = usage.cache_read_tokens + usage.cache_write_tokens
    on_top = count(get("total_tokens")) - usage.input_tokens - usage.output_tokens
    if cached and (
        on_top == cached != usage.reasoning_tokens
        or (cached > usage.input_tokens and ("cache_read_input_tokens" in counts or _WRITES[1] in counts))
    ):  # Some gateways pass on Claude's input count, which leaves the cache out.
        usage.input_tokens += cached
        on_top -= cached
    if on_top > 0 and usage.input_tokens:  # Some servers count reasoning on top of the completion.
        usage.output_tokens += on_top
        usage.reasoning_tokens = usage.reasoning_tokens or on_top
    return usage if usage.input_tokens or usage.output_tokens else None


def _read_parts(usage: Usage, counts: Json, side: str, reply: Reply) -> None:
    """Read the top of a usage object, where `side` is empty, or one of the objects inside it."""
    for name in filterfalse(_PASSED_OVER.__contains__, counts):
        if not (value := counts[name]):
            continue
        if (meaning := _MEANINGS.get(name)) in ("input", "output", "tools"):
            if not side and isinstance(value, dict) and any(value.values()):
                _read_parts(usage, value, meaning, reply)
        elif meaning == "read":
            usage.cache_read_tokens = max(usage.cache_read_tokens, count(value))
        elif meaning == "write":
            usage.cache_write_tokens = max(usage.cache_write_tokens, count(value))
        elif meaning == "reasoning":
            usage.reasoning_tokens = count(value)
        elif meaning == "modality":
            _set(usage, f"{'output' if side == 'output' else 'input'}_{name}", value)
        elif meaning == "searches":
            _set(usage, "web_searches", value)
        elif meaning == "seconds":
            _set(usage, "input_audio_seconds", value)
        elif meaning == "maps":
            add_fee(reply, "maps_search", count(value))
        elif meaning == "lifetimes":
            read_lifetimes(usage, mapping(value), reply)
        elif meaning == "cached modalities":
            for kind in ("audio", "image", "video"):
                shares = mapping(value)
                _set(
                    usage,
                    f"cache_{kind}_read_tokens",
                    shares.get(f"{kind}_tokens") or shares.get(f"cached_{kind}_tokens"),
                )
        else:
            add_unknown(reply, {name: value}, _TOTALS)


def read_lifetimes(usage: Usage, writes: Json, reply: Reply) -> None:
    """Read the cache writes by lifetime, in OpenAI's or Anthropic's spelling."""
    total = 0
    for name, value in writes.items():
        total += count(value)
        if detail := _LIFETIMES.get(name):
            _set(usage, detail, value)
    usage.cache_write_tokens = usage.cache_write_tokens or total
    add_unknown(reply, writes, _LIFETIMES.keys())


def _set(usage: Usage, detail: str, value: Any) -> None:
    if amount := count(value):
        usage.details[detail] = amount
