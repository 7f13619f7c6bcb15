"""A call whose span nobody takes is still counted, and gathers no evidence for advice."""

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.trace import NonRecordingSpan, SpanContext, TraceFlags, use_span

import otel_tokens
from otel_tokens.conversations.lines import LineIndex
from tests.report.support import ask, coding_agent


def test_metrics_and_runs_need_no_span(server, monkeypatch):
    reader = InMemoryMetricReader()
    otel_tokens.instrument(tracer_provider=TracerProvider(ALWAYS_OFF), meter_provider=MeterProvider([reader]))
    with monkeypatch.context() as patch:
        patch.delattr(LineIndex, "trace")
        ask(server)
    [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    points = {metric.name: metric.data.data_points for metric in scope.metrics}
    assert sum(point.value for point in points["otel_tokens.context.tokens"]) == server.bills[0].input
    assert [point.count for point in points["gen_ai.client.operation.duration"]] == [1]
    assert coding_agent(server).findings


def test_a_buckets_exemplar_is_its_last_sampled_call(server):
    reader = InMemoryMetricReader()
    otel_tokens.instrument(tracer_provider=TracerProvider(), meter_provider=MeterProvider([reader]))
    for tokens, flags in ((101, TraceFlags.SAMPLED), (102, TraceFlags.SAMPLED), (103, TraceFlags.DEFAULT)):
        server.script(input=tokens, output=1)
        with use_span(NonRecordingSpan(SpanContext(tokens, 1, True, TraceFlags(flags)))):
            server.openai().chat.completions.create(model="gpt-4o", messages=[])
    [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    [usage] = [metric for metric in scope.metrics if metric.name == "gen_ai.client.token.usage"]
    exemplars = [(each.value, each.trace_id) for point in usage.data.data_points for each in point.exemplars]
    assert sorted(exemplars) == [(1, 102), (102, 102)]
