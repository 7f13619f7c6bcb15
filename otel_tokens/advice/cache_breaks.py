"""Finds the turns on which a prompt cache could have served more than it did."""

from collections.abc import Iterator
from dataclasses import replace

from otel_tokens.advice.lifetimes import ConversationHistory, token_rates
from otel_tokens.advice.savings import (
    MIN_CACHED,
    TAIL,
    FindingBuilder,
    TrimmedConversation,
    caches_unasked,
    uncached_rates,
)
from otel_tokens.model import PrefixChange

_UNKNOWN = "unknown"
_CACHE_CUTS = {
    "system_numbers": "A clock, date or id in the system prompt changes between calls; move it to the last message.",
    "system_changed": "Keep the system prompt fixed, and put what changes in the last message.",
    "schema_changed": "Keep the output schema the same on every turn.",
    "tool_removed": "Keep {subject} in the tool list, and limit its use with tool_choice.",
    "tool_added": "Define {subject} from the first turn on, or load it as a deferred tool.",
    "tool_changed": "Keep the description and schema of {subject} fixed.",
    "tools_reordered": "Send the tools in a fixed order.",
    "settings_changed": "Keep tool_choice and the thinking settings the same on every turn.",
    "history_edited": "Append to the history; trim it in a few large steps, not on every turn.",
    "model_changed": "Keep one model for the whole conversation.",
    _UNKNOWN: "The prompt's start did not change; check cache markers, the cache key and the time between calls.",
}


def _misses(history: ConversationHistory) -> dict[int, PrefixChange]:
    """Each turn that was billed again, and why."""
    found = {}
    for index, turn in enumerate(history.turns):
        change = turn.delta and turn.delta.change
        if not (history.caching or change) and history.resent[index] >= MIN_CACHED:
            return {}  # It served nothing even from an unchanged prefix, so there is no cache to break.
        reusable = min(change.reusable if change else history.resent[index], turn.usage.input_tokens)
        missed = reusable - turn.usage.cache_read_tokens
        # Caches work in whole pages, and stop at the app's last marker.
        if missed < MIN_CACHED or (not change and missed < reusable / 2):
            continue
        has_cached_price = turn.cost and turn.cost.cached_rate is not None
        if history.caching or turn.cache_diagnosis or (has_cached_price and caches_unasked(turn)):
            cause, subject = change[:2] if change else (_UNKNOWN, _UNKNOWN)
            found[index] = PrefixChange(cause, subject, reusable)
    return found


def _gain(trimmed: TrimmedConversation, index: int, reusable: int) -> float:
    """Picodollars that a turn saves, after the cuts, if the cache serves it this much."""
    turn = trimmed.history.turns[index]
    tokens = trimmed.read(index, reusable).tokens - trimmed.read(index, turn.usage.cache_read_tokens).tokens
    return max(0, tokens) * (uncached_rates(turn)[1] - token_rates(turn)[0])


class CacheBreaks:
    """One cause that strikes on every turn is one finding."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, str, str], tuple[FindingBuilder, set[int]]] = {}

    def add(self, trimmed: TrimmedConversation) -> None:
        """The saving is what mending the cache adds to the cuts."""
        history = trimmed.history
        misses = _misses(history)
        for index, (cause, subject, reusable) in misses.items():
            builder, turns = self._claim(history, cause, subject)
            turn = history.turns[index]
            read, written = turn.usage.cache_read_tokens, turn.usage.cache_write_tokens
            turns.add(index + 1)
            builder.tokens += reusable - read
            builder.cost += (reusable - read) * uncached_rates(turn)[1]
            if written and cause != _UNKNOWN and not caches_unasked(turn):
                reusable = min(reusable, read + written)  # The app's last marker stays where it is.
            builder.saving_cost += _gain(trimmed, index, reusable)
            builder.priced &= history.priced
            if turn.cache_diagnosis:
                builder.detail = max(builder.detail, f"; the provider says {turn.cache_diagnosis}", key=len)
        if misses and any(miss.cause == _UNKNOWN for miss in misses.values()):
            # A marker in the right place also mends the turns that missed too little to be named.
            builder, _ = self._claim(history, _UNKNOWN, _UNKNOWN)
            for index, (turn, resent) in enumerate(zip(history.turns, history.resent, strict=True)):
                unchanged = not (index in misses or (turn.delta and turn.delta.change))
                if unchanged and resent >= max(MIN_CACHED, turn.usage.cache_read_tokens + TAIL):
                    builder.saving_cost += _gain(trimmed, index, resent)

    def _claim(self, history: ConversationHistory, cause: str, subject: str) -> tuple[FindingBuilder, set[int]]:
        key = history.agent, cause, "" if cause == "history_edited" else subject
        if key not in self._found:
            cut = _CACHE_CUTS.get(cause, _CACHE_CUTS[_UNKNOWN]).format(subject=subject)
            self._found[key] = (
                FindingBuilder("cache_break", subject, (), "", cut, history.agent, history.id, cause=cause),
                set(),
            )
        return self._found[key]

    def builders(self) -> Iterator[FindingBuilder]:
        for builder, turns in self._found.values():
            why = "cause unknown" if builder.cause == _UNKNOWN else builder.cause.replace("_", " ")
            detail = f"{builder.tokens:,} tokens billed again at the full price ({why}){builder.detail}"
            yield replace(builder, turns=tuple(sorted(turns)), detail=detail)
