"""What is known of a model apart from its rates: how much it can write, and how its prompt cache works."""

from typing import NamedTuple

from otel_tokens.pricing.keys import Entry

_SECONDS = {"m": 60, "h": 3600}


class CacheLifetime(NamedTuple):
    name: str  # As a request spells it: "5m", "1h".
    seconds: int  # Since the last use.
    write_factor: float  # What a write costs, as a multiple of the input price.
    detail: str  # The key in `Usage.details` that counts such writes; empty for the default lifetime.


class ModelFacts(NamedTuple):
    max_output: int = 0  # The most tokens in one reply; 0 if unknown.
    cache_minimum: int = 0  # The shortest prefix that is cached.
    cache_page: int = 1  # Reads come in multiples of this.
    cache_lifetimes: tuple[CacheLifetime, ...] = ()  # The default first; empty if no cache is known.
    caches_unasked: bool = False  # False: only what a request marks is cached.
    caches_replies: bool = False  # A call can also read the reply before it.
    cache_best_effort: bool = False  # Reads can miss within the lifetime, and hit after it.
    cache_lookback: int = 0  # How many blocks before a marker are searched for an entry.
    cache_hits: tuple[float, float, float] = (1, 1, 1)  # The low, typical and high share of possible reads that hit.
    cache_lag: int = 0  # The mean tokens by which reads trail the prompt, where they do not come in whole pages.
    cache_warm_up: int = 0  # The first calls of a conversation, on which only the low share hits.
    cache_lingers: int = 0  # The seconds after which a best-effort entry is surely gone.


def facts_in(entry: Entry) -> ModelFacts:
    lifetimes = []
    for place, name in enumerate(entry.get("cache_lifetimes", ())):
        key = f"cache_write_{name}" if place else "cache_write"
        factor = entry[key] / entry["input"] if key in entry and entry.get("input") else entry.get(f"{key}_factor", 1)
        seconds = int(name[:-1]) * _SECONDS[name[-1]]
        lifetimes.append(CacheLifetime(name, seconds, float(factor), f"{key}_tokens" if place else ""))
    low, typical, high = map(float, entry.get("cache_hits", (1, 1, 1)))
    return ModelFacts(
        max_output=int(entry.get("max_output", 0)),
        cache_minimum=int(entry.get("cache_minimum", 0)),
        cache_page=int(entry.get("cache_page", 1)) or 1,
        cache_lifetimes=tuple(lifetimes),
        caches_unasked=entry.get("caches_unasked", False),
        caches_replies=entry.get("caches_replies", False),
        cache_best_effort=entry.get("cache_best_effort", False),
        cache_lookback=int(entry.get("cache_lookback", 0)),
        cache_hits=(low, typical, high),
        cache_lag=int(entry.get("cache_lag", 0)),
        cache_warm_up=int(entry.get("cache_warm_up", 0)),
        cache_lingers=int(entry.get("cache_lingers", 0)),
    )
