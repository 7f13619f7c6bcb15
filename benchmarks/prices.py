"""Compares our cost with LiteLLM's, over its chat and embedding models for five sellers.

    uv run --with litellm python -m benchmarks.prices [--all]

LiteLLM is a second opinion, not the bill. Models that it marks as retired are left out.
"""

import argparse
import logging
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any, NamedTuple

from msgspec.structs import replace

from otel_tokens.model import PICO, Endpoint, Usage
from otel_tokens.pricing import Prices
from otel_tokens.pricing.lookup import look_up
from tests.compat.offline import go_offline

TOLERANCE = 0.01  # Sellers round the prices that they derive from others.
SELLERS = {
    "openai": ("OpenAI", Endpoint("openai", "api.openai.com", 443, "https://api.openai.com/v1")),
    "anthropic": ("Anthropic", Endpoint("anthropic", "api.anthropic.com", 443, "https://api.anthropic.com")),
    "gemini": ("Google", Endpoint("gcp.gemini")),
    **dict.fromkeys(
        ("vertex_ai-language-models", "vertex_ai-anthropic_models", "vertex_ai-embedding-models", "vertex_ai"),
        ("Google", Endpoint("gcp.vertex_ai")),
    ),
    "azure": ("Azure", Endpoint("azure.ai.openai")),
    **dict.fromkeys(("bedrock", "bedrock_converse"), ("Bedrock", Endpoint("aws.bedrock"))),
}
HOME_REGIONS = {  # Where a Bedrock profile is called from, when LiteLLM does not say.
    "eu": "eu-central-1",
    "apac": "ap-northeast-1",
    "jp": "ap-northeast-1",
    "au": "ap-southeast-2",
    "in": "ap-south-1",
    "ca": "ca-central-1",
    "us-gov": "us-gov-west-1",
}
OUTCOMES = ("agreed", "agreed, from our table", "differing", "partial", "unpriced")
# LiteLLM's names for a way to pay, which no request or reply shows: Azure's data zones and Bedrock's commitments.
NOT_ON_THE_WIRE = re.compile(r"^azure/(us|eu|apac|global|global-standard|us-gov)/|commitment|/invoke/")


class Model(NamedTuple):
    key: str  # LiteLLM's.
    listed: dict[str, Any]
    seller: str
    endpoint: Endpoint
    name: str  # As on the wire.


def models(table: dict[str, dict[str, Any]]) -> Iterator[Model]:
    today = datetime.now(UTC).date().isoformat()
    for key, listed in table.items():
        if (
            listed.get("litellm_provider") in SELLERS
            and listed.get("mode") in ("chat", "responses", "embedding")
            and listed.get("input_cost_per_token")
            and listed.get("deprecation_date", "9999") > today
            and not NOT_ON_THE_WIRE.search(key)
        ):
            seller, endpoint = SELLERS[listed["litellm_provider"]]
            if "/claude_platform/" in key:  # Anthropic's own API, paid for through AWS.
                seller, endpoint = SELLERS["anthropic"]
            elif seller == "Bedrock":
                region = (
                    key.split("/")[1]
                    if re.match(r"bedrock/[a-z-]+-\d/", key)
                    else HOME_REGIONS.get(key.partition(".")[0], "us-east-1")
                )
                endpoint = replace(endpoint, host=f"bedrock-runtime.{region}.amazonaws.com")
            yield Model(key, listed, seller, endpoint, key.rpartition("/")[2])


def calls(listed: dict[str, Any]) -> Iterator[tuple[str, Usage, str]]:
    """Each kind of call for which LiteLLM has a price: its name, usage and tier."""
    output = 0 if listed["mode"] == "embedding" else 1000
    yield "plain", Usage(10_000, output), ""
    if listed.get("cache_read_input_token_cost"):
        written = 2000 if listed.get("cache_creation_input_token_cost") else 0
        yield "cached", Usage(10_000, output, 6000, written), ""
    if (listed.get("max_input_tokens") or 0) > 300_000:
        yield "long context", Usage(300_000, output), ""
    for tier in ("priority", "flex"):
        if listed.get(f"input_cost_per_token_{tier}"):
            yield "tiered", Usage(10_000, output), tier


def their_cost(litellm: Any, model: Model, usage: Usage, tier: str) -> float:
    counts = litellm.Usage(
        prompt_tokens=usage.input_tokens,
        completion_tokens=usage.output_tokens,
        total_tokens=usage.total_tokens,
        prompt_tokens_details={
            "cached_tokens": usage.cache_read_tokens,
            "cache_creation_tokens": usage.cache_write_tokens,
        },
    )
    provider = model.listed["litellm_provider"].partition("-")[0].removesuffix("_converse")
    costs = litellm.cost_per_token(
        model.key,
        usage.input_tokens,
        usage.output_tokens,
        custom_llm_provider=provider,
        usage_object=counts,
        service_tier=tier or None,
    )
    return float(sum(costs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="also name the partial and unpriced models")
    options = parser.parse_args()
    go_offline()  # Or else importing it downloads its tables.
    import litellm

    litellm.suppress_debug_info = True
    logging.disable(logging.WARNING)
    prices, now = Prices(), time.time()
    tally: dict[str, Counter[str]] = defaultdict(Counter)
    notes: dict[tuple[str, str], list[str]] = defaultdict(list)
    compared = list(models(litellm.model_cost))
    for model in compared:
        for kind, usage, tier in calls(model.listed):
            theirs = their_cost(litellm, model, usage, tier)
            ours = prices.tariff(model.endpoint, model.name, now, tier).cost(usage)
            if ours is None or ours.partial:
                outcome = "partial" if ours else "unpriced"
            elif abs(ours.total / PICO / theirs - 1) > TOLERANCE:
                outcome = "differing"
            else:  # Our table's prices come from LiteLLM's, so there agreement shows only that they are applied right.
                outcome = "agreed" if look_up({}, model.endpoint, model.name, "").listing else "agreed, from our table"
            for row in (model.seller, kind, "all"):
                tally[row][outcome] += 1
            if outcome == "differing" or (options.all and not outcome.startswith("agreed")):
                notes[outcome, model.key].append(f"{tier or kind} {ours.total / PICO / theirs:.2f}" if ours else kind)
    print(f"{len(compared)} models; LiteLLM {version('litellm')}, genai-prices {version('genai-prices')}\n")
    print("| Calls |", " | ".join(OUTCOMES), "|\n|---|" + "---:|" * len(OUTCOMES))
    for row in (
        "OpenAI",
        "Anthropic",
        "Google",
        "Azure",
        "Bedrock",
        "plain",
        "cached",
        "long context",
        "tiered",
        "all",
    ):
        print(f"| {row} |", " | ".join(f"{tally[row][outcome]:,}" for outcome in OUTCOMES), "|")
    print("\nOur cost as a multiple of LiteLLM's:")
    for (outcome, key), kinds in sorted(notes.items()):
        print(f"{outcome:<10} {key}: {', '.join(kinds)}")


if __name__ == "__main__":
    main()
