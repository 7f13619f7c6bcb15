"""A finding, and the bookkeeping that keeps two findings from claiming the same token."""

from dataclasses import dataclass, replace

from otel_tokens.context.lifetimes import Life, Thread, token_rates
from otel_tokens.model import dollars

MIN_CACHED = 1024  # Providers cache no shorter prefix.


@dataclass(frozen=True, slots=True)
class Finding:
    kind: str
    subject: str  # A tool's name, or else a category.
    turns: tuple[int, ...]  # First and last turn of the conversation, from 1; for cache_break, each turn hit.
    tokens: int  # At stake.
    cost: float | None  # Dollars paid for those tokens; None without a price.
    saving_tokens: int  # What the cut saves.
    saving_cost: float | None
    detail: str
    cut: str
    agent: str = ""
    conversation: str = ""
    call_id: str = ""
    cause: str = ""  # For cache_break.
    net_tokens: int = 0  # For refetch: what the eviction gained, or lost if negative.


class Claims:
    """Findings of one conversation, and the tokens that they have claimed on each turn."""

    def __init__(self, thread: Thread) -> None:
        self.thread = thread
        self.priced = thread.priced
        self.findings: list[Finding] = []
        self.steps = [0] * (len(thread.turns) + 1)
        self.free_until: dict[Life, int] = {}
        self.last_used: dict[Life, int] = {}  # For a block that was asked for again: the turn of the last request.
        self._cached: dict[int, int] = {}  # What is left of a turn's cache read after the cuts so far.

    def take(self, life: Life, first: int, end: int) -> tuple[int, float]:
        tokens = 0
        for start, stop, size in life.stretches(first, end):
            self.steps[start] += size
            self.steps[stop] -= size
            tokens += size * (stop - start)
        return tokens, self.thread.cost(life, first, end)

    def _rebilling(self, life: Life, turn: int) -> float:
        """Cutting a block out on this turn stops the cache there, and what follows it is billed in full once."""
        call = self.thread.turns[turn]
        offset = self.thread.turns[life.first].usage.input_tokens
        cached = self._cached.get(turn, call.usage.cache_read_tokens)
        self._cached[turn] = min(cached, offset)
        cached_rate, full_rate = token_rates(call)
        return max(0, cached - offset) * (full_rate - cached_rate)

    def uncaching(self, claimed: list[int]) -> float:
        """What it would cost that the cuts leave some prompts too short to be cached."""
        extra = 0.0
        for index, turn in enumerate(self.thread.turns):
            left = self._cached.get(index, turn.usage.cache_read_tokens) - claimed[index]
            if claimed[index] and 0 < left < MIN_CACHED:
                cached_rate, full_rate = token_rates(turn)
                extra += left * (full_rate - cached_rate)
        return extra

    def money(self, picodollars: float) -> float | None:
        return dollars(round(picodollars)) if self.priced else None

    def finding(self, kind: str, life: Life, first: int, end: int, detail: str, cut: str, needed: int = 0) -> Finding:
        """`needed` is how many of the sends the cut keeps."""
        tokens, cost = self.take(life, first, end)
        kept = sum(size * (stop - start) for start, stop, size in life.stretches(first, first + needed))
        saving = self.thread.cost(life, first + needed, end)
        if first + needed > life.first:
            saving = max(0.0, saving - self._rebilling(life, first + needed))
        self.free_until[life] = first
        return Finding(
            kind,
            subject_of(life),
            (first + 1, end),
            tokens,
            self.money(cost),
            tokens - kept,
            self.money(saving),
            detail,
            cut,
            self.thread.agent,
            self.thread.id,
            life.block.call_id,
        )


def subject_of(life: Life) -> str:
    return life.block.tool or life.block.category


def added_up(findings: list[Finding]) -> Finding:
    """The first one, with the tokens and money of all."""
    priced = all(each.cost is not None for each in findings)
    return replace(
        findings[0],
        tokens=sum(each.tokens for each in findings),
        saving_tokens=sum(each.saving_tokens for each in findings),
        cost=round(sum(each.cost or 0 for each in findings), 12) if priced else None,
        saving_cost=round(sum(each.saving_cost or 0 for each in findings), 12) if priced else None,
    )
