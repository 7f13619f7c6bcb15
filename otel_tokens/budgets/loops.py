"""Counts how many times in a row a model has made the same tool calls and got the same results."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from otel_tokens.budgets.history import remember
from otel_tokens.model import RESULTS, TOOL_CALLS, USER, Part, Reply, Request

Round = tuple[tuple[str, int], ...]  # Each tool that one reply called, with a hash of its arguments and result.


class Streak(NamedTuple):
    length: int = 0
    round: Round = ()


class HeldConversations(dict[str, tuple[Sequence[Part], Streak]]):
    """For a history that the server holds: the tool calls of each reply and the streak before it, by the reply's id."""

    def note(self, request: Request, reply: Reply, streak: Streak) -> None:
        parts = (part for item in reply.output for part in request.format.message_parts(item))
        calls = [replace(part, text=str(hash(part.text))) for part in parts if part.category == TOOL_CALLS]
        if key := request.conversation_id or (request.stored and reply.id):
            remember(self, key, (calls, streak))


def streak_of(request: Request, held: HeldConversations, enough: float) -> Streak:
    """Read back from the end of the prompt, and no further than `enough` rounds."""
    calls, before = held.get(request.previous_id or request.conversation_id, ((), Streak()))
    streak = Streak()
    for found in _rounds(request, calls):
        if streak.length and found != streak.round:
            return streak
        streak = Streak(streak.length + 1, found)
        if streak.length >= enough:
            return streak
    return streak._replace(length=streak.length + before.length) if streak.round == before.round else streak


def _rounds(request: Request, held_calls: Sequence[Part]) -> Iterator[Round]:
    """Yield the rounds of tool use since the user last spoke, latest first."""
    calls, results = list[Part](), list[Part]()
    for item in reversed(request.messages):
        parts = request.format.message_parts(item)
        answers = [part for part in parts if part.category in RESULTS or (part.call_id and part.category != TOOL_CALLS)]
        is_user = not answers and any(part.category == USER for part in parts)
        if calls and (answers or is_user):
            yield _round(calls, results)
            calls, results = [], []
        if is_user:
            return
        results[:0] = answers
        if results:
            calls[:0] = [part for part in parts if part.category == TOOL_CALLS]
    if results and (calls or held_calls):
        yield _round(calls or held_calls, results)


def _round(calls: Sequence[Part], results: Sequence[Part]) -> Round:
    """Ids differ from round to round, and some formats have none."""

    def outcome(call: Part) -> int:
        own = [part for part in results if part.call_id == call.call_id] or results
        return hash((call.text, *((part.text, repr(part.detail)) for part in own)))

    return tuple(sorted((call.tool, outcome(call)) for call in calls))
