import asyncio
import threading

import pytest
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.trace import StatusCode

import otel_tokens
from otel_tokens import BudgetExceeded, engine
from otel_tokens.telemetry import budgets as signals
from otel_tokens.testing import capture
from tests.budgets.support import chat, eventually
from tests.support import logs


def trips(captured):
    labels = ("otel_tokens.budget.name", "otel_tokens.budget.unit", "otel_tokens.budget.event", "gen_ai.agent.name")
    points = captured.metric("otel_tokens.budget.trips")
    assert all(set(point.attributes) <= set(labels) for point in points)
    return {tuple(map(point.attributes.get, labels)): point.value for point in points}


def gauge(captured, metric):
    return {tuple(point.attributes.values()): point.value for point in captured.metric(f"otel_tokens.budget.{metric}")}


def test_the_spans(client, captured, name):
    with otel_tokens.run("fixer") as run, otel_tokens.budget(calls=1, name=name, key="acme", per="day"):
        chat(client)
        with pytest.raises(BudgetExceeded):
            chat(client)
    warning, exceeded = captured.named("budget")
    assert (warning.name, warning.status.status_code) == ("budget.warning", StatusCode.UNSET)
    assert (exceeded.name, exceeded.status.status_code) == ("budget.exceeded", StatusCode.ERROR)
    assert exceeded.parent.span_id == run.span.get_span_context().span_id
    own = {"name": name, "unit": "calls", "limit": 1, "used": 1, "needed": 1, "action": "block", "reason": "limit"}
    assert dict(exceeded.attributes) == {
        **{f"otel_tokens.budget.{key}": value for key, value in (own | {"key": "acme", "per": "day"}).items()},
        "otel_tokens.run.id": run.id,
        "gen_ai.agent.name": "fixer",
        "error.type": "BudgetExceeded",
    }
    assert [event.kind for _, event in run.budget_events] == ["warning", "exceeded"]


def test_the_log_event(server):
    provider, exporter = logs.in_memory()
    with capture(logger_provider=provider) as captured, otel_tokens.budget(calls=0):
        with pytest.raises(BudgetExceeded) as caught:
            chat(server.openai())
        (record,) = (each.log_record for each in exporter.get_finished_logs())
    assert (record.event_name, record.body) == ("otel_tokens.budget.exceeded", str(caught.value))
    assert record.span_id == captured.spans[0].context.span_id


def test_a_callback_may_read_the_budget_or_fail(budget, client, caplog):
    seen = []

    def on_event(event):
        seen.append((event.kind, event.unit, limited.used.calls))
        raise KeyError

    with budget(calls=1, on_event=on_event) as limited:
        chat(client)
        with pytest.raises(BudgetExceeded):
            chat(client)
    assert seen == [("warning", "calls", 1), ("exceeded", "calls", 1)]
    assert "on_event" in caplog.text


def test_async_calls_report_on_their_own_loop(budget, server, captured):
    seen = []

    async def scenario():
        client = server.async_openai()
        with budget(calls=1, on_event=lambda event: seen.append(threading.current_thread())):
            await chat(client)
        assert seen == [threading.current_thread()]
        with budget(calls=1, on_event=seen.append):
            async for _ in await chat(client, stream=True):
                pass

    asyncio.run(scenario())
    eventually(lambda: len(captured.named("budget.warning")) == len(seen) == 2)


def test_metrics_start_at_zero_and_ignore_sampling(client, server, captured, name):
    engine.active.emitter.tracer.sampler = ALWAYS_OFF
    server.script(input=100, output=10)
    with otel_tokens.run("fixer"), otel_tokens.budget(usd=0.001, name=name, key="acme"):
        chat(client)
        assert trips(captured) == {(name, "usd", "warning", "fixer"): 0, (name, "usd", "exceeded", "fixer"): 0}
        with pytest.raises(BudgetExceeded):
            chat(client, 5000)
    assert trips(captured) == {(name, "usd", "warning", "fixer"): 0, (name, "usd", "exceeded", "fixer"): 1}
    assert (gauge(captured, "used"), gauge(captured, "limit")) == ({(name, "usd"): 0.0002}, {(name, "usd"): 0.001})
    assert captured.spans == []


def test_a_budget_from_settings_is_exported_before_any_call():
    with capture(budget_calls=5) as captured:
        assert trips(captured) == {("process", "calls", "warning", None): 0, ("process", "calls", "exceeded", None): 0}


def test_the_gauges_show_the_fullest_tenant(client, captured, name):
    for key, limit in [("a", 10), ("b", 4), ("c", 100)]:
        with otel_tokens.budget(calls=limit, name=name, key=key):
            chat(client)
    assert (gauge(captured, "used"), gauge(captured, "limit")) == ({(name, "calls"): 1}, {(name, "calls"): 4})


def test_series_are_bounded(client, captured, monkeypatch):
    monkeypatch.setattr(signals, "MAX_SERIES", 5)
    for number in range(12):
        with otel_tokens.budget(calls=0, name=f"task-{number}"), pytest.raises(BudgetExceeded):
            chat(client)
    counted = trips(captured)
    assert (len(counted), sum(counted.values()), counted["other", "calls", "exceeded", None]) == (6, 12, 7)
