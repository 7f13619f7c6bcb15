"""A turn as span attributes, and back. `docs/telemetry.md` describes the format of `otel_tokens.record`."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json, to_json

from otel_tokens.model import PICO, REPORTED, BlockRecord, Cost, Delta, PrefixChange, Turn, Usage
from otel_tokens.telemetry import names

VERSION = 1
_MAX_CALLED = 200


def encodable(text: str) -> str:
    """Without lone surrogates, which UTF-8 cannot hold: one in a span's name fails the export of its whole batch."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()


def as_json(value: Any) -> bytes:
    try:
        return to_json(value)
    except ValueError:  # A lone surrogate, as in the name or id of a tool call.
        return encodable(json.dumps(value, ensure_ascii=False, separators=(",", ":"))).encode()


def encode(turn: Turn) -> str:
    """What the analysis needs and no flat attribute holds."""
    cost, delta = turn.cost, turn.delta
    fields: list[Any] = [VERSION, cost and cost.input, cost and cost.cached_rate, turn.called[:_MAX_CALLED]]
    if delta:
        fields += delta[:5]
        fields += ([*map(tuple, delta.added)], delta.dropped, delta.change and tuple(delta.change))
    return as_json(fields).decode()


def decode(attributes: Mapping[str, Any], start: float, duration: float) -> Turn:
    """The turn behind one of our model-call spans. Raises ValueError for a version that we do not know."""
    get = attributes.get
    reported_input, reported_output = get(names.INPUT_TOKENS), get(names.OUTPUT_TOKENS)
    if reported_input is None and names.USAGE_DETAILS["audio_seconds"] in attributes:  # Billed by the second.
        reported_input = 0
    usage = Usage(
        int(get(names.ESTIMATE_INPUT, 0) if reported_input is None else reported_input),
        int(get(names.ESTIMATE_OUTPUT, 0) if reported_output is None else reported_output),
        int(get(names.CACHE_READ_TOKENS, 0)),
        int(get(names.CACHE_WRITE_TOKENS, 0)),
        int(get(names.REASONING_TOKENS, 0)),
        {detail: int(attributes[name]) for detail, name in names.USAGE_DETAILS.items() if name in attributes},
    )
    turn = Turn(
        str(get(names.OPERATION, "")),
        str(get(names.PROVIDER, "")),
        str(get(names.RESPONSE_MODEL) or get(names.REQUEST_MODEL, "")),
        start,
        duration,
        usage,
        str(get(names.SOURCE, REPORTED)),
        Cost(round(float(attributes[names.COST]) * PICO)) if names.COST in attributes else None,
        {category: int(attributes[name]) for category, name in names.CATEGORY.items() if name in attributes},
        context_tokens=int(get(names.CONTEXT_SIZE, 0)),
        window=int(get(names.WINDOW, 0)),
        cache_diagnosis=str(get(names.CACHE_DIAGNOSIS, "")),
        response_id=str(get(names.RESPONSE_ID, "")),
        run_id=str(get(names.RUN_ID, "")),
        agent=str(get(names.AGENT_NAME, "")),
        error=str(get(names.ERROR_TYPE, "")),
    )
    try:
        version, *fields = from_json(get(names.RECORD, ""))
    except (ValueError, TypeError):
        return turn  # Absent, or cut short by a limit on attribute length.
    if version != VERSION:
        raise ValueError(f"{names.RECORD} has version {version}; upgrade otel-tokens to read it")
    input_cost, cached_rate, turn.called = fields[:3]
    turn.cost = turn.cost and Cost(turn.cost.total, input_cost, cached_rate)
    if fields[3:]:
        conversation, number, origin, whole, partial, added, dropped, change = fields[3:]
        blocks = [BlockRecord(*block) for block in added]
        turn.delta = Delta(
            conversation, number, origin, whole, partial, blocks, dropped, change and PrefixChange(*change)
        )
    return turn
