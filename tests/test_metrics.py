"""Metrics of calls that come fast wait to be recorded, and a reader still gets them all."""

import gc
import os
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.sdk.metrics import AlwaysOnExemplarFilter, MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

import otel_tokens
from tests.contract.drivers import MESSAGES


def ask(client, times):
    for _ in range(times):
        client.chat.completions.create(model="gpt-4o-mini", messages=MESSAGES)


def counts(captured):
    (duration,) = captured.metric("gen_ai.client.operation.duration")
    return [duration.count, *(point.count for point in captured.metric("gen_ai.client.token.usage"))]


def test_each_collection_has_every_call_so_far(server, captured):
    client, made = server.openai(), 0
    for more in (1, 2, 24, 25, 26):
        ask(client, more)
        made += more
        assert counts(captured) == [made] * 3


def test_collecting_while_threads_call_loses_and_repeats_nothing(server, captured):
    with ThreadPoolExecutor(4) as pool:
        work = [pool.submit(ask, server.openai(), 23) for _ in range(4)]
        while not all(each.done() for each in work):
            captured.metric("otel_tokens.calls")
    assert counts(captured) == [92] * 3
    assert sum(point.value for point in captured.metric("otel_tokens.calls")) == 92


def test_a_waiting_call_is_its_own_exemplar(server, captured):
    server.script(input=10, output=1)
    server.script(input=100_000, output=1)
    ask(server.openai(), 2)
    points = captured.metric("gen_ai.client.token.usage")
    exemplars = {each.value: each.span_id for point in points for each in point.exemplars}
    assert [exemplars[10], exemplars[100_000]] == [span.context.span_id for span in captured.spans]


def test_a_waiting_call_does_not_keep_its_span(server):
    spans, processor, tracers = [], SpanProcessor(), TracerProvider()
    processor.on_start = lambda span, parent_context: spans.append(weakref.ref(span))
    tracers.add_span_processor(processor)
    otel_tokens.instrument(tracer_provider=tracers, meter_provider=MeterProvider([InMemoryMetricReader()]))
    ask(server.openai(), 2)
    gc.collect()
    assert [span() for span in spans] == [None, None]


def test_a_measurement_that_raises_costs_no_other(server, faults):
    class FailsOnce(AlwaysOnExemplarFilter):
        def should_sample(self, value, *_):
            return 1 / (value - 777) > 0

    reader = InMemoryMetricReader()
    meters = MeterProvider([reader], exemplar_filter=FailsOnce())
    otel_tokens.instrument(tracer_provider=TracerProvider(), meter_provider=meters)
    server.script(input=777, output=1)
    ask(server.openai(), 3)
    [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    [tokens] = [metric for metric in scope.metrics if metric.name == "gen_ai.client.token.usage"]
    assert {point.attributes["gen_ai.token.type"]: point.count for point in tokens.data.data_points} == {
        "input": 2,
        "output": 3,
    }
    assert faults.pop()[0] == "recording metrics"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_waiting_calls_to_its_parent(server, captured):
    ask(server.openai(), 3)
    if (child := os.fork()) == 0:
        os._exit(sum(point.value for point in captured.metric("otel_tokens.calls")))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
    assert counts(captured) == [3] * 3
