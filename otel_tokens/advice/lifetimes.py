"""Rebuilds, from turns alone, how long each block stayed in each conversation and what that cost."""

from array import array
from collections.abc import Iterable, Sequence
from operator import attrgetter

from msgspec import Struct

from otel_tokens.advice.workers import joined
from otel_tokens.model import (
    OUTPUT_SCHEMA,
    OVERHEAD,
    PICO,
    SERVER,
    STATIC,
    SYSTEM,
    TOOL_DEFINITIONS,
    BlockRecord,
    CallRecord,
    ContextDelta,
)

# A figure for each part of a prompt, in the order that a cache serves them: the set-up (tools and system prompt), the
# history that was sent before, and what is new.
Parts = tuple[float, float, float]
NOTHING: Parts = (0.0, 0.0, 0.0)

_number, _origin, _conversation = map(attrgetter, ("delta.number", "delta.origin", "delta.conversation"))


class BlockLifetime(Struct, eq=False, gc=False):
    """One stay of a block in the context: sent on turns `first` up to, and not including, `end`, counted from 0."""

    block: BlockRecord
    first: int
    end: int
    resizes: tuple[tuple[int, int], ...] = ()  # (from turn, tokens), where a later bill corrected its size.

    @property
    def sends(self) -> int:
        return self.end - self.first

    @property
    def size(self) -> int:
        """The latest."""
        return self.resizes[-1][1] if self.resizes else self.block.tokens

    @property
    def largest(self) -> int:
        return max(self.block.tokens, *(size for _, size in self.resizes)) if self.resizes else self.block.tokens

    @property
    def tokens(self) -> int:
        """Size times sends."""
        if not self.resizes:
            return self.block.tokens * (self.end - self.first)
        return self.sent(self.first, self.end)

    def sent(self, first: int, end: int) -> int:
        """Return its tokens on these turns."""
        if not self.resizes:
            return self.block.tokens * (end - first)
        return sum(size * (stop - start) for start, stop, size in self.stretches(first, end))

    def stretches(self, first: int, end: int) -> list[tuple[int, int, int]]:
        """Return (first, end, size) for each size that it had between two turns of its stay."""
        if not self.resizes:
            return [(first, end, self.block.tokens)] if first < end else []
        sizes = ((self.first, self.block.tokens), *self.resizes)
        ends = [start for start, _ in self.resizes] + [self.end]
        clipped = ((max(a, first), min(b, end), size) for (a, size), b in zip(sizes, ends, strict=True))
        return [stretch for stretch in clipped if stretch[0] < stretch[1]]

    def cost(self, sums: list[Parts], first: int, end: int) -> float:
        """Price its sends on these turns. `sums` has what a token costs in each part, summed up to each turn."""
        if self.block.category in STATIC:
            if not self.resizes:
                return self.block.tokens * (sums[end][0] - sums[first][0])
            return sum(size * (sums[stop][0] - sums[start][0]) for start, stop, size in self.stretches(first, end))
        total = 0.0
        for start, stop, size in self.stretches(first, end):
            if start == self.first:
                total += size * (sums[start + 1][2] - sums[start][2])
                start += 1
            total += size * (sums[stop][1] - sums[start][1])
        return total


class ConversationHistory:
    """One conversation, turn by turn."""

    __slots__ = (
        "id",
        "agent",
        "turns",
        "deltas",
        "lifetimes",
        "resent",
        "partial",
        "priced",
        "caching",
        "_paid",
        "_costs",
    )

    def __init__(self, identity: str, turns: list[CallRecord], deltas: list[ContextDelta] | None = None) -> None:
        """`deltas` replace the turns' own, where several processes served the conversation."""
        self.id, self.agent, self.turns = identity, turns[0].agent, turns
        self.deltas = deltas or [turn.delta for turn in turns if turn.delta]
        self.lifetimes: list[BlockLifetime] = []  # In the order that they came.
        self.resent: list[int] = []  # For each turn, the input that the turn before had sent too.
        self.partial, self.priced, self.caching = False, True, False
        self._paid: list[Parts] | None = None
        self._costs: Sequence[float] | None = None
        live: dict[int, BlockLifetime] = {}
        listed = unlisted = 0  # The input that is in blocks, and the rest: framing, the server's, blocks past a cap.
        lifetimes, count = self.lifetimes, len(turns)
        for now, (turn, delta) in enumerate(zip(turns, self.deltas, strict=True)):
            new, usage = 0, turn.usage
            for serial in live.keys() - {block.id for block in delta.added} if delta.whole and live else delta.dropped:
                if lifetime := live.pop(serial, None):
                    lifetime.end = now
                    listed -= lifetime.size
            for block in delta.added:
                if (lifetime := live.get(block.id)) is None:
                    lifetime = live[block.id] = BlockLifetime(block, now, count)
                    lifetimes.append(lifetime)
                    new += block.tokens
                elif block.tokens != lifetime.size:
                    listed += block.tokens - lifetime.size
                    lifetime.resizes += ((now, block.tokens),)
            before, unlisted = unlisted, usage.input_tokens - listed - new
            resent = listed + (unlisted if unlisted < before else before)
            self.resent.append(resent if now and resent > 0 else 0)
            listed += new
            unexplained = not 0 <= unlisted <= turn.categories.get(OVERHEAD, 0) + turn.categories.get(SERVER, 0)
            if delta.partial or (unexplained and not deltas):  # Each process has sizes of its own.
                self.partial = True
            if turn.cost is None or turn.cost.input is None:
                self.priced = False
            if usage.cache_read_tokens or usage.cache_write_tokens:
                self.caching = True

    @property
    def paid(self) -> list[Parts]:
        """The sums for `BlockLifetime.cost`, in picodollars, at the cached price where the cache served a token."""
        if self._paid is None:
            self._paid = sums = [NOTHING]
            for index, turn in enumerate(self.turns):
                sums.append(summed(sums[-1], self.served(index, turn.usage.cache_read_tokens), *token_rates(turn)))
        return self._paid

    @property
    def costs(self) -> Sequence[float]:
        """The dollars that each of the `lifetimes` cost. They mean nothing unless it is `priced`."""
        if self._costs is None:
            paid, count = self.paid, len(self.turns)
            throughout = paid[count][0]  # What a token of the set-up costs if it is sent on every turn.
            self._costs = array(
                "d",
                [
                    (
                        stay.block.tokens * throughout
                        if stay.end - stay.first == count and not stay.resizes and stay.block.category in STATIC
                        else stay.cost(paid, stay.first, stay.end)
                    )
                    / PICO
                    for stay in self.lifetimes
                ],
            )
        return self._costs

    def served(self, index: int, read: int) -> Parts:
        """Return the share of each part of a turn's prompt that lies within its first `read` tokens."""
        if not read:
            return NOTHING
        turn = self.turns[index]
        set_up = set_up_of(turn)
        old = max(set_up, self.resent[index])
        return _share(read, 0, set_up), _share(read, set_up, old), _share(read, old, turn.usage.input_tokens)


def _share(read: int, start: int, end: int) -> float:
    return 0.0 if read <= start else 1.0 if read >= end else (read - start) / (end - start)


def set_up_of(turn: CallRecord) -> int:
    get = turn.categories.get
    return get(TOOL_DEFINITIONS, 0) + get(SYSTEM, 0) + get(OUTPUT_SCHEMA, 0)


def summed(sums: Parts, served: Parts, cached_rate: float, full_rate: float) -> Parts:
    """Return `sums` with the prices of one more turn added."""
    discount = full_rate - cached_rate
    return (
        sums[0] + full_rate - served[0] * discount,
        sums[1] + full_rate - served[1] * discount,
        sums[2] + full_rate - served[2] * discount,
    )


def token_rates(turn: CallRecord) -> tuple[float, float]:
    """Return the picodollars for a cached input token, and for any other, on this call."""
    cost, total, cached = turn.cost, turn.usage.input_tokens, turn.usage.cache_read_tokens
    if not (cost and cost.input and total):
        return 0.0, 0.0
    if cost.cached_rate is None or cached >= total:
        return cost.input / total, cost.input / total
    return cost.cached_rate, max(0.0, (cost.input - cached * cost.cached_rate) / (total - cached))


def follow(turns: Iterable[CallRecord]) -> list[ConversationHistory]:
    """Sort turns into conversations. The turns may come in any order."""
    chains: dict[str, list[CallRecord]] = {}
    for turn in sorted(turns, key=attrgetter("start")):
        if turn.delta:
            chains.setdefault(turn.delta.conversation, []).append(turn)
    whole: dict[str, list[CallRecord]] = {}
    by_end: dict[str, list[CallRecord]] = {}
    for identity, chain in chains.items():
        chain.sort(key=_number)
        # A summary carries on the conversation that it replaced, unless that one went on by itself.
        if earlier := by_end.pop(_origin(chain[0]), None):
            earlier += chain
        else:
            whole[identity] = chain
        by_end[f"{identity}:{_number(chain[-1])}"] = earlier or chain
    if len(chains) == 1:
        return [ConversationHistory(identity, chain)]
    named: dict[tuple[str, str], list[list[CallRecord]]] = {}
    for identity, chain in whole.items():
        given = chain[0].conversation_id
        named.setdefault((chain[0].agent, given) if given else ("", f"\0{identity}"), []).append(chain)
    histories = [
        ConversationHistory(_conversation(chain[0]), chain, deltas)
        for group in named.values()
        for chain, deltas in (joined(group) if len(group) > 1 else ((group[0], None),))
    ]
    return sorted(histories, key=lambda history: history.turns[0].start)
