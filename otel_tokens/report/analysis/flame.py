"""Divides the cost of the analysed calls among agents, then categories or sections, then tools."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from otel_tokens.advice.lifetimes import token_rates
from otel_tokens.model import PICO, STATIC, CallRecord
from otel_tokens.report.analysis.summary import Summary
from otel_tokens.report.wording import OUTPUT, UNCLASSIFIED


@dataclass(slots=True)
class FlameNode:
    dollars: float = 0.0
    parts: defaultdict[str, "FlameNode"] = field(
        default_factory=lambda: defaultdict(FlameNode)
    )  # They may not fill it.


def by_category(summary: Summary) -> FlameNode:
    root = FlameNode()
    for turn in summary.turns:
        if turn.cost:
            agent = _charge(root, turn.agent, turn.cost.total)
            for category, amount in _split(turn):
                agent.parts[category].dollars += amount / PICO
    for history in summary.analysis.histories:
        if not (history.priced and history.agent in root.parts):
            continue
        agent = root.parts[history.agent]
        for lifetime, cost in zip(history.lifetimes, history.costs, strict=True):
            if tool := lifetime.block.tool:
                agent.parts[lifetime.block.category].parts[tool].dollars += cost
    return root


def by_section(summary: Summary) -> FlameNode:
    """Divide the cost among sections, each at its call's mean price for an input token."""
    root = FlameNode()
    for turn in summary.turns:
        if turn.cost:
            agent = _charge(root, turn.agent, turn.cost.total)
            for section, tokens in turn.sections.items():
                agent.parts[section].dollars += (turn.cost.input or 0) * tokens / (turn.usage.input_tokens or 1) / PICO
    return root


def _charge(root: FlameNode, agent: str, picodollars: int) -> FlameNode:
    root.dollars += picodollars / PICO
    root.parts[agent].dollars += picodollars / PICO
    return root.parts[agent]


def _split(turn: CallRecord) -> Iterator[tuple[str, float]]:
    """Divide a call's cost among categories. The set-up comes first in a prompt, so it gets the cached price first."""
    assert turn.cost
    if turn.cost.input is None:
        yield UNCLASSIFIED, turn.cost.total
        return
    cached_rate, full_rate = token_rates(turn)
    set_up = sum(tokens for category, tokens in turn.categories.items() if category in STATIC)
    read = min(turn.usage.cache_read_tokens, set_up)
    set_up_cost = min(turn.cost.input, read * cached_rate + (set_up - read) * full_rate)
    rest = turn.usage.input_tokens - set_up
    rates = (turn.cost.input - set_up_cost) / (rest or 1), set_up_cost / (set_up or 1)
    for category, tokens in turn.categories.items():
        yield category, tokens * rates[category in STATIC]
    if unlisted := turn.usage.input_tokens - sum(turn.categories.values()):
        yield UNCLASSIFIED, max(0, unlisted) * rates[False]
    yield OUTPUT, turn.cost.total - turn.cost.input
