"""What a Gemini reply is billed for."""

from typing import Any

from otel_tokens.formats.fees import add_fee, add_unknown
from otel_tokens.formats.values import code, count, mappings, sequence
from otel_tokens.model import Json, Reply, Usage

# Enums come by name, or by number where a gateway passes on what Google's older clients ask for.
# A document's pages are billed as images.
_MODALITIES = {"TEXT": "text", "IMAGE": "image", "VIDEO": "video", "AUDIO": "audio", "DOCUMENT": "image"}
_MODALITIES |= {str(number): name for number, name in enumerate(_MODALITIES.values(), 1)}
_MODALITY_COUNTS = {
    "promptTokensDetails": "input_{}_tokens",
    "toolUsePromptTokensDetails": "input_{}_tokens",
    "cacheTokensDetails": "cache_{}_read_tokens",
    "candidatesTokensDetails": "output_{}_tokens",
}
_KNOWN = frozenset(
    (
        *("promptTokenCount", "toolUsePromptTokenCount", "cachedContentTokenCount", "candidatesTokenCount"),
        *("thoughtsTokenCount", "totalTokenCount", "trafficType", "serviceTier", "pydantic_ai_gateway"),
        *_MODALITY_COUNTS,
    )
)
_TRAFFIC_TYPES = {"0": "", "traffic_type_unspecified": "", "1": "standard", "2": "provisioned_throughput"}


def read_usage(counts: Json) -> Usage | None:
    """Thoughts come on top of the candidates, and what hosted tools read comes on top of the prompt."""
    get = counts.get
    thoughts = count(get("thoughtsTokenCount"))
    usage = Usage(
        count(get("promptTokenCount")) + count(get("toolUsePromptTokenCount")),
        count(get("candidatesTokenCount")) + thoughts,
        count(get("cachedContentTokenCount")),
        0,
        thoughts,
    )
    for key, pattern in _MODALITY_COUNTS.items():
        for share in mappings(get(key)):
            if modality := _MODALITIES.get(str(share.get("modality"))):
                name = pattern.format(modality)
                usage.details[name] = usage.details.get(name, 0) + count(share.get("tokenCount"))
    return usage if usage.input_tokens or usage.output_tokens else None


def read_tier(value: Any) -> str:
    """Return the service tier, from its name on the Gemini API or from Vertex AI's type of traffic."""
    name = code(value).lower()
    return _TRAFFIC_TYPES.get(name, name.removeprefix("on_demand_").removeprefix("service_tier_"))


def read_bill(reply: Reply, counts: Json, groundings: list[Json]) -> None:
    reply.usage = read_usage(counts)
    reply.tier = read_tier(counts.get("trafficType") or counts.get("serviceTier"))
    add_unknown(reply, counts, _KNOWN)
    for grounding in groundings:
        web, images, stores = (
            sum(map(bool, sequence(grounding.get(key))))
            for key in ("webSearchQueries", "imageSearchQueries", "retrievalQueries")
        )
        sources = {kind for chunk in mappings(grounding.get("groundingChunks")) for kind in chunk}
        if "maps" in sources and "web" not in sources:  # Its queries are listed with those of the other tools.
            add_grounding(reply, "google_maps", web + stores or 1)
        else:
            add_grounding(reply, "google_search", web + images)
            add_grounding(reply, "google_maps" if "maps" in sources else "retrieval", stores or "maps" in sources)


def add_grounding(reply: Reply, tool: str, queries: int) -> None:
    if not (queries and reply.usage):
        return
    reply.server_work = True
    is_by_prompt = reply.model.startswith(("gemini-1", "gemini-2"))  # However many queries it made.
    if tool == "google_search":
        details = reply.usage.details
        details["web_searches"] = 1 if is_by_prompt else details.get("web_searches", 0) + queries
    else:
        add_fee(reply, "maps_search" if tool == "google_maps" else tool, 1 if is_by_prompt else int(queries))
