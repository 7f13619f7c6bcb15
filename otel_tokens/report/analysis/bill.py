"""The bill for every call of a recording, condensed or not: in all, by model, by agent and by the user's keys."""

import heapq
import math
import time
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

from otel_tokens.model import PICO, Totals
from otel_tokens.report.analysis.run_tree import RunTree, Standing
from otel_tokens.report.recording import Recording
from otel_tokens.telemetry.bill_lines import COST, INPUT, OUTPUT, UNPRICED, BillLine, from_record, summed, totals_from

SUCCESS = "success"
TIME_KEYS = {"day": (86_400, "%Y-%m-%d"), "hour": (3600, "%Y-%m-%dT%H:00Z")}
BUILT_IN_KEYS = (*TIME_KEYS, "model", "agent", "service", "conversation", "run")
LABEL_PREFIX = "label."  # Reaches a label whose key is also one of ours.
_SHARE = 100_000  # Calls.
_FOLD_AT = 200  # Adding many lines at once is several times faster than adding each.

Key = tuple[str | None, ...]
Entry = tuple[BillLine, Standing]


class Spread(NamedTuple):
    """What the runs, or the conversations, of a group cost, in dollars."""

    number: int
    mean: float
    median: float
    p95: float
    max: float


class Tally:
    """The sum of some lines."""

    __slots__ = ("amounts", "peak_context", "run_ids")

    def __init__(self) -> None:
        self.amounts: list[Sequence[int]] = []
        self.peak_context = 0
        self.run_ids = array("q")  # Hashed.


class Group:
    """The calls that have one key. Runs and conversations are kept as hashes, with a place for each call."""

    __slots__ = ("key", "tallies", "weights", "runs", "conversations", "successes", "judged", "dearest", "trace_id")

    def __init__(self, key: Key) -> None:
        self.key = key
        self.tallies: dict[tuple[str, tuple[str, ...]], Tally] = {}  # By model and agent.
        self.weights, self.runs, self.conversations, self.successes = array("d"), array("q"), array("q"), array("q")
        self.judged = False  # Whether any run has an outcome.
        self.dearest, self.trace_id = -1, ""  # Of its dearest call.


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
        return max(self.lines, key=weight_of).trace_id


def weight_of(line: BillLine) -> int:
    """What a call is ranked by: its cost, or else its tokens, which weigh next to nothing beside picodollars."""
    amounts = line.amounts
    return amounts[INPUT] + amounts[OUTPUT] if amounts[UNPRICED] else amounts[COST]


def labels_of(line: BillLine, standing: Standing) -> dict[str, str]:
    return standing.labels | dict(line.labels) if line.labels else standing.labels


def key_reader(key: str) -> Callable[[BillLine, Standing], str | None]:
    if key in TIME_KEYS:
        length, pattern = TIME_KEYS[key]
        name = lru_cache(maxsize=10_000)(lambda period: time.strftime(pattern, time.gmtime(period * length)))
        return lambda line, _: name(line.start // length) if line.start else None
    if key == "run":
        return lambda line, standing: standing.top_id or line.run_id or None
    if key in BUILT_IN_KEYS:
        place = BillLine._fields.index("conversation_id" if key == "conversation" else key)
        return lambda line, _: line[place] or None  # type: ignore[return-value]
    label = key.removeprefix(LABEL_PREFIX)

    def read_label(line: BillLine, standing: Standing) -> str | None:
        for name, value in line.labels:
            if name == label:
                return value or None
        return standing.labels.get(label) or None

    return read_label


class Bill:
    def __init__(self, recording: Recording, keys: Sequence[str] = ()) -> None:
        self.keys, self._recording, self.tree = tuple(keys), recording, RunTree(recording)
        self._dearest: dict[int | None, tuple[list[Spender], list[Spender]]] = {}

    def __iter__(self) -> Iterator[Entry]:
        recording, standing = self._recording, self.tree.standing
        for line in map(from_record, recording.turns):
            yield line, standing(line.run_id, line.agent)
        since, until, wanted = selection = recording.selection
        by_label = bool(wanted)
        for line in recording.condensed or ():
            if since <= line.start < until:
                place = standing(line.run_id, line.agent)
                if not by_label or selection.has_labels(labels_of(line, place)):
                    yield line, place

    @cached_property
    def sums(self) -> Sums:
        """This loop sees every call of a million, so it is written out."""
        readers, groups = [key_reader(key) for key in self.keys], dict[Key, Group]()
        first, last = math.inf, -math.inf
        for line, standing in self:
            start, _, model, _, _, run_id, conversation_id, trace_id, _, _, context, amounts = line
            top_id, path, _, outcome = standing
            key = tuple([read(line, standing) for read in readers]) if readers else ()
            group = groups.get(key) or groups.setdefault(key, Group(key))
            tally = group.tallies.get((model, path)) or group.tallies.setdefault((model, path), Tally())
            tally.amounts.append(amounts)
            if len(tally.amounts) >= _FOLD_AT or (len(groups) > _FOLD_AT and len(tally.amounts) > 8):
                tally.amounts = [summed(tally.amounts)]
            if context > tally.peak_context:
                tally.peak_context = context
            if run_id:
                tally.run_ids.append(hash(run_id))
            weight, run = amounts[COST] or weight_of(line), hash(top_id or run_id)  # Empty text hashes to 0.
            group.weights.append(weight)
            group.runs.append(run)
            group.conversations.append(hash(conversation_id))
            if weight >= group.dearest and (weight > group.dearest or trace_id > group.trace_id):
                group.dearest, group.trace_id = weight, trace_id
            if outcome:
                group.judged = True
                if outcome == SUCCESS:
                    group.successes.append(run)
            if start > last:
                last = start
            if 0 < start < first:
                first = start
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
        """Yield each agent's path, its runs that made calls, its totals and its largest context."""
        for path, tallies in self._tallies(1).items():
            runs = len(set(chain.from_iterable(tally.run_ids for tally in tallies)))
            yield tuple(path), runs, _totals(tallies), max(tally.peak_context for tally in tallies)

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
        for line, standing in self:
            for spenders, name in ((runs, standing.top_id or line.run_id), (conversations, line.conversation_id)):
                if (key := hash(name)) in spenders:
                    labels = labels_of(line, standing)
                    spender = spenders[key] = spenders[key] or Spender(name, "".join(standing.path[:1]), labels)
                    spender.labels = {key: value for key, value in spender.labels.items() if labels.get(key) == value}
                    spender.lines.append(line)
        for spender in filter(None, chain(*(each.values() for each in found))):
            spender.lines.sort()
        return list(filter(None, runs.values())), list(filter(None, conversations.values()))


def _totals(tallies: Iterable[Tally]) -> Totals:
    return totals_from(summed([amounts for tally in tallies for amounts in tally.amounts]))


def _weights(groups: Sequence[Group], kind: str) -> Iterator[dict[int, float]]:
    """Yield the weights of the groups' runs or conversations by their hashes, in shares that take little memory."""
    calls = chain.from_iterable(zip(getattr(group, kind), group.weights, strict=True) for group in groups)
    shares: Iterable[Iterable[tuple[int, float]]] = [calls]
    if (count := sum(len(group.weights) for group in groups) // _SHARE) > 1:
        dealt = [(array("q"), array("d")) for _ in range(count)]
        for name, weight in calls:
            names, amounts = dealt[name % count]
            names.append(name)
            amounts.append(weight)
        shares = (zip(*share, strict=True) for share in dealt)
    for share in shares:
        weights: dict[int, float] = {}
        for name, weight in share:
            weights[name] = weights.get(name, 0.0) + weight
        weights.pop(0, None)
        yield weights


def _spread(shares: Iterable[dict[int, float]]) -> Spread | None:
    if not (ordered := sorted(weight for share in shares for weight in share.values())):
        return None
    count = len(ordered)
    median = (ordered[(count - 1) // 2] + ordered[count // 2]) / 2
    figures = sum(ordered) / count, median, ordered[-(-95 * count // 100) - 1], ordered[-1]
    return Spread(count, *(figure / PICO for figure in figures))


def _figures(key: Key, groups: Sequence[Group]) -> Figures:
    successes = len(set(chain.from_iterable(group.successes for group in groups)))
    return Figures(
        key=key,
        totals=_totals(tally for group in groups for tally in group.tallies.values()),
        runs=_spread(_weights(groups, "runs")),
        conversations=_spread(_weights(groups, "conversations")),
        successes=successes if any(group.judged for group in groups) else None,
        trace_id=max(((group.dearest, group.trace_id) for group in groups), default=(0, ""))[1],
    )
