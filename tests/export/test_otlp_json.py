"""Our JSON against the one that OpenTelemetry's encoder and protobuf make of the same span."""

import json

from google.protobuf.json_format import MessageToDict
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceState

from otel_tokens.telemetry.export.otlp_json import line

names = st.text(min_size=1)
plain = st.text() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats() | st.binary()
values = plain | st.lists(plain, min_size=1) | st.dictionaries(names, plain, min_size=1)
contexts = st.builds(
    SpanContext,
    st.integers(1, 2**128 - 1),
    st.integers(1, 2**64 - 1),
    st.booleans(),
    trace_state=st.sampled_from([TraceState(), TraceState([("a", "1"), ("b", "2")])]),
)
spans = st.builds(
    ReadableSpan,
    names,
    contexts,
    st.none() | contexts,
    st.builds(Resource, st.dictionaries(names, st.text(), min_size=1), st.sampled_from(["", "https://schema"])),
    st.dictionaries(names, values, min_size=1),
    kind=st.sampled_from(SpanKind),
    status=st.builds(Status, st.sampled_from(StatusCode)) | st.builds(Status, st.just(StatusCode.ERROR), names),
    start_time=st.integers(1, 2**63),
    end_time=st.integers(1, 2**63),
    instrumentation_scope=st.builds(InstrumentationScope, names, names),
)


def only_span(document):
    (span,) = document["resourceSpans"][0]["scopeSpans"][0]["spans"]
    return span


@given(spans)
def test_a_line_is_what_protobuf_would_write(span):
    request = encode_spans([span])
    expected = MessageToDict(request, use_integers_for_enums=True)
    message = request.resource_spans[0].scope_spans[0].spans[0]
    ids = {"traceId": message.trace_id, "spanId": message.span_id, "parentSpanId": message.parent_span_id}
    only_span(expected).update({key: raw.hex() for key, raw in ids.items() if raw})  # OTLP's one departure.
    assert line(span).count(b"\n") == 1
    assert json.loads(line(span)) == expected


def test_a_value_that_otlp_cannot_hold_costs_nothing_else():
    attributes = {"half": "a\ud800", "huge": 2**64, "thing": object(), "kept": 1}
    span = ReadableSpan("job", SpanContext(1, 2, False), attributes=attributes, start_time=1, end_time=2)
    written = [item["value"] for item in only_span(json.loads(line(span)))["attributes"]]
    assert written == [{"stringValue": "a?"}, {}, {}, {"intValue": "1"}]
