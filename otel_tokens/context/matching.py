"""Works out which remembered conversation a prompt belongs to."""

from collections.abc import Hashable, Sequence

from otel_tokens.context.align import Alignment, Prompt, common_length
from otel_tokens.context.blocks import Block, State
from otel_tokens.context.classify import shape
from otel_tokens.context.store import Conversation, Owner, Store
from otel_tokens.model import STATIC, SYSTEM, TOOL_CALLS, Part

_MAX_LOOKBACK = 200  # Messages from the end in which to look for the end of the previous call.
_MAX_CANDIDATES = 1000


def end_key(given_id: str, part: Part) -> Hashable:
    return hash((given_id, part.text, part.call_id))


def extends(prompt: Prompt, state: State) -> bool:
    size = len(state.items)
    return (
        0 < size <= len(prompt.items)
        and prompt.first_message == state.first_message
        and prompt.items[size - 1] == state.items[-1]
        and prompt.items[:size] == state.items
    )


def lasting_keys(prompt: Prompt, given_id: str) -> list[Hashable]:
    """Index keys: the set-up (model, tools, system prompt), the first message, and the id with the set-up."""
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
    return [set_up, first and ("opening", end_key(given_id, first)), given_id and ("id", given_id, set_up)]


def by_content(store: Store, prompt: Prompt, owner: Owner, given_id: str) -> tuple[Conversation, State, bool] | None:
    """The conversation whose last message is latest in the prompt, and whether the prompt starts with all of it."""
    items, best, best_score = prompt.items, None, (0, False)
    for index in range(len(items) - 1, max(prompt.first_message, len(items) - _MAX_LOOKBACK) - 1, -1):
        parts = prompt.parts(index, items[index])
        if not parts or parts[-1].category == SYSTEM:
            continue
        for conversation in store.find(end_key(given_id, parts[-1]), _MAX_CANDIDATES):
            state = conversation.state
            if len(state.items) == index + 1 and extends(prompt, state):
                return conversation, state, True
            # Many conversations end in "ok", so the messages before that decide.
            score = common_length(items[max(0, index - 16) : index][::-1], state.items[-2:-18:-1]) + 1
            if (score, conversation.owner is owner) > best_score:
                best, best_score = (conversation, state, False), (score, conversation.owner is owner)
        if best and (best_score[0] > 2 or parts[-1].call_id):
            break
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
    return aligned.appended or aligned.base.blocks[-1] not in aligned.dropped


def is_branch(aligned: Alignment) -> bool:
    """Going back to an earlier point and on from there evicts nothing; replacing history with a summary does."""
    kept = len(aligned.blocks) - len(aligned.fresh)
    if aligned.blocks[:kept] != aligned.base.blocks[:kept]:
        return False
    return not aligned.fresh or any(block.category == TOOL_CALLS for block in aligned.fresh[:3])


def _size(blocks: Sequence[Block]) -> float:
    return sum(block.estimate for block in blocks)
