"""Finds what changed first between two prompts, since a prompt cache serves nothing after that."""

from collections.abc import Sequence

from otel_tokens.conversations.align import Alignment, common_length
from otel_tokens.conversations.blocks import Block, ContextState
from otel_tokens.conversations.repeats import shape
from otel_tokens.estimation.text_model import digit_count
from otel_tokens.model import OUTPUT_SCHEMA, STATIC, SYSTEM, TOOL_DEFINITIONS, Fixed, PrefixChange


def find_change(aligned: Alignment, model: str) -> PrefixChange | None:
    base, new = aligned.base, aligned.blocks
    if base.model and base.model != model:
        # The same prompt to a second model is a comparison or a fallback, with nothing to reuse.
        return PrefixChange("model_changed", model, base.tokens - _tokens(aligned.dropped)) if aligned.fresh else None
    if aligned.appended:
        return None
    at = common_length(new, base.blocks)
    if at == len(new) or at == len(base.blocks):
        return None
    was, now = base.blocks[at], new[at]
    reusable = base.tokens - _tokens(aligned.dropped)
    if was.category in (TOOL_DEFINITIONS, SYSTEM, OUTPUT_SCHEMA) or now.category in (TOOL_DEFINITIONS, SYSTEM):
        reusable += sum(_unchanged(block, aligned.fresh) for block in aligned.dropped if block.category in STATIC)
    if reusable <= _tokens(new[:at]):
        return None  # Only the end was replaced, and nothing that follows is billed again.
    cause, subject = _cause(was, now, base.blocks, new)
    return PrefixChange(cause, subject[:128], reusable)


def find_template_change(template: ContextState, new: Sequence[Block]) -> PrefixChange | None:
    """For the first call of a conversation: is its system prompt another one's, apart from a clock or an id?"""
    for at, (was, now) in enumerate(zip(template.blocks, new, strict=False)):
        if was.category not in STATIC:
            break
        if was.part != now.part:
            if was.category == now.category == SYSTEM and _only_numbers_differ(was.part.text, now.part.text):
                return PrefixChange("system_numbers", SYSTEM, _tokens(template.blocks[: at + 1]))
            break
    return None


def _tokens(blocks: Sequence[Block]) -> int:
    return sum(block.tokens + block.framing for block in blocks)


def _only_numbers_differ(old: str, new: str) -> bool:
    """As with a clock or an id, and unlike another table of figures."""
    return shape(old) == shape(new) and digit_count(old) <= 40 + len(old) / 20


def _unchanged(block: Block, fresh: Sequence[Block]) -> int:
    """The tokens of a replaced block that its successor repeats, and that a cache could have served."""
    old, tokens = block.part.text, block.tokens + block.framing
    new = next((each.part.text for each in fresh if (each.category, each.tool) == (block.category, block.tool)), None)
    if new is None:
        return 0
    if block.category != SYSTEM or not old or _only_numbers_differ(old, new):
        return tokens
    lines = set(new.splitlines())
    by_line = sum(len(line) + 1 for line in old.splitlines() if line in lines)
    by_ends = common_length(old, new) + common_length(old[::-1], new[::-1])
    return tokens * min(len(old), max(by_line, by_ends)) // len(old)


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
