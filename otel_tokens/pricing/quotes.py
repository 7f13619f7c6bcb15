"""Tariffs for a call that is still to be made, where a budget needs to know the most that it can cost."""

from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from otel_tokens.model import Usage
from otel_tokens.pricing.rates import FINE, Rates, Tariff

_OUTPUT_TO_INPUT = 5  # The usual ratio of the two prices, where only a call's whole cost is known.


def with_media(tariff: Tariff, speaks: bool, has_media: bool) -> Tariff:
    """Price all tokens as the dearest kind that the call can have. A model that can draw may do so unasked."""

    def raised(rates: Rates) -> Rates:
        sent = max([0, *(media.input for media in rates.media if has_media)])
        made = max([0, *(media.output for media in rates.media if speaks or "audio" not in media.output_detail)])
        return structs.replace(rates, input=rates.input + sent, output=rates.output + made, media=())

    unknown = ("'output_audio_tokens'",) if speaks and "output_audio_tokens" in tariff.unpriced_details else ()
    return replace(tariff, tiers=tuple(map(raised, tariff.tiers)), unknown=tariff.unknown + unknown)


def dearest(tariffs: Sequence[Tariff]) -> Tariff:
    """Return a tariff with the highest of each rate, for a call that any of these models may answer."""
    first, priced = tariffs[0], [tariff for tariff in tariffs if tariff.tiers]
    if not first.tiers:
        return first
    tiers = []
    for above in sorted({rates.above for tariff in priced for rates in tariff.tiers}, reverse=True):
        each = [structs.astuple(rates)[1:-1] for tariff in priced if (rates := tariff.rates(above + 1))]
        tiers.append(Rates(above, *map(max, zip(*each, strict=True))))
    unknown = tuple(what for tariff in tariffs for what in tariff.unknown)
    if len(priced) < len(tariffs):
        unknown += ("a fallback model",)
    return replace(first, tiers=tuple(tiers), unknown=unknown, free=all(tariff.free for tariff in tariffs))


def implied_by(cost: int, usage: Usage) -> Tariff:
    """Return the rates that would give a host's stated cost, for an alias whose model only the host knows."""
    rate = cost * FINE // (usage.input_tokens + _OUTPUT_TO_INPUT * usage.output_tokens or 1)
    for_output = rate * _OUTPUT_TO_INPUT
    rates = Rates(
        above=-1,
        input=rate,
        output=for_output,
        reasoning=for_output,
        cache_read=rate,
        cache_write=rate,
        cache_write_1h=rate,
        cache_write_12h=rate,
        request=0,
    )
    return Tariff((rates,))
