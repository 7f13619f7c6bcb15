"""Turns genai-prices' bundled data into tariffs."""

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any

from genai_prices import types
from genai_prices.data_snapshot import get_snapshot

from otel_tokens.model import PICO, Cost, Endpoint, Usage
from otel_tokens.pricing.rates import FINE, Rates, Tariff

_PROVIDER_IDS = {
    "azure.ai.openai": "azure",
    "azure.ai.inference": "azure",
    "aws.bedrock": "aws",
    "gcp.vertex_ai": "google",
    "gcp.gemini": "google",
    "gcp.gen_ai": "google",
    "mistral_ai": "mistral",
    "moonshot_ai": "moonshotai",
    "x_ai": "x-ai",
}
# Behind an unknown host, such as a gateway, these can only come from their makers. Open weights can run anywhere.
_MAKERS = ("openai", "anthropic", "google", "x-ai")
_OPEN_WEIGHTS = re.compile(r"gpt-oss|gemma", re.IGNORECASE)
_ON_BEDROCK = re.compile(r"(?:[a-z-]+\.)?anthropic\.claude")  # As a gateway or a transcript passes it on.
_SPECIAL = {
    "input_audio_mtok": "input_audio_tokens",
    "input_image_mtok": "input_image_tokens",
    "input_video_mtok": "input_video_tokens",
    "output_audio_mtok": "output_audio_tokens",
    "output_image_mtok": "output_image_tokens",
    "output_video_mtok": "output_video_tokens",
    "cache_audio_read_mtok": "cache_audio_read_tokens",
    "cache_image_read_mtok": "cache_image_read_tokens",
    "audio_hours": "audio_seconds",
    "input_audio_hours": "input_audio_seconds",
    "input_mchars": "input_characters",
}
_OWN_KEYS = {"web_search": "web_searches_kcount"}
_CONTEXT_KEYS = {"batch": ("processing",), "fast": ("speed", "service_tier")}

# These sellers take half off tokens in these tiers for every model, also where the catalogue lists no such price.
_HALF_PRICE = {"batch": ("openai", "anthropic", "google", "azure"), "flex": ("openai", "google")}


def find(endpoint: Endpoint, names: tuple[str, ...], at: float, tier: str) -> Tariff:
    providers = get_snapshot().providers
    if endpoint.provider == "aws.bedrock" and names[0] in names[-1]:
        names = names[::-1]  # The price depends on the inference profile, such as "global.", which replies leave out.
    for name in filter(None, names):
        for provider, reference in _sellers(providers, endpoint, name.lower()):
            if model := provider.find_model(reference, all_providers=providers):
                # A reseller's fallback to the maker's list price does not extend to the maker's tiers.
                has_tiers = tier and any(model is own for own in provider.models)
                context = dict.fromkeys(_CONTEXT_KEYS.get(tier, ("service_tier",)), tier) if has_tiers else None
                listed = model.get_prices(datetime.fromtimestamp(at, UTC), context)
                is_listed = has_tiers and any(tier in variant.when.values() for variant in model.price_variants or ())
                if provider.id in _HALF_PRICE.get(tier, ()) and not is_listed:
                    listed = _discounted(listed)
                tariff = _tariff(listed, model.context_window or 0)
                if model.price_variants or not isinstance(model.prices, types.ModelPrice):
                    tariff.minute = at // 60
                return tariff
    return Tariff()


def _discounted(listed: types.ModelPrice) -> types.ModelPrice:
    def half(key: str, price: Any) -> Any:
        if price is None or key.endswith("_kcount"):  # Fees for searches stay whole.
            return price
        if isinstance(price, types.TieredPrices):
            return types.TieredPrices(price.base / 2, [types.Tier(tier.start, tier.price / 2) for tier in price.tiers])
        return price / 2

    return types.ModelPrice(**{key: half(key, price) for key, price in vars(listed).items()})


def _sellers(providers: list[types.Provider], endpoint: Endpoint, name: str) -> Iterator[tuple[types.Provider, str]]:
    by_url = [provider for provider in providers if re.match(provider.api_pattern, endpoint.url)]
    provider_id = "aws" if _ON_BEDROCK.match(name) else _PROVIDER_IDS.get(endpoint.provider, endpoint.provider)
    # "openai" and "anthropic" are also what any compatible server is called.
    by_id = [provider for provider in providers if provider.id == provider_id not in ("openai", "anthropic")]
    yield from ((provider, name) for provider in by_url or by_id)
    if not (by_url or by_id or _OPEN_WEIGHTS.search(name)):
        bare = name.rpartition("/")[2]
        makers = sorted((p for p in providers if p.id in _MAKERS), key=lambda provider: _MAKERS.index(provider.id))
        yield from (
            (provider, bare) for provider in makers if provider.model_match and provider.model_match.is_match(bare)
        )
        yield makers[0], bare  # Embedding models match no maker's pattern.


def own_tariff(prices: Mapping[str, Decimal], window: int) -> Tariff:
    named = {_OWN_KEYS.get(key, f"{key}_mtok"): price for key, price in prices.items() if key != "context_window"}
    return _tariff(types.ModelPrice(**named), window)


def _tariff(listed: types.ModelPrice, window: int) -> Tariff:
    prices = {key: price for key, price in vars(listed).items() if price is not None}
    starts = {tier.start for price in prices.values() if isinstance(price, types.TieredPrices) for tier in price.tiers}
    tiers = tuple(_rates(prices, above) for above in sorted({-1, *starts}, reverse=True))
    special = frozenset(detail for key, detail in _SPECIAL.items() if key in prices)
    by_token = not special or any(key.endswith("_mtok") for key in prices)
    return Tariff(tiers, window, None, special, partial(_price_special, listed, special), by_token)


def _rates(prices: Mapping[str, Any], above: int) -> Rates:
    def rate(key: str, default: int = 0, per: int = 10**6) -> int:
        price = prices.get(key)
        if isinstance(price, types.TieredPrices):
            price = next((tier.price for tier in reversed(price.tiers) if tier.start <= above), price.base)
        return default if price is None else round(Fraction(price) * PICO * FINE / per)

    for_input, for_output = rate("input_mtok"), rate("output_mtok")
    for_write = rate("cache_write_mtok", for_input)
    return Rates(
        above,
        for_input,
        for_output,
        rate("output_reasoning_mtok", for_output),
        rate("cache_read_mtok", for_input),
        for_write,
        rate("cache_write_1h_mtok", for_write),
        rate("cache_write_12h_mtok", for_write),
        rate("web_searches_kcount", per=1000),
        rate("storage_searches_kcount", per=1000),
        rate("requests_kcount", per=1000),
    )


def _price_special(listed: types.ModelPrice, special: frozenset[str], usage: Usage) -> Cost | None:
    """Modalities overlap with cache reads in ways that genai-prices works out best. Few calls come here."""
    counts = dict.fromkeys(special, 0) | usage.details
    counts.pop("cache_write_12h_tokens", None)
    try:
        price = listed.calc_price(
            types.Usage(
                input_tokens=usage.input_tokens,
                output_tokens=usage.output_tokens,
                cache_read_tokens=usage.cache_read_tokens,
                cache_write_tokens=usage.cache_write_tokens,
                **counts,
            )
        )
    except ValueError:  # The host's parts contradict its totals.
        return None
    return Cost(round(Fraction(price["total_price"]) * PICO), round(Fraction(price["input_price"]) * PICO))
