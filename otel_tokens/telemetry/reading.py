"""Reads saved spans: our own, and the GenAI and OpenInference spans of other instrumentation."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from otel_tokens.model import PARTIAL, PICO, REPORTED, BudgetEvent, Cost, Endpoint, Turn, Usage
from otel_tokens.telemetry import names, record

Attributes = Mapping[str, Any]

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
_LARGEST_COUNT = 2**53


class RunSpan(NamedTuple):
    id: str  # Empty on another tool's span.
    name: str
    parent_id: str
    labels: dict[str, str]
    calls: int


def is_own_call(attributes: Attributes) -> bool:
    return names.SOURCE in attributes


def is_pending(attributes: Attributes) -> bool:
    return _flag(attributes.get(names.PENDING, False))


def own_turn(attributes: Attributes, start: float, duration: float) -> Turn | None:
    """None for a call that was not billed."""
    if not _flag(attributes.get(names.BILLED, True)):
        return None
    turn = record.decode(attributes, start, duration)
    _check(turn)
    return turn


def is_model_call(attributes: Attributes) -> bool:
    """Whether another tool's span stands for a call that went through, with token counts or without."""
    is_call = attributes.get(names.OPERATION) in _MODEL_OPERATIONS or attributes.get(_SPAN_KIND) in ("LLM", "EMBEDDING")
    return is_call and names.ERROR_TYPE not in attributes


def foreign_turn(attributes: Attributes, start: float, duration: float) -> Turn | None:
    """The usage on another tool's span. It may be a sum over the spans below."""
    sent, received = _first(attributes, _INPUT), _first(attributes, _OUTPUT)
    if sent is None and received is None:
        return None
    parts = (int(_first(attributes, keys) or 0) for keys in (_CACHE_READ, _CACHE_WRITE, _REASONING))
    usage = Usage(int(sent or 0), int(received or 0))
    usage.cache_read_tokens, usage.cache_write_tokens, usage.reasoning_tokens = parts
    if (cached := usage.cache_read_tokens + usage.cache_write_tokens) > usage.input_tokens:
        usage.input_tokens += cached  # Anthropic's own figure, which leaves the cache out.
    if _HOUR_WRITE in attributes:
        usage.details["cache_write_1h_tokens"] = int(attributes[_HOUR_WRITE])
    embeds = attributes.get(names.OPERATION) == "embeddings" or attributes.get(_SPAN_KIND) == "EMBEDDING"
    cost = _first(attributes, _COST)
    turn = Turn(
        "embeddings" if embeds else "chat",
        str(_first(attributes, _PROVIDER) or "").lower(),
        str(_first(attributes, _MODEL) or ""),
        start,
        duration,
        usage,
        REPORTED if sent is not None and (embeds or received is not None) else PARTIAL,
        None if cost is None else Cost(round(float(cost) * PICO)),
        response_id=str(attributes.get(names.RESPONSE_ID, "")),
        agent=str(attributes.get(names.AGENT_NAME, "")),
        error=str(attributes.get(names.ERROR_TYPE, "")),
    )
    _check(turn)
    return turn


def endpoint_of(attributes: Attributes, provider: str) -> Endpoint:
    return Endpoint(provider, url=f"https://{attributes.get(names.SERVER_ADDRESS, '')}/")


def run_of(span_name: str, attributes: Attributes) -> RunSpan | None:
    get = attributes.get
    if get(names.OPERATION) not in _AGENT_OPERATIONS and get(_SPAN_KIND) != "AGENT":
        return None
    run_id = str(get(names.RUN_ID, ""))
    name = _first(attributes, (names.AGENT_NAME, names.WORKFLOW_NAME, "agent.name")) or ("" if run_id else span_name)
    labels = {
        key.removeprefix(names.RUN_LABEL): str(value)
        for key, value in attributes.items()
        if key.startswith(names.RUN_LABEL)
    }
    return RunSpan(run_id, str(name), str(get(names.RUN_PARENT_ID, "")), labels, int(get(names.RUN + "calls", 0)))


def budget_event_of(span_name: str, attributes: Attributes) -> tuple[str, BudgetEvent] | None:
    """The event, and the id of its run."""
    if span_name not in ("budget.warning", "budget.exceeded") or names.BUDGET + "unit" not in attributes:
        return None
    name, unit, action = (str(attributes.get(names.BUDGET + key, "")) for key in ("name", "unit", "action"))
    limit, used, needed = (float(attributes.get(names.BUDGET + key, 0)) for key in ("limit", "used", "needed"))
    event = BudgetEvent(span_name.removeprefix("budget."), name, unit, limit, used, needed, action)
    return str(attributes.get(names.RUN_ID, "")), event


def _first(attributes: Attributes, keys: tuple[str, ...]) -> Any:
    return next((attributes[key] for key in keys if attributes.get(key) is not None), None)


def _flag(value: Any) -> bool:
    """Zipkin, and backends fed through it, turn every value into text."""
    return value.lower() == "true" if isinstance(value, str) else bool(value)


def _check(turn: Turn) -> None:
    """A count below zero would pay for other calls, and let a run pass a gate."""
    usage = turn.usage
    counts = (
        usage.input_tokens,
        usage.output_tokens,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        usage.reasoning_tokens,
        turn.context_tokens,
        turn.window,
        turn.cost.total // 10**6 if turn.cost else 0,
        *turn.categories.values(),
    )
    if min(counts) < 0 or max(counts) > _LARGEST_COUNT:
        raise ValueError("a token count or a cost is negative, or too large to be true")
