"""Turns what is known of a model into integer rates, for one service tier and region."""

from fractions import Fraction
from typing import Any

from otel_tokens.model import PICO
from otel_tokens.pricing.keys import LONG_WRITES, MEDIA, TOKEN_PRICES, WRITE_FACTORS, Entry, merged
from otel_tokens.pricing.lookup import KnownModel
from otel_tokens.pricing.rates import AUDIO_SECOND, FINE, MediaRates, Rates, Tariff

STANDARD_TIERS = frozenset(("", "auto", "default", "standard", "standard_only", "on_demand", "unspecified"))
_NO_REGION = ("", "global", "not_available")
_PER_MILLION, _PER_THOUSAND = PICO * FINE // 10**6, PICO * FINE // 1000
_PRICES = (*TOKEN_PRICES, *WRITE_FACTORS, "long_context", "audio_hour")


def tariff_of(model: KnownModel, at: float, tier: str, region: str) -> Tariff:
    own, listing = model.own, model.listing
    listed = (listing and listing.entry(at)) or {}
    entry = _entry(model, listed)
    tariff = Tariff(window=int(entry.get("context_window") or (listing and listing.model.context_window) or 0))
    if listing and (period := listing.period):
        tariff.since = at - at % period
        tariff.until = tariff.since + period
    unknown = [model.doubt] if model.doubt and "input" not in own else []
    scale = Fraction(entry.get("factor", 1))
    if tier not in STANDARD_TIERS:
        in_tier = listing.entry(at, tier) if listing and tier not in own.get("tiers", ()) else None
        if in_tier and listed.get("input"):
            ratio = Fraction(in_tier["input"]) / Fraction(listed["input"])
            if "input" in own:
                scale *= ratio
            else:
                entry = _entry(model._replace(bundled=_scaled(model.bundled, ratio)), in_tier)
        elif tier in entry.get("tiers", ()):
            scale *= Fraction(entry["tiers"][tier])
        else:
            unknown.append(f"the tier {tier!r}")
    region = model.region if region in _NO_REGION else region
    if region not in _NO_REGION and (factors := entry.get("regions")):
        if fitting := [key for key in factors if key == region or (key[-1:] == "*" and region.startswith(key[:-1]))]:
            scale *= Fraction(factors[region if region in factors else max(fitting, key=len)])
        else:
            unknown.append(f"the region {region!r}")
    fees = {name: round(Fraction(price) * _PER_THOUSAND) for name, price in entry.get("fees", {}).items()}
    if "audio_hour" in entry:
        fees[AUDIO_SECOND] = round(Fraction(entry["audio_hour"]) * scale * PICO * FINE / 3600)
        tariff.by_time, entry = "input" not in entry, {"input": 0, "output": 0} | entry
    if "input" in entry:
        tariff.tiers = _by_length(entry, scale, fees.get("request", 0))
        tariff.free = not (any(fees.values()) or any(entry.get(key) for key in TOKEN_PRICES))
        tariff.unpriced_details = frozenset() if "input" in own else _unpriced_details(model.name, entry)
    tariff.fees, tariff.free_refusals = fees, frozenset(entry.get("free_refusals", ()))
    tariff.unknown = () if tariff.free else tuple(unknown)
    return tariff


def _entry(model: KnownModel, listed: Entry) -> Entry:
    """The table fills the list's gaps, so that a newer list wins. The user's entry goes over both."""
    if model.is_free:
        entry: Entry = {"input": 0, "output": 0}
    elif model.listing and model.listing.is_borrowed:  # The table knows this seller, and the list does not.
        entry = merged(listed, model.bundled)
    else:
        entry = merged(model.bundled, listed)
    if "input" in model.own:  # These are the prices that the user pays, wherever the call runs.
        entry = {key: value for key, value in entry.items() if key not in _PRICES and key != "regions"}
        is_free = not (model.own["input"] or model.own["output"])
        entry["fees"] = {name: fee for name, fee in entry.get("fees", {}).items() if name != "request" and not is_free}
    return merged(entry, model.own)


def _scaled(entry: Entry, ratio: Fraction) -> Entry:
    prices = {key: Fraction(entry[key]) * ratio for key in TOKEN_PRICES if key in entry}
    return entry | prices | {"long_context": [_scaled(longer, ratio) for longer in entry.get("long_context", ())]}


def _unpriced_details(name: str, entry: Entry) -> frozenset[str]:
    """Where a list has no price for a kind of token, it costs what text does. These are the exceptions."""
    dearer = [key for key in LONG_WRITES if f"{key}_factor" not in entry]
    if "tts" not in name and "translate" not in name:  # Such a model's one output price is that of audio.
        dearer.append("output_audio")
    if "audio" in name:
        dearer.append("input_audio")
    return frozenset(f"{key}_tokens" for key in dearer if key not in entry)


def _by_length(entry: Entry, scale: Fraction, request: int) -> tuple[Rates, ...]:
    steps = [entry | {"above": -1}]
    for longer in entry.get("long_context", ()):
        steps.append(steps[-1] | longer)
    return tuple(_rates(step, scale, request) for step in reversed(steps))


def _rates(prices: Entry, scale: Fraction, request: int) -> Rates:
    def rate(key: str, default: int = 0) -> int:
        price: Any = prices.get(key)
        if price is None and f"{key}_factor" in prices:
            price = Fraction(prices["input"]) * Fraction(prices[f"{key}_factor"])
        return default if price is None else round(Fraction(price) * scale * _PER_MILLION)

    for_input, for_output = rate("input"), rate("output")
    for_read, for_write = rate("cache_read", for_input), rate("cache_write", for_input)
    media = []
    for kind in MEDIA:
        sent, cached, made = f"input_{kind}", f"cache_{kind}_read", f"output_{kind}"
        if sent in prices or cached in prices or made in prices:
            for_sent = rate(sent, for_input)
            media.append(
                MediaRates(
                    input_detail=f"{sent}_tokens",
                    input=for_sent - for_input,
                    cached_detail=f"{cached}_tokens",
                    cached=rate(cached, for_read if "cache_read" in prices else for_sent) - for_read,
                    output_detail=f"{made}_tokens",
                    output=rate(made, for_output) - for_output,
                )
            )
    return Rates(
        above=int(prices["above"]),
        input=for_input,
        output=for_output,
        reasoning=rate("reasoning", for_output),
        cache_read=for_read,
        cache_write=for_write,
        cache_write_1h=rate("cache_write_1h", for_write),
        cache_write_12h=rate("cache_write_12h", for_write),
        request=request,
        media=tuple(media),
    )
