"""Everything that can be said about a list of turns. Live runs and saved traces both come through here."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from otel_tokens.context.findings import MIN_WASTE, Finding, find
from otel_tokens.context.lifetimes import Thread, follow
from otel_tokens.model import TOOL_CALLS, TOOL_DEFINITIONS, BlockRecord, Turn, dollars

_PACE_TURNS = 10


@dataclass(slots=True)
class ToolUse:
    name: str
    calls: int = 0
    definition_tokens: int = 0  # Its size, once.
    result_tokens: int = 0  # Each result once.
    lifetime_tokens: int = 0  # Definition, calls and results, each times its sends.
    cost: float | None = 0.0


class Growth(NamedTuple):
    first_input: int
    last_input: int
    peak_context: int
    peak_utilization: float | None
    output_ratio: float  # Output tokens for each input token.
    turns_left: int | None  # Until the window is full at the latest pace; None if it is unknown or not filling.

    @property
    def input_growth(self) -> float:
        return self.last_input / self.first_input if self.first_input else 1.0


def growth(turns: Sequence[Turn]) -> Growth | None:
    """First, last and pace are those of the conversation with the most turns."""
    chats = [turn for turn in turns if turn.operation != "embeddings"]
    if not chats:
        return None
    lines: dict[str, list[Turn]] = {}
    peak, fullest, sent, received = 0, 0.0, 0, 0
    for turn in chats:
        delta, size = turn.delta, turn.context_size
        identity = delta.conversation if delta else ""
        if identity not in lines:
            parent, _, number = delta.origin.partition(":") if delta else ("", "", "")
            ended = lines[parent][-1].delta if parent and parent in lines else None
            lines[identity] = lines[parent].copy() if ended and str(ended.number) == number else []
        lines[identity].append(turn)
        peak, fullest = max(peak, size), max(fullest, size / turn.window if turn.window else 0.0)
        sent, received = sent + turn.usage.input_tokens, received + turn.usage.output_tokens
    line = max(lines.values(), key=len)
    recent = [turn.context_size for turn in line[-_PACE_TURNS:]]
    pace = (recent[-1] - recent[0]) / (len(recent) - 1 or 1)
    left = max(0, int((line[-1].window - recent[-1]) / pace)) if line[-1].window and pace > 0 else None
    first, last = line[0].usage.input_tokens, line[-1].usage.input_tokens
    return Growth(first, last, peak, fullest or None, received / sent if sent else 0.0, left)


class Analysis:
    def __init__(self, turns: Sequence[Turn]) -> None:
        self.turns = turns

    @cached_property
    def threads(self) -> list[Thread]:
        return follow(self.turns)

    @cached_property
    def findings(self) -> list[Finding]:
        too_small = sum(turn.usage.input_tokens for turn in self.turns) < MIN_WASTE
        return [] if too_small else find(self.threads)

    @property
    def partial(self) -> bool:
        return any(thread.partial for thread in self.threads)

    @cached_property
    def tools(self) -> list[ToolUse]:
        """Most lifetime tokens first."""
        tools: dict[str, ToolUse] = {}
        counted: set[BlockRecord] = set()
        for thread in self.threads:
            priced = thread.priced
            for life in thread.lives:
                block = life.block
                if not block.tool:
                    continue
                tool = tools.get(block.tool) or tools.setdefault(block.tool, ToolUse(block.tool))
                if block.category == TOOL_DEFINITIONS:
                    tool.definition_tokens = max(tool.definition_tokens, block.tokens)
                elif block.category != TOOL_CALLS and block not in counted:
                    tool.result_tokens += block.tokens
                    counted.add(block)  # Branches share their blocks.
                tool.lifetime_tokens += life.tokens
                cost = dollars(thread.cost(life, life.first, life.end)) if priced else None
                tool.cost = None if cost is None or tool.cost is None else tool.cost + cost
        for turn in self.turns:
            for name in filter(None, turn.called):
                tools.setdefault(name, ToolUse(name)).calls += 1
        return sorted(tools.values(), key=lambda tool: (-tool.lifetime_tokens, tool.name))
