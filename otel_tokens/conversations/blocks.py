"""A conversation's context as we remember it between calls."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from otel_tokens.estimation.sizing import Sizer
from otel_tokens.model import OVERHEAD, BlockRecord, Part

next_serial = count(1).__next__
_WHOLE = 100_000
_ATOMS = frozenset((str, int, bool, type(None)))


class Block:
    """A part with a size. It is not changed once a State holds it; a new size makes a copy with the same id."""

    __slots__ = (
        "part",
        "estimate",
        "frame_estimate",
        "id",
        "category",
        "tool",
        "tokens",
        "framing",
        "content",
        "target",
        "sections",
    )

    def __init__(self, part: Part, estimate: float, frame_estimate: float) -> None:
        self.part = part
        self.estimate = estimate
        self.frame_estimate = frame_estimate
        self.id = next_serial()
        self.category = part.category
        self.tool = part.tool
        self.tokens = self.framing = self.content = self.target = 0
        self.sections: tuple[tuple[str, float], ...] = ()  # The share of it that each named section has.

    def copy(self) -> "Block":
        twin = Block(self.part, self.estimate, self.frame_estimate)
        twin.id, twin.category, twin.tool = self.id, self.category, self.tool
        twin.tokens, twin.framing, twin.content, twin.target = self.tokens, self.framing, self.content, self.target
        twin.sections = self.sections
        return twin

    def record(self) -> BlockRecord:
        return BlockRecord(
            self.id, self.category, self.tokens, self.tool[:128], self.part.call_id[:128], self.content, self.target
        )


@dataclass(slots=True)
class ContextState:
    """One call's context. It never changes, so threads and branches can share it."""

    items: list[Any] = field(default_factory=list)  # Our copy of the tools, preamble and messages, in that order.
    counts: list[int] = field(default_factory=list)  # How many blocks each item gave.
    blocks: list[Block] = field(default_factory=list)
    totals: dict[str, int] = field(default_factory=dict)  # The blocks' tokens by category.
    tokens: int = 0  # Their sum.
    server: int = 0  # Billed input that no block explains.
    tool_count: int = 0
    first_message: int = 0
    model: str = ""
    number: int = 0
    weight: int = 0  # Roughly the bytes that it keeps alive.
    guessed: bool = False  # No bill has confirmed the sizes.
    reply: Sequence[Any] = ()  # Kept when it calls tools, or when the server may hold it as history.
    reply_weight: int = 0
    awaits_tools: bool = False
    sizer: Sizer | None = None  # Stands for the server and model that billed it.


def tally(totals: dict[str, int], blocks: Sequence[Block], sign: int = 1) -> None:
    framing = 0
    for block in blocks:
        totals[block.category] = totals.get(block.category, 0) + sign * block.tokens
        framing += block.framing
    totals[OVERHEAD] = totals.get(OVERHEAD, 0) + sign * framing


def fingerprint(text: str) -> int:
    """A hash that stays in this process. A huge text is sampled: two that agree on all samples are as good as equal."""
    size = len(text)
    return hash(text) if size <= _WHOLE else hash((size, text[:: size // 1000], text[:1000], text[-1000:]))


def shape(text: str) -> bytes:
    """The text without its numbers and ids: equal for texts that might differ only in those."""
    return text.encode("utf-8", "replace").translate(None, b"0123456789abcdef ")


def snapshot(value: Any) -> Any:
    """Copy the containers and share the strings, so that the app's later edits show up in a comparison."""
    if isinstance(value, dict):
        copy = {**value}
        for key, item in value.items():
            if type(item) not in _ATOMS:
                copy[key] = snapshot(item)
        return copy
    if isinstance(value, list):
        return [item if type(item) in _ATOMS else snapshot(item) for item in value]
    if type(value) is Part and isinstance(value.detail, dict):
        return value._replace(detail=snapshot(value.detail))
    return tuple(map(snapshot, value)) if type(value) is tuple else value


def weigh(blocks: Sequence[Block]) -> int:
    weight = 0
    for block in blocks:
        text, detail = block.part.text, block.part.detail
        weight += 800 + (len(text) if text.isascii() else 3 * len(text))
        if detail is not None:
            weight += int(block.estimate * 30) + len(getattr(detail, "source", "")) + getattr(detail, "length", 0)
    return weight


def weigh_json(value: Any) -> int:
    """Return roughly the bytes that parsed JSON keeps alive."""
    if isinstance(value, dict):
        return 200 + sum(map(weigh_json, value.values()))
    if isinstance(value, list | tuple):
        return 60 + sum(map(weigh_json, value))
    return sys.getsizeof(value)
