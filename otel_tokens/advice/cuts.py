"""Which blocks a policy shortens, on which turn, and to what."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from otel_tokens.advice.policy import Policy
from otel_tokens.advice.timeline import GONE, Timeline
from otel_tokens.model import ASSISTANT, COMMAND_OUTPUT, MEDIA, REASONING, RESULTS, TOOL_CALLS, USER

NOTE = 4  # Tokens of "[cleared]".
POINTER = 8  # Tokens of "Unchanged since the last read."
LARGE = 500  # Tokens from which an old block is worth clearing by itself.
SMALLEST = 200  # Tokens from which a repeat is worth a pointer.
FEWEST_REPEATED = 100  # Tokens of repeated lines from which a block is worth shortening.
_OLD = {"results": RESULTS, "arguments": {TOOL_CALLS}, "reasoning": {REASONING}, "messages": {USER, MEDIA}}


class Cut(Struct, frozen=True, gc=False):
    slots: range  # One block, or the parts of one result.
    turn: int  # The first that is sent the shorter form.
    size: int


def lossless_cuts(timeline: Timeline, policy: Policy) -> list[Cut]:
    return list(duplicates(timeline)) if policy.point_to_duplicates else []


def lossy_cuts(timeline: Timeline, policy: Policy) -> list[Cut]:
    cuts: list[Cut] = []
    if policy.truncate_results is not None:
        cuts += _truncated(timeline, policy.truncate_results)
    if policy.drop_repeated_lines:
        cuts += _without(timeline, timeline.echoes.repeated)
    if policy.send_changes_only:
        cuts += _without(timeline, timeline.echoes.rewritten)
    if policy.keep_results is not None:
        cuts += _beyond_the_latest(timeline, policy.keep_results, policy.every)
    if policy.clear_old:
        cuts += _old(timeline, policy)
    if policy.clear_superseded:
        cuts += _superseded(timeline, policy.every)
    return [cut for cut in cuts if cut.turn < timeline.slots[cut.slots.start].end]


def next_clearing(turn: int, every: int) -> int:
    """Return the first turn from `turn` on whose number, counted from 1, is a multiple of `every`."""
    return turn + -(turn + 1) % every


def duplicates(timeline: Timeline) -> Iterator[Cut]:
    """Yield a cut for each block that equals one which stays as long. What the model wrote is not the app's to cut."""
    ends: dict[int, int] = {}
    for slot, stay in enumerate(timeline.slots):
        block = stay.block
        if block.tokens >= SMALLEST and block.content and block.category not in (ASSISTANT, REASONING):
            if ends.get(block.content, 0) >= stay.end:
                yield Cut(_one(slot), stay.first, POINTER)
            else:
                ends[block.content] = stay.end


def _one(slot: int) -> range:
    return range(slot, slot + 1)


def _truncated(timeline: Timeline, limit: int) -> Iterator[Cut]:
    for result in timeline.results:
        if sum(timeline.contents[result.start : result.stop]) > limit:
            yield Cut(result, timeline.slots[result.start].first, limit)


def _without(timeline: Timeline, repeats: dict[int, int]) -> Iterator[Cut]:
    copies = {cut.slots.start for cut in duplicates(timeline)} if repeats else ()
    for slot, tokens in repeats.items():
        size = timeline.contents[slot]
        if tokens >= max(FEWEST_REPEATED, size / 4) and slot not in copies:
            yield Cut(_one(slot), timeline.slots[slot].first, min(size, max(0, size - tokens) + POINTER))


def _beyond_the_latest(timeline: Timeline, keep: int, every: int) -> Iterator[Cut]:
    results = timeline.results
    for result, later in zip(results, results[keep:], strict=False):
        yield Cut(result, next_clearing(timeline.slots[later.start].first, every), NOTE)


def _old(timeline: Timeline, policy: Policy) -> Iterator[Cut]:
    assert policy.clear_old
    is_reasoning, first_slot = policy.clear_old == "reasoning", _after_the_task(timeline, policy.clear_old)
    categories, least = _OLD[policy.clear_old], 1 if is_reasoning else LARGE
    for slot, stay in enumerate(timeline.slots[first_slot:], first_slot):
        if stay.block.tokens >= least and stay.block.category in categories:
            turn = next_clearing(stay.first + policy.after, policy.every)
            yield Cut(_one(slot), turn, GONE if is_reasoning else NOTE)


def _after_the_task(timeline: Timeline, part: str) -> int:
    return task_slots(timeline) if part == "messages" else 0


def task_slots(timeline: Timeline) -> int:
    """Return how many slots come before the model's first reply. They say what it is to do, so no policy cuts them."""
    opening = timeline.slots[: timeline.arrived[0]]
    replies = (slot for slot, stay in enumerate(opening) if stay.block.category in (ASSISTANT, REASONING, TOOL_CALLS))
    return next(replies, len(opening))


def _superseded(timeline: Timeline, every: int) -> Iterator[Cut]:
    slots = timeline.slots
    latest: dict[int, Sequence[range]] = {}
    for result in timeline.results:
        new = slots[result.start]
        if not new.block.target:
            continue
        standing = [result]
        for earlier in latest.get(new.block.target, ()):
            old = slots[earlier.start]
            if old.block.tokens < SMALLEST:
                continue
            # A few words in place of a file are an error or a pointer. From a command they are news.
            is_news = new.block.category == COMMAND_OUTPUT or new.block.tokens >= min(SMALLEST, old.block.tokens / 10)
            if is_news and new.first > old.first and new.block.content != old.block.content:
                yield Cut(earlier, next_clearing(new.first, every), NOTE)
            else:
                standing.append(earlier)
        latest[new.block.target] = standing[:8]
