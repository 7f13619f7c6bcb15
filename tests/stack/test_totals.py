"""What Prometheus holds equals what the model server billed, however the processes come and go."""

import pytest

from tests.stack.launch import finish, run, start
from tests.stack.servers import eventually
from tests.support.model_server import Script

USD_PER_TOKEN = 2.5e-6, 10e-6  # gpt-4o, in and out.


def assert_totals(prometheus, service, bills):
    tokens_in, tokens_out = sum(bill.input for bill in bills), sum(bill.output for bill in bills)
    expected = {
        "otel_tokens_calls_total{%s}": len(bills),
        'otel_tokens_tokens_total{%s, otel_tokens_token_type="input"}': tokens_in,
        "otel_tokens_context_tokens_total{%s}": tokens_in,
        'gen_ai_client_token_usage_sum{%s, gen_ai_token_type="output"}': tokens_out,
        "otel_tokens:calls:15m{%s}": len(bills),
        "otel_tokens:cost_usd:1h{%s}": tokens_in * USD_PER_TOKEN[0] + tokens_out * USD_PER_TOKEN[1],
    }

    def matches():
        held = {query: prometheus.total(query % f'service_name="{service}"') for query in expected}
        assert held == pytest.approx(expected)
        return True

    eventually(matches, 60)


def test_short_and_long_processes_of_either_temporality_add_up_to_one_series(stack, server, service):
    kinds = [
        {},
        {"protocol": "grpc", "CALLS": 3},
        {"RUNS": 20, "FLUSH": 1},
        {"RUNS": 20, "FLUSH": 1, "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": "delta"},
        *[{"RUNS": 20, "FLUSH": 1, "OTEL_RESOURCE_ATTRIBUTES": "service.instance.id=one-pod"}] * 2,
    ]
    for process in [start("script", server, stack.collector, service, **kind) for kind in kinds]:
        finish(process)
    assert len(server.bills) == 84
    assert_totals(stack.prometheus, service, server.bills)
    assert len(stack.prometheus.query(f'otel_tokens_cost_total{{service_name="{service}"}}')) == 1


def test_forked_workers_do_not_count_their_parents_calls_again(stack, server, service):
    run("script", server, stack.collector, service, RUNS=3, FORKS=2, FLUSH=1)
    assert len(server.bills) == 9
    assert_totals(stack.prometheus, service, server.bills)


def test_spend_survives_a_restart_of_the_collector(own_stack, server, service):
    stack = own_stack()
    server.respond = lambda body: Script(input=100_000, output=0)
    spent = f'otel_tokens:cost_usd:1h{{service_name="{service}"}}'
    run("script", server, stack.collector, service)
    eventually(lambda: stack.prometheus.total(spent) == pytest.approx(0.25))
    stack.collector.stop()
    stack.collector.start()
    run("script", server, stack.collector, service)
    eventually(lambda: stack.prometheus.total(spent) == pytest.approx(0.5))
