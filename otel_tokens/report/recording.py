"""What every source comes down to: a live run, saved spans or a transcript."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from otel_tokens.model import EMPTY, BudgetEvent, CallRecord, Totals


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
