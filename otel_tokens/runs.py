"""A run: one agent's work, with its totals and findings."""

import random
import time
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, Self

from opentelemetry import context as otel_context
from opentelemetry import trace
from opentelemetry.context import Context

from otel_tokens import engine, finalizers
from otel_tokens.budgets.rules import Budget
from otel_tokens.context.analysis import Analysis, growth
from otel_tokens.context.findings import Finding
from otel_tokens.context.store import Owner
from otel_tokens.context.summary import finding_line, summary_line
from otel_tokens.guard import LOCK, after_fork, fault
from otel_tokens.model import BudgetEvent, Totals, Turn, Usage
from otel_tokens.scope import Frame, Scope, Scoped
from otel_tokens.telemetry import agents
from otel_tokens.telemetry.emitter import Attributes, end, error_type
from otel_tokens.telemetry.record import encodable

MAX_TURNS = 10_000  # Later calls still count in the totals, and the analysis says that it is partial.
MAX_BLOCKS = 200_000

_random = random.Random()
after_fork(_random.seed)


class Stream(Protocol):
    first_chunk: float | None  # None until it is read.


class Run(Scoped):
    """Totals include sub-agents; `own` has the run's own calls alone."""

    def __init__(
        self,
        name: str = "",
        labels: Mapping[str, Any] | None = None,
        conversation_id: str | None = None,
        workflow: bool = False,
    ) -> None:
        super().__init__()
        if labels and len(labels) > agents.MAX_LABELS:
            raise ValueError(f"a run takes at most {agents.MAX_LABELS} labels")
        self.name = encodable(name)
        self.labels = {encodable(str(key)): encodable(str(value)) for key, value in labels.items()} if labels else {}
        self.conversation_id = "" if conversation_id is None else encodable(str(conversation_id))
        self.workflow = workflow
        self.id = f"{_random.getrandbits(64):016x}"
        self.parent: Run | None = None
        self.owner = Owner(self.name)
        self.totals = self.own = Totals()  # One object, until a sub-agent makes a call.
        self.turns: list[Turn] = []
        self.span: trace.Span = trace.INVALID_SPAN
        self.started = self.ended = 0.0
        self.descendants: list[Run] = []
        self.budget_events: list[tuple[str, BudgetEvent]] = []  # Its own and its sub-agents', each with the run's id.
        self.tool_names: Mapping[str, str] = {}  # Qualified names of the MCP tools that a framework knows of.
        self.streams: set[Stream] = set()  # The open ones, sub-agents' included.
        self.waiting: list[_RunFrame] = []  # Blocks that have ended, whose spans wait for those.
        self._budget: Budget | None = None  # The one that settings give each top-level run.
        self._blocks = 0

    @property
    def usage(self) -> Usage:
        finalizers.drain()
        return self.totals.usage

    @property
    def cost(self) -> float | None:
        """Dollars, or None when a call's price is unknown."""
        finalizers.drain()
        return self.totals.cost

    @property
    def calls(self) -> int:
        finalizers.drain()
        return self.totals.calls

    @property
    def estimated(self) -> bool:
        """Whether the totals contain estimates."""
        return self.totals.estimated_calls > 0

    @property
    def categories(self) -> dict[str, int]:
        return {category: tokens for category, tokens in self.totals.categories.copy().items() if tokens}

    @property
    def analysis(self) -> Analysis:
        finalizers.drain()
        return Analysis(self.turns.copy())

    @property
    def findings(self) -> list[Finding]:
        return self.analysis.findings

    @property
    def partial(self) -> bool:
        """Whether a cap kept something out of the findings."""
        return len(self.turns) < self.totals.calls or any(turn.delta and turn.delta.partial for turn in self.turns)

    def report(self) -> str:
        """The text that `otel-tokens report` prints for this run."""
        from otel_tokens.report.live import report_of

        finalizers.drain()
        return report_of(self)

    def note(self, event: BudgetEvent) -> None:
        for run in _lineage(self):
            if len(run.budget_events) < MAX_TURNS:
                run.budget_events.append((self.id, event))

    def add(self, turn: Turn, replaces: Turn | None = None) -> None:
        blocks = len(turn.delta.added) if turn.delta else 0
        run: Run | None = self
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
                if len(run.turns) < MAX_TURNS and run._blocks < MAX_BLOCKS:
                    run.turns.append(turn)
                    run._blocks += blocks
                run = run.parent

    def open(self, scope: Scope, context: Context) -> Frame:
        if not any(run is self for run in _lineage(scope.run)):
            self.parent = scope.run
        if not self.started:
            self.started = time.time()
            for run in _lineage(self.parent):
                if len(run.descendants) < MAX_TURNS:
                    run.descendants.append(self)
        self.owner.open = True
        conversation_id = self.conversation_id or scope.conversation_id
        budgets = scope.budgets
        if engine.active:
            if engine.active.run_budget and not scope.run:
                self._budget = self._budget or engine.active.run_budget.fresh()
                budgets = (*budgets, self._budget)
            parent_id = self.parent.id if self.parent else ""
            name, opening = agents.run_opening(
                self.name, self.workflow, self.id, parent_id, conversation_id, self.labels
            )
            try:
                self.span, context = engine.active.emitter.start(name, context_under(scope.run, context), opening)
            except Exception:
                fault("starting a span")
        return _RunFrame(Scope(self, budgets, conversation_id, scope.on_call, scope.blocks), context, self)

    def fresh(self) -> Self:
        return type(self)(self.name, self.labels, self.conversation_id, self.workflow)

    def __call__(self, function: Any) -> Any:
        self.name = self.name or getattr(function, "__name__", "")
        return super().__call__(function)

    def closing_attributes(self) -> Attributes:
        analysis = self.analysis
        findings = analysis.findings
        with LOCK:
            attributes = agents.run_totals(self.totals, self.own, summary_line(self.totals, findings))
        if grown := growth([turn for turn in analysis.turns if turn.run_id == self.id] or analysis.turns):
            agents.add_growth(
                attributes,
                grown.input_growth,
                grown.output_ratio,
                grown.peak_context,
                grown.peak_utilization,
                grown.turns_left,
            )
        agents.add_findings(
            attributes,
            [finding_line(finding) for finding in findings[: agents.TOP_FINDINGS]],
            len(findings),
            sum(finding.saving_tokens for finding in findings),
            None if self.totals.unpriced_calls else sum(finding.saving_cost or 0 for finding in findings),
            self.partial,
        )
        agents.add_open_streams(attributes, len(self.streams))
        return attributes


class _RunFrame(Frame):
    __slots__ = ("run", "span")

    def __init__(self, scope: Scope, context: Context, run: Run) -> None:
        super().__init__(scope, context)
        self.run, self.span = run, run.span

    def end(self, error: BaseException | None, result: Any) -> None:
        run = self.run
        run.owner.open, run.owner.last = False, None
        # An unread stream is being handed on, as to a web server. One that was left half read may never be closed.
        with LOCK:
            if run.streams and not error and all(stream.first_chunk is None for stream in run.streams.copy()):
                run.waiting.append(self)
                return
        self.end_span(error)

    def end_span(self, error: BaseException | None) -> None:
        self.run.ended = time.time()
        attributes = {}
        try:
            if self.span.is_recording():
                attributes = self.run.closing_attributes()
        except Exception:
            fault("analysing a run")
        end(self.span, attributes, error_type(error))


def note_open(run: Run, stream: Stream) -> list[Run]:
    """The runs to give to `note_closed`."""
    runs = _lineage(run)
    with LOCK:
        for each in runs:
            each.streams.add(stream)
    return runs


def note_closed(runs: Sequence[Run], stream: Stream) -> None:
    frames: list[_RunFrame] = []
    with LOCK:
        for run in runs:
            run.streams.discard(stream)
            if not run.streams:
                frames += run.waiting
                run.waiting.clear()
    for frame in frames:
        frame.end_span(None)


def context_under(run: Run | None, context: Context | None = None) -> Context:
    """The context for a new span. In a thread that carries our scope and no trace, the run is still its parent."""
    context = otel_context.get_current() if context is None else context
    if run and trace.get_current_span(context) is trace.INVALID_SPAN:
        return trace.set_span_in_context(run.span, context)
    return context


def _lineage(run: Run | None) -> list[Run]:
    return [run, *_lineage(run.parent)] if run else []
