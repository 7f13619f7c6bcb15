"""The Collector goes away after the agent's second call."""

import signal

from tests.stack.launch import call_budget, finish, fixer_model, start
from tests.stack.servers import Collector, eventually


def start_agent(server, collector, service, stop_signal, **variables):
    def respond(body):
        if len(server.bills) == 2:
            collector.process.send_signal(stop_signal)
        return fixer_model(body)

    server.respond = respond
    often = {"OTEL_BSP_SCHEDULE_DELAY": 1, "OTEL_METRIC_EXPORT_INTERVAL": 10}
    return start("agent", server, collector, service, **often, **call_budget(5), **variables)


def test_the_agent_does_not_wait_for_a_frozen_collector(tmp_path, jaeger, server, service):
    with Collector(tmp_path, jaeger) as collector:
        # An export now hangs for an hour, and so would any call that waited for one.
        agent = start_agent(server, collector, service, signal.SIGSTOP, OTEL_EXPORTER_OTLP_TIMEOUT=3600)
        try:
            eventually(lambda: len(server.bills) == 5)
            assert agent.stdout.readline() == "BudgetExceeded\n"
        finally:
            collector.process.send_signal(signal.SIGCONT)
        finish(agent)
        assert len(server.bills) == 5
        eventually(lambda: jaeger.search(service, operation="budget.exceeded"))


def test_the_budget_holds_when_the_collector_dies(tmp_path, jaeger, server, service):
    with Collector(tmp_path, jaeger) as collector:
        output, _ = finish(start_agent(server, collector, service, signal.SIGKILL))
        assert collector.process.poll() == -signal.SIGKILL
    assert (output, len(server.bills)) == ("BudgetExceeded", 5)
