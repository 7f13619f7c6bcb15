"""Works out which remembered conversation a prompt belongs to."""

import re
from collections.abc import Hashable, Sequence

from otel_tokens.conversations.align import Alignment, Prompt, common_length
from otel_tokens.conversations.blocks import Block, ContextState, fingerprint, shape
from otel_tokens.conversations.store import Conversation, ConversationOwner, ConversationStore
from otel_tokens.model import ASSISTANT, REASONING, STATIC, SYSTEM, TOOL_CALLS, Part

_MAX_LOOKBACK = 200  # Messages from the end in which to look for the end of the previous call.
_MAX_CANDIDATES, _FEW_CANDIDATES = 1000, 2
_MAX_COMPARED = 16
_MAX_SCORED = 200  # Of the candidates that end in the same two messages.
_LONG_OPENING = 1500  # Characters. No prompt cache serves less.
_SUMMARY = re.compile(
    r"^\W*summary\s*[:\]>\n]|summari[sz]ed|(conversation|history|context|progress) summary"
    r"|summary (so far|of (the |our )?(conversation|chat|session|work|earlier|previous|prior|history))"
    r"|(previous|earlier) conversation|(conversation|work|progress) so far|^\W*so far",
    re.IGNORECASE,
)
_REPLIES = (ASSISTANT, TOOL_CALLS)


def end_key(given_id: str, part: Part) -> Hashable:
    return hash((given_id, fingerprint(part.text), part.call_id))


def extends(prompt: Prompt, state: ContextState) -> bool:
    size = len(state.items)
    return (
        0 < size <= len(prompt.items)
        and prompt.first_message == state.first_message
        and prompt.items[size - 1] == state.items[-1]
        and prompt.items[:size] == state.items
    )


def has_history(prompt: Prompt) -> bool:
    """Has a model spoken in this prompt?"""
    for index in range(len(prompt.items) - 1, prompt.first_message - 1, -1):
        for part in prompt.parts(index, prompt.items[index]):
            if part.category in _REPLIES:
                return True
    return False


def lasting_keys(prompt: Prompt, given_id: str) -> list[Hashable]:
    """Index keys for the set-up, for the first message, for the id with the set-up, and for openings that are alike.

    Those last are the end of the longest text, the tools, and the model, in the order in which to try them.
    """
    model, tool_count = prompt.request.model, len(prompt.tools)
    system, first, longest = [], None, ""
    for index in range(tool_count, len(prompt.items)):
        for part in prompt.parts(index, prompt.items[index]):
            if len(part.text) > len(longest):
                longest = part.text
            if part.category == SYSTEM:
                system.append(shape(part.text[:2000]))
            elif part.category not in STATIC:
                first = part
                break
        if first:
            break
    set_up = hash((model, tool_count, *system))
    opening = first and hash(("opening", given_id, fingerprint(first.text), first.call_id))
    # A compaction may move the instructions that follow the first ones.
    with_id = given_id and hash(("id", given_id, model, tool_count, *system[:1]))
    tools = tool_count and hash(("tools", model, tool_count))
    if len(longest) < _LONG_OPENING:
        return [set_up, opening, with_id, tools]
    return [set_up, opening, with_id, hash((model, longest[-100:])), tools, ("long opening", model)]


def by_summary(store: ConversationStore, prompt: Prompt, set_up: Hashable, last: Conversation) -> Conversation | None:
    """A summary shares no message with the history that it replaces, so only its wording tells it from a new task."""
    candidates = (each for each in (*store.find(set_up, 50), last) if each.owner is last.owner)
    if not (earlier := next((each for each in candidates if each.state.number > 1), None)):
        return None
    rules = next((block.part.text for block in earlier.state.blocks if block.category == SYSTEM), "")
    for index in range(len(prompt.tools), min(len(prompt.items), prompt.first_message + 3)):
        for part in prompt.parts(index, prompt.items[index]):
            if part.category == SYSTEM and not part.text.startswith(rules) and set_up not in earlier.keys:
                return None  # Another agent's prompt, such as the summariser's own.
            if _sums_up(part.text.removeprefix(rules)):
                return earlier
    return None


def _sums_up(text: str) -> bool:
    return _SUMMARY.search(text, 0, 300) is not None


def by_content(
    store: ConversationStore, prompt: Prompt, owner: ConversationOwner, given_id: str
) -> tuple[Conversation, ContextState, bool] | None:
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
        # Many conversations end in "ok", so the messages before that decide.
        previous = items[index - 1 : index]
        candidates = [pair for pair in candidates if pair[1].items[-2:-1] == previous] or candidates
        for conversation, state in candidates:
            if len(state.items) == index + 1 and extends(prompt, state):
                return conversation, state, True
        before = items[max(0, index - _MAX_COMPARED) : index][::-1]
        for conversation, state in sorted(candidates, key=lambda pair: pair[0].owner is not owner)[:_MAX_SCORED]:
            score = common_length(before, state.items[-2 : -2 - _MAX_COMPARED : -1]) + 1, conversation.owner is owner
            if score > best_score:
                best, best_score = (conversation, state, False), score
        if best and items[:index] == best[1].items[:-1]:
            break  # Only the last message's wrapping differs, as when a cache marker has moved on.
        # An exact match may still lie one turn further back.
        earliest = max(earliest, index - 4)
    return best


def is_related(aligned: Alignment) -> bool:
    """Do the two share more than their set-up and a stock phrase?"""
    fresh = set(aligned.fresh)
    opening = next((block for block in aligned.blocks if block.category not in STATIC), None)
    if opening and opening not in fresh:
        return True  # The usual case, which needs no walk through the history.
    history = [block for block in aligned.blocks if block.category not in STATIC]
    shared = [block for block in history if block not in fresh]
    if not shared:
        return False
    if any(block.part.call_id for block in shared):
        return True
    before = [block for block in aligned.base.blocks if block.category not in STATIC]
    return 3 * _size(shared) >= min(_size(history), _size(before))


def goes_on(aligned: Alignment) -> bool:
    """For a prompt that edits the earlier one: does it go on from where that ended?"""
    base, dropped = aligned.base, set(aligned.dropped)
    if (last := base.blocks[-1]) not in dropped:
        return True
    earlier_calls = [block for block in base.blocks if block.category == TOOL_CALLS]
    replied = any(block.category in _REPLIES for block in aligned.fresh)
    if replied and last.part.call_id and earlier_calls and earlier_calls[-1] not in dropped:
        return True  # The last result was trimmed, and its call is still there.
    # The history may be gone altogether, and the call that the last reply asked for is what remains.
    read = aligned.prompt.request.format.message_parts
    asked = [part for item in base.reply for part in read(item) if part.category == TOOL_CALLS]
    used_ids = {"", *(block.part.call_id for block in earlier_calls)}  # Some servers give every call the same id.
    return any(
        (call.tool, call.call_id) == (block.tool, block.part.call_id)
        and (call.call_id not in used_ids or call.text == block.part.text)
        for call in asked
        for block in aligned.fresh
        if block.category == TOOL_CALLS
    )


def replaces_history(aligned: Alignment, same_id: bool) -> bool:
    """For a prompt without the earlier one's end: was history evicted, or is this a branch or another task?"""
    kept = len(aligned.blocks) - len(aligned.fresh)
    if aligned.blocks[:kept] == aligned.base.blocks[:kept]:
        after_reply = (block.category for block in aligned.fresh if block.category not in (ASSISTANT, REASONING))
        if next(after_reply, TOOL_CALLS) == TOOL_CALLS:
            return False  # Back to an earlier point, and on with another reply.
    return (
        same_id
        or (aligned.base.awaits_tools and len(aligned.blocks) < len(aligned.base.blocks))
        or any(block.category in _REPLIES or _sums_up(block.part.text) for block in aligned.fresh)
    )


def _size(blocks: Sequence[Block]) -> float:
    return sum(block.estimate for block in blocks)
