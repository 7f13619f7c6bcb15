"""The one model of a provider's prompt cache: what a series of prompts would read from it, and write to it."""

from collections.abc import Sequence
from typing import NamedTuple

from otel_tokens.advice.prompts import Prompt
from otel_tokens.advice.timeline import Timeline
from otel_tokens.pricing.facts import CacheLifetime, ModelFacts

WORST, TYPICAL, BEST = range(3)  # How a cache that promises nothing turns out.
_LONG = 3600  # Seconds that `--cache 1h` asks for.

Served = tuple[float, float]  # The tokens that a call reads from the cache, and those that it writes to it.


class CacheSetting(NamedTuple):
    lifetime: CacheLifetime
    marks_history: bool = True  # False: one marker, after what stays the same between conversations.


def setting_named(name: str, facts: ModelFacts) -> CacheSetting | None:
    """Return what a value of `--cache` means for a model. None is no caching."""
    if name == "off" or not facts.cache_lifetimes:
        return None
    lasting = [each for each in facts.cache_lifetimes if each.seconds >= _LONG] if name == "1h" else ()
    return CacheSetting((lasting or facts.cache_lifetimes)[0], name != "prefix" or facts.caches_unasked)


def serve(
    timeline: Timeline, prompts: Sequence[Prompt], facts: ModelFacts, setting: CacheSetting | None, luck: int = TYPICAL
) -> list[Served]:
    if setting is None:
        return [(0, 0)] * len(prompts)
    if facts.caches_unasked:
        return _automatic(timeline, prompts, facts, setting.lifetime, luck)
    if setting.marks_history:
        return _marked(timeline, prompts, facts, setting.lifetime.seconds)
    return _marked_once(timeline, prompts, facts, setting.lifetime.seconds)


def _automatic(
    timeline: Timeline, prompts: Sequence[Prompt], facts: ModelFacts, lifetime: CacheLifetime, luck: int
) -> list[Served]:
    """Serve the longest start that a recent prompt shared, in pages."""
    page, lag, minimum, hits = facts.cache_page, facts.cache_lag, facts.cache_minimum, facts.cache_hits[luck]
    seconds, gaps, bills_writes = lifetime.seconds, timeline.gaps, lifetime.write_factor > 1
    early_hits, warm_up = facts.cache_hits[BEST if luck == BEST else WORST], facts.cache_warm_up
    caches_replies = facts.caches_replies

    def readable(tokens: int) -> int:
        return (tokens - lag) // page * page if tokens >= minimum and tokens > lag else 0

    def survival(gap: float) -> float:
        return 1.0 if gap <= seconds else luck / BEST if gap <= facts.cache_lingers else 0.0

    served: list[Served] = []
    last_turn, last_size = -1, 0
    for prompt in prompts:
        turn, size, stable = prompt.turn, prompt.size, prompt.stable
        if caches_replies and turn and stable == last_size:
            stable = min(size, stable + timeline.turns[turn - 1].usage.output_tokens)
        read: float = readable(stable)
        if read and turn != last_turn and gaps[turn] > seconds:
            own = survival(gaps[turn])
            read = own * read + (1 - own) * survival(timeline.family_gap(turn)) * readable(min(stable, prompt.set_up))
        read *= early_hits if turn < warm_up else hits
        served.append((read, size - read if bills_writes and size >= minimum else 0))
        last_turn, last_size = turn, size
    return served


def _marked(timeline: Timeline, prompts: Sequence[Prompt], facts: ModelFacts, seconds: int) -> list[Served]:
    """Serve prompts with markers after the set-up and at the end. An entry is found only at or shortly before one."""
    served: list[Served] = []
    entries: list[Prompt] = []  # Earlier prompts that this one starts with.
    last_uses: list[float] = []
    minimum, lookback, last_turn = facts.cache_minimum, facts.cache_lookback, -1
    for prompt in prompts:
        turn, size, stable = prompt.turn, prompt.size, prompt.stable
        now, read = timeline.turns[turn].start, 0
        while entries and entries[-1].slots > prompt.intact:
            del entries[-1], last_uses[-1]
        if entries and now - last_uses[-1] <= seconds and not 0 < lookback <= prompt.blocks - entries[-1].blocks:
            last_uses[-1] = now
            read = stable if stable < entries[-1].size else entries[-1].size
        elif stable >= prompt.set_up >= minimum and (turn == last_turn or _is_warm(timeline, turn, seconds)):
            read = prompt.set_up
        if size >= minimum:
            entries.append(prompt)
            last_uses.append(now)
        served.append((read, size - read) if size >= minimum else (0, 0))
        last_turn = turn
    return served


def _marked_once(timeline: Timeline, prompts: Sequence[Prompt], facts: ModelFacts, seconds: int) -> list[Served]:
    served: list[Served] = []
    family, last_turn = timeline.family, -1
    # What a policy has moved to the front, or taken out of the set-up, moves the marker.
    opening = prompts[0].stable or family.shared
    fixed = min(opening, family.fixed) if family.fixed else 0
    for prompt in prompts:
        turn, marked = prompt.turn, min(prompt.size, fixed or prompt.set_up)
        is_there = prompt.stable >= marked and (turn == last_turn or _is_warm(timeline, turn, seconds))
        served.append((0, 0) if marked < facts.cache_minimum else (marked, 0) if is_there else (0, marked))
        last_turn = turn
    return served


def _is_warm(timeline: Timeline, turn: int, seconds: int) -> bool:
    """Whether this conversation, or another of its family, has sent the set-up within the lifetime."""
    return timeline.gaps[turn] <= seconds or timeline.family_gap(turn) <= seconds
