"""Splits a recording into its runs, to filter by label, to compare and to project."""

from collections.abc import Callable
from dataclasses import dataclass, field

from otel_tokens.model import CallRecord
from otel_tokens.report.recording import Recording, RunInfo, SourceError
from otel_tokens.report.wording import listing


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
    """With those whose own span is missing, as when the process died."""
    runs = dict(recording.runs)
    for turn in recording.turns:
        if turn.run_id and turn.run_id not in runs:
            runs[turn.run_id] = RunInfo(turn.run_id, turn.agent, start=turn.start)
    return runs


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


def _outermost(recording: Recording, wanted: Callable[[RunInfo], bool]) -> dict[str, RunInfo]:
    """For each run, the outermost wanted run that it is part of."""
    found: dict[str, RunInfo] = {}
    for run in parents_first(runs_of(recording)):
        if outer := found.get(run.parent_id) or (run if wanted(run) else None):
            found[run.id] = outer
    return found


def split(recording: Recording) -> list[Sample]:
    """The top-level runs that made calls. Calls outside any run make one more sample."""
    tops = _outermost(recording, lambda run: True)
    samples: dict[str, Sample] = {}
    for turn in recording.turns:
        top = tops.get(turn.run_id)
        if (key := top.id if top else "") not in samples:
            samples[key] = Sample(top)
        samples[key].turns.append(turn)
    return list(samples.values())


def are_repeats(samples: list[Sample]) -> bool:
    """Runs of one name repeat one job. Runs of several names, or calls outside any, are the steps of one."""
    return all(sample.run for sample in samples) and len({sample.run.name for sample in samples if sample.run}) == 1


def label_values(recording: Recording, key: str) -> list[str]:
    """In the order of their first runs."""
    runs = sorted(recording.runs.values(), key=lambda run: run.start)
    values = list(dict.fromkeys(run.labels[key] for run in runs if key in run.labels))
    if not values:
        keys = sorted({each for run in runs for each in run.labels})
        hint = f"the labels are {listing(keys, 10)}" if keys else "give runs labels with otel_tokens.run(labels=...)"
        raise SourceError(f"no run has the label {key!r}; {hint}")
    return values


def labelled(recording: Recording, key: str, value: str) -> Recording:
    """The runs that have this label, with their sub-agents."""
    if value not in (values := label_values(recording, key)):
        raise SourceError(f"no run has {key}={value}; the values of {key} are {listing(values, 10)}")
    inside = _outermost(recording, lambda run: run.labels.get(key) == value)
    return Recording(
        [turn for turn in recording.turns if turn.run_id in inside],
        {run_id: run for run_id, run in recording.runs.items() if run_id in inside},
        [event for event in recording.budget_events if event[0] in inside],
        recording.notes,
        recording.incomplete,
        uncounted=[call for call in recording.uncounted if call.run_id in inside],
    )
