"""Rebuilds, from turns alone, how long each block stayed in each conversation and what that cost."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate

from otel_tokens.model import OVERHEAD, SERVER, STATIC, BlockRecord, Delta, Turn


@dataclass(slots=True, eq=False)
class Life:
    """One stay of a block in the context: sent on turns `first` up to, and not including, `end`, counted from 0."""

    block: BlockRecord
    first: int
    end: int = 0
    sizes: list[tuple[int, int]] = field(default_factory=list)  # (from turn, tokens); a bill can correct a size.

    @property
    def sends(self) -> int:
        return self.end - self.first

    @property
    def tokens(self) -> int:
        """Size times sends."""
        return sum(size * (end - first) for first, end, size in self.stretches(self.first, self.end))

    def stretches(self, first: int, end: int) -> list[tuple[int, int, int]]:
        """(first, end, size) for each size that it had between two turns."""
        if len(self.sizes) == 1:
            first, end = max(first, self.first), min(end, self.end)
            return [(first, end, self.sizes[0][1])] if first < end else []
        ends = [start for start, _ in self.sizes[1:]] + [self.end]
        clipped = ((max(a, first), min(b, end), size) for (a, size), b in zip(self.sizes, ends, strict=True))
        return [stretch for stretch in clipped if stretch[0] < stretch[1]]


class Thread:
    """One conversation, turn by turn."""

    def __init__(self, identity: str, agent: str) -> None:
        self.id = identity
        self.agent = agent
        self.turns: list[Turn] = []
        self.lives: list[Life] = []
        self.resent: list[int] = []  # For each turn, the input that the turn before had sent too.
        self.unlisted: list[int] = []  # For each turn, the input that is in no block: framing, the server's, the rest.
        self.partial = False
        self._live: dict[int, Life] = {}
        self._listed = 0
        self._rates: tuple[list[float], list[float], list[float]] | None = None

    def add(self, turn: Turn, delta: Delta) -> None:
        now, live = len(self.turns), self._live
        gone = live.keys() - {block.id for block in delta.added} if delta.whole else delta.dropped
        for identity in gone:
            if life := live.pop(identity, None):
                life.end = now
                self._listed -= life.sizes[-1][1]
        new = 0
        for block in delta.added:
            if (life := live.get(block.id)) is None:
                life = live[block.id] = Life(block, now, 0, [(now, block.tokens)])
                self.lives.append(life)
                new += block.tokens
            elif block.tokens != life.sizes[-1][1]:
                self._listed += block.tokens - life.sizes[-1][1]
                life.sizes.append((now, block.tokens))
        self._listed += new
        unlisted = turn.usage.input_tokens - self._listed
        explained = turn.categories.get(OVERHEAD, 0) + turn.categories.get(SERVER, 0)
        self.partial = self.partial or delta.partial or not 0 <= unlisted <= explained
        self.resent.append(max(0, self._listed - new + min(unlisted, self.unlisted[-1])) if now else 0)
        self.unlisted.append(unlisted)
        self.turns.append(turn)

    def close(self) -> None:
        for life in self._live.values():
            life.end = len(self.turns)

    @property
    def priced(self) -> bool:
        return all(turn.cost and turn.cost.input is not None for turn in self.turns)

    def cost(self, life: Life, first: int, end: int) -> float:
        """Picodollars paid to send a block on these turns, at the cached price where the cache served it."""
        static, history, new = self._rates or self._price_turns()
        is_static = life.block.category in STATIC
        sums, total = static if is_static else history, 0.0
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
            static = sum(tokens for category, tokens in turn.categories.items() if category in STATIC - {OVERHEAD})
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
