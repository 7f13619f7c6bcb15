"""Joins the pieces of a conversation that several processes served, each knowing only its own turns.

Processes share no hashes, so a block is recognised by its category, its tool, its call id and its size.
"""

from collections.abc import Iterator, Sequence
from itertools import count

from msgspec.structs import replace

from otel_tokens.model import ASSISTANT, STATIC, TOOL_CALLS, BlockRecord, CallRecord, ContextDelta, Echo, PrefixChange

Chain = list[CallRecord]  # The turns of a conversation as one process saw it.

_SIZE_ERROR, _SIZE_SLACK = 0.3, 10  # Each process divides its bills by itself.
_MAX_CANDIDATES = 8


def joined(chains: Sequence[Chain]) -> Iterator[tuple[Chain, list[ContextDelta] | None]]:
    """Take the chains of one agent and one conversation id. Deltas are given where several chains were joined.

    A process has told its own chains apart for a reason, as with a guardrail's calls, so they stay apart.
    """
    groups: list[list[Chain]] = []
    for chain in chains:
        group = next((group for group in reversed(groups[-_MAX_CANDIDATES:]) if _belongs(chain, group)), None)
        if group is None:
            groups.append(group := [])
        group.append(chain)
    for group in groups:
        yield _merge(group) if len(group) > 1 else (group[0], None)


def _belongs(chain: Chain, group: list[Chain]) -> bool:
    """Return whether a chain carries on a group. One from the same process does only if that had forgotten it."""
    first, process = chain[0], _process_of(chain)
    if own := next((each for each in reversed(group) if _process_of(each) == process), None):
        has_grown = first.start > own[-1].start and first.usage.input_tokens > own[-1].usage.input_tokens
        has_history = any(block.category in (ASSISTANT, TOOL_CALLS) for block in _delta(first).added)
        if _delta(first).origin or not (has_grown and has_history):
            return False
    return _alike(chain, group[-1])


def _delta(turn: CallRecord) -> ContextDelta:
    assert turn.delta
    return turn.delta


def _process_of(chain: Chain) -> str:
    return _delta(chain[0]).conversation.partition("-")[0]


def _close(one: int, other: int) -> bool:
    return abs(one - other) <= _SIZE_ERROR * max(one, other) + _SIZE_SLACK


def _alike(chain: Chain, other: Chain) -> bool:
    """Return whether two chains have a set-up of the same size, or a tool call in common."""
    mine, theirs = (_delta(each[0]).added for each in (chain, other))
    sizes = (sum(block.tokens for block in blocks if block.category in STATIC) for blocks in (mine, theirs))
    return _close(*sizes) or not {each.call_id for each in mine if each.call_id}.isdisjoint(b.call_id for b in theirs)


class _Worker:
    """What one process's numbers stand for in the joined conversation."""

    def __init__(self, serials: Iterator[int]) -> None:
        self.live: dict[int, BlockRecord] = {}
        self.blocks: dict[int, BlockRecord] = {}  # By its own id, the joined conversation's block.
        self.last: CallRecord | None = None
        self._numbers, self._serials = {0: 0}, serials

    def follow(self, delta: ContextDelta, context: Sequence[BlockRecord]) -> list[BlockRecord]:
        """Return the turn's whole context. `context` is that of the turn before, whoever served it."""
        known = {self.blocks[serial].id for serial in self.live}
        if delta.whole:
            self.live = {}
        for serial in delta.dropped:
            self.live.pop(serial, None)
        self.live |= {block.id: block for block in delta.added}
        known -= {block.id for block in context if block.category in STATIC}  # A replaced one may not have changed.
        known |= {self.blocks[serial].id for serial in self.live if serial in self.blocks}
        unseen: dict[tuple[str, str, str], list[BlockRecord]] = {}
        for block in context:
            if block.id not in known:
                unseen.setdefault((block.category, block.tool, block.call_id), []).append(block)
        for block in delta.added:
            if block.id not in self.blocks:
                self._place(block, unseen.get((block.category, block.tool, block.call_id), []))
        return [self.blocks[serial] for serial in self.live]

    def _place(self, block: BlockRecord, candidates: list[BlockRecord]) -> None:
        twin = next((each for each in candidates[:_MAX_CANDIDATES] if _close(each.tokens, block.tokens)), None)
        if twin:
            candidates.remove(twin)
            for own, theirs in ((block.content, twin.content), (block.target, twin.target)):
                if theirs:
                    self._numbers.setdefault(own, theirs)
        self.blocks[block.id] = twin or replace(
            block, id=next(self._serials), content=self._number(block.content), target=self._number(block.target)
        )

    def _number(self, own: int) -> int:
        if own not in self._numbers:
            self._numbers[own] = next(self._serials) * (-1 if own < 0 else 1)
        return self._numbers[own]

    def echoes(self, delta: ContextDelta) -> list[Echo] | None:
        if delta.echoes is None:
            return None
        blocks = self.blocks
        return [
            echo._replace(block=echo.block and blocks[echo.block].id, source=blocks[echo.source].id)
            for echo in delta.echoes
            if echo.source in blocks and (echo.block in blocks or not echo.block)
        ]


def _merge(chains: Sequence[Chain]) -> tuple[Chain, list[ContextDelta]]:
    serials = count(1)
    served = [(turn, worker) for chain in chains for worker in [_Worker(serials)] for turn in chain]
    served.sort(key=lambda pair: pair[0].start)
    turns: Chain = []
    deltas: list[ContextDelta] = []
    context: list[BlockRecord] = []
    unjudged: list[int] = []  # Turns that were their process's first, which had nothing to compare them with.
    judged: list[tuple[ContextDelta, int]] = []  # The others, with the tokens that their change made useless.
    for turn, worker in served:
        delta, before = _delta(turn), context
        context = worker.follow(delta, before)
        change, lost = delta.change, 0
        if turns and worker.last is None:
            change = None
            unjudged.append(len(turns))
        elif worker.last and change and worker.last is not turns[-1]:
            lost = max(0, worker.last.usage.input_tokens - change.reusable)
            change = _after(turns[-1], change, lost)
            if change.cause == "history_edited" and set(before) <= set(context):
                change = None  # Another process has paid for that edit.
        delta = replace(delta, whole=True, added=context, dropped=(), change=change, echoes=worker.echoes(delta))
        if worker.last:
            judged.append((delta, lost))
        turns.append(turn)
        deltas.append(delta)
        worker.last = turn
    causes = {delta.change and delta.change.cause for delta, _ in judged}
    if len(causes) == 1 and "history_edited" not in causes and (change := judged[-1][0].change):
        for index in unjudged:  # What changed on every turn that we could compare changed on these too.
            model, lost = judged[-1]
            deltas[index] = replace(deltas[index], change=_after(turns[index - 1], change, lost), shared=model.shared)
    return turns, deltas


def _after(previous: CallRecord, change: PrefixChange, lost: int) -> PrefixChange:
    return change._replace(reusable=max(0, previous.usage.input_tokens - lost))
