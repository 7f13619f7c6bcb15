"""Puts spans together into a recording in which each billed call appears once."""

from collections import deque
from collections.abc import Container, Iterable
from itertools import chain
from typing import Any, NamedTuple

from otel_tokens.model import BudgetEvent, CallRecord, Endpoint, Usage
from otel_tokens.pricing import Prices
from otel_tokens.report.condensed import CondensedCalls, KeySet, RunOutline, SpillFile
from otel_tokens.report.recording import Recording, RunInfo, UncountedCall
from otel_tokens.report.selection import EVERY_CALL, EVERYTHING, Detail, Selection
from otel_tokens.report.sources.condensing import (
    Batch,
    Condenser,
    call_of,
    calls_in_runs,
    check_times,
    later,
    links_in,
    may_be_in,
)
from otel_tokens.report.sources.repricing import OwnPrices
from otel_tokens.report.sources.spans import Span, parse_otlp
from otel_tokens.report.wording import plural
from otel_tokens.telemetry import bill_lines, reading
from otel_tokens.telemetry.bill_lines import BillLines
from otel_tokens.telemetry.pending import PendingEstimates

_CLOCK_ERROR = 1e-5  # Jaeger rounds times to microseconds.
_BATCH_SPANS = 4000
_SHARED_OUTLINES = 20_000
_SENT_AND_RECEIVED = slice(bill_lines.INPUT, bill_lines.OUTPUT + 1)


class _Foreign(NamedTuple):
    key: int
    scope: str
    turn: CallRecord
    endpoint: Endpoint


class SpanAssembler:
    """Takes spans in any order, and any number of times each.

    The first calls that may be in the selection are read in full, with their runs. All others are condensed.
    """

    def __init__(
        self, detail: Detail = EVERY_CALL, selection: Selection = EVERYTHING, own_prices: OwnPrices | None = None
    ) -> None:
        self._detail, self._wants_all, self.own_prices = detail, selection == EVERYTHING, own_prices
        self.in_full = selection if detail.calls > 0 else None  # None once enough calls have been read in full.
        self._blocks = 0
        self._outlines: dict[RunOutline, RunOutline] = {}
        self._condenser, self._condensed, self._links = Condenser(own_prices), CondensedCalls(), SpillFile()
        self._calls_in_runs = 0  # Of the condensed ones.
        self._parents: dict[int, int] = {}
        self._own_keys = KeySet()
        self._turns: list[CallRecord] = []
        self._foreign: list[_Foreign] = []
        self._uncounted: list[int] = []  # Other tools' model calls that have no token counts.
        self._unreadable: list[UncountedCall] = []
        self._runs: dict[str, RunInfo] = {}
        self._run_ids: dict[int, str] = {}  # By span.
        self._run_calls: dict[str, int] = {}
        self._events: list[tuple[float, str, BudgetEvent]] = []

    @property
    def reads_all_in_full(self) -> bool:
        return self.in_full is not None and self._wants_all

    def read_line(self, line: bytes) -> Any:
        """Condense what a line of OTLP holds, and return the rest, whose spans are for `add`."""
        if self.reads_all_in_full:
            return parse_otlp(line)
        if self._condenser.count >= _BATCH_SPANS:
            self.merge(self._condenser.take())
        return self._condenser.tables.read(self.in_full, line)

    def add(self, span: Span) -> None:
        if (self.in_full and (self._wants_all or may_be_in(self.in_full, span))) or not self._condenser.add(span):
            self._add_in_full(span)
        elif self._condenser.count >= _BATCH_SPANS:
            self.merge(self._condenser.take())

    def merge(self, batch: Batch) -> None:
        for span in batch.others:
            self.add(span)
        are_new, packed, in_runs = list(map(self._own_keys.add, batch.keys)), batch.lines, batch.calls_in_runs
        if not all(are_new):
            lines = BillLines.unpacked(packed).where(are_new)
            packed, in_runs = lines.packed(), calls_in_runs(lines)
        self._condensed.spilled.add(packed)
        self._condensed.count += sum(are_new)
        self._calls_in_runs += in_runs
        self._links.add(batch.links)
        runs, shared = self._condensed.runs, self._outlines
        if len(shared) > _SHARED_OUTLINES:
            shared.clear()
        for key, run in zip(map(hash, batch.run_ids), map(shared.setdefault, batch.runs, batch.runs), strict=True):
            if (earlier := runs.setdefault(key, run)) is not run:
                runs[key] = later(earlier, run)

    def _add_in_full(self, span: Span) -> None:
        key, attributes = span.key or -1 - len(self._parents), span.attributes
        if key in self._parents or key in self._own_keys:
            return
        check_times(span)
        if reading.is_own_call(attributes):
            if turn := call_of(span):
                self._turns.append(turn)
                self._blocks += len(turn.delta.added) if turn.delta else 0
                if len(self._turns) >= self._detail.calls or self._blocks >= self._detail.blocks:
                    self.in_full = None
            self._own_keys.add(key)
        elif uncounted := reading.uncounted_of(attributes):
            self._unreadable.append(UncountedCall(*uncounted, span.start, dict(bill_lines.labels_of(attributes))))
        elif reading.kind_of(attributes) is not reading.PLAIN:
            self._add_other(key, span)
        self._parents[key] = span.parent

    def _add_other(self, key: int, span: Span) -> None:
        attributes = span.attributes
        if event := reading.budget_event_of(span.name, attributes):
            self._events.append((span.start, *event))
        if run := reading.run_of(span.name, attributes):
            self._add_run(key, span, run)
        if turn := reading.foreign_turn(attributes, span.start, span.duration):
            turn.service, turn.trace_id = span.service, span.trace_id
            self._foreign.append(_Foreign(key, span.scope, turn, reading.endpoint_of(attributes, turn.provider)))
        elif reading.is_model_call(attributes) and not span.failed:
            self._uncounted.append(key)

    def _add_run(self, key: int, span: Span, run: reading.RunSpan) -> None:
        """Add a span to its run. A run that was entered several times has a span for each."""
        run_id = self._run_ids[key] = run.id or _run_id(key)
        info = self._runs.setdefault(run_id, RunInfo(run_id, run.name, run.parent_id, dict(run.labels), span.start))
        if run.outcome and (not info.outcome or span.start + span.duration >= info.start + info.duration):
            info.outcome = run.outcome
        info.cover(span.start, span.start + span.duration)
        self._run_calls[run_id] = max(run.calls, self._run_calls.get(run_id, 0))

    def finish(self, prices: Prices) -> Recording:
        self.merge(self._condenser.take())
        self._events.sort(key=lambda each: each[0])
        recording = Recording(
            turns=self._without_replaced_estimates(),
            runs=self._runs,
            budget_events=[(run_id, event) for _, run_id, event in self._events],
            budget_times=[time for time, _, _ in self._events],
            uncounted=self._unreadable,
            condensed=self._condensed if self._condensed.count else None,
        )
        self._restore_runs(chain((turn.run_id for turn in self._turns), (run_id for _, run_id, _ in self._events)))
        if self._foreign or self._uncounted:
            self._restore_links()
            self._add_foreign(recording, prices)
        if missing := self._missing_calls(recording):
            recording.notes.append(
                f"The runs made {plural(missing, 'call')} whose spans are not here, so the totals are too low."
            )
        for run in self._runs.values() if recording.condensed else ():  # A selection may drop it from the others.
            self._condensed.runs.setdefault(
                hash(run.id), RunOutline(run.name, run.parent_id, tuple(run.labels.items()), run.outcome)
            )
        return recording

    def _without_replaced_estimates(self) -> list[CallRecord]:
        awaited = {turn.response_id for turn in self._turns if turn.pending}
        bills = [_stand_in(line) for line in self._condensed if line.response_id in awaited] if awaited else []
        kept = PendingEstimates.resolve(self._turns + bills)
        return kept[: len(kept) - len(bills)]

    def _restore_runs(self, run_ids: Iterable[str]) -> None:
        """Give what was read in full its runs, where their spans were condensed."""
        for run_id in run_ids if self._condensed.runs else ():
            for _ in range(len(self._runs) + len(self._condensed.runs)):  # The parents may form a ring.
                if run_id not in self._runs and (run := self._condensed.runs.get(hash(run_id))):
                    self._runs[run_id] = RunInfo(run_id, run.name, run.parent_id, dict(run.labels), outcome=run.outcome)
                if not (info := self._runs.get(run_id)):
                    break
                run_id = info.parent_id

    def _restore_links(self) -> None:
        for key, parent, run_id in chain.from_iterable(map(links_in, self._links)):
            self._parents[key] = parent
            if run_id:
                self._run_ids[key] = run_id

    def _add_foreign(self, recording: Recording, prices: Prices) -> None:
        """Add other tools' calls. Of nested spans with usage, ours counts, or else the innermost."""
        counting = {*self._own_keys, *(each.key for each in self._foreign)}
        outer = self._ancestors(counting)
        own_above = self._nearest_above(self._own_keys)
        innermost = [each for each in self._foreign if each.key not in outer and not own_above[each.key]]
        run_above = self._nearest_above(self._run_ids)
        for key, run_id in self._run_ids.items():
            if run_id == _run_id(key):
                self._runs[run_id].parent_id = self._run_ids.get(run_above[key], "")
        sizes = {_counts(each.turn) for each in innermost}
        alike = (line for line in self._condensed if tuple(line.amounts[_SENT_AND_RECEIVED]) in sizes)
        for key, _, turn, endpoint in _without_twins([*recording.turns, *map(_stand_in, alike)], innermost):
            tariff = prices.tariff(endpoint, turn.model, turn.start)
            turn.window, turn.cost = tariff.window, tariff.cost(turn.usage) or turn.cost
            self._restore_runs([run_id := self._run_ids.get(key) or self._run_ids.get(run_above[key], "")])
            if run := self._runs.get(run_id):
                turn.run_id, turn.agent = run.id, run.name
            recording.turns.append(turn)
        counted_above, around = self._nearest_above(counting), outer | self._ancestors(self._uncounted)
        if uncounted := sum(key not in around and not counted_above[key] for key in self._uncounted):
            recording.notes.append(
                f"Left out: {plural(uncounted, 'call')} that other instrumentation recorded without token counts."
            )

    def _ancestors(self, keys: Iterable[int]) -> set[int]:
        found: set[int] = set()
        for key in keys:
            while (key := self._parents.get(key, 0)) and key not in found:
                found.add(key)
        return found

    def _nearest_above(self, wanted: Container[int]) -> dict[int, int]:
        """Return each span's nearest ancestor among `wanted`, or 0. Each span is visited once."""
        nearest: dict[int, int] = {}
        for key in self._parents:
            path = []
            while key in self._parents and key not in nearest:
                nearest[key] = 0  # Ends the walk if the parents form a ring.
                path.append(key)
                key = self._parents[key]
            for below in reversed(path):
                nearest[below] = key if key in wanted else nearest.get(key, 0)
                key = below
        return nearest

    def _missing_calls(self, recording: Recording) -> int:
        """Count the calls that the runs' spans claim, and whose own spans were dropped on the way."""
        full, condensed = self._runs, self._condensed.runs

        def is_top_level(run: RunInfo | RunOutline) -> bool:
            return run.parent_id not in full and hash(run.parent_id) not in condensed

        claimed = sum(
            calls
            for run_id, calls in self._run_calls.items()
            if hash(run_id) not in condensed and is_top_level(full[run_id])
        )
        claimed += sum(run.calls for run in condensed.values() if not run.parent_id or is_top_level(run))
        return max(0, claimed - self._calls_in_runs - sum(bool(turn.run_id) for turn in recording.turns))


def _without_twins(own: list[CallRecord], foreign: list[_Foreign]) -> list[_Foreign]:
    """Drop spans that repeat a call, as callback-based tools make. Twins have equal counts and overlap in time."""
    groups: dict[tuple[int, int], dict[str, list[_Foreign]]] = {}
    # Logfire logs a stream's usage some time after the stream, so only the response's id tells.
    answered = {(turn.response_id, _counts(turn)) for turn in own if turn.response_id}
    for each in foreign:
        if not (each.scope.startswith("logfire") and (each.turn.response_id, _counts(each.turn)) in answered):
            groups.setdefault(_counts(each.turn), {}).setdefault(each.scope, []).append(each)
    counted: dict[tuple[int, int], list[CallRecord]] = {counts: [] for counts in groups}
    for turn in own:
        counted.get(_counts(turn), []).append(turn)
    kept = []
    for counts, scopes in groups.items():
        for scope in sorted(scopes):
            unpaired = deque(sorted(counted[counts], key=lambda turn: turn.start))
            for each in sorted(scopes[scope], key=lambda each: each.turn.start):
                turn = each.turn
                while unpaired and unpaired[0].start + unpaired[0].duration <= turn.start + _CLOCK_ERROR:
                    unpaired.popleft()
                if unpaired and unpaired[0].start + _CLOCK_ERROR < turn.start + turn.duration:
                    unpaired.popleft()
                else:
                    kept.append(each)
                    counted[counts].append(turn)
    return kept


def _stand_in(line: bill_lines.BillLine) -> CallRecord:
    """Return enough of a condensed call to tell whether another span repeats it."""
    sent, received = line.amounts[_SENT_AND_RECEIVED]
    return CallRecord(
        "", "", line.model, line.start, line.duration, Usage(sent, received), response_id=line.response_id
    )


def _run_id(key: int) -> str:
    """Make an id for another tool's agent span, which has none."""
    return f"{key % 2**64:016x}"


def _counts(turn: CallRecord) -> tuple[int, int]:
    return turn.usage.input_tokens, turn.usage.output_tokens
