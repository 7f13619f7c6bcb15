"""The figures of one recording. The terminal, the page, the JSON and the gates all read them from here."""

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

from otel_tokens.advice.analysis import Analysis, Growth, growth
from otel_tokens.advice.finding import Finding
from otel_tokens.advice.lifetimes import BlockLifetime, ConversationHistory
from otel_tokens.formats.mcp_names import server_of
from otel_tokens.model import PICO, STATIC, BudgetEvent, CallRecord, Totals
from otel_tokens.report.analysis import samples
from otel_tokens.report.analysis.bill import Bill
from otel_tokens.report.recording import Recording
from otel_tokens.report.wording import UNCLASSIFIED

MAX_CONSUMERS = 50


@dataclass(slots=True)
class AgentTotals:
    """The runs of one name at one place in the tree. Its figures leave its sub-agents out."""

    path: tuple[str, ...]  # Empty for calls outside any run.
    runs: int = 0
    totals: Totals = field(default_factory=Totals)
    peak_context: int = 0


@dataclass(slots=True)
class Consumer:
    """A block of context. What an agent starts each conversation with counts as one block."""

    category: str
    tool: str
    conversation: str
    first_turn: int
    size: int = 0
    sends: int = 0
    tokens: int = 0
    cost: float | None = 0.0


class Place(NamedTuple):
    conversation: str  # Its name.
    turn: int  # From 1; 0 for a call that is in no conversation.
    resent: int  # The input that the turn before had sent too.


@dataclass(slots=True)
class Server:
    name: str
    tools: int = 0
    unused_tools: int = 0
    calls: int = 0
    definition_tokens: int = 0
    result_tokens: int = 0
    lifetime_tokens: int = 0
    cost: float | None = 0.0


def totals_of(turns: list[CallRecord]) -> Totals:
    totals = Totals()
    for turn in turns:
        totals.add(turn)
    return totals


def categories_of(totals: Totals) -> dict[str, int]:
    """Return the categories, largest first. What has none is listed too, so they add up to the input."""
    found = totals.categories | {UNCLASSIFIED: totals.usage.input_tokens - sum(totals.categories.values())}
    return {name: found[name] for name in sorted(found, key=lambda name: (-found[name], name)) if found[name] > 0}


class Summary:
    """The bill and the totals cover every call. The analysis covers the turns, which in a large source are fewer."""

    def __init__(self, recording: Recording, keys: Sequence[str] = ()) -> None:
        self.recording = recording
        self.turns = recording.turns
        self.bill = Bill(recording, keys)
        self.totals = recording.totals or self.bill.totals
        self.is_sampled = len(self.turns) < self.bill.totals.calls
        self.analysed = totals_of(self.turns) if self.is_sampled else self.bill.totals
        self.categories = categories_of(self.totals)
        self.analysis = Analysis(self.turns, recording.prices)

    @cached_property
    def growth(self) -> Growth | None:
        return growth(self.turns)

    @cached_property
    def samples(self) -> list[samples.Sample]:
        return samples.split(self.recording)

    @property
    def repeats_one_job(self) -> bool:
        """Runs of one name repeat one job. Runs of several names, or calls outside any, are the steps of one."""
        return not self.bill.has_calls_outside_runs and len(self.bill.top_level_agents) == 1

    @property
    def models(self) -> dict[str, Totals]:
        return self.bill.models

    @property
    def unpriced_models(self) -> list[str]:
        return [name or "an unnamed model" for name, totals in self.models.items() if totals.unpriced_calls]

    @property
    def partly_priced_models(self) -> list[str]:
        return [name or "an unnamed model" for name, totals in self.models.items() if totals.partial_calls]

    @cached_property
    def uncounted(self) -> dict[str, int]:
        """How often each kind of billed request could not be counted, most often first."""
        return dict(Counter(call.name for call in self.recording.uncounted).most_common())

    @cached_property
    def sections(self) -> dict[str, int]:
        """The tokens of each named section, summed over the calls. Largest first."""
        sections = Counter[str]()
        for turn in self.turns:
            if turn.sections:
                sections.update(turn.sections)
        return dict(sections.most_common())

    @cached_property
    def waste_tokens(self) -> int:
        return self.analysis.waste_tokens

    @cached_property
    def waste_cost(self) -> float | None:
        return self.analysis.waste_cost if self.analysis.histories else None

    @property
    def waste_share(self) -> float | None:
        """Of the input or of the cost, whichever is larger: a cache saves dollars and no tokens.

        None where no call says what was in its context.
        """
        return self.share_saved_by(self.analysis.sure)

    def share_saved_by(self, findings: Sequence[Finding]) -> float | None:
        sent, cost = self.analysed.usage.input_tokens, self.analysed.known_cost / PICO
        if not (sent and self.analysis.histories):
            return None
        tokens, saved = sum(each.saving_tokens for each in findings), sum(each.saving_cost or 0 for each in findings)
        return max(tokens / sent, saved / cost if cost else 0)

    @cached_property
    def conversations(self) -> dict[str, str]:
        """A name for each conversation, by its id: its agent's, numbered where the agent had several."""
        histories = self.analysis.histories
        counts, seen = Counter(history.agent for history in histories), Counter[str]()
        names = {}
        for history in histories:
            seen[history.agent] += 1
            place = f"#{seen[history.agent]}" if counts[history.agent] > 1 or not history.agent else ""
            names[history.id] = f"{history.agent} {place}".strip()
        return names

    @cached_property
    def places(self) -> list[Place]:
        """Of each call."""
        found = {
            id(turn): Place(self.conversations[history.id], index + 1, history.resent[index])
            for history in self.analysis.histories
            for index, turn in enumerate(history.turns)
        }
        return [found.get(id(turn)) or Place(turn.agent, 0, 0) for turn in self.turns]

    @cached_property
    def agents(self) -> list[AgentTotals]:
        """As a tree: each agent is followed by its sub-agents, in the order of their first calls."""
        agents: dict[tuple[str, ...], AgentTotals] = {}
        for path, runs, totals, peak_context in self.bill.agents:
            for depth in range(1, len(path)):
                agents.setdefault(path[:depth], AgentTotals(path[:depth]))
            agents[path] = AgentTotals(path, runs, totals, peak_context)
        # A run may leave all its calls to its sub-agents.
        for path, runs in Counter(self.bill.tree.position(run_id).path for run_id in self.recording.runs).items():
            if path in agents:
                agents[path].runs = max(agents[path].runs, runs)
        order = {path: place for place, path in enumerate(agents)}
        return [
            agents[path]
            for path in sorted(agents, key=lambda path: [order[path[: n + 1]] for n in range(len(path) or 1)])
        ]

    @cached_property
    def consumers(self) -> list[Consumer]:
        """Most lifetime tokens first."""
        fixed: dict[tuple[str, str, str], Consumer] = {}
        others: list[tuple[int, ConversationHistory, BlockLifetime, float]] = []
        for history in self.analysis.histories:
            agent, priced = history.agent, history.priced
            counted: dict[int, int] = {}  # A system prompt can be several blocks on one turn.
            for lifetime, cost in zip(history.lifetimes, history.costs, strict=True):
                block = lifetime.block
                if block.category not in STATIC:
                    others.append((lifetime.tokens, history, lifetime, cost))
                    continue
                if (consumer := fixed.get(key := (agent, block.category, block.tool))) is None:
                    consumer = fixed[key] = self._consumer(history, lifetime)
                    until = 0
                elif not (until := counted.get(id(consumer), 0)):
                    consumer.conversation = agent
                consumer.tokens += lifetime.tokens
                consumer.cost = consumer.cost + cost if priced and consumer.cost is not None else None
                if lifetime.end > until:
                    consumer.sends += lifetime.end - (until if until > lifetime.first else lifetime.first)
                    counted[id(consumer)] = lifetime.end
            if len(others) > 100 * MAX_CONSUMERS:
                others = heapq.nlargest(MAX_CONSUMERS, others, key=itemgetter(0))
        consumers = list(fixed.values())
        for tokens, history, lifetime, cost in heapq.nlargest(MAX_CONSUMERS, others, key=itemgetter(0)):
            consumers.append(consumer := self._consumer(history, lifetime))
            consumer.sends, consumer.tokens, consumer.cost = lifetime.sends, tokens, cost if history.priced else None
        for consumer in consumers:
            consumer.size = round(consumer.tokens / (consumer.sends or 1))
        return sorted((each for each in consumers if each.tokens), key=lambda each: -each.tokens)[:MAX_CONSUMERS]

    def _consumer(self, history: ConversationHistory, lifetime: BlockLifetime) -> Consumer:
        return Consumer(
            lifetime.block.category, lifetime.block.tool, self.conversations[history.id], lifetime.first + 1
        )

    @cached_property
    def servers(self) -> list[Server]:
        """MCP servers, most lifetime tokens first."""
        servers: dict[str, Server] = {}
        for tool in self.analysis.tools:
            if name := server_of(tool.name):
                server = servers.setdefault(name, Server(name))
                server.tools += 1
                server.unused_tools += not (tool.calls or tool.result_tokens)
                server.calls += tool.calls
                server.definition_tokens += tool.definition_tokens
                server.result_tokens += tool.result_tokens
                server.lifetime_tokens += tool.lifetime_tokens
                server.cost = None if server.cost is None or tool.cost is None else server.cost + tool.cost
        return sorted(servers.values(), key=lambda server: (-server.lifetime_tokens, server.name))

    @cached_property
    def budgets(self) -> list[tuple[BudgetEvent, int]]:
        """For each limit, its gravest and latest event, and how often that kind came. Exceeded ones first."""
        groups: dict[tuple[str, str, str, float, str], list[BudgetEvent]] = {}
        for _, event in self.recording.budget_events:
            groups.setdefault((event.name, event.key, event.unit, event.limit, event.reason), []).append(event)
        gravest = [[event for event in group if event.kind == "exceeded"] or group for group in groups.values()]
        return sorted(((events[-1], len(events)) for events in gravest), key=lambda pair: pair[0].kind != "exceeded")
