"""What gateways and resellers add to a reply, in any format: its cost, and the model behind an alias."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from otel_tokens.formats.values import count, mapping
from otel_tokens.model import PICO, Json, Reply

# No gateway answers here, so the headers need not be read.
MAKERS_HOSTS = frozenset(("api.openai.com", "api.anthropic.com", "generativelanguage.googleapis.com"))
_COST_HEADER = "x-litellm-response-cost"
_MODEL_HEADERS = ("x-ms-served-model", "x-litellm-model-name")  # The body repeats the deployment or the alias.
_CACHE_HEADERS = ("cf-aig-cache-status", "helicone-cache", "x-portkey-cache-status", "x-openrouter-cache-status")
_HEADERS = frozenset((_COST_HEADER, *_MODEL_HEADERS, *_CACHE_HEADERS))
COST_KEYS = ("cost", "estimated_cost", "cost_in_usd_ticks")  # Where `host_cost` looks first.
_PICODOLLARS_IN_A_TICK = 100  # xAI's unit.
_MAX_DOLLARS = 1e6


def read_headers(reply: Reply, headers: Mapping[str, str]) -> None:
    raw = getattr(headers, "raw", None)  # httpx would decode the names one by one, in Python.
    for name in _HEADERS.intersection(map(str.lower, map(bytes.decode, dict(raw)) if raw else headers)):
        value = headers[name].strip()
        if name in _MODEL_HEADERS:
            reply.model = value or reply.model
        elif name in _CACHE_HEADERS:
            if value.upper().endswith("HIT"):  # A stored reply is played back with its usage, and no model runs.
                reply.cost = 0
        elif reply.cost is None:
            # LiteLLM says zero when a stream starts, and for a model whose price it does not know.
            reply.cost = _picodollars(value) or None


def host_cost(counts: Any) -> int | None:
    """What a reply's usage says was charged: OpenRouter, Vercel, LiteLLM, Perplexity, xAI and DeepInfra tell."""
    if not isinstance(counts, dict):
        return None
    if (cost := counts.get("cost")) is None:
        if "estimated_cost" in counts:
            return _picodollars(counts["estimated_cost"])
        return count(counts.get("cost_in_usd_ticks")) * _PICODOLLARS_IN_A_TICK or None
    charged = _picodollars(cost.get("total_cost") if isinstance(cost, dict) else cost)
    if charged is None or not counts.get("is_byok"):
        return charged
    # The host's fee comes on top of what the user's own key was charged.
    upstream = mapping(counts.get("cost_details")).get("upstream_inference_cost") or counts.get("market_cost")
    return charged + paid if (paid := _picodollars(upstream)) else None


def metadata_cost(holder: Json) -> int | None:
    """What Vercel's gateway says beside the usage. With the user's own key, it charges nothing itself."""
    gateway = mapping(mapping(holder.get("provider_metadata")).get("gateway"))
    return _picodollars(gateway.get("cost")) or _picodollars(gateway.get("marketCost"))


def _picodollars(amount: Any) -> int | None:
    if type(amount) in (int, float, str):
        with suppress(ValueError, OverflowError):
            if 0 <= (number := float(amount)) < _MAX_DOLLARS:
                return round(number * PICO)
    return None
