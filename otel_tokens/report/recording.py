"""What every source comes down to: a live run, saved spans or a transcript."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from otel_tokens.model import EMPTY, BudgetEvent, CallRecord, Totals
from otel_tokens.report.selection import EVERYTHING, Selection

if TYPE_CHECKING:
    from otel_tokens.pricing import Prices
    from otel_tokens.report.condensed import CondensedCalls


class SourceError(ValueError):
    """A source cannot be read. The message names the file, the line and the cause."""


@dataclass(slots=True)
class RunInfo:
    id: str  # What the run's turns have as `run_id`.
    name: str
    parent_id: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    start: float = 0.0
    duration: float = 0.0
    outcome: str = ""  # As the app recorded it.

    def cover(self, start: float, end: float) -> None:
        """Stretch it over this time. A start of 0 is not known yet."""
        end = max(end, self.start + self.duration)
        self.start = min(self.start or start, start)
        self.duration = end - self.start


class UncountedCall(NamedTuple):
    """A request that was probably billed, and whose usage could not be read."""

    name: str
    run_id: str = ""
    start: float = 0.0
    labels: Mapping[str, str] = EMPTY


@dataclass(slots=True)
class Recording:
    turns: list[CallRecord] = field(default_factory=list)
    runs: dict[str, RunInfo] = field(default_factory=dict)
    budget_events: list[tuple[str, BudgetEvent]] = field(default_factory=list)  # Each with its run's id.
    notes: list[str] = field(default_factory=list)  # What a reader should know, such as a last line that was cut off.
    incomplete: bool = False  # Calls are known to be missing, so the totals are too low.
    totals: Totals | None = None  # Of a live run that made more calls than it keeps turns for.
    uncounted: list[UncountedCall] = field(default_factory=list)
    prices: "Prices | None" = None
    condensed: "CondensedCalls | None" = None  # Further calls, of which those in `selection` count.
    selection: Selection = EVERYTHING
    budget_times: list[float] = field(default_factory=list)  # Of each event, where they came from spans.

    def inherit_labels(self) -> None:
        """Give runs and calls the labels of the runs around them. In older spans, only a run has its own."""
        for run in parents_first(self.runs):
            if (parent := self.runs.get(run.parent_id)) and parent.labels:
                run.labels = parent.labels | run.labels
        for turn in self.turns:
            if (around := self.runs.get(turn.run_id)) and around.labels:
                own = turn.labels.items() <= around.labels.items()
                turn.labels = around.labels if own else {**around.labels, **turn.labels}

    def select(self, selection: Selection) -> "Recording":
        """Return the calls of a period that have certain labels, with their runs."""
        if selection == EVERYTHING:
            return self
        turns = [turn for turn in self.turns if selection.holds(turn.start, turn.labels)]
        runs: dict[str, RunInfo] = {}
        for turn in turns:
            run = self.runs.get(turn.run_id)
            while run and run.id not in runs and (run.id == turn.run_id or selection.has_labels(run.labels)):
                runs[run.id] = run
                run = self.runs.get(run.parent_id)
        events = [
            (event, time)
            for event, time in zip(self.budget_events, self.budget_times, strict=False)
            if selection.holds(time, self.runs[event[0]].labels if event[0] in self.runs else EMPTY)
        ]
        return replace(
            self,
            turns=turns,
            runs={run_id: run for run_id, run in self.runs.items() if run_id in runs},
            budget_events=[event for event, _ in events],
            budget_times=[time for _, time in events],
            uncounted=[call for call in self.uncounted if selection.holds(call.start, call.labels)],
            selection=selection,
        )


def parents_first(runs: dict[str, RunInfo]) -> list[RunInfo]:
    ordered: dict[str, RunInfo] = {}
    for start in runs.values():
        if start.parent_id not in runs:
            ordered[start.id] = start
            continue
        path: dict[str, RunInfo] = {}
        run: RunInfo | None = start
        while run and run.id not in ordered and run.id not in path:
            path[run.id] = run
            run = runs.get(run.parent_id)
        ordered.update(reversed(path.items()))
    return list(ordered.values())
