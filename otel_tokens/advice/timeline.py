"""A recorded conversation in the form that a policy can be tried on: what arrived and what was edited, turn by turn."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from math import inf
from operator import add, sub
from typing import NamedTuple

from otel_tokens.advice.lazy import lazy
from otel_tokens.advice.lifetimes import BlockLifetime, ConversationHistory
from otel_tokens.model import (
    ASSISTANT,
    MEDIA,
    OVERHEAD,
    REASONING,
    RESULTS,
    SERVER,
    STATIC,
    SYSTEM,
    TOOL_CALLS,
    TOOL_DEFINITIONS,
)

GONE = -1  # The size of a block that has left the prompt, with its framing.
Edits = dict[int, list[tuple[int, int]]]  # By turn: slots, each with its new size.
_REPLIES = (ASSISTANT, TOOL_CALLS)
_SET_UP = STATIC | {SERVER}


class Family(NamedTuple):
    """The conversations that open alike, and so can read each other's cache entries."""

    ends: Sequence[float] = ()  # Of their calls, in order.
    shared: int = 0  # The tokens that their openings usually have before the first difference.
    fixed: int = 0  # And in all, wherever they stand.


class Break(NamedTuple):
    """A turn whose prompt starts otherwise than the last one, for a reason that no slot shows."""

    cause: str
    shared: int
    lost: int  # The tokens of the last prompt that would be of no use even if the change came last.


class Echoes(NamedTuple):
    last_quoted: dict[int, int]  # By slot: the last turn whose reply took lines from it.
    repeated: dict[int, int]  # By slot: its tokens that the context held already.
    rewritten: dict[int, int]  # By slot of a reply: its tokens that an earlier reply of the same kind had written.


class Timeline:
    """A prompt is a set-up (tools and system prompt), followed by slots, which hold the blocks of the history.

    Turns count from 0. A slot keeps its place when its block is replaced or gone.
    """

    def __init__(self, history: ConversationHistory, family: Family) -> None:
        self.history, self.family, self.turns = history, family, history.turns
        self.slots: list[BlockLifetime] = []
        self.definitions: list[BlockLifetime] = []  # Of the tools in the set-up.
        self.edits: Edits = {}
        self.resizes: Edits = {}  # Where only our measure of a block changed.
        self.breaks: dict[int, Break] = {}
        self._arrivals = [0] * len(self.turns)
        self._opening_blocks = self._opening_tokens = 0
        self._find_breaks(self._fill_slots())
        self.arrived = list(accumulate(self._arrivals))  # The slots that each turn has.
        self.contents = [slot.block.tokens for slot in self.slots]
        self.framings: list[int] = []
        self.set_ups = self._measure()
        self.sizes = [*map(add, self.contents, self.framings)]

    def _fill_slots(self) -> set[int]:
        """Return the turns on which a part of the set-up went."""
        slots, deltas, count = self.slots, self.history.deltas, len(self.turns)
        replaceable: dict[tuple[str, int, bool], int] = {}
        set_up_ends: set[int] = set()
        endings: dict[int, int] = {}  # By slot.
        for stay in self.history.lifetimes:
            block, first = stay.block, stay.first
            if block.category in _SET_UP and (
                (deltas[first].change or first in set_up_ends) and block.category != SERVER
                if first
                else not slots or block.category not in (SYSTEM, SERVER)
            ):
                set_up_ends.add(stay.end)
                if not first:
                    self._opening_blocks += 1
                    self._opening_tokens += block.tokens
                if block.category == TOOL_DEFINITIONS and block.tool:
                    self.definitions.append(stay)
                continue
            is_call = block.category == TOOL_CALLS
            slot = replaceable.pop((block.call_id, first, is_call), -1) if replaceable else -1
            if slot < 0:
                slot = len(slots)
                slots.append(stay)
                self._arrivals[first] += 1
            else:
                del endings[slot]
                self.edits.setdefault(first, []).append((slot, block.tokens))
            for turn, size in stay.resizes:  # A provider drops old reasoning from the prompt that it caches.
                changes = self.edits if block.category == REASONING and not size else self.resizes
                changes.setdefault(turn, []).append((slot, size))
            if stay.end < count:
                endings[slot] = stay.end
                # Some servers give every call the same id, so a result that was asked for is no replacement.
                if block.call_id and (
                    block.call_id not in self._repeated_ids or block.tool not in self._asked(stay.end)
                ):
                    replaceable[block.call_id, stay.end, is_call] = slot
        for slot, end in endings.items():
            self.edits.setdefault(end, []).append((slot, GONE))
        return set_up_ends

    @lazy
    def _repeated_ids(self) -> set[str]:
        calls = [stay.block.call_id for stay in self.history.lifetimes if stay.block.category == TOOL_CALLS]
        return set(calls) if len(set(calls)) == 1 < len(calls) else set()

    def _asked(self, turn: int) -> Sequence[str]:
        return self.turns[turn - 1].called

    def _find_breaks(self, set_up_ends: set[int]) -> None:
        for turn, delta in enumerate(self.history.deltas):
            change = delta.change
            if not turn:
                continue
            if change and (change.cause != "history_edited" or turn not in self.edits):
                lost = 0 if turn in self.edits else self.turns[turn - 1].usage.input_tokens - change.reusable
                self.breaks[turn] = Break(change.cause, delta.shared, max(0, lost))
            elif turn in set_up_ends:
                self.breaks[turn] = Break("", delta.shared, 0)

    def _measure(self) -> list[int]:
        """Give the new slots of each turn what its bill grew by beyond them. Return what the slots leave of each."""
        contents, framings = self.contents.copy(), self.framings
        set_ups: list[int] = []
        held = start = usual = 0
        edited = self.edits.keys() | self.resizes.keys()
        for turn, (record, stop) in enumerate(zip(self.turns, self.arrived, strict=True)):
            new, size = stop - start, record.usage.input_tokens
            held += sum(contents[start:stop])
            is_edited = turn in edited
            if is_edited:
                for slot, content in (*self.resizes.get(turn, ()), *self.edits.get(turn, ())):
                    held += (content if content != GONE else -framings[slot]) - contents[slot]
                    contents[slot] = content
            if not turn:
                usual = record.categories.get(OVERHEAD, 0) // (new + self._opening_blocks + 1)
            framing = usual * new if is_edited or not turn or turn in self.breaks else size - held - set_ups[-1]
            if new:
                each, rest = divmod(framing, new) if framing > 0 else (0, 0)
                framings += [each] * (new - 1)
                framings.append(each + rest)
                held += each * new + rest
            set_ups.append(size - held)
            start = stop
        return set_ups

    def opening(self, mended: frozenset[str]) -> tuple[int, int]:
        """Return the tokens of the first prompt that its family has too, and where a marker ends the set-up."""
        delta, set_up = self.history.deltas[0], self.set_ups[0]
        shared = delta.shared
        if delta.change and delta.change.cause in mended:
            fixed = min(delta.change.reusable, self.family.fixed or delta.change.reusable)
            return (fixed, fixed) if fixed > shared else (shared, set_up)
        if shared >= self._opening_tokens > 0:
            return max(shared, set_up), set_up
        return shared, min(shared, self.family.shared) if shared and "late_marker" in mended else set_up

    @lazy
    def gaps(self) -> list[float]:
        """For each turn, the seconds since the cache entry that it could read was last used."""
        starts = [turn.start for turn in self.turns]
        return [self.family_gap(0), *map(sub, starts[1:], starts)]

    def family_gap(self, turn: int) -> float:
        """Return the seconds since any conversation of the family last sent its opening."""
        start, ends = self.turns[turn].start, self.family.ends
        earlier = bisect_right(ends, start) - (not self.turns[turn].duration)  # A call of no length is in there itself.
        return start - ends[earlier - 1] if earlier > 0 else inf

    @lazy
    def results(self) -> list[range]:
        """The slots of each tool result, which may have several parts."""
        results: list[range] = []
        last = None
        for slot, stay in enumerate(self.slots):
            block = stay.block
            if block.category in RESULTS or (block.category == MEDIA and block.call_id):
                key = (block.call_id, stay.first)
                is_part = block.call_id and key == last and results[-1].stop == slot
                results.append(range(results.pop().start if is_part else slot, slot + 1))
                last = key
        return results

    @property
    def repeats_a_target(self) -> bool:
        """Whether a tool was called twice with the same arguments."""
        targets = [stay.block.target for stay in self.slots if stay.block.target]
        return len(set(targets)) < len(targets)

    @lazy
    def is_traced(self) -> bool:
        """Whether quotes could be seen at all. A result of one line, or an older record, shows none."""
        return any(delta.echoes is not None for delta in self.history.deltas)

    @lazy
    def echoes(self) -> Echoes:
        found = Echoes({}, {}, {})
        if not any(delta.echoes for delta in self.history.deltas):
            return found
        slots, counted = self.slots, set()
        places = {stay.block.id: slot for slot, stay in enumerate(slots)}
        for turn, delta in enumerate(self.history.deltas):
            for block, source_id, _, tokens in delta.echoes or ():
                slot, source = places.get(block), places.get(source_id)
                if source is None or (block and (slot is None or (slot, source) in counted)):
                    continue
                counted.add((slot, source))
                if slot is None or slots[slot].block.category in _REPLIES:
                    written = turn if slot is None else slots[slot].first - 1
                    if written < slots[source].end:
                        found.last_quoted[source] = max(written, found.last_quoted.get(source, 0))
                    if slot is not None and _kind(slots[slot]) == _kind(slots[source]):
                        found.rewritten[slot] = found.rewritten.get(slot, 0) + tokens
                elif slots[source].end >= slots[slot].end:
                    found.repeated[slot] = found.repeated.get(slot, 0) + tokens
        return found


def _kind(stay: BlockLifetime) -> tuple[str, str]:
    return stay.block.category, stay.block.tool
