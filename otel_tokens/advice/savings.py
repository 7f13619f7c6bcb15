"""A finding, and the arithmetic of its saving: the conversation is billed again as if the cuts had been made."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from otel_tokens.advice.lifetimes import (
    NOTHING,
    BlockLifetime,
    ConversationHistory,
    Parts,
    set_up_of,
    summed,
    token_rates,
)
from otel_tokens.model import OVERHEAD, PICO, STATIC, CallRecord

MIN_CACHED = 1024  # Providers cache no shorter prefix.
_PAGE = 128  # An automatic cache serves whole pages of this many tokens.
TAIL = 200  # What a cache leaves unserved at the end of any prompt: part of a page, and some framing.
_LOOKBACK = 20  # Blocks before a marker in which Anthropic looks for an earlier prompt.
_WRITE_PREMIUM, _HOUR_PREMIUM = 0.25, 1.0  # What Anthropic adds to a token that it caches, as shares of its price.


@dataclass(frozen=True, slots=True)
class Finding:
    kind: str
    subject: str  # A tool's name, or else a category.
    turns: tuple[int, ...]  # First and last turn of the conversation, from 1; for cache_break, each turn hit.
    tokens: int  # At stake.
    cost: float | None  # Dollars paid for those tokens; None without a price.
    saving_tokens: int  # What the cut saves.
    saving_cost: float | None  # Below zero where the cut loses more of a prompt cache than it saves.
    detail: str
    cut: str
    agent: str = ""
    conversation: str = ""
    call_id: str = ""
    cause: str = ""  # For cache_break.
    net_tokens: int = 0  # For refetch: what the eviction gained, or lost if negative.


@dataclass(slots=True, eq=False)
class FindingBuilder:
    """A finding that is still being added up. Money is in picodollars."""

    kind: str
    subject: str
    turns: tuple[int, ...]
    detail: str
    cut: str
    agent: str
    conversation: str = ""
    call_id: str = ""
    cause: str = ""
    net_tokens: int = 0
    tokens: int = 0
    cost: float = 0.0
    saving_tokens: int = 0
    saving_cost: float = 0.0
    priced: bool = True

    def finding(self) -> Finding:
        return Finding(
            self.kind,
            self.subject,
            self.turns,
            self.tokens,
            round(self.cost) / PICO if self.priced else None,
            self.saving_tokens,
            round(self.saving_cost) / PICO if self.priced else None,
            self.detail,
            self.cut,
            self.agent,
            self.conversation,
            self.call_id,
            self.cause,
            self.net_tokens,
        )


class Cut(NamedTuple):
    """A block's sends on turns `first` up to `end` are at stake, and those from `start` on are to go."""

    builder: FindingBuilder
    lifetime: BlockLifetime
    first: int
    start: int
    end: int


class Read(NamedTuple):
    served: Parts
    shortened: float  # Without the cut blocks.
    tokens: float  # And without what the cuts keep the cache from serving.


@dataclass(slots=True)
class FindingCollector:
    """What has been found so far. It keeps two findings from claiming the same token."""

    made: list[FindingBuilder] = field(default_factory=list)
    cuts: dict[ConversationHistory, list[Cut]] = field(default_factory=dict)
    free_until: dict[BlockLifetime, int] = field(default_factory=dict)
    last_used: dict[BlockLifetime, int] = field(
        default_factory=dict
    )  # For a block that was asked for again: the last turn.

    def open(
        self,
        kind: str,
        history: ConversationHistory,
        lifetime: BlockLifetime,
        turns: tuple[int, int],
        detail: str,
        cut: str,
    ) -> FindingBuilder:
        block = lifetime.block
        builder = FindingBuilder(
            kind, block.tool or block.category, turns, detail, cut, history.agent, history.id, block.call_id
        )
        self.made.append(builder)
        return builder

    def take(self, history: ConversationHistory, cut: Cut) -> None:
        self.cuts.setdefault(history, []).append(cut)
        self.free_until[cut.lifetime] = cut.first


def caches_unasked(turn: CallRecord) -> bool:
    """Anthropic caches only at the app's markers."""
    return turn.provider != "anthropic" and "claude" not in turn.model


def uncached_rates(turn: CallRecord) -> tuple[float, float]:
    """Picodollars for a token that is not written to the cache, and for one that is. The bill has only their mean."""
    usage, mean = turn.usage, token_rates(turn)[1]
    uncached, written = usage.input_tokens - usage.cache_read_tokens, usage.cache_write_tokens
    if caches_unasked(turn) or not 0 < written <= uncached:
        return mean, mean
    for_an_hour = min(written, usage.details.get("cache_write_1h_tokens", 0))
    premium = _WRITE_PREMIUM * (written - for_an_hour) + _HOUR_PREMIUM * for_an_hour
    plain = mean * uncached / (uncached + premium)
    return plain, plain * (1 + premium / written)


class TrimmedConversation:
    """A conversation with all its cuts made at once, since what one does to the cache depends on the others."""

    __slots__ = ("history", "cuts", "_edits", "_removed", "_stops")

    def __init__(self, history: ConversationHistory, cuts: Sequence[Cut]) -> None:
        self.history, self.cuts = history, cuts
        self._edits: dict[int, list[Cut]] = {}  # By turn, the cuts that take out a block which was sent before.
        for cut in cuts:
            if cut.start > cut.lifetime.first:
                self._edits.setdefault(cut.start, []).append(cut)
        self._removed: list[Parts] | None = None
        self._stops: dict[int, int] | None = None

    @property
    def removed(self) -> list[Parts]:
        """The tokens that each turn loses."""
        if self._removed is None:
            count = len(self.history.turns) + 1
            set_up, history, new = [0] * count, [0] * count, [0] * count  # The first two hold changes.
            for _, lifetime, _, first, end in self.cuts:
                steps = set_up if lifetime.block.category in STATIC else history
                for start, stop, size in lifetime.stretches(first, end):
                    if steps is history and start == lifetime.first:
                        new[start] += size
                        start += 1
                    steps[start] += size
                    steps[stop] -= size
            self._removed = list(zip(accumulate(set_up), accumulate(history), new, strict=True))
        return self._removed

    def add_up(self) -> None:
        """Give each claim its tokens and its money."""
        if not self.cuts:
            return
        history, paid = self.history, self.history.paid
        saved = self._savings() if history.caching else paid
        for builder, lifetime, first, start, end in self.cuts:
            tokens, cost = lifetime.sent(first, end), lifetime.cost(paid, first, end)
            builder.tokens += tokens
            builder.cost += cost
            builder.saving_tokens += tokens if start == first else lifetime.sent(start, end)
            builder.saving_cost += cost if start == first and saved is paid else lifetime.cost(saved, start, end)
            builder.priced &= history.priced

    def _savings(self) -> list[Parts]:
        """The sums for `Life.cost` of what a token less saves. The cuts that edit the history are charged for it."""
        sums, edits = [NOTHING], self._edits
        for index, turn in enumerate(self.history.turns):
            cached_rate, full_rate = token_rates(turn)
            served, shortened, read = self.read(index, turn.usage.cache_read_tokens)
            loss, removed = (shortened - read) * (full_rate - cached_rate), sum(self.removed[index])
            if turn.usage.cache_write_tokens and turn.usage.input_tokens - removed < MIN_CACHED:  # Nor is it written.
                loss -= (turn.usage.input_tokens - removed) * (full_rate - uncached_rates(turn)[0])
            if loss and index in edits:
                size = sum(cut.lifetime.block.tokens for cut in edits[index])
                for cut in edits[index]:
                    cut.builder.saving_cost -= loss * cut.lifetime.block.tokens / size
            elif loss and removed:  # Together they leave too little to cache.
                cached_rate, full_rate = cached_rate - loss / removed, full_rate - loss / removed
            sums.append(summed(sums[-1], served, cached_rate, full_rate))
        return sums

    def read(self, index: int, read: int) -> Read:
        """What the cuts make of a turn on which the cache would serve `read` tokens without them."""
        history, turn, removed = self.history, self.history.turns[index], self.removed[index]
        # No cut makes the last, unserved part of a page shorter, so the blocks in it count as served.
        old = history.resent[index] or set_up_of(turn)
        served = history.served(index, old if read and 0 < old - read < TAIL and caches_unasked(turn) else read)
        shortened = max(0.0, read - served[0] * removed[0] - served[1] * removed[1] - served[2] * removed[2])
        if self._stops is None:
            self._stops = self._find_stops() if self._edits else {}
        left = min(shortened, self._stops.get(index, read))
        return Read(served, shortened, 0 if left < MIN_CACHED <= read else left)

    def _find_stops(self) -> dict[int, int]:
        """For each turn with an edit, the most that the cache can serve."""
        turns, lifetimes = self.history.turns, self.history.lifetimes
        starts: dict[BlockLifetime, int] = {}
        for cut in self.cuts:
            starts[cut.lifetime] = min(cut.start, starts.get(cut.lifetime, cut.start))
        leaving: dict[int, list[int]] = {}
        for place, lifetime in enumerate(lifetimes):
            leaving.setdefault(starts.get(lifetime, lifetime.end), []).append(place)
        sizes, firsts = [lifetime.block.tokens for lifetime in lifetimes], [lifetime.first for lifetime in lifetimes]
        intact: list[tuple[int, float]] = []  # Earlier prompts that this one starts with: their blocks and tokens.
        stops = {}
        for index, turn in enumerate(turns):
            blocks, prompt = bisect_right(firsts, index), turn.usage.input_tokens - sum(self.removed[index])
            for place in leaving.get(index, ()):
                sizes[place] = 0
                while intact and intact[-1][0] > place:
                    intact.pop()
            if edited := [n for n in leaving.get(index, ()) if firsts[n] < index and lifetimes[n] in starts]:
                if caches_unasked(turn):
                    framing = turn.categories.get(OVERHEAD, 0) - turns[firsts[edited[0]]].categories.get(OVERHEAD, 0)
                    stop = (prompt - sum(sizes[edited[0] : blocks]) - max(0, framing)) // _PAGE * _PAGE
                elif intact and blocks - intact[-1][0] < _LOOKBACK:
                    stop = intact[-1][1]
                else:
                    stop = set_up_of(turn) - self.removed[index][0]
                stops[index] = max(0, round(stop))
            intact.append((blocks, prompt))
        return stops
