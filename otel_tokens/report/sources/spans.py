"""Spans out of OTLP JSON and out of Jaeger's JSON."""

from collections.abc import Iterator
from typing import Any, NamedTuple

_NO_VALUE: dict[str, Any] = {}


class Span(NamedTuple):
    key: int  # Trace id and span id; 0 if it has none.
    parent: int
    name: str
    scope: str  # The instrumentation that made it.
    start: float
    duration: float
    failed: bool
    attributes: dict[str, Any]


def recognises(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and isinstance(value[0], dict) and recognises(value[0])
    return isinstance(value, dict) and _read_from(value) is not None


def read(value: Any) -> Iterator[Span]:
    for each in value if isinstance(value, list) else [value]:
        spans = _read_from(each) if isinstance(each, dict) else None
        if spans is None:
            raise ValueError("neither OTLP JSON nor Jaeger's JSON, unlike what comes before it")
        yield from spans


def _read_from(value: dict[str, Any]) -> Iterator[Span] | None:
    if "resourceSpans" in value:
        return _otlp(value["resourceSpans"] or ())
    if "resourceMetrics" in value or "resourceLogs" in value:
        return iter(())  # A Collector can write every signal to one file.
    if isinstance(result := value.get("result"), dict) and "resourceSpans" in result:
        return _otlp(result["resourceSpans"])  # Jaeger's /api/v3.
    if "traceID" in value and "spans" in value:
        return _jaeger([value])
    traces = value.get("data")
    if isinstance(traces, list) and all(isinstance(trace, dict) and "spans" in trace for trace in traces):
        return _jaeger(traces)
    return None


def _key(trace_id: str, span_id: str | None) -> int:
    """A number takes half the memory of the text, and is the same where Jaeger leaves out leading zeros."""
    if not span_id:
        return 0
    digits = trace_id + span_id.zfill(16)
    try:
        return int(digits, 16)
    except ValueError:  # Protobuf's own JSON has them in base64.
        return int.from_bytes(digits.encode("utf-8", "replace"))


def _otlp(resources: Any) -> Iterator[Span]:
    for resource in resources:
        for group in resource.get("scopeSpans") or ():
            scope = str((group.get("scope") or {}).get("name", ""))
            for span in group.get("spans") or ():
                trace_id, start = span.get("traceId", ""), int(span.get("startTimeUnixNano", 0))
                yield Span(
                    _key(trace_id, span.get("spanId")),
                    _key(trace_id, span.get("parentSpanId")),
                    str(span.get("name", "")),
                    scope,
                    start / 1e9,
                    max(0, int(span.get("endTimeUnixNano", 0)) - start) / 1e9,
                    (span.get("status") or {}).get("code") in (2, "STATUS_CODE_ERROR"),
                    # Each value is wrapped in its type's name. We read no arrays or maps, so those stay as they are.
                    {
                        item["key"]: value
                        for item in span.get("attributes") or ()
                        for value in item.get("value", _NO_VALUE).values()
                    },
                )


def _jaeger(traces: Any) -> Iterator[Span]:
    for trace in traces:
        for span in trace["spans"] or ():
            trace_id = span.get("traceID", "")
            parents = [link["spanID"] for link in span.get("references") or () if link.get("refType") == "CHILD_OF"]
            tags = {tag["key"]: tag.get("value") for tag in span.get("tags") or ()}
            yield Span(
                _key(trace_id, span.get("spanID")),
                _key(trace_id, parents[0] if parents else span.get("parentSpanID")),
                str(span.get("operationName", "")),
                str(tags.get("otel.scope.name") or tags.get("otel.library.name", "")),
                int(span.get("startTime", 0)) / 1e6,
                int(span.get("duration", 0)) / 1e6,
                tags.get("error") in (True, "true"),
                tags,
            )
