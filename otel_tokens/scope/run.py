"""A run: one agent's work, with its totals and findings."""

import functools
import io
import time
from collections.abc import Mapping
from dataclasses import replace
from enum import Enum
from typing import TYPE_CHECKING, Any, Self

from opentelemetry.context import Context

from otel_tokens import engine
from otel_tokens.advice.analysis import Analysis
from otel_tokens.advice.findings import Finding
from otel_tokens.advice.wording import summary_line
from otel_tokens.budgets.budget import BudgetState
from otel_tokens.model import Usage
from otel_tokens.report.recording import Recording
from otel_tokens.runtime import finalizers
from otel_tokens.runtime.guard import LOCK, fault
from otel_tokens.runtime.imports import call_public
from otel_tokens.runtime.sandboxes import outside_sandbox
from otel_tokens.scope.current import Scope
from otel_tokens.scope.frames import Frame
from otel_tokens.scope.labels import as_labels, merged, with_ambient
from otel_tokens.scope.notebooks import ReportText, embedded
from otel_tokens.scope.run_findings import QUICK_BLOCKS, QUICK_CALLS, analysis_attributes, is_partial
from otel_tokens.scope.run_state import RunState, context_under
from otel_tokens.scope.scoped import Scoped
from otel_tokens.settings import MAX_NAME_LENGTH
from otel_tokens.telemetry import agents
from otel_tokens.telemetry.emitter import Emitter
from otel_tokens.telemetry.failures import error_type
from otel_tokens.telemetry.late_attributes import LateAttributes
from otel_tokens.telemetry.record import encodable
from otel_tokens.telemetry.spans import Attributes, OpenSpan, no_span

if TYPE_CHECKING:
    from otel_tokens.advice.whatif import WhatIf

_COUNTED = ("totals", "own", "turns", "described", "budget_events", "uncounted")


class Run(RunState, Scoped):
    """Totals include sub-agents; `own` has the run's own calls alone."""

    def __init__(
        self,
        name: str = "",
        labels: Mapping[str, Any] | None = None,
        conversation_id: str | None = None,
        workflow: bool = False,
    ) -> None:
        super().__init__(encodable(name), as_labels(labels) if labels else {})
        self.conversation_id = "" if conversation_id is None else encodable(str(conversation_id))
        self.workflow = workflow
        self._outcome: str | None = None
        self._budget: BudgetState | None = None  # The one that settings give each top-level run.

    @property
    def outcome(self) -> str | None:
        """How the run went, as set inside its block. Reports count "success", so that designs compare by its cost."""
        return self._outcome

    @outcome.setter
    def outcome(self, outcome: object) -> None:
        if isinstance(outcome, bool):
            outcome = "success" if outcome else "failure"
        outcome = outcome.value if isinstance(outcome, Enum) else outcome
        self._outcome = None if outcome is None else encodable(str(outcome)[:MAX_NAME_LENGTH])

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
        return Analysis(self.turns.copy(), engine.active.prices if engine.active else None)

    @property
    def findings(self) -> list[Finding]:
        return self.analysis.findings

    def whatif(self, **policy: Any) -> "WhatIf":
        """Bill this run's calls again under a policy, named as the flags of `otel-tokens whatif` are, or search."""
        with outside_sandbox():
            from otel_tokens.advice.policy import policy_of
            from otel_tokens.advice.whatif import what_if

        analysis = self.analysis
        return what_if(analysis.turns, policy_of(**policy), analysis.prices)

    @property
    def partial(self) -> bool:
        """Whether a cap kept something out of the findings."""
        return is_partial(self.analysis, self.totals)

    def report(self) -> str:
        """Return the text that `otel-tokens report` prints for this run."""
        with outside_sandbox():
            from otel_tokens.report.render.terminal import print_report

            print_report(self._recording(), text := io.StringIO(), plain=True)
        return ReportText(text.getvalue())

    def __repr__(self) -> str:
        return f"<Run {self.name!r}: {summary_line(self.totals, ())}>"

    def _repr_html_(self) -> str:
        from otel_tokens.report.render.page import report_page

        line = f"{self.name or 'Run'}: {summary_line(self.totals, self.findings)}"
        return embedded(line, report_page(self._recording()) if self.calls else None)

    def _recording(self) -> Recording:
        finalizers.drain()
        with LOCK:
            recording = Recording(list(self.turns), {}, list(self.budget_events))
            recording.uncounted = list(self.uncounted)
            if len(self.turns) < self.totals.calls:
                recording.totals = self.totals.copy()
                recording.notes.append(
                    f"The totals and categories cover every call; the rest covers the first {len(self.turns):,}. "
                    "A report on the saved spans covers them all."
                )
        recording.turns.sort(key=lambda turn: turn.start)
        for info in self.described.copy().values():
            recording.runs[info.id] = replace(info, duration=info.duration or time.time() - info.start)
        return recording

    def open(self, scope: Scope, context: Context) -> Frame:
        if isinstance(scope.run, Run):
            scope = scope.run.scope_for(self, scope)
        if not (scope.run and self in scope.run.lineage()):
            self.parent = scope.run
        self.all_labels = merged(self.parent.all_labels, self.labels) if self.parent else self.labels
        if engine.active:
            self.all_labels = with_ambient(self.all_labels, engine.active.settings, context)
        if not self.described:
            self.describe(time.time())
        self.owner.open = True
        conversation_id = self.conversation_id or scope.conversation_id
        budgets = scope.budgets
        if engine.active:
            if engine.active.run_budget and not scope.run:
                self._budget = self._budget or engine.active.run_budget.fresh()
                budgets = (*budgets, self._budget)
            parent_id = self.parent.id if self.parent else ""
            name, opening = agents.run_opening(
                self.name, self.workflow, self.id, parent_id, conversation_id, self.all_labels
            )
            with outside_sandbox():
                span = self.start_span(engine.active.emitter, name, context_under(scope.run, context), opening)
        else:
            span = no_span(context)
        self.span = span.span
        return _RunFrame(Scope(self, budgets, conversation_id, scope.on_call, scope.blocks), self, span)

    def start_span(self, emitter: Emitter, name: str, context: Context, opening: Attributes) -> OpenSpan:
        return emitter.start(name, context, opening)

    def scope_for(self, inner: "Run", scope: Scope) -> Scope:
        """Return the scope that a run inside this one opens in. A run made from a framework's span may step aside."""
        return scope

    def __reduce__(self) -> tuple[Any, ...]:
        """Make it anew from its arguments, with what it has counted, as for a run that a worker process returns."""
        arguments = {"name": self.name, "labels": self.labels, "conversation_id": self.conversation_id}
        return call_public, ("run", arguments), self._counted() if self.described else None

    def _counted(self) -> dict[str, Any]:
        finalizers.drain()
        with LOCK:
            state = {name: getattr(self, name).copy() for name in _COUNTED}
        return state | {"id": self.id, "_blocks": self._blocks, "_outcome": self._outcome}

    def fresh(self) -> Self:
        return type(self)(self.name, self.labels, self.conversation_id, self.workflow)

    def __call__(self, function: Any) -> Any:
        self.name = self.name or getattr(function, "__name__", "")
        return super().__call__(function)

    def closing_attributes(self) -> tuple[Attributes, LateAttributes | None]:
        """A long run's analysis is left to whoever first reads the span, so that its end is no pause for the app."""
        analysis = self.analysis
        is_quick = len(analysis.turns) <= QUICK_CALLS and self._blocks <= QUICK_BLOCKS
        with LOCK:
            attributes, totals = agents.run_totals(self.totals, self.own), self.totals.copy()
        agents.add_outcome(attributes, self._outcome, len(self.streams))
        if is_quick:
            return attributes | analysis_attributes(self.id, analysis, totals), None
        return attributes, LateAttributes(
            agents.ANALYSIS_KEYS, functools.partial(analysis_attributes, self.id, analysis, totals)
        )


class _RunFrame(Frame):
    __slots__ = ("run", "span")

    def __init__(self, scope: Scope, run: Run, span: OpenSpan) -> None:
        super().__init__(scope, span.context)
        self.run, self.span = run, span

    def end(self, error: BaseException | None, result: Any) -> None:
        run = self.run
        run.owner.open, run.owner.last = False, None
        # An unread stream is being handed on, as to a web server. One that was left half read may never be closed.
        with LOCK:
            if run.streams and not error and all(stream.first_chunk is None for stream in run.streams.copy()):
                run.after_streams.append(self.end_span)
                return
        self.end_span(error)

    def end_span(self, error: BaseException | None = None) -> None:
        info = self.run.described[self.run.id]
        info.duration, info.outcome = time.time() - info.start, self.run._outcome or ""
        attributes, late = Attributes(), None
        try:
            if self.span.is_recording():
                attributes, late = self.run.closing_attributes()
        except Exception:
            fault("analysing a run")
        self.span.end(attributes, error_type(error), late=late)
