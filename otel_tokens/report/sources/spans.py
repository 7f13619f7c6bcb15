"""Spans out of OTLP JSON and out of Jaeger's JSON."""

import base64
import json
import re
from collections.abc import Container, Iterator, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct


class Span(Struct, gc=False):
    key: int  # A hash of its trace id and span id; 0 if it has none.
    parent: int
    name: str
    scope: str  # The instrumentation that made it.
    start: float
    duration: float
    failed: bool
    attributes: dict[str, Any]
    service: str
    trace_id: str


# OTLP, as far as we read it. The parser skips all other fields without building them.
class _Value(Struct, rename="camel", gc=False, frozen=True):
    string_value: Any = None
    int_value: Any = None
    double_value: Any = None
    bool_value: Any = ""  # An array, a map or an empty value reads as empty text.


class _Attribute(Struct, gc=False):
    key: str
    value: _Value = _Value()


class _Scope(Struct, gc=False):
    name: str = ""


class _Status(Struct, gc=False):
    code: Any = None


class _Span(Struct, rename="camel", gc=False):
    trace_id: str = ""
    span_id: str | None = None
    parent_span_id: str | None = None
    name: str | None = None
    start_time_unix_nano: Any = 0
    end_time_unix_nano: Any = 0
    status: _Status | None = None
    attributes: list[_Attribute] | None = None


class _ScopeSpans(Struct, gc=False):
    scope: _Scope | None = None
    spans: list[_Span] | None = None


_Resource = TypeVar("_Resource")  # Each line repeats its resource, so the parser leaves that as text.


class _ResourceSpans(Struct, Generic[_Resource], rename="camel", gc=False):
    resource: _Resource = None  # type: ignore[assignment]
    scope_spans: list[_ScopeSpans] | None = None


class _Export(Struct, Generic[_Resource], rename="camel", gc=False):
    resource_spans: list[_ResourceSpans[_Resource]] | None


_is_base64 = re.compile(r"[A-Za-z0-9+/]{11}=|[A-Za-z0-9+/]{22}==").fullmatch
OTLP_OPENING = b'{"resourceSpans"'
parse_otlp = msgspec.json.Decoder(_Export[msgspec.Raw]).decode  # `read` takes its result, and any plain JSON value.


def recognises(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and isinstance(value[0], dict) and recognises(value[0])
    return isinstance(value, _Export) or (isinstance(value, dict) and _read_from(value) is not None)


def read(value: Any) -> Iterator[Span]:
    return _otlp(value) if isinstance(value, _Export) else _read_plain(value)


def keys_in(export: _Export[Any]) -> Iterator[str]:
    return (item.key for group in _groups(export) for span in group.spans or () for item in span.attributes or ())


def only(export: _Export[Any], span_ids: Container[str | None]) -> _Export[Any]:
    """Take all other spans out of it."""
    for group in _groups(export):
        group.spans = [span for span in group.spans or () if span.span_id in span_ids]
    return export


def _groups(export: _Export[Any]) -> Iterator[_ScopeSpans]:
    return (group for resource in export.resource_spans or () for group in resource.scope_spans or ())


def _read_plain(value: Any) -> Iterator[Span]:
    for each in value if isinstance(value, list) else [value]:
        spans = _read_from(each) if isinstance(each, dict) else None
        if spans is None:
            raise ValueError("neither OTLP JSON nor Jaeger's JSON, unlike what comes before it")
        yield from spans


def _read_from(value: dict[str, Any]) -> Iterator[Span] | None:
    if "resourceSpans" in value:
        return _plain_otlp(value)
    if "resourceMetrics" in value or "resourceLogs" in value:
        return iter(())  # A Collector can write every signal to one file.
    if isinstance(result := value.get("result"), dict) and "resourceSpans" in result:
        return _plain_otlp(result)  # Jaeger's /api/v3.
    if "traceID" in value and "spans" in value:
        return _jaeger([value])
    traces = value.get("data")
    if isinstance(traces, list) and all(isinstance(trace, dict) and "spans" in trace for trace in traces):
        return _jaeger(traces)
    return None


def _number(identity: str) -> int:
    """Read an id. Jaeger leaves out leading zeros, and protobuf's own JSON has ids in base64."""
    try:
        return int(identity or "0", 16)
    except ValueError:
        return int.from_bytes(base64.b64decode(identity) if _is_base64(identity) else ascii(identity).encode())


def _key(trace: int, span_id: str | None) -> int:
    return hash((trace, _number(span_id))) if span_id else 0  # Numbers hash alike in every process.


def keys_of(trace_ids: Sequence[str], span_ids: Sequence[str]) -> list[int]:
    """As `_key`, for many spans."""
    try:
        return list(map(hash, zip(map(int, trace_ids, repeat(16)), map(int, span_ids, repeat(16)), strict=True)))
    except ValueError:
        return list(map(_key, map(_number, trace_ids), span_ids))


def _plain_otlp(value: dict[str, Any]) -> Iterator[Span]:
    try:
        export = msgspec.convert(value, _Export[Any])
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
    yield from _otlp(export)


def _otlp(export: _Export[Any]) -> Iterator[Span]:
    for resource in export.resource_spans or ():
        described = resource.resource
        service = service_in_text(bytes(described)) if type(described) is msgspec.Raw else _service_in(described)
        for group in resource.scope_spans or ():
            scope = group.scope.name if group.scope else ""
            for span in group.spans or ():
                trace, start = _number(span.trace_id), int(span.start_time_unix_nano)
                attributes = {}
                for item in span.attributes or ():
                    typed = item.value
                    if (value := typed.string_value) is None and (value := typed.int_value) is None:
                        value = typed.bool_value if typed.double_value is None else typed.double_value
                    attributes[item.key] = value
                yield Span(
                    _key(trace, span.span_id),
                    _key(trace, span.parent_span_id),
                    span.name or "",
                    scope,
                    start / 1e9,
                    max(0, int(span.end_time_unix_nano) - start) / 1e9,
                    span.status is not None and span.status.code in (2, "STATUS_CODE_ERROR"),
                    attributes,
                    service,
                    span.trace_id if len(span.trace_id) == 32 else _as_hex(trace),
                )


def _service_in(resource: Any) -> str:
    attributes = (resource or {}).get("attributes") or ()
    return next((str(each["value"].get("stringValue", "")) for each in attributes if each["key"] == "service.name"), "")


@lru_cache(maxsize=256)
def service_in_text(resource: bytes) -> str:
    return _service_in(json.loads(resource))


def _seconds(span: dict[str, Any], field: str) -> float:
    try:
        return int(span.get(field, 0)) / 1e6
    except (ValueError, TypeError, OverflowError):
        raise ValueError(f"{field} must be a number of microseconds, not {str(span[field])[:40]!r}") from None


def _as_hex(trace: int) -> str:
    return f"{trace:032x}"[-32:] if trace else ""


def _jaeger(traces: Any) -> Iterator[Span]:
    for trace in traces:
        processes = trace.get("processes") or {}
        for span in trace["spans"] or ():
            trace_id = _number(span.get("traceID", ""))
            parents = [link["spanID"] for link in span.get("references") or () if link.get("refType") == "CHILD_OF"]
            tags = {str(tag["key"]): tag.get("value") for tag in span.get("tags") or ()}
            process = span.get("process") or processes.get(span.get("processID")) or {}
            yield Span(
                key=_key(trace_id, span.get("spanID")),
                parent=_key(trace_id, parents[0] if parents else span.get("parentSpanID")),
                name=str(span.get("operationName", "")),
                scope=str(tags.get("otel.scope.name") or tags.get("otel.library.name", "")),
                start=_seconds(span, "startTime"),
                duration=_seconds(span, "duration"),
                failed=tags.get("error") in (True, "true"),
                attributes=tags,
                service=str(process.get("serviceName", "")),
                trace_id=_as_hex(trace_id),
            )
