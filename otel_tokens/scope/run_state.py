"""What a run has counted: its totals, and as much of its calls and sub-agents as its caps allow."""

import random
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from opentelemetry import context as otel_context
from opentelemetry import trace
from opentelemetry.context import Context

from otel_tokens.conversations.store import ConversationOwner
from otel_tokens.model import BudgetEvent, CallRecord, Totals
from otel_tokens.report.recording import RunInfo, UncountedCall
from otel_tokens.runtime.guard import LOCK, after_fork
from otel_tokens.scope.labels import with_ambient
from otel_tokens.settings import Settings

# Past any of these, calls still count in the totals, and the analysis says that it is partial.
MAX_TURNS = 10_000
MAX_BLOCKS = 200_000
MAX_SUB_RUNS = 500  # A run around a worker's main loop has no end of them.
MAX_BUDGET_EVENTS = 500

_random = random.Random()
after_fork(_random.seed)


class Stream(Protocol):
    first_chunk: float | None  # None until it is read.


class RunState:
    """`totals` include sub-agents; `own` has the run's own calls alone."""

    def __init__(self, name: str, labels: dict[str, str]) -> None:
        super().__init__()
        self.name, self.labels = name, labels
        self.all_labels: Mapping[str, str] = labels  # With those that it inherits, once it has started.
        self.id = f"{_random.getrandbits(64):016x}"
        self.parent: RunState | None = None
        self.owner = ConversationOwner(name)
        self.totals = self.own = Totals()  # One object, until a sub-agent makes a call.
        self.turns: list[CallRecord] = []
        self.span: trace.Span = trace.INVALID_SPAN
        self.described: dict[str, RunInfo] = {}  # Itself, once it has started, and the sub-agents whose calls it keeps.
        self.budget_events: list[tuple[str, BudgetEvent]] = []  # Its own and its sub-agents', each with the run's id.
        self.uncounted: list[UncountedCall] = []  # Likewise.
        self.tool_names: Mapping[str, str] = {}  # Qualified names of the MCP tools that a framework knows of.
        self.streams: set[Stream] = set()  # The open ones, sub-agents' included.
        self.after_streams: list[Callable[[], None]] = []  # Ends the spans of blocks that left streams unread.
        self._blocks = 0

    def lineage(self) -> list["RunState"]:
        """Return this run and those around it, innermost first."""
        runs = [self]
        while parent := runs[-1].parent:
            runs.append(parent)
        return runs

    def describe(self, start: float) -> None:
        info = RunInfo(self.id, self.name, self.parent.id if self.parent else "", dict(self.all_labels), start)
        for run in self.lineage():
            if len(run.described) <= MAX_SUB_RUNS:
                run.described[self.id] = info

    def note(self, event: BudgetEvent) -> None:
        for run in self.lineage():
            if len(run.budget_events) < MAX_BUDGET_EVENTS:
                run.budget_events.append((self.id, event))

    def note_uncounted(self, name: str, labels: Mapping[str, str]) -> None:
        call = UncountedCall(name, self.id, time.time(), dict(labels))
        for run in self.lineage():
            if len(run.uncounted) < MAX_TURNS:
                run.uncounted.append(call)

    def add(self, turn: CallRecord, replaces: CallRecord | None = None) -> None:
        blocks = len(turn.delta.added) if turn.delta else 0
        run: RunState | None = self
        with LOCK:
            if self.own is not self.totals:
                self.own.add(turn)
                if replaces:
                    self.own.add(replaces, -1)
            while run:
                if run is not self and run.own is run.totals:
                    run.own = run.totals.copy()
                run.totals.add(turn)
                if replaces:
                    run.totals.add(replaces, -1)
                    run.turns = [kept for kept in run.turns if kept is not replaces]
                if len(run.turns) < MAX_TURNS and run._blocks < MAX_BLOCKS and self.id in run.described:
                    run.turns.append(turn)
                    run._blocks += blocks
                run = run.parent


def note_open(run: RunState, stream: Stream) -> list[RunState]:
    """Note an open stream in a run and those around it. Return the runs to give to `note_closed`."""
    runs = run.lineage()
    with LOCK:
        for each in runs:
            each.streams.add(stream)
    return runs


def note_closed(runs: Sequence[RunState], stream: Stream) -> None:
    due: list[Callable[[], None]] = []
    with LOCK:
        for run in runs:
            run.streams.discard(stream)
            if not run.streams:
                due += run.after_streams
                run.after_streams.clear()
    for end_span in due:
        end_span()


def labels_under(run: RunState | None, settings: Settings, context: Context) -> Mapping[str, str]:
    """Return the labels of a call that is made now."""
    return with_ambient(run.all_labels if run else {}, settings, context)


def context_under(run: RunState | None, context: Context | None = None) -> Context:
    """Return the context for a new span. In a thread that has our scope and no trace, the run is still its parent."""
    context = otel_context.get_current() if context is None else context
    if run and trace.get_current_span(context) is trace.INVALID_SPAN:
        return trace.set_span_in_context(run.span, context)
    return context
