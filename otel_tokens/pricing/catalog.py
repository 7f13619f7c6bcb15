"""Reads the price list of genai-prices: the bundled one, or the one that the app has put in its place."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from genai_prices import types
from genai_prices.data_snapshot import get_snapshot

from otel_tokens.model import Endpoint
from otel_tokens.pricing import names, sellers
from otel_tokens.pricing.keys import Entry

current = get_snapshot
_compiled = lru_cache(256)(re.compile)

_KEYS = {  # Other prices per million tokens have our key with "_mtok" after it.
    "output_reasoning_mtok": "reasoning",
    "audio_hours": "audio_hour",
    "input_audio_hours": "audio_hour",
}
_FEES = {
    "web_searches_kcount": "web_search",
    "storage_searches_kcount": "file_search",
    "social_searches_kcount": "x_search",
    "code_executions_kcount": "code_execution",
    "rerank_searches_kcount": "rerank",
    "requests_kcount": "request",
}
_TIER_KEYS = ("service_tier", "processing", "speed")
_DAY, _MINUTE = 86_400, 60
_CHECKED_ON = r"(?i)(?:verified|checked|released|as of)(?: on)? (20\d\d-[01]\d-[0-3]\d)"


class Listing(NamedTuple):
    """A model in the list."""

    seller: str
    name: str  # The spelling that was found.
    model: types.ModelInfo
    is_borrowed: bool  # The seller has no entry of its own, and this is the maker's.

    def entry(self, at: float, tier: str = "") -> Entry | None:
        """Return the prices at that time, or None if the list has none for the tier."""
        when, context = datetime.fromtimestamp(at, UTC), dict.fromkeys(_TIER_KEYS, tier)
        # A reseller's tiers are not the maker's.
        variants = () if self.is_borrowed else self.model.price_variants or ()
        if tier and not any(
            variant.when.items() <= context.items() and (not variant.constraint or variant.constraint.active(when))
            for variant in variants
        ):
            return None
        return _entry(self.model.get_prices(when, context if tier else None))

    @property
    def period(self) -> int:
        """The seconds for which a price is sure to hold, or 0 if it does not depend on the time."""
        prices = self.model.prices
        dated = [*(self.model.price_variants or ()), *(prices if isinstance(prices, list) else ())]
        kinds = {type(each.constraint) for each in dated if each.constraint}
        return 0 if not kinds else _DAY if kinds == {types.StartDateConstraint} else _MINUTE


def load() -> None:
    for provider in current().providers:
        _compiled(provider.api_pattern)


def seller_at(endpoint: Endpoint, likely: str) -> str:
    """Return the seller whose address this is, or "". Each pattern takes time to compile, so `likely` goes first."""
    if not endpoint.url.startswith("https://"):
        return ""
    providers = sorted(current().providers, key=lambda provider: provider.id != likely)
    return next((provider.id for provider in providers if _compiled(provider.api_pattern).match(endpoint.url)), "")


def find(seller: str, spellings: list[str]) -> Listing | None:
    """Look for a model among a seller's, or among the makers' if `seller` is empty."""
    providers = {provider.id: provider for provider in current().providers}
    for name in spellings:
        for provider, listed_by in _lists(providers, seller, name):
            model = listed_by.find_model(name)
            if not model or ("ft" not in model.id and names.makers_name(name).startswith("ft:")):
                continue
            if model.prices == types.ModelPrice() or _is_meant(model.match, name, model.id):  # Whole families are free.
                return Listing(provider.id, name, model, listed_by is not provider)
    return None


def _lists(
    providers: dict[str, types.Provider], seller: str, name: str
) -> Iterator[tuple[types.Provider, types.Provider]]:
    if provider := providers.get(seller):
        for each in (seller, *(provider.fallback_model_providers or ())):
            if each in providers:
                yield provider, providers[each]
    elif not sellers.is_open_weights(name):
        for maker in filter(None, map(providers.get, sellers.MAKERS)):
            # OpenAI's embedding models and fine-tuned ones match no maker's pattern.
            if maker.id == "openai" or (maker.model_match and maker.model_match.is_match(name)):
                yield maker, maker


def _is_meant(clause: Any, name: str, model_id: str) -> bool:
    """Return whether a name that matches is that model. "claude-opus-4-19" only starts like "claude-opus-4-1"."""
    if isinstance(clause, types.ClauseOr):
        return any(each.is_match(name) and _is_meant(each, name, model_id) for each in clause.or_)
    if isinstance(clause, types.ClauseAnd):
        return all(_is_meant(each, name, model_id) for each in clause.and_)
    start = (getattr(clause, "starts_with", None) or getattr(clause, "contains", "")).lower()
    if not start:
        return True
    return names.adds_nothing(name[name.index(start) :].removeprefix("ft:"), start, model_id)


def _entry(listed: types.ModelPrice) -> Entry:
    entry: Entry = {"fees": {}}
    longer: dict[int, Entry] = {}
    prices = {key: price for key, price in vars(listed).items() if price is not None}
    for listed_key, price in prices.items():
        key = _KEYS.get(listed_key) or listed_key.removesuffix("_mtok")
        if isinstance(price, types.TieredPrices):
            for step in price.tiers:
                longer.setdefault(step.start, {"above": step.start})[key] = step.price
            price = price.base
        if listed_key == "input_mchars":
            entry["fees"]["character"] = price / 1000
        elif listed_key in _FEES:
            entry["fees"][_FEES[listed_key]] = price
        else:
            entry[key] = price
    # A model with no price at all is free. One that is sold by another unit has no price for tokens.
    if not prices or any(key.endswith(("_mtok", "_kcount")) for key in prices):
        entry = {"input": Decimal(0), "output": Decimal(0)} | entry
    if longer:
        entry["long_context"] = [longer[start] for start in sorted(longer)]
    return entry


def list_date() -> date | None:
    """Return the day of the download, or else the last day on which the list says that it was checked."""
    snapshot = current()
    if snapshot.from_auto_update:
        return snapshot.timestamp.date()
    described = [*snapshot.providers, *(model for provider in snapshot.providers for model in provider.models)]
    days = re.findall(_CHECKED_ON, "\n".join(getattr(each, "price_comments", None) or "" for each in described))
    return date.fromisoformat(max(days)) if days else None
