"""Works out which remembered conversation a prompt belongs to."""

import re
from collections.abc import Hashable, Sequence

from otel_tokens.context.align import Alignment, Prompt, common_length
from otel_tokens.context.blocks import Block, State, fingerprint
from otel_tokens.context.classify import shape
from otel_tokens.context.store import Conversation, Owner, Store
from otel_tokens.model import ASSISTANT, REASONING, STATIC, SYSTEM, TOOL_CALLS, Part

_MAX_LOOKBACK = 200  # Messages from the end in which to look for the end of the previous call.
_MAX_CANDIDATES, _FEW_CANDIDATES = 1000, 2
_MAX_COMPARED = 16
_SUMMARY = re.compile(
    r"^\W*summary\b|summary of (the |our )?(conversation|chat|session|work|earlier|previous|prior|history)"
    r"|summari[sz]ed|(conversation|history|context|progress) summary|so far|(previous|earlier) conversation",
    re.IGNORECASE,
)


def end_key(given_id: str, part: Part) -> Hashable:
    return hash((given_id, fingerprint(part.text), part.call_id))


def extends(prompt: Prompt, state: State) -> bool:
    size = len(state.items)
    return (
        0 < size <= len(prompt.items)
        and prompt.first_message == state.first_message
        and prompt.items[size - 1] == state.items[-1]
        and prompt.items[:size] == state.items
    )


def lasting_keys(prompt: Prompt, given_id: str) -> tuple[list[Hashable], str]:
    """Index keys for the set-up, the first message, the id with the set-up, and the tools; and that message's text."""
    system, first = [], None
    for index in range(len(prompt.tools), len(prompt.items)):
        for part in prompt.parts(index, prompt.items[index]):
            if part.category == SYSTEM:
                system.append(shape(part.text[:2000]))
            elif part.category not in STATIC:
                first = part
                break
        if first:
            break
    set_up = hash((prompt.request.model, len(prompt.tools), *system))
    opening = first and ("opening", end_key(given_id, first))
    with_id = given_id and ("id", given_id, set_up)
    tools = len(prompt.tools) and ("tools", prompt.request.model, len(prompt.tools))
    return [set_up, opening, with_id, tools], first.text if first else ""


def by_summary(store: Store, set_up: Hashable, first_text: str, owner: Owner) -> Conversation | None:
    """A summary shares no message with the history that it replaces, so only its wording tells it from a new task."""
    if not _SUMMARY.search(first_text, 0, 300):
        return None
    return next((each for each in store.find(set_up, 50) if each.owner is owner and each.state.number > 1), None)


def by_content(store: Store, prompt: Prompt, owner: Owner, given_id: str) -> tuple[Conversation, State, bool] | None:
    """The conversation whose last message is latest in the prompt, and whether the prompt starts with all of it."""
    items, best, best_score = prompt.items, None, (0, False)
    earliest = max(prompt.first_message, len(items) - _MAX_LOOKBACK)
    for index in range(len(items) - 1, earliest - 1, -1):
        if index < earliest:
            break
        parts = prompt.parts(index, items[index])
        if not parts or parts[-1].category == SYSTEM:
            continue
        # Conversations that share only their opening are all equally good matches.
        limit = _MAX_CANDIDATES if index > prompt.first_message + 1 else _FEW_CANDIDATES
        if not (found := store.find(end_key(given_id, parts[-1]), limit)):
            continue
        candidates = [(each, each.state) for each in found]
        for conversation, state in candidates:
            if len(state.items) == index + 1 and extends(prompt, state):
                return conversation, state, True
        # Many conversations end in "ok", so the messages before that decide.
        before = items[max(0, index - _MAX_COMPARED) : index][::-1]
        for conversation, state in candidates:
            score = common_length(before, state.items[-2 : -2 - _MAX_COMPARED : -1]) + 1, conversation.owner is owner
            if score > best_score:
                best, best_score = (conversation, state, False), score
        # An exact match may still lie one turn further back.
        earliest = max(earliest, index if parts[-1].call_id else index - 4)
    return best


def is_related(aligned: Alignment) -> bool:
    """Do the two share more than their set-up and a stock phrase?"""
    fresh = set(aligned.fresh)
    history = [block for block in aligned.blocks if block.category not in STATIC]
    shared = [block for block in history if block not in fresh]
    if not shared:
        return False
    if shared[0] is history[0] or any(block.part.call_id for block in shared):
        return True
    before = [block for block in aligned.base.blocks if block.category not in STATIC]
    return 3 * _size(shared) >= min(_size(history), _size(before))


def keeps_ending(aligned: Alignment) -> bool:
    """Does the prompt go on from where the earlier one ended, whatever it did to the rest?"""
    if aligned.appended or (last := aligned.base.blocks[-1]) not in aligned.dropped:
        return True
    return bool(last.part.call_id) and any(block.part.call_id == last.part.call_id for block in aligned.blocks[::-1])


def is_branch(aligned: Alignment) -> bool:
    """Going back to an earlier point and on from there evicts nothing; replacing history with a summary does."""
    kept = len(aligned.blocks) - len(aligned.fresh)
    if aligned.blocks[:kept] != aligned.base.blocks[:kept]:
        return False
    after_reply = (block.category for block in aligned.fresh if block.category not in (ASSISTANT, REASONING))
    return next(after_reply, TOOL_CALLS) == TOOL_CALLS


def _size(blocks: Sequence[Block]) -> float:
    return sum(block.estimate for block in blocks)
