import time

from tests.stack.launch import call_budget, run
from tests.stack.servers import CONFIG, eventually
from tests.stack.test_totals import assert_totals
from tests.support.model_server import Script

SAMPLING = [CONFIG / "sampling.yaml"]
PROMPTLY = {"OTEL_BSP_SCHEDULE_DELAY": 10}  # A trace then arrives in pieces, with its budget span among the last.


def names(trace):
    return sorted(span["name"] for span in trace if span["name"] != "budget.warning")


def test_every_trace_with_a_budget_span_is_kept_whole_and_totals_stay_right(own_stack, jaeger, server, service):
    stack = own_stack(overlays=SAMPLING)
    run("script", server, stack.collector, service, RUNS=400, **PROMPTLY)
    run("script", server, stack.collector, service, RUNS=20, CALLS=4, **PROMPTLY, **call_budget(3))
    assert_totals(stack.prometheus, service, server.bills)
    eventually(lambda: stack.webhook.alerts("BudgetExceeded", service))

    whole = ["budget.exceeded", *["chat gpt-4o"] * 3, "invoke_agent nightly"]
    assert [names(trace) for trace in jaeger.search(service, operation="budget.exceeded")] == [whole] * 20
    assert 0 < len(jaeger.search(service)) - 20 < 60  # 5% of 400; by chance outside this once in 10^8 times.


def test_a_trace_that_outlasts_the_wait_keeps_its_budget_span(own_stack, jaeger, server, service):
    stack = own_stack(overlays=SAMPLING, SAMPLE_WAIT="1s", SAMPLE_PERCENT="0")
    server.script()
    server.respond = lambda body: time.sleep(5) or Script()
    run("script", server, stack.collector, service, CALLS=3, **PROMPTLY, **call_budget(2))
    (trace,) = eventually(lambda: jaeger.search(service, operation="budget.exceeded"))
    assert names(trace).count("budget.exceeded") == 1
