"""A span as one line of OTLP JSON. OpenTelemetry's encoder and protobuf's JSON would cost more than the call."""

import base64
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan

from otel_tokens.telemetry.record import as_json

_KNOWS_IF_REMOTE, _IS_REMOTE = 0x100, 0x200  # A span's flags, which describe its parent.
_TAIL = b"]}]}]}\n"
_head: tuple[object, object, bytes] = (None, None, b"")  # For the resource and scope of the latest span.


def line(span: ReadableSpan) -> bytes:
    """Without events and links, of which our spans have none."""
    global _head
    resource, scope, head = _head
    if span.resource is not resource or span.instrumentation_scope is not scope:
        head = _up_to_span(span)
        _head = span.resource, span.instrumentation_scope, head
    context, parent, status = span.context, span.parent, span.status
    fields: dict[str, Any] = {
        "traceId": f"{context.trace_id:032x}",
        "spanId": f"{context.span_id:016x}",
        "name": span.name,
        "kind": span.kind.value + 1,  # OTLP keeps 0 for an unspecified one.
        "startTimeUnixNano": str(span.start_time),
        "endTimeUnixNano": str(span.end_time),
        "attributes": _pairs(span.attributes or {}),
        "status": {} if status.is_unset else {"code": status.status_code.value},
        "flags": _KNOWS_IF_REMOTE | _IS_REMOTE if parent and parent.is_remote else _KNOWS_IF_REMOTE,
    }
    if parent:
        fields["parentSpanId"] = f"{parent.span_id:016x}"
    if context.trace_state:
        fields["traceState"] = context.trace_state.to_header()
    if status.description:
        fields["status"]["message"] = status.description
    return b"".join((head, as_json(fields), _TAIL))


def _up_to_span(span: ReadableSpan) -> bytes:
    scope = span.instrumentation_scope
    group: dict[str, Any] = {"schemaUrl": scope.schema_url} if scope and scope.schema_url else {}
    group |= {"scope": {"name": scope.name, "version": scope.version or ""} if scope else {}, "spans": []}
    schema = {"schemaUrl": span.resource.schema_url} if span.resource.schema_url else {}
    resource = {**schema, "resource": {"attributes": _pairs(span.resource.attributes)}, "scopeSpans": [group]}
    return (as_json({"resourceSpans": [resource]}) + b"\n").removesuffix(_TAIL)


def _pairs(attributes: Mapping[Any, Any]) -> list[dict[str, Any]]:
    return [{"key": str(key), "value": _value(value)} for key, value in attributes.items()]


def _value(value: Any) -> dict[str, Any]:
    if isinstance(value, str):
        return {"stringValue": value}
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int):
        return {"intValue": f"{value:d}"} if -(2**63) <= value < 2**63 else {}
    if isinstance(value, float):
        return {"doubleValue": float(value) if math.isfinite(value) else json.dumps(value)}
    if isinstance(value, bytes):
        return {"bytesValue": base64.b64encode(value).decode()}
    if isinstance(value, Sequence):
        return {"arrayValue": {"values": [_value(item) for item in value]}}
    if isinstance(value, Mapping):
        return {"kvlistValue": {"values": _pairs(value)}}
    return {}
