"""A long run's analysis waits until its span is read, and gives what it would have given at once."""

import copy
import json
import threading

import pytest
from opentelemetry.sdk.trace import SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import otel_tokens
from otel_tokens.scope import run as runs
from otel_tokens.telemetry import agents
from tests.export.receiver import Receiver, attributes
from tests.report.support import ask, coding_agent


@pytest.fixture
def analysed_on(monkeypatch):
    """Makes any run of over two calls a long one. Lists the threads on which such runs were analysed."""
    threads, analyse = [], runs.analysis_attributes

    def noting(run_id, analysis, totals):
        if totals.calls > 2:
            threads.append(threading.current_thread())
        return analyse(run_id, analysis, totals)

    monkeypatch.setattr(runs, "QUICK_CALLS", 2)
    monkeypatch.setattr(runs, "analysis_attributes", noting)
    return threads


class Encoding(InMemorySpanExporter):
    def export(self, spans):
        self.last = json.loads(spans[-1].to_json())["attributes"]
        return super().export(spans)


def test_the_apps_exporter_does_the_analysis_on_its_own_thread(server, analysed_on):
    class ReadsCosts(SpanProcessor):
        def on_end(self, span):
            costs.append(span.attributes.get("otel_tokens.run.cost_usd"))

    costs, provider, exporter = [], TracerProvider(), Encoding()
    provider.add_span_processor(ReadsCosts())
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=600_000))
    otel_tokens.instrument(tracer_provider=provider)
    run = coding_agent(server)
    assert (costs[-1], analysed_on) == (run.cost, [])
    provider.shutdown()
    assert len(analysed_on) == 1 and analysed_on[0] is not threading.current_thread()
    assert exporter.last["otel_tokens.run.findings"] == len(run.findings) > 0


@pytest.mark.parametrize(
    "read", [dict, copy.deepcopy, lambda late: {key: late.get(key) for key in agents.ANALYSIS_KEYS}]
)
def test_any_way_of_reading_gives_the_analysis(server, captured, analysed_on, read):
    run = coding_agent(server)
    assert not analysed_on
    expected = runs.analysis_attributes(run.id, run.analysis, run.totals)
    assert "otel_tokens.run.finding.1" in expected
    assert expected.items() <= dict(read(captured.spans[-1]._attributes)).items()


def test_a_frameworks_own_span_is_not_held_up(server, captured, analysed_on):
    tracer = captured.tracer_provider.get_tracer("framework")
    with tracer.start_as_current_span("invoke_agent coder", attributes={"gen_ai.operation.name": "invoke_agent"}):
        for _ in range(3):
            ask(server)
    assert not analysed_on
    assert captured.spans[-1].attributes["otel_tokens.run.summary"].startswith("3 calls")


def test_the_providers_limits_hold_for_late_attributes(server, analysed_on):
    provider, exporter = TracerProvider(span_limits=SpanLimits(max_attribute_length=30)), Encoding()
    provider.add_span_processor(BatchSpanProcessor(exporter))
    otel_tokens.instrument(tracer_provider=provider)
    coding_agent(server)
    provider.shutdown()
    assert len(exporter.last["otel_tokens.run.finding.1"]) == 30


@pytest.mark.parametrize("saves", [False, True])
def test_our_exporter_and_the_saved_file_get_the_findings(server, analysed_on, monkeypatch, tmp_path, saves):
    with Receiver("http/protobuf") as receiver:
        for name, value in receiver.variables.items():
            monkeypatch.setenv(name, value)
        otel_tokens.instrument(save=tmp_path / "spans" if saves else None)
        run = coding_agent(server)
        otel_tokens.uninstrument()
    assert attributes(receiver.spans[-1])["otel_tokens.run.findings"] == len(run.findings)
    assert [thread is threading.current_thread() for thread in analysed_on] == [saves]
    assert not saves or "otel_tokens.run.finding.1" in (tmp_path / "spans").read_text()
