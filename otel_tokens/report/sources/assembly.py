"""Puts spans together into a recording in which each billed call appears once."""

from collections import Counter, deque
from collections.abc import Container, Iterable
from typing import NamedTuple

from otel_tokens.model import BudgetEvent, CallRecord, Endpoint, PendingEstimates
from otel_tokens.pricing import Prices
from otel_tokens.report.recording import Recording, RunInfo, UncountedCall
from otel_tokens.report.sources.spans import Span
from otel_tokens.report.wording import plural
from otel_tokens.telemetry import reading

_LAST_SECOND = 10**11
_CLOCK_ERROR = 1e-5  # Jaeger rounds times to microseconds.


class _Foreign(NamedTuple):
    key: int
    scope: str
    turn: CallRecord
    endpoint: Endpoint


class SpanAssembler:
    """Takes spans in any order, and any number of times each."""

    def __init__(self) -> None:
        self._parents: dict[int, int] = {}
        self._own_keys: set[int] = set()
        self._turns: list[CallRecord] = []
        self._foreign: list[_Foreign] = []
        self._uncounted: list[int] = []  # Other tools' model calls that have no token counts.
        self._unreadable: list[UncountedCall] = []
        self._runs: dict[str, RunInfo] = {}
        self._run_ids: dict[int, str] = {}  # By span.
        self._run_calls: dict[str, int] = {}
        self._events: list[tuple[float, str, BudgetEvent]] = []

    def add(self, span: Span) -> None:
        key, attributes = span.key or -1 - len(self._parents), span.attributes
        if key in self._parents:
            return
        if not 0 <= span.start <= span.start + span.duration < _LAST_SECOND:
            raise ValueError("its start or end is not a time")
        self._parents[key] = span.parent
        if reading.is_own_call(attributes):
            self._own_keys.add(key)
            if turn := reading.own_turn(attributes, span.start, span.duration):
                self._turns.append(turn)
            return
        if uncounted := reading.uncounted_of(attributes):
            self._unreadable.append(UncountedCall(*uncounted, span.start, reading.labels_of(attributes)))
            return
        if event := reading.budget_event_of(span.name, attributes):
            self._events.append((span.start, *event))
        if run := reading.run_of(span.name, attributes):
            self._add_run(key, span, run)
        if turn := reading.foreign_turn(attributes, span.start, span.duration):
            self._foreign.append(_Foreign(key, span.scope, turn, reading.endpoint_of(attributes, turn.provider)))
        elif reading.is_model_call(attributes) and not span.failed:
            self._uncounted.append(key)

    def _add_run(self, key: int, span: Span, run: reading.RunSpan) -> None:
        """A run that was entered several times has a span for each."""
        run_id = self._run_ids[key] = run.id or _run_id(key)
        info = self._runs.setdefault(run_id, RunInfo(run_id, run.name, run.parent_id, run.labels, span.start))
        info.cover(span.start, span.start + span.duration)
        self._run_calls[run_id] = max(run.calls, self._run_calls.get(run_id, 0))

    def finish(self, prices: Prices) -> Recording:
        events = [(run_id, event) for _, run_id, event in sorted(self._events, key=lambda each: each[0])]
        recording = Recording(PendingEstimates.resolve(self._turns), self._runs, events, uncounted=self._unreadable)
        if self._foreign or self._uncounted:
            self._add_foreign(recording, prices)
        if missing := self._missing_calls(recording):
            recording.notes.append(
                f"The runs made {plural(missing, 'call')} whose spans are not here, so the totals are too low."
            )
        return recording

    def _add_foreign(self, recording: Recording, prices: Prices) -> None:
        """Of nested spans with usage, ours counts, or else the innermost: the outer ones repeat it or sum it."""
        counting = self._own_keys | {each.key for each in self._foreign}
        outer = self._ancestors(counting)
        own_above = self._nearest_above(self._own_keys)
        innermost = [each for each in self._foreign if each.key not in outer and not own_above[each.key]]
        run_above = self._nearest_above(self._run_ids)
        for key, run_id in self._run_ids.items():
            if run_id == _run_id(key):
                self._runs[run_id].parent_id = self._run_ids.get(run_above[key], "")
        for key, _, turn, endpoint in _without_twins(recording.turns, innermost):
            tariff = prices.tariff(endpoint, turn.model, turn.start)
            turn.window, turn.cost = tariff.window, tariff.cost(turn.usage) or turn.cost
            if run := self._runs.get(self._run_ids.get(key) or self._run_ids.get(run_above[key], "")):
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
        """For each span, its nearest ancestor among `wanted`, or 0. Each span is visited once."""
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
        """A run's span says how many calls it made, so spans that were dropped on the way can be noticed."""
        found = Counter(turn.run_id for turn in recording.turns)
        claimed = sum(self._run_calls[run.id] for run in self._runs.values() if run.parent_id not in self._runs)
        return max(0, claimed - sum(count for run_id, count in found.items() if run_id))


def _without_twins(own: list[CallRecord], foreign: list[_Foreign]) -> list[_Foreign]:
    """Callback-based tools put their span beside the SDK's. Twins have equal counts, and overlap in time."""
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


def _run_id(key: int) -> str:
    """For another tool's agent span, which has none."""
    return f"{key:048x}"


def _counts(turn: CallRecord) -> tuple[int, int]:
    return turn.usage.input_tokens, turn.usage.output_tokens
