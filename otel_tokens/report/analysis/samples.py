"""Splits a recording into its runs to compare and to project."""

from dataclasses import dataclass, field

from otel_tokens.model import CallRecord
from otel_tokens.report.recording import Recording, RunInfo, parents_first


@dataclass(slots=True)
class Sample:
    """One run with its sub-agents, or, without a run, calls that are taken together."""

    run: RunInfo | None
    turns: list[CallRecord] = field(default_factory=list)

    @property
    def duration(self) -> float:
        if self.run and self.run.duration:
            return self.run.duration
        return max(turn.start + turn.duration for turn in self.turns) - min(turn.start for turn in self.turns)


def runs_of(recording: Recording) -> dict[str, RunInfo]:
    """Return the runs, with those whose own span is missing, as when the process died."""
    runs = dict(recording.runs)
    for turn in recording.turns:
        if turn.run_id and turn.run_id not in runs:
            runs[turn.run_id] = RunInfo(turn.run_id, turn.agent, start=turn.start)
    return runs


def split(recording: Recording) -> list[Sample]:
    """Return the top-level runs that made calls. Calls outside any run make one more sample."""
    tops: dict[str, RunInfo] = {}
    for run in parents_first(runs_of(recording)):
        tops[run.id] = tops.get(run.parent_id, run)
    samples: dict[str, Sample] = {}
    for turn in recording.turns:
        top = tops.get(turn.run_id)
        if (key := top.id if top else "") not in samples:
            samples[key] = Sample(top)
        samples[key].turns.append(turn)
    return list(samples.values())
