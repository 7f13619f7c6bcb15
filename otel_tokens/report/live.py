"""The report of a run in this process."""

import io
import time
from typing import TYPE_CHECKING

from otel_tokens.guard import LOCK
from otel_tokens.report.recording import Recording, RunInfo
from otel_tokens.report.terminal import print_report

if TYPE_CHECKING:
    from otel_tokens.runs import Run


def recording_of(run: "Run") -> Recording:
    with LOCK:
        recording = Recording(list(run.turns), {}, list(run.budget_events))
        if len(run.turns) < run.totals.calls:
            recording.totals = run.totals.copy()
            recording.notes.append(
                f"The totals and categories cover every call; the rest covers the first {len(run.turns):,}. "
                "A report on the saved spans covers them all."
            )
    recording.turns.sort(key=lambda turn: turn.start)
    for each in (run, *run.descendants):
        parent_id = each.parent.id if each.parent else ""
        duration = (each.ended or time.time()) - each.started
        recording.runs[each.id] = RunInfo(each.id, each.name, parent_id, each.labels, each.started, duration)
    return recording


def report_of(run: "Run") -> str:
    text = io.StringIO()
    print_report(recording_of(run), text, plain=True)
    return text.getvalue()
