"""Traces a conversation's lines from block to block, to tell what was repeated and what a reply quoted.

The hashes stay in the process. A span says only which block took how many lines from which.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any

import msgspec

from otel_tokens.conversations.blocks import Block
from otel_tokens.model import ASSISTANT, RESULTS, TOOL_CALLS, USER, Echo, Part

CHARACTERS_PER_CALL = 64_000  # About half a millisecond. What does not fit waits for the next call.
_MAX_WAITING = 16  # Times that.
_MAX_LINES = 40_000
_MAX_SEARCHED = 3000  # Lines or JSON values of one block. Many short ones take longer than a few long ones.
_MAX_SOURCES = 12  # For one block.
_SHORTEST_LINE = 30  # Shorter ones, such as "return None", are equal by chance.
_LINES_IN_AN_ECHO = 2
_SHORTEST_BLOCK = _LINES_IN_AN_ECHO * _SHORTEST_LINE
# A line without its indent, and without the number or diff mark that a tool put before it.
_LINE = re.compile(rf"\n[ \t]*+(?:\d+[→\t:|-]|[+-])?+[ \t]*+(.{{{_SHORTEST_LINE - 1},}}\S)")
_SHORT_LINES_TOO = 1.5  # Indents, numbers and short lines come along with the long lines that are repeated.
_TRACED = RESULTS | {ASSISTANT, TOOL_CALLS, USER}


class LineIndex:
    """For each long line, the block that showed it last."""

    __slots__ = ("_sources", "_waiting", "_waiting_size", "weight")

    def __init__(self) -> None:
        self._sources: dict[int, int] = {}
        self._waiting: Sequence[Block] = ()
        self._waiting_size = 0
        self.weight = 0  # Roughly the bytes that it keeps alive.

    def copy(self) -> "LineIndex":
        twin = LineIndex()
        twin._sources, twin._waiting, twin._waiting_size = self._sources.copy(), self._waiting, self._waiting_size
        twin.weight = self.weight
        return twin

    def trace(self, fresh: Sequence[Block], allowance: int) -> list[Echo] | None:
        """Read new blocks in order, up to `allowance` characters. Return None if no result had lines to compare."""
        queue = list(self._waiting)
        for block in fresh:
            text = block.part.text
            # One line makes no echo, and is the source of none.
            if len(text) >= _SHORTEST_BLOCK and block.category in _TRACED and ("\n" in text or text[0] in "{["):
                queue.append(block)
        if not queue:
            return None
        echoes: list[Echo] = []
        left, done, compared = allowance, 0, False
        for block in queue:
            text = block.part.text
            if len(text) > left and (done or not allowance):
                break
            lines = _long_lines(text[:allowance])
            left, done = left - len(text), done + 1
            if lines:
                echoes += self._add(block, lines)
                compared = compared or (len(lines) >= _LINES_IN_AN_ECHO and block.category in RESULTS)
        if done < len(queue) or self._waiting:
            self._keep_waiting(queue[done:])
        self.weight = 80 * len(self._sources) + self._waiting_size
        return echoes if echoes or compared else None

    def quotes_in(self, reply: Sequence[Part]) -> list[Echo]:
        """For a last reply, which no later prompt may bring."""
        texts = (part.text[:CHARACTERS_PER_CALL] for part in reply if part.category == ASSISTANT and self._sources)
        return [echo for text in texts for echo in self._echoes(0, set(map(hash, _long_lines(text))), 0)]

    def _add(self, block: Block, lines: list[str]) -> Sequence[Echo]:
        sources, keys = self._sources, dict.fromkeys(map(hash, lines), block.id)
        echoes: Sequence[Echo] = ()
        if not sources.keys().isdisjoint(keys):
            covered = min(1.0, _SHORT_LINES_TOO * sum(map(len, lines)) / len(block.part.text))
            echoes = self._echoes(block.id, keys, block.tokens * covered / len(keys))
            if block.category == USER:  # What a user pastes back is still the tool's.
                keys = dict.fromkeys(keys.keys() - sources.keys(), block.id)
        sources.update(keys)
        if len(sources) > _MAX_LINES:
            self._sources = dict(islice(sources.copy().items(), _MAX_LINES // 2, None))
        return echoes

    def _echoes(self, block: int, keys: Any, tokens_per_line: float) -> list[Echo]:
        found = Counter(filter(None, map(self._sources.get, keys))).most_common(_MAX_SOURCES)
        return [
            Echo(block, source, lines, round(lines * tokens_per_line))
            for source, lines in found
            if lines >= _LINES_IN_AN_ECHO
        ]

    def _keep_waiting(self, blocks: list[Block]) -> None:
        size, first = 0, len(blocks)
        while first and size < _MAX_WAITING * CHARACTERS_PER_CALL:
            first -= 1
            size += len(blocks[first].part.text)
        self._waiting, self._waiting_size = blocks[first:], size


def _long_lines(text: str) -> list[str]:
    """Of JSON, such as a tool's arguments, the lines are those of its strings."""
    if text.startswith(("{", "[")) and text[-20:].rstrip().endswith(("}", "]")):
        try:
            text = "\n".join(_strings(msgspec.json.decode(text)))
        except (ValueError, msgspec.DecodeError, RecursionError):
            pass  # It only starts like JSON.
    if len(text) > _MAX_SEARCHED and (lines := text.count("\n")) > _MAX_SEARCHED:
        text = text[: len(text) * _MAX_SEARCHED // lines]
    return _LINE.findall("\n" + text)


def _strings(value: Any) -> list[str]:
    strings, values = [], [value]
    for each in values:
        if (kind := type(each)) is str:
            if len(each) >= _SHORTEST_LINE:
                strings.append(each)
        elif (kind is dict or kind is list) and len(values) < _MAX_SEARCHED:
            values += each.values() if kind is dict else each
    return strings
