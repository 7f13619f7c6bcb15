"""A conversation's context as we remember it between calls."""

from collections.abc import Sequence
from itertools import count
from typing import Any

from msgspec import Struct, field, to_builtins
from msgspec.structs import replace

from otel_tokens.estimation.sizing import Sizer
from otel_tokens.model import Part

next_serial = count(1).__next__
_WHOLE = 100_000
_KEPT_AS_THEY_ARE = (bytes, bytearray, memoryview)


class Block(Struct, eq=False, gc=False):
    """A part with a size. It is not changed once a ContextState holds it; a new size makes a copy with the same id."""

    part: Part
    category: str
    tool: str
    estimate: float
    frame_estimate: float
    id: int = field(default_factory=next_serial)
    tokens: int = 0
    framing: int = 0
    content: int = 0
    target: int = 0
    sections: tuple[tuple[str, float], ...] = ()  # The share of it that each named section has.


class ContextState(Struct, eq=False, gc=False):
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


def fingerprint(text: str) -> int:
    """A hash that stays in this process. A huge text is sampled: two that agree on all samples are as good as equal."""
    size = len(text)
    return hash(text) if size <= _WHOLE else hash((size, text[:: size // 1000], text[:1000], text[-1000:]))


def shape(text: str) -> bytes:
    """The text without its numbers and ids: equal for texts that might differ only in those."""
    return text.encode("utf-8", "replace").translate(None, b"0123456789abcdef ")


def snapshot(item: Any) -> Any:
    """Copy the containers and share the strings, so that the app's later edits show up in a comparison."""
    if type(item) is Part:
        return replace(item, detail=snapshot(item.detail)) if isinstance(item.detail, dict) else item
    try:
        if (copy := to_builtins(item, builtin_types=_KEPT_AS_THEY_ARE, enc_hook=str.__str__)) == item:
            return copy
    except (TypeError, ValueError):
        pass
    return _copy_containers(item)


def _copy_containers(value: Any) -> Any:
    """The slow way, for a value that `to_builtins` would change, such as a date or one of NumPy's numbers."""
    if isinstance(value, dict):
        return {key: _copy_containers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_copy_containers, value))
    return tuple(map(_copy_containers, value)) if isinstance(value, tuple) else value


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
    weight, values = 0, [value]
    for each in values:
        if isinstance(each, str):
            weight += len(each) if each.isascii() else 3 * len(each)
        elif isinstance(each, dict):
            values += each.values()
        elif isinstance(each, (list, tuple)):
            values += each
    return weight + 120 * len(values)
