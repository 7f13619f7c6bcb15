"""A call as one line of a bill: all that totals and groups need, at a fraction of the cost of a `CallRecord`."""

import marshal
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import compress
from typing import Any, NamedTuple

from otel_tokens.model import CATEGORIES, PICO, REPORTED, CallRecord, Totals, Usage
from otel_tokens.telemetry import names

Labels = tuple[tuple[str, str], ...]

# Where each figure stands in a line's amounts. The input's categories follow them.
CALLS, ESTIMATED, UNPRICED, PARTIAL, INPUT, OUTPUT, CACHE_READ, CACHE_WRITE, REASONING, COST = range(10)
LARGEST_COUNT = 2**53
LARGEST_COST = LARGEST_COUNT / 10**6  # Dollars.
_PLACES = {
    names.CACHE_READ_TOKENS: CACHE_READ,
    names.CACHE_WRITE_TOKENS: CACHE_WRITE,
    names.REASONING_TOKENS: REASONING,
    **{name: place for place, name in enumerate(names.CATEGORY.values(), COST + 1)},
}
_WIDTH = COST + 1 + len(CATEGORIES)
COUNTS = frozenset((*_PLACES, names.INPUT_TOKENS, names.OUTPUT_TOKENS, names.ESTIMATE_INPUT, names.ESTIMATE_OUTPUT))


class BillLine(NamedTuple):
    start: float
    duration: float
    model: str
    agent: str
    service: str
    run_id: str
    conversation_id: str
    trace_id: str
    response_id: str
    labels: dict[str, str]
    context: int
    amounts: Sequence[int]  # Lines are summed place by place.


class BillLines(NamedTuple):
    """Many lines, as a column for each field, so that a million are read without a step of Python for each field."""

    start: list[float]
    duration: list[float]
    model: list[str]
    agent: list[str]
    service: list[str]
    run_id: list[str]
    conversation_id: list[str]
    trace_id: list[str]
    response_id: list[str]
    labels: list[dict[str, str]]
    context: list[int]
    amounts: list[list[int]]  # A column for each place.

    @classmethod
    def of(cls, lines: Sequence[BillLine]) -> "BillLines":
        columns: Iterable[Any] = zip(*((*line[:-1], *line.amounts) for line in lines), strict=True)
        return cls._of_columns(list(map(list, columns)) or [[] for _ in range(_FIELDS + _WIDTH)])

    @classmethod
    def _of_columns(cls, columns: list[Any]) -> "BillLines":
        return cls._make((*columns[:_FIELDS], columns[_FIELDS:]))

    @property
    def _columns(self) -> tuple[list[Any], ...]:
        return (*self[:-1], *self.amounts)

    def extend(self, more: "BillLines") -> None:
        for column, values in zip(self._columns, more._columns, strict=True):
            column.extend(values)

    def where(self, keep: Sequence[object]) -> "BillLines":
        places = list(compress(range(len(keep)), keep))
        return self._of_columns([[column[place] for place in places] for column in self._columns])

    def lines(self) -> Iterator[BillLine]:
        return map(BillLine._make, zip(*self[:-1], zip(*self.amounts, strict=True), strict=True))

    @classmethod
    def unpacked(cls, packed: bytes) -> "BillLines":
        return cls._make(marshal.loads(packed))

    def packed(self) -> bytes:
        """Most places hold only zeros, and `marshal` writes a list that it meets again only once."""
        zeros = [0] * len(self.start)
        return marshal.dumps((*self[:-1], [column if any(column) else zeros for column in self.amounts]))


_FIELDS = len(BillLines._fields) - 1


@lru_cache(maxsize=1024)
def _named_under(prefix: str, attributes: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    """Spans from one piece of code have the same attributes, so this is worked out once."""
    return tuple((name, name.removeprefix(prefix)) for name in attributes if name.startswith(prefix))


def labels_of(attributes: Mapping[str, Any]) -> Labels:
    return tuple([(key, str(attributes[name])) for name, key in _named_under(names.RUN_LABEL, tuple(attributes))])


def sections_of(attributes: Mapping[str, Any]) -> dict[str, int]:
    return {section: int(attributes[name]) for name, section in _named_under(names.SECTION, tuple(attributes))}


def label_column(attributes: Mapping[str, list[Any]], count: int, collect: Callable[[Any], Any]) -> list[Any]:
    """Return each span's labels, which `collect` makes of the pairs. Spans with the same labels share one object."""
    named = dict(_named_under(names.RUN_LABEL, tuple(attributes)))
    values = list(zip(*map(attributes.__getitem__, named), strict=True)) or [()] * count
    shared = {each: collect(zip(named.values(), each, strict=True)) for each in set(values)}
    return list(map(shared.__getitem__, values))


def from_columns(
    attributes: Mapping[str, list[Any]],
    starts: list[float],
    durations: list[float],
    services: list[str],
    trace_ids: list[str],
) -> BillLines:
    """Return the lines that `from_record` would, for billed calls of ours whose values have been checked."""
    get, count = attributes.get, len(starts)
    zeros, blanks = [0] * count, [""] * count
    amounts = [zeros] * _WIDTH
    for name in _PLACES.keys() & attributes.keys():
        amounts[_PLACES[name]] = attributes[name]
    is_by_the_second = names.USAGE_DETAILS["audio_seconds"] in attributes
    sent = get(names.INPUT_TOKENS) or (zeros if is_by_the_second else get(names.ESTIMATE_INPUT, zeros))
    amounts[CALLS], amounts[INPUT] = [1] * count, sent
    amounts[OUTPUT] = get(names.OUTPUT_TOKENS) or get(names.ESTIMATE_OUTPUT, zeros)
    amounts[ESTIMATED] = [0 if source == REPORTED else 1 for source in attributes[names.SOURCE]]
    if costs := get(names.COST):
        amounts[COST] = [round(cost * PICO) for cost in costs]
        amounts[PARTIAL] = list(map(int, attributes[names.COST_PARTIAL])) if names.COST_PARTIAL in attributes else zeros
    else:
        amounts[UNPRICED] = [1] * count
    contexts = get(names.CONTEXT_SIZE)
    return BillLines(
        start=starts,
        duration=durations,
        model=list(map(sys.intern, get(names.RESPONSE_MODEL) or get(names.REQUEST_MODEL, blanks))),
        agent=list(map(sys.intern, get(names.AGENT_NAME, blanks))),
        service=services,
        run_id=get(names.RUN_ID, blanks),
        conversation_id=get(names.CONVERSATION_ID, blanks),
        trace_id=trace_ids,
        response_id=get(names.RESPONSE_ID, blanks),
        labels=label_column(attributes, count, dict),
        context=[size or tokens for size, tokens in zip(contexts, sent, strict=True)] if contexts else sent,
        amounts=amounts,
    )


def from_record(call: CallRecord) -> BillLine:
    usage, cost, category = call.usage, call.cost, call.categories.get
    return BillLine(
        start=call.start,
        duration=call.duration,
        model=call.model,
        agent=call.agent,
        service=call.service,
        run_id=call.run_id,
        conversation_id=call.conversation_id,
        trace_id=call.trace_id,
        response_id=call.response_id,
        labels=dict(call.labels),
        context=call.context_size,
        amounts=(
            1,
            int(call.source != REPORTED),
            int(cost is None),
            int(cost is not None and cost.partial),
            usage.input_tokens,
            usage.output_tokens,
            usage.cache_read_tokens,
            usage.cache_write_tokens,
            usage.reasoning_tokens,
            cost.total if cost else 0,
            *[category(name, 0) for name in CATEGORIES],
        ),
    )


def summed(amounts: Sequence[Sequence[int]]) -> list[int]:
    return list(map(sum, zip(*amounts, strict=True))) or [0] * _WIDTH


def totals_from(amounts: Sequence[int]) -> Totals:
    return Totals(
        calls=amounts[CALLS],
        estimated_calls=amounts[ESTIMATED],
        unpriced_calls=amounts[UNPRICED],
        partial_calls=amounts[PARTIAL],
        known_cost=amounts[COST],
        usage=Usage(*amounts[INPUT:COST]),  # type: ignore[arg-type]
        categories={name: tokens for name, tokens in zip(CATEGORIES, amounts[COST + 1 :], strict=True) if tokens},
    )
