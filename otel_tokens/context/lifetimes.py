"""Rebuilds, from turns alone, how long each block stayed in each conversation and what that cost."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate

from otel_tokens.model import OVERHEAD, SERVER, STATIC, BlockRecord, Delta, Turn

_SET_UP = STATIC - {OVERHEAD}


@dataclass(slots=True, eq=False)
class Life:
    """One stay of a block in the context: sent on turns `first` up to, and not including, `end`, counted from 0."""

    block: BlockRecord
    first: int
    end: int = 0
    resizes: tuple[tuple[int, int], ...] = ()  # (from turn, tokens), where a later bill corrected its size.

    @property
    def sends(self) -> int:
        return self.end - self.first

    @property
    def size(self) -> int:
        """The latest."""
        return self.resizes[-1][1] if self.resizes else self.block.tokens

    @property
    def tokens(self) -> int:
        """Size times sends."""
        if not self.resizes:
            return self.block.tokens * (self.end - self.first)
        return sum(size * (end - first) for first, end, size in self.stretches(self.first, self.end))

    def stretches(self, first: int, end: int) -> list[tuple[int, int, int]]:
        """(first, end, size) for each size that it had between two turns of its stay."""
        if not self.resizes:
            return [(first, end, self.block.tokens)] if first < end else []
        sizes = ((self.first, self.block.tokens), *self.resizes)
        ends = [start for start, _ in self.resizes] + [self.end]
        clipped = ((max(a, first), min(b, end), size) for (a, size), b in zip(sizes, ends, strict=True))
        return [stretch for stretch in clipped if stretch[0] < stretch[1]]


class Thread:
    """One conversation, turn by turn."""

    __slots__ = (
        "id",
        "agent",
        "turns",
        "lives",
        "resent",
        "unlisted",
        "partial",
        "priced",
        "_live",
        "_listed",
        "_rates",
    )

    def __init__(self, identity: str, agent: str) -> None:
        self.id = identity
        self.agent = agent
        self.turns: list[Turn] = []
        self.lives: list[Life] = []
        self.resent: list[int] = []  # For each turn, the input that the turn before had sent too.
        self.unlisted: list[int] = []  # For each turn, the input that is in no block: framing, the server's, the rest.
        self.partial = False
        self.priced = True
        self._live: dict[int, Life] = {}
        self._listed = 0
        self._rates: tuple[list[float], list[float], list[float]] | None = None

    def add(self, turn: Turn, delta: Delta) -> None:
        now, live = len(self.turns), self._live
        gone = live.keys() - {block.id for block in delta.added} if delta.whole else delta.dropped
        for identity in gone:
            if life := live.pop(identity, None):
                life.end = now
                self._listed -= life.size
        new = 0
        for block in delta.added:
            if (life := live.get(block.id)) is None:
                life = live[block.id] = Life(block, now)
                self.lives.append(life)
                new += block.tokens
            elif block.tokens != life.size:
                self._listed += block.tokens - life.size
                life.resizes += ((now, block.tokens),)
        self._listed += new
        unlisted = turn.usage.input_tokens - self._listed
        explained = turn.categories.get(OVERHEAD, 0) + turn.categories.get(SERVER, 0)
        self.partial = self.partial or delta.partial or not 0 <= unlisted <= explained
        self.resent.append(max(0, self._listed - new + min(unlisted, self.unlisted[-1])) if now else 0)
        self.unlisted.append(unlisted)
        self.priced = self.priced and turn.cost is not None and turn.cost.input is not None
        self.turns.append(turn)

    def close(self) -> None:
        for life in self._live.values():
            life.end = len(self.turns)
        self._live = {}

    def cost(self, life: Life, first: int, end: int) -> float:
        """Picodollars paid to send a block on these turns, at the cached price where the cache served it."""
        static, history, new = self._rates or self._price_turns()
        is_static = life.block.category in STATIC
        sums, total = static if is_static else history, 0.0
        if is_static and not life.resizes:
            return life.block.tokens * (sums[end] - sums[first])
        for start, stop, size in life.stretches(first, end):
            if start == life.first and not is_static:
                total += size * new[start]
                start += 1
            total += size * (sums[stop] - sums[start])
        return total

    def _price_turns(self) -> tuple[list[float], list[float], list[float]]:
        """A cache serves a prefix: tools and system prompt first, then older history, then what is new."""
        rates: tuple[list[float], ...] = ([], [], [])
        for turn, resent in zip(self.turns, self.resent, strict=True):
            total = turn.usage.input_tokens
            static = sum([turn.categories.get(category, 0) for category in _SET_UP])
            history = max(0, resent - static)
            cached_rate, full_rate = token_rates(turn)
            cached = min(turn.usage.cache_read_tokens, total)
            for column, tokens in zip(rates, (static, history, total - static - history), strict=True):
                share = min(1.0, cached / tokens) if tokens > 0 else 0.0
                column.append(share * cached_rate + (1 - share) * full_rate)
                cached = max(0, cached - tokens)
        self._rates = list(accumulate(rates[0], initial=0.0)), list(accumulate(rates[1], initial=0.0)), rates[2]
        return self._rates


def token_rates(turn: Turn) -> tuple[float, float]:
    """Picodollars for a cached input token, and for any other, on this call."""
    cost, total = turn.cost, turn.usage.input_tokens
    if not (cost and cost.input and total):
        return 0.0, 0.0
    cached = min(turn.usage.cache_read_tokens, total)
    if cost.cached_rate is None or cached == total:
        return cost.input / total, cost.input / total
    return cost.cached_rate, max(0.0, (cost.input - cached * cost.cached_rate) / (total - cached))


def follow(turns: Iterable[Turn]) -> list[Thread]:
    """Sort turns into conversations. The turns may come in any order."""
    chains: dict[str, list[tuple[Delta, Turn]]] = {}
    for turn in sorted(turns, key=lambda turn: turn.start):
        if turn.delta:
            chains.setdefault(turn.delta.conversation, []).append((turn.delta, turn))
    threads: list[Thread] = []
    by_end: dict[str, Thread] = {}
    for identity, chain in chains.items():
        chain.sort(key=lambda pair: pair[0].number)
        # A summary carries on the conversation that it replaced, unless that one went on by itself.
        thread = by_end.pop(chain[0][0].origin, None)
        if thread is None:
            thread = Thread(identity, chain[0][1].agent)
            threads.append(thread)
        for delta, turn in chain:
            thread.add(turn, delta)
        by_end[f"{identity}:{chain[-1][0].number}"] = thread
    for thread in threads:
        thread.close()
    return threads
