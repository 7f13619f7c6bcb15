"""Everything that can be said about a list of turns. Live runs and saved traces both come through here."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import Struct

from otel_tokens.advice.findings import Finding, find
from otel_tokens.advice.lazy import lazy
from otel_tokens.advice.lifetimes import ConversationHistory, follow
from otel_tokens.advice.openings import Opening, openings_of
from otel_tokens.advice.policy import SURE
from otel_tokens.advice.triage import worth_searching
from otel_tokens.advice.workload import is_sampled
from otel_tokens.model import TOOL_CALLS, TOOL_DEFINITIONS, BlockRecord, CallRecord
from otel_tokens.pricing import Prices

_PACE_TURNS = 10


@dataclass(slots=True)
class ToolUse:
    name: str
    calls: int = 0
    definition_tokens: int = 0  # Its size, once.
    result_tokens: int = 0  # Each result once.
    lifetime_tokens: int = 0  # Definition, calls and results, each times its sends.
    cost: float | None = 0.0


class Growth(Struct, frozen=True):
    first_input: int
    last_input: int
    peak_context: int
    peak_utilization: float | None
    output_ratio: float  # Output tokens for each input token.
    turns_left: int | None  # Until the window is full at the latest pace; None if it is unknown or not filling.

    @property
    def input_growth(self) -> float:
        return self.last_input / self.first_input if self.first_input else 1.0


def growth(turns: Sequence[CallRecord]) -> Growth | None:
    """Return how the input grew. The first, the last and the pace are those of the longest conversation."""
    lines: dict[str, list[CallRecord]] = {}
    peak, fullest, sent, received = 0, 0.0, 0, 0
    for turn in turns:
        if turn.operation == "embeddings":
            continue
        identity = turn.delta.conversation if turn.delta else ""
        if identity not in lines:
            lines[identity] = _before(turn.delta.origin, lines) if turn.delta and turn.delta.origin else []
        lines[identity].append(turn)
        if (size := turn.context_size) > peak:
            peak = size
        if turn.window and size / turn.window > fullest:
            fullest = size / turn.window
        sent += turn.usage.input_tokens
        received += turn.usage.output_tokens
    if not lines:
        return None
    line = max(lines.values(), key=len)
    recent, last = line[-_PACE_TURNS:], line[-1]
    size = last.context_size
    pace = (size - recent[0].context_size) / (len(recent) - 1 or 1)
    left = max(0, int((last.window - size) / pace)) if last.window and pace > 0 else None
    ratio = received / sent if sent else 0.0
    return Growth(line[0].usage.input_tokens, last.usage.input_tokens, peak, fullest or None, ratio, left)


def _before(origin: str, lines: dict[str, list[CallRecord]]) -> list[CallRecord]:
    """Return the turns of the conversation that a new one grew out of, if that ended there."""
    parent, _, number = origin.partition(":")
    ended = lines[parent][-1].delta if parent and parent in lines else None
    return lines[parent].copy() if ended and str(ended.number) == number else []


class Analysis:
    def __init__(self, turns: Sequence[CallRecord], prices: Prices | None = None) -> None:
        """`prices` say how each model's cache works; a call's own bill says what its tokens cost."""
        self.turns, self.prices = turns, prices

    @lazy
    def histories(self) -> list[ConversationHistory]:
        return follow(self.turns)

    @lazy
    def findings(self) -> list[Finding]:
        return find(self.histories, self.prices) if worth_searching(self.turns, self.prices) else []

    @lazy
    def sure(self) -> list[Finding]:
        """The findings that leave the model the same information. Their savings add up."""
        return [finding for finding in self.findings if finding.risk == SURE]

    @property
    def unverified(self) -> list[Finding]:
        """Duplicates that may be waste. Version 1 records do not tell equal blocks from nearly equal ones."""
        return [finding for finding in self.findings if finding.kind == "duplicate" and finding.risk != SURE]

    @property
    def waste_tokens(self) -> int:
        return sum(finding.saving_tokens for finding in self.sure)

    @property
    def waste_cost(self) -> float | None:
        """Dollars, or None where a sure finding has no price."""
        costs = [finding.saving_cost for finding in self.sure]
        return None if None in costs else sum(filter(None, costs), 0.0)

    @property
    def is_sampled(self) -> bool:
        """Whether the findings were worked out on a sample of the conversations."""
        return is_sampled(self.histories)

    @lazy
    def openings(self) -> list[Opening]:
        return openings_of(self.histories)

    @property
    def partial(self) -> bool:
        return any(history.partial for history in self.histories)

    @lazy
    def tools(self) -> list[ToolUse]:
        """Most lifetime tokens first."""
        tools: dict[str, ToolUse] = {}
        counted: set[BlockRecord] = set()
        for history in self.histories:
            priced = history.priced
            for lifetime, cost in zip(history.lifetimes, history.costs, strict=True):
                block = lifetime.block
                if not block.tool:
                    continue
                tool = tools.get(block.tool) or tools.setdefault(block.tool, ToolUse(block.tool))
                if block.category == TOOL_DEFINITIONS:
                    if block.tokens > tool.definition_tokens:
                        tool.definition_tokens = block.tokens
                elif block.category != TOOL_CALLS and block not in counted:
                    tool.result_tokens += block.tokens
                    counted.add(block)  # Branches share their blocks.
                tool.lifetime_tokens += lifetime.tokens
                tool.cost = tool.cost + cost if priced and tool.cost is not None else None
        for turn in self.turns:
            for name in filter(None, turn.called):
                (tools.get(name) or tools.setdefault(name, ToolUse(name))).calls += 1
        return sorted(tools.values(), key=lambda tool: (-tool.lifetime_tokens, tool.name))
