"""Finds what changed first between two prompts, since a prompt cache serves nothing after that."""

from collections.abc import Sequence

from otel_tokens.context.align import Alignment, common_length
from otel_tokens.context.blocks import Block, State
from otel_tokens.context.classify import shape
from otel_tokens.model import OUTPUT_SCHEMA, STATIC, SYSTEM, TOOL_DEFINITIONS, Fixed, PrefixChange


def find_change(aligned: Alignment, model: str) -> PrefixChange | None:
    base, new = aligned.base, aligned.blocks
    if base.model and base.model != model:
        return PrefixChange("model_changed", model, base.tokens - _tokens(aligned.dropped))
    if aligned.appended:
        return None
    at = common_length(new, base.blocks)
    if at == len(new) or at == len(base.blocks):
        return None
    was, now = base.blocks[at], new[at]
    reusable = base.tokens - _tokens(aligned.dropped)
    if was.category in (TOOL_DEFINITIONS, SYSTEM, OUTPUT_SCHEMA) or now.category in (TOOL_DEFINITIONS, SYSTEM):
        # Had it stayed the same, the changed block itself could have come from the cache.
        reusable += _tokens([block for block in aligned.dropped if _was_edited(block, aligned.fresh)])
    elif reusable <= _tokens(new[:at]):
        return None  # Only the end was replaced, and nothing that follows is billed again.
    cause, subject = _cause(was, now, base.blocks, new)
    return PrefixChange(cause, subject[:128], reusable)


def find_template_change(template: State, new: Sequence[Block]) -> PrefixChange | None:
    """For the first call of a conversation: is its system prompt another one's, apart from a clock or an id?"""
    for at, (was, now) in enumerate(zip(template.blocks, new, strict=False)):
        if was.category not in STATIC:
            break
        if was.part != now.part:
            if was.category == now.category == SYSTEM and shape(was.part.text) == shape(now.part.text):
                return PrefixChange("system_numbers", SYSTEM, _tokens(template.blocks[: at + 1]))
            break
    return None


def _tokens(blocks: Sequence[Block]) -> int:
    return sum(block.tokens + block.framing for block in blocks)


def _was_edited(block: Block, fresh: Sequence[Block]) -> bool:
    return block.category in STATIC and any((new.category, new.tool) == (block.category, block.tool) for new in fresh)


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
        only_numbers = was.category == now.category and shape(was.part.text) == shape(now.part.text)
        return "system_numbers" if only_numbers else "system_changed", SYSTEM
    return "history_edited", was.tool or was.category
