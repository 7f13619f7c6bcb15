"""Acts a recorded conversation out under a policy, and says what each prompt would have been. No cache is involved."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from otel_tokens.advice.cuts import Cut, next_clearing, task_slots
from otel_tokens.advice.policy import NEVER, Policy
from otel_tokens.advice.timeline import GONE, Edits, Timeline

SUMMARY = 2000  # Tokens that a compaction writes.
_SUMMARY_REQUEST = 25
_SEARCH_TOOL, _SEARCH_CALL = 50, 10  # Tokens of its definition, and of one call of it.
_NO_SLOTS = -1  # For `intact`, where the set-up has changed as well.


class Prompt(Struct, frozen=True, gc=False):
    turn: int
    size: int
    set_up: int
    stable: int  # The tokens at its start that the prompt before began with too.
    intact: int  # The slots among those.
    slots: int
    blocks: int  # The slots that are not gone.
    added_output: int  # For a call that the policy adds; 0 for a recorded one.


class Compaction(NamedTuple):
    turn: int
    slots: range


class PromptSeries:
    """`prompts` are the calls in order, and `compactions` what each summary replaced."""

    def __init__(self, timeline: Timeline, policy: Policy, cuts: Sequence[Cut]) -> None:
        self.prompts: list[Prompt] = []
        self.compactions: list[Compaction] = []
        self._timeline, self._policy = timeline, policy
        self._contents = timeline.contents.copy()
        self._sizes: list[int] = []  # Of the slots so far, with their framing.
        self._held = self._blocks = self._intact = 0
        self._shortened: set[int] = set()
        self._act(cuts)

    def _act(self, cuts: Sequence[Cut]) -> None:
        timeline, policy, sizes, prompts = self._timeline, self._policy, self._sizes, self.prompts
        edits, resizes, breaks = _delayed(timeline.edits, policy.trim_every), timeline.resizes, timeline.breaks
        due: dict[int, list[Cut]] = {}
        for cut in cuts:
            due.setdefault(cut.turn, []).append(cut)
        eventful = edits.keys() | resizes.keys() | due.keys()
        whole, set_ups = timeline.sizes, timeline.set_ups
        unloaded, deferred = self._deferred_tools()
        start, last, compact_at = 0, 0, policy.compact_at
        for turn, stop in enumerate(timeline.arrived):
            sizes += (arriving := whole[start:stop])
            self._held += sum(arriving)
            self._blocks += stop - start
            self._intact = start
            if turn in eventful:
                self._edit(resizes.get(turn, ()), edits.get(turn, ()), due.get(turn, ()))
            set_up = set_ups[turn] - deferred[turn]
            size, intact = set_up + self._held, self._intact
            size = size if size > 0 else 0
            stable = last if intact == start else size - sum(sizes[intact:])
            if not turn:
                stable, set_up = timeline.opening(policy.mended)
                stable, set_up = stable - deferred[0], set_up - deferred[0]
            elif turn in breaks:
                cause, shared, lost = breaks[turn]
                if cause in policy.mended:
                    stable, set_up = stable - lost, set_up - lost
                else:
                    stable, intact = min(stable, shared), _NO_SLOTS
            stable = 0 if stable < 0 else stable if stable < size else size
            prompts.append(Prompt(turn, size, set_up if set_up > 0 else 0, stable, intact, stop, self._blocks, 0))
            if compact_at and size > compact_at:
                self._compact()
            if unloaded:
                for tool in timeline.turns[turn].called:
                    if tool in unloaded:
                        self._search(unloaded.pop(tool))
            start, last = stop, prompts[-1].size

    def _edit(self, resizes: Sequence[tuple[int, int]], edits: Sequence[tuple[int, int]], cuts: Sequence[Cut]) -> None:
        contents, shortened, intact = self._contents, self._shortened, self._intact
        for slot, size in resizes:
            if slot not in shortened:
                self._resize(slot, size)
        self._intact = intact
        for slot, size in edits:
            self._resize(slot, min(size, contents[slot]) if slot in shortened else size)
        for cut in cuts:
            size = cut.size
            for slot in cut.slots:
                self._resize(slot, size)
                shortened.add(slot)
                size = GONE  # A result's further parts.

    def _resize(self, slot: int, content: int) -> None:
        before = self._contents[slot]
        if before == GONE:
            return
        growth = -self._sizes[slot] if content == GONE else content - before
        self._contents[slot] = content
        self._sizes[slot] += growth
        self._held += growth
        self._blocks -= content == GONE
        if slot < self._intact:
            self._intact = slot

    def _append(self, tokens: int, blocks: int) -> None:
        """Add what no recorded block stands for. It is held with the last slot."""
        if self._sizes:
            self._sizes[-1] += tokens
        self._held += tokens
        self._blocks += blocks

    def _compact(self) -> None:
        """Turn the last prompt into a request for a summary, and follow it with the prompt that holds the summary."""
        full, sizes = self.prompts[-1], self._sizes
        head = task_slots(self._timeline)
        first = self.compactions[-1].slots.stop if self.compactions else head
        if (replaced := sum(sizes[head:])) <= 2 * SUMMARY:
            return  # A summary would be hardly shorter.
        self.compactions.append(Compaction(full.turn, range(first, len(sizes))))
        self.prompts[-1] = replace(
            full, size=full.size + _SUMMARY_REQUEST, blocks=full.blocks + 1, added_output=SUMMARY
        )
        self._contents[head : len(sizes)] = [GONE] * (len(sizes) - head)
        sizes[head:] = [0] * (len(sizes) - head)
        self._held, self._blocks = self._held - replaced, head
        self._append(SUMMARY, 1)
        stable = max(0, full.size - replaced)
        self.prompts.append(replace(full, size=stable + SUMMARY, stable=stable, intact=head, blocks=self._blocks))

    def _search(self, definition: int) -> None:
        """Turn the last prompt into a search for a tool, and follow it with the prompt that holds the definition."""
        asking, framings = self.prompts[-1], self._timeline.framings
        added = _SEARCH_CALL + definition + 2 * sum(framings) // (len(framings) or 1)
        self._append(added, 2)
        self.prompts[-1] = replace(asking, added_output=_SEARCH_CALL)
        self.prompts.append(
            replace(asking, size=asking.size + added, stable=asking.size, intact=asking.slots, blocks=self._blocks)
        )

    def _deferred_tools(self) -> tuple[dict[str, int], list[int]]:
        """Return the size of each tool that is loaded on demand, and what each turn's set-up loses."""
        policy, steps = self._policy, [0] * (len(self._timeline.turns) + 1)
        if not policy.tools_on_demand:
            return {}, steps
        tools = {}
        for stay in self._timeline.definitions:
            if stay.block.tool not in policy.always_loaded:
                tools[stay.block.tool] = stay.block.tokens
                if not stay.resizes:
                    steps[stay.first] += stay.block.tokens
                    steps[stay.end] -= stay.block.tokens
                    continue
                for first, end, size in stay.stretches(stay.first, stay.end):
                    steps[first] += size
                    steps[end] -= size
        steps[0] -= _SEARCH_TOOL if tools else 0
        return tools, list(accumulate(steps))


def _delayed(edits: Edits, every: int | None) -> Edits:
    if every is None:
        return edits
    delayed: Edits = {}
    for turn in sorted(edits) if every != NEVER else ():
        delayed.setdefault(next_clearing(turn, every), []).extend(edits[turn])
    return delayed
