"""The running sums of the calls that have one key."""

import math
from array import array
from collections.abc import Sequence
from itertools import compress
from operator import attrgetter, itemgetter
from typing import Any

from otel_tokens.report.analysis.keys import key_column
from otel_tokens.report.analysis.run_tree import RunPosition
from otel_tokens.telemetry.bill_lines import (
    COST,
    INPUT,
    OUTPUT,
    UNPRICED,
    BillLines,
    summed,
)

SUCCESS = "success"
_top_id, _outcome = map(attrgetter, ("top_id", "outcome"))

Key = tuple[str | None, ...]


class Tally:
    """The sum of some lines."""

    __slots__ = ("amounts", "first", "peak_context", "run_ids")

    def __init__(self) -> None:
        self.amounts = summed(())
        self.first, self.peak_context = math.inf, 0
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

    def add(self, model: str, path: tuple[str, ...], calls: "CallColumns", places: Sequence[int]) -> None:
        """Add the calls at these places, which have one model and one agent."""
        pick: Any = itemgetter(*places) if len(places) > 1 else itemgetter(slice(places[0], places[0] + 1))
        tally = self.tallies.get((model, path)) or self.tallies.setdefault((model, path), Tally())
        for place, column in calls.amounts:
            tally.amounts[place] += sum(pick(column))
        tally.peak_context = max(tally.peak_context, *pick(calls.contexts))
        tally.first = min(tally.first, *pick(calls.starts))
        tally.run_ids.extend(pick(calls.run_ids))
        self.weights.extend(weights := pick(calls.weights))
        self.runs.extend(runs := pick(calls.runs))
        self.conversations.extend(pick(calls.conversations))
        if (most := max(weights)) >= self.dearest:
            trace_id = max(compress(pick(calls.trace_ids), map(most.__eq__, weights)))
            self.dearest, self.trace_id = max((self.dearest, self.trace_id), (most, trace_id))
        if calls.outcomes and any(outcomes := pick(calls.outcomes)):
            self.judged = True
            self.successes.extend(set(compress(runs, map(SUCCESS.__eq__, outcomes))))


class CallColumns:
    """The columns that a group needs of some calls. Ids are hashed, and an empty one hashes to 0."""

    def __init__(self, lines: BillLines, positions: Sequence[RunPosition]) -> None:
        self.amounts = [(place, column) for place, column in enumerate(lines.amounts) if any(column)]
        self.starts, self.contexts, self.trace_ids = lines.start, lines.context, lines.trace_id
        self.run_ids = self.runs = list(map(hash, lines.run_id))
        if any(map(_top_id, positions)):
            self.runs = list(map(hash, key_column("run", lines, positions)))
        self.conversations = list(map(hash, lines.conversation_id))
        self.weights = lines.amounts[COST]
        if any(lines.amounts[UNPRICED]):
            self.weights = list(map(weight_of, zip(*lines.amounts, strict=True)))
        self.outcomes = list(map(_outcome, positions)) if any(map(_outcome, positions)) else []


def weight_of(amounts: Sequence[int]) -> int:
    """Return what a call is ranked by: its cost, or else its tokens, which weigh next to nothing beside picodollars."""
    return amounts[INPUT] + amounts[OUTPUT] if amounts[UNPRICED] else amounts[COST]
