"""The arithmetic of a price, in integers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from otel_tokens.model import Cost, Usage

FINE = 10**6  # Rates are in millionths of a picodollar, because some list prices have many decimals.


class Rates(NamedTuple):
    above: int  # Applies to calls with more input tokens than this.
    input: int
    output: int
    reasoning: int
    cache_read: int
    cache_write: int
    cache_write_1h: int
    cache_write_12h: int
    web_search: int
    storage_search: int
    request: int


@dataclass(slots=True)
class Tariff:
    tiers: tuple[Rates, ...] = ()  # Highest first; empty when the price is unknown.
    window: int = 0
    minute: float | None = None  # The minute for which it holds, where the price depends on the time.
    special: frozenset[str] = frozenset()  # Usage details with a price of their own, such as audio.
    price_special: Callable[[Usage], Cost | None] | None = None
    by_token: bool = True  # False: tokens say nothing about the cost, as when audio is billed by the hour.

    def rates(self, input_tokens: int) -> Rates | None:
        for rates in self.tiers:
            if input_tokens > rates.above:
                return rates
        return None

    def cost(self, usage: Usage) -> Cost | None:
        details = usage.details
        if details and self.price_special and not self.special.isdisjoint(details):
            return self.price_special(usage)
        rates = self.rates(usage.input_tokens)
        if rates is None:
            return None
        # Some hosts report parts that add up to more than their whole.
        read = min(usage.cache_read_tokens, usage.input_tokens)
        written = min(usage.cache_write_tokens, usage.input_tokens - read)
        reasoning = min(usage.reasoning_tokens, usage.output_tokens)
        for_input = (
            (usage.input_tokens - read - written) * rates.input + read * rates.cache_read + written * rates.cache_write
        )
        rest = (usage.output_tokens - reasoning) * rates.output + reasoning * rates.reasoning + rates.request
        if details:
            get = details.get
            for_input += min(written, get("cache_write_1h_tokens", 0)) * (rates.cache_write_1h - rates.cache_write)
            for_input += min(written, get("cache_write_12h_tokens", 0)) * (rates.cache_write_12h - rates.cache_write)
            rest += get("web_searches", 0) * rates.web_search + get("storage_searches", 0) * rates.storage_search
        cached_rate = rates.cache_read // FINE if rates.cache_read < rates.input else None
        return Cost((for_input + rest + FINE // 2) // FINE, for_input // FINE, cached_rate)
