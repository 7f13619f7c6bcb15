"""Describes how a call's context differs from the one before it, without its text."""

from collections.abc import Iterable
from itertools import filterfalse
from operator import attrgetter

from otel_tokens.conversations.blocks import Block, ContextState
from otel_tokens.conversations.plan import PromptPlan
from otel_tokens.conversations.store import MAX_BYTES, Conversation
from otel_tokens.model import OVERHEAD, BlockRecord, ContextDelta, Echo

_MAX_NAME = 128


def describe(
    plan: PromptPlan,
    conversation: Conversation,
    state: ContextState,
    echoes: list[Echo] | None,
    *,
    whole: bool,
    lost_track: bool,
    max_listed: int,
) -> ContextDelta:
    """`whole` lists every block, and not only the new ones. Past `max_listed`, the smallest are left out."""
    aligned, parent = plan.aligned, plan.parent
    whole = whole or len(aligned.dropped) > max_listed
    changed: Iterable[Block] = state.blocks if whole else aligned.fresh
    if plan.sizes.resized and not whole:
        changed = filterfalse(set(aligned.base.blocks).__contains__, state.blocks)
    added = _records(changed) if changed else []
    if too_many := len(added) > max_listed:
        largest = set(sorted(added, key=attrgetter("tokens"))[-max_listed:])
        added = [block for block in added if block in largest]
    return ContextDelta(
        conversation=conversation.id,
        number=state.number,
        origin=f"{parent.id}:{aligned.base.number}" if parent and parent is not conversation else "",
        whole=whole,
        partial=too_many or lost_track or state.weight > MAX_BYTES,
        added=added,
        dropped=[block.id for block in aligned.dropped] if aligned.dropped and not whole else (),
        change=plan.comparison.change,
        shared=plan.comparison.shared if whole or not aligned.appended else 0,
        family=conversation.family if whole and conversation.family is not conversation.id else "",
        client=plan.owner.client if whole else "",
        echoes=echoes and echoes[:max_listed],
    )


def _records(blocks: Iterable[Block]) -> list[BlockRecord]:
    return [
        BlockRecord(
            id=block.id,
            category=block.category,
            tokens=block.tokens,
            tool=block.tool[:_MAX_NAME],
            call_id=block.part.call_id[:_MAX_NAME],
            content=block.content,
            target=block.target,
        )
        for block in blocks
        if block.category != OVERHEAD
    ]
