"""What an Anthropic message is billed for."""

from otel_tokens.formats.fees import add_fee, add_unknown
from otel_tokens.formats.gateways import host_cost
from otel_tokens.formats.openai_usage import read_lifetimes
from otel_tokens.formats.values import code, count, mapping, mappings, text
from otel_tokens.model import Json, Reply, Usage

_KNOWN = frozenset(
    (
        *("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "cache_creation"),
        *("output_tokens_details", "server_tool_use", "iterations", "service_tier", "speed", "inference_geo"),
        "fallback_credit",  # The credit is already in the cache counts.
        # Compatible servers repeat the counts under OpenAI's names.
        *("prompt_tokens", "completion_tokens", "total_tokens", "cached_tokens", "prompt_tokens_details"),
        *("prompt_cache_hit_tokens", "prompt_cache_miss_tokens", "pydantic_ai_gateway"),
    )
)
_KNOWN_TOOLS = frozenset(("web_search_requests", "web_fetch_requests", "tool_search_requests"))  # Only searches cost.
_WEB_TOOLS = ("web_search", "web_fetch")
_ANSWERS = ("message", "fallback_message")


def read_usage(counts: Json, reply: Reply | None = None) -> Usage:
    get = counts.get
    read, written = count(get("cache_read_input_tokens")), count(get("cache_creation_input_tokens"))
    usage = Usage(count(get("input_tokens")) + read + written, count(get("output_tokens")), read, written)
    if details := get("output_tokens_details"):
        usage.reasoning_tokens = count(mapping(details).get("thinking_tokens"))
    if written:
        read_lifetimes(usage, mapping(get("cache_creation")), reply or Reply())
    if searches := count(mapping(get("server_tool_use")).get("web_search_requests")):
        usage.details["web_searches"] = searches
    return usage


def read_bill(reply: Reply, body: Json, content: list[Json]) -> None:
    counts = mapping(body.get("usage"))
    get = counts.get
    usage = read_usage(counts, reply)
    iterations = mappings(get("iterations"))
    if iterations:
        _read_iterations(reply, usage, iterations)
    if iterations or body.get("stop_details"):
        _read_refusals(reply, usage, body, content, [text(item.get("type")) for item in iterations])
    reply.usage = usage if usage.input_tokens or usage.output_tokens else None
    reply.cost = host_cost(counts)
    reply.tier = text(get("speed") if get("speed") not in (None, "standard") else get("service_tier"))
    reply.region = text(get("inference_geo"))
    add_unknown(reply, counts, _KNOWN)
    if tools := get("server_tool_use"):
        add_unknown(reply, mapping(tools), _KNOWN_TOOLS)
    if reply.server_work:
        # A container is billed by the hour, which no reply tells. The web tools run code in one at no charge.
        names = [text(block.get("name")) for block in content if block.get("type") == "server_tool_use"]
        if any(name.endswith("code_execution") for name in names) and not any(name in _WEB_TOOLS for name in names):
            add_fee(reply, "container")


def _read_iterations(reply: Reply, usage: Usage, iterations: list[Json]) -> None:
    """The top-level counts leave out compaction, advisors, and attempts that fell back to another model."""
    passes = [(text(item.get("type")), text(item.get("model")), read_usage(item)) for item in iterations]
    reply.passes = [(model, counts) for _, model, counts in passes]
    if searches := usage.details.get("web_searches"):
        passes[-1][2].details["web_searches"] = searches
    answers = [counts for kind, _, counts in passes if kind in _ANSWERS]
    if any(kind == "fallback_message" for kind, _, _ in passes):
        usage.input_tokens = usage.output_tokens = usage.cache_read_tokens = usage.cache_write_tokens = 0
        usage.reasoning_tokens, usage.details = 0, {}
        for counts in answers:
            usage.add(counts)
    for kind, _, counts in passes:
        if kind == "compaction":
            usage.add(counts)
        elif kind == "advisor_message":
            reply.advisor = reply.advisor or Usage()
            reply.advisor.add(counts)
    reply.prompt_tokens = passes[0][2].input_tokens
    reply.context_tokens = answers[-1].input_tokens if answers else 0


def _read_refusals(reply: Reply, usage: Usage, body: Json, content: list[Json], kinds: list[str]) -> None:
    """Note the passes that refused before any output. Each but the last has a block that hands over to a fallback."""
    passes = reply.passes or [("", usage)]
    categories = {
        text(mapping(block.get("from")).get("model")): mapping(block.get("trigger"))
        for block in content
        if block.get("type") == "fallback"
    }
    refusals = {}
    for place, (model, counts) in enumerate(passes):
        is_last = place == len(passes) - 1
        refusal = mapping(body.get("stop_details")) if is_last else categories.get(model, {})
        if refusal.get("type") == "refusal" and not counts.output_tokens and (not kinds or kinds[place] in _ANSWERS):
            refusals[place] = code(refusal.get("category")) or "none"
    if refusals:
        reply.refusals = refusals
