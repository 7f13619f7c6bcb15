"""What a token cost on a recorded call. The call's own bill says, so a discount or a price file carries over."""

from msgspec import Struct

from otel_tokens.model import CallRecord
from otel_tokens.pricing.facts import ModelFacts
from otel_tokens.pricing.rates import FINE, Tariff


class CallRates(Struct, frozen=True, gc=False):
    """Picodollars for one token."""

    input: float
    cache_read: float
    output: float
    write_factor: float  # Of the writes that the call made; 0 if it made none.


# Without a price, policies are compared by the input that no cache serves.
_UNPRICED = CallRates(1.0, 0.0, 0.0, 0.0)


def rates_of(turn: CallRecord, facts: ModelFacts, tariff: Tariff, is_priced: bool) -> CallRates:
    usage, cost = turn.usage, turn.cost
    if not (is_priced and cost and cost.input is not None):
        return _UNPRICED
    read, written, factor = usage.cache_read_tokens, usage.cache_write_tokens, 0.0
    if written:
        factor = default = facts.cache_lifetimes[0].write_factor if facts.cache_lifetimes else 1.0
        for lifetime in facts.cache_lifetimes[1:]:
            factor += (lifetime.write_factor - default) * min(1, usage.details.get(lifetime.detail, 0) / written)
    in_full = usage.input_tokens - read - written + written * factor
    if cost.cached_rate is None:
        plain = cached = cost.input / (in_full + read) if in_full + read > 0 else 0.0
    elif in_full > 0:
        plain, cached = max(0, cost.input - read * cost.cached_rate) / in_full, cost.cached_rate
    else:
        listed, cached = tariff.rates(usage.input_tokens), cost.cached_rate
        plain = listed.input / FINE if listed else cached
    if usage.output_tokens:
        return CallRates(plain, cached, (cost.total - cost.input) / usage.output_tokens, factor)
    listed = tariff.rates(usage.input_tokens)
    return CallRates(plain, cached, listed.output / FINE if listed else plain, factor)


def tier_factor(tariff: Tariff, recorded: int, size: int) -> float:
    """Return how the price of input changes with the prompt's size, where long prompts cost more for each token."""
    before, after = tariff.rates(recorded), tariff.rates(size)
    return after.input / before.input if before and after and before.input else 1.0
