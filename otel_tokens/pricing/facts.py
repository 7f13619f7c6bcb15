"""What is known of a model apart from its rates: how much it can write, and how its prompt cache works."""

from typing import NamedTuple

from otel_tokens.pricing.table import Entry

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


def facts_in(entry: Entry) -> ModelFacts:
    lifetimes = []
    for place, name in enumerate(entry.get("cache_lifetimes", ())):
        key = f"cache_write_{name}" if place else "cache_write"
        factor = entry[key] / entry["input"] if key in entry and entry.get("input") else entry.get(f"{key}_factor", 1)
        seconds = int(name[:-1]) * _SECONDS[name[-1]]
        lifetimes.append(CacheLifetime(name, seconds, float(factor), f"{key}_tokens" if place else ""))
    return ModelFacts(
        max_output=int(entry.get("max_output", 0)),
        cache_minimum=int(entry.get("cache_minimum", 0)),
        cache_page=int(entry.get("cache_page", 1)),
        cache_lifetimes=tuple(lifetimes),
        caches_unasked=entry.get("caches_unasked", False),
        caches_replies=entry.get("caches_replies", False),
        cache_best_effort=entry.get("cache_best_effort", False),
    )
