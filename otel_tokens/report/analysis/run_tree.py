"""Where each run stands among the runs around it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from otel_tokens.report.condensed import RunOutline
from otel_tokens.report.recording import Recording

MAX_SHOWN_DEPTH = 8
_MAX_DEPTH = 200  # It also ends the walk where parents form a ring.


class RunPosition(NamedTuple):
    top_id: str  # Of the outermost run in the selection; empty where that is the run itself.
    path: tuple[str, ...]  # The names from that run down to this one.
    labels: dict[str, str]  # With those that it inherits.
    outcome: str  # The outermost run's.


class RunTree:
    def __init__(self, recording: Recording) -> None:
        self._selection = recording.selection
        self._condensed = recording.condensed.runs if recording.condensed else {}
        self._runs = {
            run.id: RunOutline(run.name, run.parent_id, tuple(run.labels.items()), run.outcome)
            for run in recording.runs.values()
        }
        self._position = lru_cache(maxsize=10_000)(self._work_out)

    def position(self, run_id: str, agent: str = "") -> RunPosition:
        """Return a run's position. `agent` names a run whose own span is missing, as when its process died."""
        return self._position(self._runs.get(run_id) or self._condensed.get(hash(run_id)) or (agent, bool(run_id)))

    def positions(self, run_ids: Sequence[str], agents: Sequence[str]) -> list[RunPosition]:
        """As `position`, for many calls."""
        runs = list(map(self._condensed.get, map(hash, run_ids)))
        if all(runs) and self._runs.keys().isdisjoint(run_ids):
            return list(map(self._position, runs))
        return list(map(self.position, run_ids, agents))

    def _work_out(self, run: RunOutline | tuple[str, bool]) -> RunPosition:
        if not isinstance(run, RunOutline):
            return RunPosition("", run[:1] if any(run) else (), {}, "")
        lineage = [("", run)]
        while len(lineage) < _MAX_DEPTH and (
            parent := self._runs.get(run.parent_id) or self._condensed.get(hash(run.parent_id))
        ):
            lineage.append((run.parent_id, parent))
            run = parent
        labels: dict[str, str] = {}
        inside: list[tuple[str, RunOutline]] = []
        for run_id, each in reversed(lineage):
            labels.update(each.labels)
            inside = [*inside, (run_id, each)] if not run_id or self._selection.has_labels(labels) else []
        names = [each.name for _, each in inside]
        return RunPosition(inside[0][0], (*names[:-1][: MAX_SHOWN_DEPTH - 1], names[-1]), labels, inside[0][1].outcome)
