"""Finds what changed first between two prompts, since a prompt cache serves nothing after that."""

from collections.abc import Callable, Sequence
from itertools import chain, islice, takewhile
from operator import attrgetter

from msgspec import Struct

from otel_tokens.conversations.align import Alignment, common_length
from otel_tokens.conversations.blocks import Block, shape
from otel_tokens.estimation.text_model import digit_count
from otel_tokens.model import OUTPUT_SCHEMA, STATIC, SYSTEM, TOOL_DEFINITIONS, USER, Fixed, PrefixChange

_WORTH_MOVING = 200  # Tokens. Less than this behind a difference is not worth a look at the text.
_MAX_COMPARED = 100_000  # Characters.
_MAX_BLOCKS = 300
_OPENING = STATIC | {USER}
_part_of = attrgetter("part")


class Comparison(Struct, frozen=True, gc=False):
    shared: int  # The tokens before the first difference.
    change: PrefixChange | None  # Given if a cache could have served more than those.


def compare_turns(aligned: Alignment, model: str) -> Comparison:
    """Compare a prompt with the one before it in its conversation."""
    base, new = aligned.base, aligned.blocks
    if base.model and base.model != model:
        # The same prompt to a second model is a comparison or a fallback, with nothing to reuse.
        reusable = base.tokens - _tokens(aligned.dropped)
        return Comparison(0, PrefixChange("model_changed", model, reusable) if aligned.fresh else None)
    if aligned.appended:
        return Comparison(base.tokens, None)
    at = common_length(new, base.blocks)
    shared = _tokens(new[:at])
    if at == len(new) or at == len(base.blocks):
        return Comparison(shared, None)
    was, now = base.blocks[at], new[at]
    reusable = base.tokens - _tokens(aligned.dropped)
    if was.category in (TOOL_DEFINITIONS, SYSTEM, OUTPUT_SCHEMA) or now.category in (TOOL_DEFINITIONS, SYSTEM):
        reusable += sum(_unchanged(block, aligned.fresh) for block in aligned.dropped if block.category in STATIC)
        shared += _common_start(was, now)
    if reusable <= shared:
        return Comparison(shared, None)  # Only the end was replaced, and nothing that follows is billed again.
    cause, subject = _cause(was, now, base.blocks, new)
    if cause == "system_changed" and _is_compaction(aligned, was, now):
        cause, subject = "history_edited", "compaction"
    return Comparison(shared, PrefixChange(cause, subject[:128], reusable))


def compare_openings(old: Sequence[Block], new: Sequence[Block]) -> Comparison:
    """Compare the first prompt of a conversation, once it is sized, with how another conversation opened."""
    at = common_length([*map(_part_of, new[:_MAX_BLOCKS])], [*map(_part_of, old[:_MAX_BLOCKS])])
    shared = _tokens(new[:at])
    if at == len(new) or _tokens(new[at:_MAX_BLOCKS]) < _WORTH_MOVING:
        return Comparison(shared, None)
    rest, old_rest = (
        list(takewhile(lambda block: block.category in _OPENING, islice(blocks, at, _MAX_BLOCKS)))
        for blocks in (new, old)
    )
    if not (rest and old_rest) or _tokens(rest) < _WORTH_MOVING:
        return Comparison(shared, None)
    was, now = old_rest[0], rest[0]
    fixed = shared + _recurring(rest, old_rest)
    shared += _common_start(now, was)
    if fixed - shared < _WORTH_MOVING:
        return Comparison(shared, None)
    cause, subject = _cause(was, now, old, new)
    if cause in ("system_changed", "history_edited"):
        cause, subject = "prefix_order", now.category
    elif cause not in ("system_numbers", "tools_reordered"):
        return Comparison(shared, None)  # Other tools or settings make it another agent.
    return Comparison(shared, PrefixChange(cause, subject[:128], fixed))


def _tokens(blocks: Sequence[Block]) -> int:
    return sum([block.tokens + block.framing for block in blocks])


def _recurring(blocks: Sequence[Block], others: Sequence[Block]) -> int:
    """The tokens of `blocks` that `others` have too, in any place."""
    tools = {block.tool: block.part for block in others if block.tool}
    texts = [block.part.text for block in others if not block.tool][:4]
    tokens = 0.0
    for place, block in enumerate(blocks):
        if block.tool or not block.part.text:
            share = float(tools.get(block.tool) == block.part)
        else:
            share = _same_share(block.part.text, texts) if place < len(tools) + 4 else 0.0
        tokens += share * (block.tokens + block.framing)
    return round(tokens)


def _same_share(text: str, others: Sequence[str]) -> float:
    """How much of a text is in the others: as whole lines, or at the two ends of one of them."""
    if text in others:
        return 1.0
    lines = set(chain.from_iterable([other[:_MAX_COMPARED].split("\n") for other in others]))
    common = lines.intersection(text[:_MAX_COMPARED].split("\n"))
    by_line = sum(map(len, common)) + len(common)
    if 2 * by_line >= len(text):
        return min(1.0, by_line / len(text))
    by_ends = max((_same_start(text, other) + _same_end(text, other) for other in others), default=0)
    return min(1.0, max(by_line, by_ends) / len(text))


def _same_start(text: str, other: str) -> int:
    """Return how many characters both begin with."""
    return _longest_match(text, other, lambda low, high: other.startswith(text[low:high], low))


def _same_end(text: str, other: str) -> int:
    size = len(text)
    return _longest_match(
        text, other, lambda low, high: other.endswith(text[size - high : size - low], 0, len(other) - low)
    )


def _longest_match(text: str, other: str, agree: Callable[[int, int], bool]) -> int:
    """`agree` compares the characters between two distances from one end. Halving leaves that work to C."""
    low, high = 0, min(len(text), len(other)) if agree(0, min(1, len(text))) else 0
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if agree(low, middle) else (low, middle - 1)
    return low


def _common_start(sized: Block, other: Block) -> int:
    """The tokens with which both blocks begin."""
    text = sized.part.text
    return sized.tokens * _same_start(text, other.part.text) // len(text) if text and not sized.tool else 0


def _only_numbers_differ(old: str, new: str) -> bool:
    """As with a clock or an id, and unlike another table of figures."""
    if abs(len(old) - len(new)) > 100 or shape(old[:1000])[:100] != shape(new[:1000])[:100]:
        return False
    start = _same_start(old, new)
    end = _same_end(old[start:], new[start:])
    return (
        shape(old[start : len(old) - end]) == shape(new[start : len(new) - end])
        and digit_count(old) <= 40 + len(old) / 20
    )


def _unchanged(block: Block, fresh: Sequence[Block]) -> int:
    """The tokens of a replaced block that its successor repeats, and that a cache could have served."""
    old, tokens = block.part.text, block.tokens + block.framing
    new = next((each.part.text for each in fresh if (each.category, each.tool) == (block.category, block.tool)), None)
    if new is None:
        return 0
    if block.category != SYSTEM or not old or _only_numbers_differ(old, new):
        return tokens
    return round(tokens * _same_share(old, [new]))


def _is_compaction(aligned: Alignment, was: Block, now: Block) -> bool:
    """A compaction moves the instructions, or adds its summary to them, as it replaces the history."""
    history = _tokens([block for block in aligned.base.blocks if block.category not in STATIC])
    dropped = _tokens([block for block in aligned.dropped if block.category not in STATIC])
    return 2 * dropped > history or (was not in aligned.dropped and now not in aligned.fresh)


def _cause(was: Block, now: Block, old: Sequence[Block], new: Sequence[Block]) -> tuple[str, str]:
    if type(was.part.detail) is type(now.part.detail) is Fixed:
        return "settings_changed", "request settings"
    if TOOL_DEFINITIONS in (was.category, now.category):
        before, after = ({b.tool for b in blocks if b.category == TOOL_DEFINITIONS} for blocks in (old, new))
        if was.category == TOOL_DEFINITIONS and was.tool not in after:
            return "tool_removed", was.tool
        if now.category == TOOL_DEFINITIONS and now.tool not in before:
            return "tool_added", now.tool
        if was.category == now.category:
            return "tool_changed" if was.tool == now.tool else "tools_reordered", now.tool
    if OUTPUT_SCHEMA in (was.category, now.category):
        return "schema_changed", OUTPUT_SCHEMA
    if SYSTEM in (was.category, now.category):
        only_numbers = was.category == now.category and _only_numbers_differ(was.part.text, now.part.text)
        return "system_numbers" if only_numbers else "system_changed", SYSTEM
    return "history_edited", was.tool or was.category
