"""From a short script, through the Collector, Prometheus and Alertmanager, to a webhook."""

from tests.stack.launch import call_budget, run
from tests.stack.servers import eventually
from tests.support.model_server import Script


def summary(stack, name, service):
    return eventually(lambda: stack.webhook.alerts(name, service))[0]["annotations"]["summary"]


def test_the_first_trip_ever_fires_from_its_span_alone_and_resolves(own_stack, server, service):
    stack = own_stack(rule_edits={"< 300": "< 25"})  # As shipped, it resolves after five minutes.
    run("script", server, stack.collector, service, CALLS=3, OTEL_METRICS_EXPORTER="none", **call_budget(2))
    assert summary(stack, "BudgetExceeded", service) == f"{service}, agent nightly: budget per-task is out of calls"
    eventually(lambda: stack.webhook.alerts("BudgetExceeded", service, "resolved"))


def test_a_trip_fires_when_the_app_samples_its_span_out(stack, jaeger, server, service):
    run("script", server, stack.collector, service, CALLS=3, OTEL_TRACES_SAMPLER="always_off", **call_budget(2))
    assert summary(stack, "BudgetExceeded", service) == f"{service}, agent nightly: budget per-task is out of calls"
    assert jaeger.search(service) == []


def test_a_budget_that_is_nearly_spent_only_warns(stack, server, service):
    run("script", server, stack.collector, service, CALLS=9, **call_budget(10))
    assert summary(stack, "BudgetNearlySpent", service).endswith(
        "agent nightly: budget per-task is nearly out of calls"
    )
    assert not stack.prometheus.query(f'ALERTS{{alertname="BudgetExceeded", service_name="{service}"}}')


def test_one_costly_script_fires_the_alerts_on_our_metrics(stack, server, service):
    for _ in range(35):
        server.script(input=121_600, output=0)
    server.respond = lambda body: Script(usage=False)
    run("script", server, stack.collector, service, CALLS=50)
    assert "agent nightly: spent $10.6" in summary(stack, "SpendRateHigh", service)
    assert summary(stack, "ContextWindowNearlyFull", service).endswith("the context window of gpt-4o is 95% full")
    assert summary(stack, "UsageUnreported", service).endswith("30% of the calls to gpt-4o report no final usage")
