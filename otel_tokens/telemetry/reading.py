"""Reads saved spans: our own, and the GenAI and OpenInference spans of other instrumentation."""

import math
import re
from collections.abc import Mapping
from operator import attrgetter
from typing import Any, NamedTuple

from otel_tokens.model import (
    EMPTY,
    PARTIAL,
    PICO,
    REPORTED,
    BudgetEvent,
    CallRecord,
    Cost,
    Endpoint,
    Usage,
)
from otel_tokens.telemetry import names, record
from otel_tokens.telemetry.bill_lines import COUNTS, LARGEST_COUNT, Labels, label_column, labels_of, sections_of

Attributes = Mapping[str, Any]

_OUTCOME, _RUN_CALLS = names.RUN + "outcome", names.RUN + "calls"
_RUN_NAME = (names.AGENT_NAME, names.WORKFLOW_NAME, "agent.name")
_SPAN_KIND = "openinference.span.kind"
_INPUT = (names.INPUT_TOKENS, "gen_ai.usage.prompt_tokens", "llm.token_count.prompt")
_OUTPUT = (names.OUTPUT_TOKENS, "gen_ai.usage.completion_tokens", "llm.token_count.completion")
_CACHE_READ = (
    names.CACHE_READ_TOKENS,
    "gen_ai.usage.cache_read_input_tokens",
    "gen_ai.usage.input_tokens.cached",
    "gen_ai.usage.details.cache_read_tokens",
    "llm.token_count.prompt_details.cache_read",
)
_CACHE_WRITE = (
    names.CACHE_WRITE_TOKENS,
    "gen_ai.usage.cache_creation.input_tokens",
    "gen_ai.usage.cache_creation_input_tokens",
    "gen_ai.usage.details.cache_write_tokens",
    "llm.token_count.prompt_details.cache_write",
)
_REASONING = (
    names.REASONING_TOKENS,
    "gen_ai.usage.reasoning_tokens",
    "gen_ai.usage.details.reasoning_tokens",
    "llm.token_count.completion_details.reasoning",
)
_HOUR_WRITE = "anthropic.usage.cache_creation.ephemeral_1h_input_tokens"
_MODEL = (names.RESPONSE_MODEL, names.REQUEST_MODEL, "llm.model_name", "embedding.model_name")
_PROVIDER = (names.PROVIDER, "gen_ai.system", "llm.provider", "llm.system")
_COST = ("gen_ai.usage.cost", "operation.cost", "llm.cost.total")
_MODEL_OPERATIONS = ("chat", "text_completion", "generate_content", "embeddings")
_AGENT_OPERATIONS = ("invoke_agent", "invoke_workflow")
_TELLING = frozenset((*_INPUT, *_OUTPUT, _SPAN_KIND, names.UNCOUNTED, names.BUDGET + "unit"))
OWN_CALL, OWN_RUN, PLAIN, OTHER = "own call", "own run", "plain", "other"
_tokens_of = attrgetter("tokens")
_NUMERIC = re.compile(r"_tokens$|\.tokens\.|token_count|cost|context\.(window|size)|budget\.(limit|used|needed)")
_FOR_A_BILL: dict[str, type] = {
    **dict.fromkeys((*COUNTS, *(name for _, name in names.SAVED_DETAILS), names.CONTEXT_SIZE, _RUN_CALLS), int),
    **dict.fromkeys((names.OPERATION, names.SOURCE, names.PROVIDER, names.REQUEST_MODEL, names.RESPONSE_MODEL), str),
    **dict.fromkeys((names.RESPONSE_ID, names.CONVERSATION_ID, names.RUN_ID, names.RUN_PARENT_ID, _OUTCOME), str),
    **dict.fromkeys(_RUN_NAME, str),
    names.COST: float,
    names.COST_PARTIAL: bool,
}


class RunSpan(NamedTuple):
    id: str  # Empty on another tool's span.
    name: str
    parent_id: str
    labels: Labels
    outcome: str
    calls: int


def kind_of(attributes: Attributes) -> str:
    """Sort a span quickly. A PLAIN one matters only as a link in its trace, and any OTHER needs a closer look."""
    if names.SOURCE in attributes:
        return OTHER if names.BILLED in attributes or names.PENDING in attributes else OWN_CALL
    operation = attributes.get(names.OPERATION)
    if operation in _MODEL_OPERATIONS or not attributes.keys().isdisjoint(_TELLING):
        return OTHER
    if operation in _AGENT_OPERATIONS:
        return OWN_RUN if attributes.get(names.RUN_ID) else OTHER
    return PLAIN


def type_for_a_bill(name: str) -> type | None:
    """Return the type of an attribute that a bill's lines or its runs are made of, and None for any other."""
    return str if name.startswith(names.RUN_LABEL) else _FOR_A_BILL.get(name)


def is_own_call(attributes: Attributes) -> bool:
    return names.SOURCE in attributes


def own_turn(attributes: Attributes, start: float, duration: float) -> CallRecord | None:
    """None for a call that was not billed."""
    if not record.is_billed_call(attributes):
        return None
    turn = record.decode(attributes, start, duration)
    turn.sections = sections_of(attributes) or EMPTY
    if not _is_sound(turn):
        raise ValueError(f"{names.RECORD} is damaged")
    _check(turn)
    turn.called = turn.called or ()  # An empty list takes memory.
    turn.labels = dict(labels_of(attributes)) or EMPTY
    return turn


def is_model_call(attributes: Attributes) -> bool:
    """Whether another tool's span stands for a call, with token counts or without."""
    return attributes.get(names.OPERATION) in _MODEL_OPERATIONS or attributes.get(_SPAN_KIND) in ("LLM", "EMBEDDING")


def foreign_turn(attributes: Attributes, start: float, duration: float) -> CallRecord | None:
    """The usage on another tool's span. It may be a sum over the spans below."""
    sent, received = _first(attributes, _INPUT), _first(attributes, _OUTPUT)
    if sent is None and received is None:
        return None
    if attributes.get("logfire.span_type") == "log":  # A stream's usage, logged when it is over.
        duration = _amount(attributes.get("duration", 0))
        start -= duration
    parts = (int(_first(attributes, keys) or 0) for keys in (_CACHE_READ, _CACHE_WRITE, _REASONING))
    usage = Usage(int(sent or 0), int(received or 0))
    usage.cache_read_tokens, usage.cache_write_tokens, usage.reasoning_tokens = parts
    if (cached := usage.cache_read_tokens + usage.cache_write_tokens) > usage.input_tokens:
        usage.input_tokens += cached  # Anthropic's own figure, which leaves the cache out.
    if _HOUR_WRITE in attributes:
        usage.details["cache_write_1h_tokens"] = int(attributes[_HOUR_WRITE])
    embeds = attributes.get(names.OPERATION) == "embeddings" or attributes.get(_SPAN_KIND) == "EMBEDDING"
    cost = _first(attributes, _COST)
    turn = CallRecord(
        "embeddings" if embeds else "chat",
        str(_first(attributes, _PROVIDER) or "").lower(),
        str(_first(attributes, _MODEL) or ""),
        start,
        duration,
        usage,
        REPORTED if sent is not None and (embeds or received is not None) else PARTIAL,
        None if cost is None else Cost(round(float(cost) * PICO)),
        response_id=str(attributes.get(names.RESPONSE_ID, "")),
        conversation_id=str(_first(attributes, (names.CONVERSATION_ID, "session.id")) or ""),
        agent=str(attributes.get(names.AGENT_NAME, "")),
        error=str(attributes.get(names.ERROR_TYPE, "")),
    )
    _check(turn)
    return turn


def endpoint_of(attributes: Attributes, provider: str) -> Endpoint:
    return Endpoint(provider, url=f"https://{attributes.get(names.SERVER_ADDRESS, '')}/")


def run_of(span_name: str, attributes: Attributes) -> RunSpan | None:
    if attributes.get(names.OPERATION) not in _AGENT_OPERATIONS and attributes.get(_SPAN_KIND) != "AGENT":
        return None
    get = attributes.get
    run_id = str(get(names.RUN_ID, ""))
    return RunSpan(
        id=run_id,
        name=str(next(filter(None, map(get, _RUN_NAME)), "" if run_id else span_name)),
        parent_id=str(get(names.RUN_PARENT_ID, "")),
        labels=labels_of(attributes),
        outcome=str(get(_OUTCOME, "")),
        calls=int(_amount(get(_RUN_CALLS, 0))),
    )


def runs_of(attributes: Mapping[str, list[Any]]) -> tuple[list[str], list[tuple[str, str, Labels, str, int]]]:
    """Read the columns of our own runs' spans. Return their ids, and for each the other fields of a `RunSpan`."""
    get, ids = attributes.get, attributes[names.RUN_ID]
    blanks = [""] * len(ids)
    fields = zip(
        next(filter(None, map(get, _RUN_NAME)), blanks),
        get(names.RUN_PARENT_ID, blanks),
        label_column(attributes, len(ids), tuple),
        get(_OUTCOME, blanks),
        get(_RUN_CALLS) or [0] * len(ids),
        strict=True,
    )
    return ids, list(fields)


def uncounted_of(attributes: Attributes) -> tuple[str, str] | None:
    """Return the name of a billed request that could not be counted, and the id of its run."""
    name = attributes.get(names.UNCOUNTED)
    return None if name is None else (str(name), str(attributes.get(names.RUN_ID, "")))


def budget_event_of(span_name: str, attributes: Attributes) -> tuple[str, BudgetEvent] | None:
    """The event, and the id of its run."""
    if span_name not in ("budget.warning", "budget.exceeded") or names.BUDGET + "unit" not in attributes:
        return None
    given: dict[str, Any] = {"kind": span_name.removeprefix("budget.")}
    for field in BudgetEvent._fields[1:]:
        value = attributes.get(names.BUDGET + field, BudgetEvent._field_defaults.get(field, ""))
        given[field] = _amount(value or 0) if field in ("limit", "used", "needed") else str(value)
    event = BudgetEvent(**given)
    return str(attributes.get(names.RUN_ID, "")), event


def _first(attributes: Attributes, keys: tuple[str, ...]) -> Any:
    for key in keys:
        if (value := attributes.get(key)) is not None:
            return value
    return None


def bad_number(attributes: Attributes) -> str:
    """Says which number keeps a span from being read, if one does."""
    for key, value in attributes.items():
        if _NUMERIC.search(str(key)):
            try:
                _amount(value)
            except (ValueError, TypeError, OverflowError):
                return f"{key} must be a number, zero or more, not {str(value)[:40]!r}"
    return ""


def _amount(value: Any) -> float:
    if not 0 <= (amount := float(value)) <= LARGEST_COUNT:
        raise ValueError("a number is negative, or too large to be true")
    return amount


def _check(turn: CallRecord) -> None:
    """A count below zero would pay for other calls, and let a run pass a gate."""
    usage, cost = turn.usage, turn.cost or Cost(0)
    counts = (
        usage.input_tokens,
        usage.output_tokens,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        usage.reasoning_tokens,
        turn.context_tokens,
        turn.window,
        *[amount // 10**6 for amount in (cost.total, cost.input, cost.cached_rate) if amount],
        *turn.categories.values(),
        *turn.sections.values(),
    )
    if not all(map(math.isfinite, counts)):
        raise ValueError("a number is not finite")
    _amount(min(counts))
    _amount(max(counts))


def _is_sound(turn: CallRecord) -> bool:
    """The analysis trusts its types, and a file can hold anything."""
    if not isinstance(turn.called, list | tuple) or not set(map(type, turn.called)) <= {str}:
        return False
    if (delta := turn.delta) is None:
        return True
    return (
        (type(delta.conversation), type(delta.number), type(delta.origin)) == (str, int, str)
        and set(map(type, delta.dropped)) <= {int}
        and sum(map(abs, map(_tokens_of, delta.added))) < LARGEST_COUNT
        and (delta.change is None or tuple(map(type, delta.change)) == (str, str, int))
    )
