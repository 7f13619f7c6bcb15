"""A call as one line of a bill: all that totals and groups need, at a fraction of the cost of a `CallRecord`."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from otel_tokens.model import CATEGORIES, PICO, REPORTED, CallRecord, Totals, Usage
from otel_tokens.telemetry import names
from otel_tokens.telemetry.record import flag

Labels = tuple[tuple[str, str], ...]

# Where each figure stands in a line's amounts. The input's categories follow them.
CALLS, ESTIMATED, UNPRICED, PARTIAL, INPUT, OUTPUT, CACHE_READ, CACHE_WRITE, REASONING, COST = range(10)
LARGEST_COUNT = 2**53
_PLACES = {
    names.CACHE_READ_TOKENS: CACHE_READ,
    names.CACHE_WRITE_TOKENS: CACHE_WRITE,
    names.REASONING_TOKENS: REASONING,
    **{name: place for place, name in enumerate(names.CATEGORY.values(), COST + 1)},
}
_ONE_CALL = [1] + [0] * (COST + len(CATEGORIES))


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
    labels: Labels
    context: int
    amounts: Sequence[int]  # Lines are summed place by place.


class _Layout(NamedTuple):
    """Which attributes a span has. Spans from one piece of code have the same ones, so this is worked out once."""

    counts: tuple[tuple[str, int], ...]  # With their places in the amounts.
    labels: tuple[tuple[str, str], ...]  # With their keys.
    sections: tuple[tuple[str, str], ...]
    input: str
    output: str


@lru_cache(maxsize=1024)
def _layout(attributes: tuple[str, ...]) -> _Layout:
    def under(prefix: str) -> tuple[tuple[str, str], ...]:
        return tuple((name, name.removeprefix(prefix)) for name in attributes if name.startswith(prefix))

    reported = names.INPUT_TOKENS in attributes or names.USAGE_DETAILS["audio_seconds"] in attributes
    return _Layout(
        counts=tuple((name, _PLACES[name]) for name in attributes if name in _PLACES),
        labels=under(names.RUN_LABEL),
        sections=under(names.SECTION),
        input=names.INPUT_TOKENS if reported else names.ESTIMATE_INPUT,
        output=names.OUTPUT_TOKENS if names.OUTPUT_TOKENS in attributes else names.ESTIMATE_OUTPUT,
    )


def labels_of(attributes: Mapping[str, Any]) -> Labels:
    return tuple([(key, str(attributes[name])) for name, key in _layout(tuple(attributes)).labels])


def sections_of(attributes: Mapping[str, Any]) -> dict[str, int]:
    return {section: int(attributes[name]) for name, section in _layout(tuple(attributes)).sections}


def from_span(
    attributes: Mapping[str, Any], start: float, duration: float, service: str, trace_id: str
) -> tuple[Any, ...]:
    """Return the fields of the line for one of our billed calls, as `from_record` would after decoding it."""
    get, amounts = attributes.get, _ONE_CALL.copy()
    counts, labels, _, sent, received = _layout(tuple(attributes))
    amounts[INPUT], amounts[OUTPUT] = int(get(sent, 0)), int(get(received, 0))
    for name, place in counts:
        amounts[place] = int(attributes[name])
    context, cost = int(get(names.CONTEXT_SIZE, 0)) or amounts[INPUT], float(get(names.COST, 0))
    if min(amounts) < 0 or max(amounts) > LARGEST_COUNT or context < 0 or not 0 <= cost <= LARGEST_COUNT / 10**6:
        raise ValueError("a number is negative, or too large to be true")
    if names.COST not in attributes:
        amounts[UNPRICED] = 1
    else:
        amounts[COST] = round(cost * PICO)
        if names.COST_PARTIAL in attributes:
            amounts[PARTIAL] = int(flag(attributes[names.COST_PARTIAL]))
    if attributes[names.SOURCE] != REPORTED:
        amounts[ESTIMATED] = 1
    return (
        start,
        duration,
        str(get(names.RESPONSE_MODEL) or get(names.REQUEST_MODEL, "")),
        str(get(names.AGENT_NAME, "")),
        service,
        str(get(names.RUN_ID, "")),
        str(get(names.CONVERSATION_ID, "")),
        trace_id,
        str(get(names.RESPONSE_ID, "")),
        tuple([(key, str(attributes[name])) for name, key in labels]),
        context,
        amounts,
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
        labels=tuple(call.labels.items()),
        context=call.context_size,
        amounts=[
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
        ],
    )


def summed(amounts: Sequence[Sequence[int]]) -> list[int]:
    return list(map(sum, zip(*amounts, strict=True))) or [0] * len(_ONE_CALL)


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
