"""Two sampling Collectors behind the balancer do what one does."""

from tests.stack.launch import call_budget, finish, start
from tests.stack.servers import eventually
from tests.stack.test_sampling import PROMPTLY, SAMPLING, names
from tests.stack.test_totals import assert_totals

PROCESSES = 20  # Each goes to either Collector, so one gets none about twice in a million times.


def test_totals_alerts_and_sampling_hold_behind_the_balancer(own_stack, jaeger, server, service):
    stack = own_stack(overlays=SAMPLING, behind=2)
    ordinary = {"RUNS": 15, "FORKS": PROCESSES - 1, "FLUSH": 1}  # Each process reports its running totals 15 times.
    tripping = {"RUNS": 20, "CALLS": 4, **PROMPTLY, **call_budget(3)}
    for process in [start("script", server, stack.collector, service, **kind) for kind in (ordinary, tripping)]:
        finish(process)
    assert len(server.bills) == 15 * PROCESSES + 60
    assert_totals(stack.prometheus, service, server.bills)
    shares = stack.prometheus.query(f'otel_tokens_cost_total{{service_name="{service}"}}')
    assert {series["metric"]["instance"] for series in shares} == {each.metrics for each in stack.behind}
    assert stack.prometheus.total('up{job="collector"}') == 3

    alerts = eventually(lambda: stack.webhook.alerts("BudgetExceeded", service))
    assert len({alert["fingerprint"] for alert in alerts}) == 1
    whole = ["budget.exceeded", *["chat gpt-4o"] * 3, "invoke_agent nightly"]
    assert [names(trace) for trace in jaeger.search(service, operation="budget.exceeded")] == [whole] * 20
    others = [names(trace) for trace in jaeger.search(service) if names(trace) != whole]
    assert 0 < len(others) < 45 and others == [["chat gpt-4o", "invoke_agent nightly"]] * len(others)  # 5% of 300.
