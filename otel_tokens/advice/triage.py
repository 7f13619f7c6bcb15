"""A quick look at a short run's calls, to see whether any finding is possible. Most short runs end here."""

from collections.abc import Sequence

from otel_tokens.advice.bets import FEWEST_TURNS, LONG_CONTEXT
from otel_tokens.advice.cache_findings import SMALLEST_MISS
from otel_tokens.advice.cuts import FEWEST_REPEATED, SMALLEST
from otel_tokens.advice.repeats import LOOP
from otel_tokens.advice.workload import list_prices
from otel_tokens.model import CallRecord, Endpoint
from otel_tokens.pricing import Prices

_FEW_TOKENS = 500


def worth_searching(turns: Sequence[CallRecord], prices: Prices | None) -> bool:
    if len(turns) >= FEWEST_TURNS:
        return True
    if len(turns) > LOOP and _repeats_a_result(turns):
        return True
    seen: list[int] = []  # The numbers of contents and of tools' arguments, which are equal where those are.
    before = None
    for turn in turns:
        sent, delta = turn.usage.input_tokens, turn.delta
        if delta and sent >= _FEW_TOKENS:
            if delta.echoes and sum([echo.tokens for echo in delta.echoes if echo.block]) >= FEWEST_REPEATED:
                return True
            if before and (sent > LONG_CONTEXT or _missed_the_cache(turn, before, turns, prices)):
                return True
            for block in delta.added:
                if block.content and block.tokens >= SMALLEST:
                    seen.append(block.content)
                if block.target:
                    seen.append(block.target)
        before = turn
    return len(set(seen)) < len(seen)


def _repeats_a_result(turns: Sequence[CallRecord]) -> bool:
    contents = [block.content for turn in turns if turn.delta for block in turn.delta.added if block.content]
    return len(contents) - len(set(contents)) >= LOOP - 1


def _missed_the_cache(turn: CallRecord, before: CallRecord, turns: Sequence[CallRecord], prices: Prices | None) -> bool:
    """Return whether a call paid again for the prompt before it, in a way that a finding could explain."""
    usage = turn.usage
    resent = min(usage.input_tokens, before.usage.input_tokens)
    if resent - usage.cache_read_tokens < SMALLEST_MISS:
        return False
    if turn.delta and (turn.delta.change or turn.delta.number == 1):
        return True
    facts = (prices or list_prices()).facts(Endpoint(turn.provider), turn.model)
    if facts.cache_lifetimes:
        if resent < facts.cache_minimum:
            return False
        if not facts.caches_unasked or turn.start - before.start > facts.cache_lifetimes[0].seconds:
            return True
    # An automatic cache often falls a little short, and a host that reports no read at all may have none.
    return 2 * usage.cache_read_tokens < usage.input_tokens and any(each.usage.cache_read_tokens for each in turns)
