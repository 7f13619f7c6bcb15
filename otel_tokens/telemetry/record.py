"""A call's record on its span, and back. `docs/development/formats.md` describes the format of `otel_tokens.record`."""

import json
from collections.abc import Mapping, Sequence
from sys import intern
from typing import Any

import msgspec
from msgspec.structs import replace
from pydantic_core import from_json

from otel_tokens.model import PICO, REPORTED, BlockRecord, CallRecord, ContextDelta, Cost, Echo, PrefixChange, Usage
from otel_tokens.telemetry import names

VERSION = 2  # Fields are named, so adding one needs no new version: readers skip those that they do not know.
_VERSION_1_FIELDS = "input_cost cached_rate called conversation turn origin whole partial added dropped change".split()
_MAX_CALLED = 200
_MOST_PICODOLLARS = 10**12 * PICO
_BLOCKS = list[BlockRecord]
_SAVED_DETAILS = frozenset(name for _, name in names.SAVED_DETAILS)
_encode = msgspec.json.Encoder(enc_hook=str.__str__).encode  # An app may name things with a subclass of str.
_pack = msgspec.msgpack.Encoder(enc_hook=str.__str__).encode


def encodable(text: str) -> str:
    """Without lone surrogates, which UTF-8 cannot hold: one in a span's name fails the export of its whole batch."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()


def encodable_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return them, or a copy without lone surrogates: an exporter would drop such an attribute, and log an error."""
    try:
        _pack(attributes)  # It looks at every string in C, and unlike JSON escapes none.
    except Exception:
        return {encodable(key): _encodable_value(value) for key, value in attributes.items()}
    return attributes


def _encodable_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {_encodable_value(key): _encodable_value(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_encodable_value(each) for each in value]
    return encodable(value) if isinstance(value, str) else value


class _Fields(msgspec.Struct, omit_defaults=True, gc=False):
    """What the analysis needs and no flat attribute holds."""

    input_cost: int | None = None
    cached_rate: int | None = None
    called: Sequence[str] | None = None
    conversation: str = ""
    turn: int = 0
    added: Sequence[BlockRecord] | None = None
    origin: str = ""
    whole: bool = False
    partial: bool = False
    dropped: Sequence[int] | None = None
    change: PrefixChange | None = None
    shared: int = 0
    family: str = ""
    client: str = ""
    echoes: Sequence[Echo] | None = None


def as_json(value: Any) -> bytes:
    try:
        return _encode(value)
    except ValueError:  # A lone surrogate, as in the name or id of a tool call.
        return encodable(
            json.dumps(msgspec.to_builtins(value, enc_hook=str.__str__), ensure_ascii=False, separators=(",", ":"))
        ).encode()


def encode(turn: CallRecord) -> str:
    """Return the value of `otel_tokens.record`. Fields at their default are left out."""
    input_cost, cached_rate = (turn.cost.input, turn.cost.cached_rate) if turn.cost else (None, None)
    called = turn.called[:_MAX_CALLED] or None
    if delta := turn.delta:
        fields = _Fields(
            input_cost=input_cost,
            cached_rate=cached_rate,
            called=called,
            conversation=delta.conversation,
            turn=delta.number,
            added=delta.added,
            origin=delta.origin,
            whole=delta.whole,
            partial=delta.partial,
            dropped=delta.dropped or None,
            change=delta.change,
            shared=delta.shared,
            family=delta.family,
            client=delta.client,
            echoes=delta.echoes,
        )
    else:
        fields = _Fields(input_cost, cached_rate, called)
    return as_json((VERSION, fields)).decode()


def decode(attributes: Mapping[str, Any], start: float, duration: float) -> CallRecord:
    """The turn behind one of our model-call spans. Raises ValueError for a version that we do not know."""
    get = attributes.get
    reported_input, reported_output = get(names.INPUT_TOKENS), get(names.OUTPUT_TOKENS)
    if reported_input is None and names.USAGE_DETAILS["audio_seconds"] in attributes:  # Billed by the second.
        reported_input = 0
    details = () if _SAVED_DETAILS.isdisjoint(attributes) else names.SAVED_DETAILS
    usage = Usage(
        int(get(names.ESTIMATE_INPUT, 0) if reported_input is None else reported_input),
        int(get(names.ESTIMATE_OUTPUT, 0) if reported_output is None else reported_output),
        int(get(names.CACHE_READ_TOKENS, 0)),
        int(get(names.CACHE_WRITE_TOKENS, 0)),
        int(get(names.REASONING_TOKENS, 0)),
        {detail: int(attributes[name]) for detail, name in details if name in attributes},
    )
    turn = CallRecord(
        intern(str(get(names.OPERATION, ""))),
        intern(str(get(names.PROVIDER, ""))),
        intern(str(get(names.RESPONSE_MODEL) or get(names.REQUEST_MODEL, ""))),
        start,
        duration,
        usage,
        intern(str(get(names.SOURCE, REPORTED))),
        _cost(attributes),
        {category: int(attributes[name]) for category, name in names.CATEGORY.items() if name in attributes},
        context_tokens=int(get(names.CONTEXT_SIZE, 0)),
        window=int(get(names.WINDOW, 0)),
        cache_diagnosis=str(get(names.CACHE_DIAGNOSIS, "")),
        response_id=str(get(names.RESPONSE_ID, "")),
        run_id=str(get(names.RUN_ID, "")),
        agent=intern(str(get(names.AGENT_NAME, ""))),
        error=str(get(names.ERROR_TYPE, "")),
        pending=flag(get(names.PENDING, False)),
        conversation_id=str(get(names.CONVERSATION_ID, "")),
    )
    try:
        version, *rest = from_json(get(names.RECORD, ""))
    except (ValueError, TypeError):
        return turn  # Absent, or cut short by a limit on attribute length.
    if version not in (1, VERSION):
        raise ValueError(f"{names.RECORD} has version {version}; upgrade otel-tokens to read it")
    fields = dict(zip(_VERSION_1_FIELDS, rest, strict=False)) if version == 1 else dict(*rest)
    _add_fields(turn, fields)
    if version == 1 and turn.delta:  # It gave near copies one number too. A negative number says so.
        turn.delta = replace(turn.delta, added=[replace(block, content=-block.content) for block in turn.delta.added])
    return turn


def _cost(attributes: Mapping[str, Any]) -> Cost | None:
    if (dollars := attributes.get(names.COST, attributes.get(names.ESTIMATE_COST))) is None:
        return None
    return Cost(round(float(dollars) * PICO), partial=flag(attributes.get(names.COST_PARTIAL, False)))


def _add_fields(turn: CallRecord, fields: dict[str, Any]) -> None:
    """Blocks and prefix changes are arrays, which may gain items at their end."""
    get = fields.get
    turn.called = get("called", ())
    if turn.cost:
        turn.cost = Cost(turn.cost.total, _money(get("input_cost")), _money(get("cached_rate")), turn.cost.partial)
    if "conversation" in fields:
        change = get("change")
        turn.delta = ContextDelta(
            conversation=fields["conversation"],
            number=get("turn", 0),
            origin=get("origin", ""),
            whole=get("whole", False),
            partial=get("partial", False),
            added=_blocks(get("added", ())),
            dropped=get("dropped", ()),
            change=PrefixChange(*change[: len(PrefixChange._fields)]) if change else None,
            shared=_count(fields["shared"]) if "shared" in fields else 0,
            family=str(get("family", "")),
            client=str(get("client", "")),
            echoes=_echoes(fields["echoes"]) if "echoes" in fields else None,
        )


def _blocks(listed: Any) -> list[BlockRecord]:
    try:
        return msgspec.convert(listed, _BLOCKS)
    except msgspec.ValidationError:
        raise ValueError(f"{names.RECORD} is damaged") from None


def _echoes(listed: Any) -> tuple[Echo, ...]:
    return tuple([Echo(*map(_count, echo[: len(Echo._fields)])) for echo in listed])


def _money(value: Any) -> int | None:
    if value is None or (type(value) is int and abs(value) < _MOST_PICODOLLARS):
        return value
    raise ValueError(f"{names.RECORD} is damaged")


def _count(value: Any) -> int:
    if not 0 <= (number := int(value)) < 2**53:
        raise ValueError(f"{names.RECORD} is damaged")
    return number


def flag(value: Any) -> bool:
    """Read a true-or-false attribute. Zipkin, and backends fed through it, turn every value into text."""
    return value.lower() == "true" if isinstance(value, str) else bool(value)


def is_billed_call(attributes: Mapping[str, Any]) -> bool:
    return names.SOURCE in attributes and flag(attributes.get(names.BILLED, True))
