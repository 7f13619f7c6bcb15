"""`carrier()` and `resume()`."""

import contextvars
import json
from decimal import Decimal

import pytest

import otel_tokens
from otel_tokens.testing import capture
from tests.test_scope import sent


@pytest.fixture
def store(tmp_path):
    return f"sqlite://{tmp_path}/secret-place.db"


def elsewhere(function):
    return contextvars.Context().run(function)


def test_a_job_has_the_trace_the_run_the_labels_and_the_budget(ask, captured, store):
    def job():
        with otel_tokens.resume(json.loads(json.dumps(carrier)), store=store), otel_tokens.run("worker"):
            return ask(), ask()

    limit = otel_tokens.budget(calls=2, usd=Decimal("1.5"), key=7, per="month", store=store, on_event=print)
    with otel_tokens.run("request", labels={"tenant": "Zoë\r\n"}, conversation_id="c1") as run, limit:
        ask()
        carrier = otel_tokens.carrier()
    assert elsewhere(job) == (True, False) and limit.used.calls == 2
    assert all(text.isascii() and text.isprintable() and "secret" not in text for text in carrier.values())
    request, worker = captured.named("invoke_agent")
    assert worker.parent.span_id == request.context.span_id
    assert worker.attributes["otel_tokens.run.parent_id"] == run.id
    call = captured.named("chat")[1].attributes
    assert (call["otel_tokens.run.label.tenant"], call["gen_ai.conversation.id"]) == ("Zoë\r\n", "c1")


def test_a_job_that_runs_inside_its_sender_is_charged_once(ask, store):
    with otel_tokens.run() as run, otel_tokens.budget(calls=5, store=store) as limit:  # noqa: SIM117
        with otel_tokens.resume(otel_tokens.carrier(), store=store):
            ask()
    assert limit.used.calls == run.calls == 1


def test_a_stored_budget_is_not_resumed_without_its_store(captured, store):
    with otel_tokens.budget(calls=1, store=store):
        carrier = otel_tokens.carrier()
    with pytest.raises(otel_tokens.ConfigurationError, match="store"):
        otel_tokens.resume(carrier)


def test_the_budget_of_each_run_covers_a_job(server):
    with capture(budget_scope="run", budget_calls=1):
        with otel_tokens.run():
            carrier = otel_tokens.carrier()
        with otel_tokens.resume(carrier):
            assert [sent(server.url), sent(server.url)] == [True, False]


@pytest.mark.parametrize("text", ["{", "[]", '{"v":2}', '{"v":1,"labels":3}', "[" * 100_000, " " * 300_000], ids=len)
def test_a_damaged_carrier_is_refused(captured, text):
    with pytest.raises(otel_tokens.ConfigurationError, match="damaged"):
        otel_tokens.resume({"otel-tokens": text})


@pytest.mark.parametrize("carrier", [None, {"accept": "*/*"}])
def test_a_job_without_a_carrier_just_runs(ask, carrier):
    with otel_tokens.resume(carrier):
        assert ask()
