"""A call whose span nobody takes is still counted, and gathers no evidence for advice."""

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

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
