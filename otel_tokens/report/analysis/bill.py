"""The bill for every call of a recording, condensed or not: in all, by model, by agent and by the user's keys."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, compress
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from otel_tokens.model import Totals
from otel_tokens.report.analysis.groups import CallColumns, Group, Key, Tally, weight_of
from otel_tokens.report.analysis.keys import TIME_KEYS, key_column, label_column
from otel_tokens.report.analysis.run_tree import RunPosition, RunTree
from otel_tokens.report.analysis.spreads import Spread, count_distinct, spread_of, sums_by_id
from otel_tokens.report.recording import Recording
from otel_tokens.telemetry.bill_lines import (
    BillLine,
    BillLines,
    from_record,
    summed,
    totals_from,
)

_BATCH = 5000  # Calls. Adding many lines at once is several times faster than adding each.
_path = attrgetter("path")

Entry = tuple[BillLine, RunPosition]
Entries = tuple[BillLines, list[RunPosition]]


class Sums(NamedTuple):
    groups: list[Group]
    first: float  # When the first call began, of those that have a time.
    last: float


@dataclass(slots=True)
class Figures:
    key: Key
    totals: Totals
    runs: Spread | None
    conversations: Spread | None
    successes: int | None
    trace_id: str

    @property
    def cost_per_success(self) -> float | None:
        """Failed runs are paid for too, so this is the whole cost over the successes."""
        return self.totals.cost / self.successes if self.successes and self.totals.cost is not None else None


@dataclass(slots=True)
class Spender:
    """A run or a conversation."""

    id: str
    agent: str
    labels: dict[str, str]
    lines: list[BillLine] = field(default_factory=list)

    @property
    def totals(self) -> Totals:
        return totals_from(summed([line.amounts for line in self.lines]))

    @property
    def trace_id(self) -> str:
        return max(self.lines, key=lambda line: weight_of(line.amounts)).trace_id


def labels_of(line: BillLine, position: RunPosition) -> dict[str, str]:
    return position.labels | line.labels if line.labels else position.labels


class Bill:
    def __init__(self, recording: Recording, keys: Sequence[str] = ()) -> None:
        self.keys, self._recording, self.tree = tuple(keys), recording, RunTree(recording)
        self._dearest: dict[int | None, tuple[list[Spender], list[Spender]]] = {}
        self._analysed: list[Entries] = []
        for first in range(0, len(recording.turns), _BATCH):
            lines = BillLines.of(list(map(from_record, recording.turns[first : first + _BATCH])))
            self._analysed.append((lines, self.tree.positions(lines.run_id, lines.agent)))

    def by(self, *keys: str) -> "Bill":
        """Return the same bill, split by other keys."""
        other = Bill(replace(self._recording, turns=[], runs={}), keys)
        other.tree, other._analysed = self.tree, self._analysed
        return other

    def batches(self) -> Iterator[Entries]:
        """Yield the selected calls, some thousands at a time, with the position of each one's run."""
        recording = self._recording
        yield from self._analysed
        since, until, labels = recording.selection
        for lines in recording.condensed.batches(_BATCH) if recording.condensed else ():
            if lines.start and not since <= min(lines.start) <= max(lines.start) < until:
                lines = lines.where([since <= start < until for start in lines.start])
            positions = self.tree.positions(lines.run_id, lines.agent)
            for label, value in labels.items():
                keep = [each == value for each in label_column(label, lines, positions, None)]
                lines, positions = lines.where(keep), list(compress(positions, keep))
            if positions:
                yield lines, positions

    def __iter__(self) -> Iterator[Entry]:
        for lines, positions in self.batches():
            yield from sorted(zip(lines.lines(), positions, strict=True), key=lambda entry: entry[0].start)

    @cached_property
    def sums(self) -> Sums:
        groups: dict[Key, Group] = {}
        first, last = math.inf, -math.inf
        for lines, positions in self.batches():
            keys = [key_column(key, lines, positions) for key in self.keys]
            cells: defaultdict[tuple[Any, ...], list[int]] = defaultdict(list)
            for place, cell in enumerate(zip(lines.model, map(_path, positions), *keys, strict=True)):
                cells[cell].append(place)
            calls = CallColumns(lines, positions)
            for (model, path, *values), places in cells.items():
                key = tuple([value or None for value in values])
                (groups.get(key) or groups.setdefault(key, Group(key))).add(model, path, calls, places)
            first, last = min(first, min(filter(None, lines.start), default=first)), max(last, *lines.start)
        return Sums(list(groups.values()), first, last)

    @property
    def totals(self) -> Totals:
        return self.overall.totals

    @cached_property
    def overall(self) -> Figures:
        return _figures((), self.sums.groups)

    @cached_property
    def groups(self) -> list[Figures]:
        """Dearest first, or in the order of time where the first key is a day or an hour."""
        found = [_figures(group.key, [group]) for group in self.sums.groups]
        rank: dict[Key, tuple[int, int]] = {}
        for each in found:
            cost, tokens = rank.get(each.key[:1], (0, 0))
            rank[each.key[:1]] = cost - each.totals.known_cost, tokens - each.totals.usage.total_tokens
        in_time = [key in TIME_KEYS for key in self.keys]

        def order(each: Figures) -> tuple[object, ...]:
            key, totals = [part or "" for part in each.key], each.totals
            times = [part for part, is_time in zip(key, in_time, strict=True) if is_time]
            return () if any(in_time[:1]) else rank[each.key[:1]], key[:1], times, -totals.known_cost, key

        return sorted(found, key=order)

    @cached_property
    def models(self) -> dict[str, Totals]:
        """Dearest first."""
        totals = {name: _totals(tallies) for name, tallies in self._tallies(0).items()}
        return dict(sorted(totals.items(), key=lambda pair: (-pair[1].known_cost, -pair[1].usage.total_tokens)))  # type: ignore[arg-type]

    @property
    def agents(self) -> Iterator[tuple[tuple[str, ...], int, Totals, int]]:
        """Yield each agent's path, its runs that made calls, its totals and its largest context, the earliest first."""
        for path, tallies in self._by_agent:
            runs = count_distinct([tally.run_ids for tally in tallies])
            yield tuple(path), runs, _totals(tallies), max(tally.peak_context for tally in tallies)

    @property
    def top_level_agents(self) -> list[str]:
        return list(dict.fromkeys(path[0] for path, _ in self._by_agent if path))

    @cached_property
    def _by_agent(self) -> list[tuple[str | tuple[str, ...], list[Tally]]]:
        return sorted(self._tallies(1).items(), key=lambda pair: min(each.first for each in pair[1]))

    @cached_property
    def has_calls_outside_runs(self) -> bool:
        return any(0 in group.runs for group in self.sums.groups)

    def _tallies(self, by: int) -> dict[str | tuple[str, ...], list[Tally]]:
        found: dict[str | tuple[str, ...], list[Tally]] = {}
        for group in self.sums.groups:
            for key, tally in group.tallies.items():
                found.setdefault(key[by], []).append(tally)
        return found

    def dearest(self, most: int | None) -> tuple[list[Spender], list[Spender]]:
        """Return the dearest top-level runs, and the dearest of the conversations that the app gave an id."""
        if most not in self._dearest:
            self._dearest[most] = self._find_dearest(most)
        return self._dearest[most]

    def _find_dearest(self, most: int | None) -> tuple[list[Spender], list[Spender]]:
        ranks = []
        for kind in ("runs", "conversations"):
            weights = (pair for share in _weights(self.sums.groups, kind) for pair in share.items())
            ranks.append([name for name, _ in heapq.nlargest(most or self.totals.calls, weights, key=itemgetter(1))])
        runs, conversations = found = [dict[int, Spender | None].fromkeys(rank) for rank in ranks]
        for lines, positions in self.batches():
            for spenders, names in (
                (runs, key_column("run", lines, positions)),
                (conversations, lines.conversation_id),
            ):
                if not any(keep := list(map(spenders.__contains__, map(hash, names)))):
                    continue
                chosen = zip(compress(names, keep), lines.where(keep).lines(), compress(positions, keep), strict=True)
                for name, line, position in chosen:
                    labels, key = labels_of(line, position), hash(name)
                    spender = spenders[key] = spenders[key] or Spender(name, "".join(position.path[:1]), labels)
                    spender.labels = {key: value for key, value in spender.labels.items() if labels.get(key) == value}
                    spender.lines.append(line)
        for spender in filter(None, chain(*(each.values() for each in found))):
            spender.lines.sort(key=lambda line: (line.start, line.duration))
        return list(filter(None, runs.values())), list(filter(None, conversations.values()))


def _totals(tallies: Iterable[Tally]) -> Totals:
    return totals_from(summed([tally.amounts for tally in tallies]))


def _weights(groups: Sequence[Group], kind: str) -> Iterator[dict[int, float]]:
    """Yield the weights of the groups' runs or conversations."""
    return sums_by_id([getattr(group, kind) for group in groups], [group.weights for group in groups])


def _figures(key: Key, groups: Sequence[Group]) -> Figures:
    successes = count_distinct([group.successes for group in groups])
    return Figures(
        key=key,
        totals=_totals(tally for group in groups for tally in group.tallies.values()),
        runs=spread_of(_weights(groups, "runs")),
        conversations=spread_of(_weights(groups, "conversations")),
        successes=successes if any(group.judged for group in groups) else None,
        trace_id=max(((group.dearest, group.trace_id) for group in groups), default=(0, ""))[1],
    )
