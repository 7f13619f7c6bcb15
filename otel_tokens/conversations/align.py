"""Lines a request up with an earlier one, so that only what is new gets read and sized."""

from collections.abc import Iterator, Sequence
from itertools import compress, count
from operator import attrgetter, indexOf, ne
from typing import Any

from otel_tokens.conversations.blocks import Block, ContextState, snapshot
from otel_tokens.estimation.sizing import Sizer
from otel_tokens.model import REASONING, USER, Deferred, Part, Request

_MAX_MISSES = 16  # After this many new items in a row, stop searching the old list for each one.
_identity = attrgetter("category", "text", "tool", "call_id")  # All of a part that can be hashed.


class Prompt:
    """A request as one list, in the order that a prompt cache sees it."""

    __slots__ = ("request", "sizer", "items", "tools", "first_message", "_read")

    def __init__(self, request: Request, sizer: Sizer, held: ContextState | None = None) -> None:
        self.request, self.sizer = request, sizer
        self.tools = request.tools
        self._read: dict[int, list[Part]] = {}
        self.items = [*request.tools, *sizer.request_parts(request), *request.preamble]
        if held and "thread" in request.body and not (request.tools or request.preamble):
            # An Anthropic thread holds the tools and the system prompt as well.
            self.tools, self.items = held.items[: held.tool_count], held.items[: held.first_message]
        self.first_message = len(self.items)
        if held:
            self.items += held.items[held.first_message :]
            self.items += held.reply
        self.items += request.messages

    def parts(self, index: int, item: Any) -> list[Part]:
        if index < len(self.tools):
            return self.request.format.tool_parts(item)
        if index < self.first_message:
            return [item]
        if index in self._read:  # Matching has looked at it already.
            return self._read[index]
        parts = self.request.format.message_parts(item)
        for part in parts:
            if part.detail is not None:  # It may hold a schema, which must come from our own copy of the item.
                return [loaded for part in parts for loaded in self._loaded(part)]
        self._read[index] = parts
        return parts

    def _loaded(self, part: Part) -> list[Part]:
        if type(part.detail) is not Deferred:
            return [part]
        tool = next((tool for tool in self.tools if isinstance(tool, dict) and tool.get("name") == part.tool), None)
        return self.request.format.tool_parts(tool | {"defer_loading": False}) if tool else []


class Alignment:
    """The prompt's blocks: those of `base` where they are still there, and unsized `fresh` ones for the rest."""

    __slots__ = ("prompt", "base", "items", "counts", "blocks", "fresh", "dropped", "appended", "_has_reasoning")

    def __init__(
        self, prompt: Prompt, base: ContextState, appended: bool, template: ContextState | None = None
    ) -> None:
        """`appended`: the prompt starts with all of `base`. `template`: another conversation that starts alike."""
        self.prompt, self.base, self.appended = prompt, base, appended
        self.fresh: list[Block] = []
        self.dropped: list[Block] = []
        self._has_reasoning = False
        if appended:
            self.items, self.counts, self.blocks = base.items.copy(), base.counts.copy(), base.blocks.copy()
            if template and template.sizer is prompt.sizer:
                self._borrow(template)
            for index in range(len(self.items), len(prompt.items)):
                self._read(index, None)
        else:
            self.items, self.counts, self.blocks = [], [], []
            self._rebuild()
        if self._has_reasoning and not prompt.sizer.keeps_reasoning:
            self._forget_old_reasoning()

    def _read(self, index: int, pool: dict[Any, list[Block]] | None) -> None:
        prompt, sizer = self.prompt, self.prompt.sizer
        item = snapshot(prompt.items[index])
        parts = prompt.parts(index, item)
        self.items.append(item)
        self.counts.append(len(parts))
        first = index >= prompt.first_message
        for part in parts:
            if pool and (twins := pool.get(_identity(part))) and twins[-1].part == part:
                block = twins.pop()
            else:
                block = Block(part, part.category, part.tool, sizer.part(part), sizer.framing(part, first))
                self.fresh.append(block)
                if part.category == REASONING:
                    self._has_reasoning = True
            self.blocks.append(block)
            first = False

    def _rebuild(self) -> None:
        base = self.base
        runs = matching_runs(self.prompt.items, base.items)
        # An item can differ where its blocks do not, as when a cache marker moves, so loose blocks can be reused.
        spans, loose, old_at, block_at = [], [], 0, 0
        for _, start, length in runs:
            first = block_at + sum(base.counts[old_at:start])
            loose += base.blocks[block_at:first]
            old_at, block_at = start + length, first + sum(base.counts[start : start + length])
            spans.append(base.blocks[first:block_at])
        pool: dict[Any, list[Block]] = {}
        for block in reversed(loose):
            pool.setdefault(_identity(block.part), []).append(block)
        for (new_start, start, length), blocks in zip(runs, spans, strict=True):
            for index in range(len(self.items), new_start):
                self._read(index, pool)
            self.items += base.items[start : start + length]
            self.counts += base.counts[start : start + length]
            self.blocks += blocks
        self.dropped = [block for twins in pool.values() for block in twins]
        self.appended = not self.dropped and self.blocks[: len(base.blocks)] == base.blocks

    def _forget_old_reasoning(self) -> None:
        answered = False
        for block in reversed(self.fresh):
            answered = answered or block.category == USER
            if answered and block.category == REASONING:
                block.estimate = 0

    def _borrow(self, template: ContextState) -> None:
        """Take over its copies and estimates, so that the same tools and system prompt are read only once."""
        shared = common_length(self.prompt.items, template.items)
        self.items, self.counts = template.items[:shared], template.counts[:shared]
        self.fresh = [
            Block(old.part, old.part.category, old.part.tool, old.estimate, old.frame_estimate)
            for old in template.blocks[: sum(self.counts)]
        ]
        self.blocks = self.fresh.copy()


def common_length(new: Sequence[Any], old: Sequence[Any]) -> int:
    return next(compress(count(), map(ne, new, old)), min(len(new), len(old)))


def matching_runs(new: list[Any], old: list[Any]) -> list[tuple[int, int, int]]:
    """(start in new, start in old, length), in order, closed by an empty run at both ends. Comparison runs in C."""
    runs = []
    at = old_at = misses = 0
    while at < len(new) and old_at < len(old) and misses < _MAX_MISSES:
        if new[at] != old[old_at]:
            if new[at + 1 : at + 2] == old[old_at + 1 : old_at + 2] != []:  # Replaced in place, as a cleared result is.
                at, old_at = at + 1, old_at + 1
            else:
                try:
                    old_at += indexOf(_from(old, old_at), new[at])  # list.index would put the whole item in its error.
                except ValueError:
                    at, misses = at + 1, misses + 1
                    continue
        differences = compress(count(), map(ne, _from(new, at), _from(old, old_at)))
        length = max(1, next(differences, min(len(new) - at, len(old) - old_at)))
        runs.append((at, old_at, length))
        at, old_at, misses = at + length, old_at + length, 0
    return [*runs, (len(new), len(old), 0)]


def _from(items: list[Any], start: int) -> Iterator[Any]:
    """A slice would copy the rest of the list for each edit."""
    return map(items.__getitem__, range(start, len(items)))
