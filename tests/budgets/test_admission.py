"""What every store must do, through the real SDKs."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest

import otel_tokens
from otel_tokens import BudgetExceeded
from tests.budgets.support import attribute, chat, eventually, holds_nothing, prompt
from tests.support.model_server import Script


@pytest.mark.parametrize(
    ("unit", "limit"), [("tokens", 320), ("input_tokens", 220), ("output_tokens", 100), ("usd", 0.00122), ("calls", 2)]
)
def test_each_limit_refuses_before_the_call(budget, client, server, unit, limit):
    server.respond = lambda body: Script(output=50)
    with budget(**{unit: limit}) as limited:
        chat(client, 93), chat(client, 93)
        before = limited.balance()
        with pytest.raises(BudgetExceeded) as caught:
            chat(client, 93)
    assert (caught.value.unit, caught.value.limit, len(server.received)) == (unit, limit, 2)
    assert limited.balance() == before
    assert limited.used == (300, 200, 100, 0.0012, 2)
    assert holds_nothing(limited)


def test_the_size_of_one_call(budget, client, server):
    with budget(call_input_tokens=100) as limited:
        chat(client, 80), chat(client, 80)
        with pytest.raises(BudgetExceeded, match="100 input tokens in one call") as caught:
            chat(client, 200)
    assert (caught.value.unit, len(server.received), limited.used.calls) == ("call_input_tokens", 2, 2)


def test_a_smaller_closing_call_fits_after_a_refusal(budget, client, server):
    with budget(tokens=500):
        with pytest.raises(BudgetExceeded):
            chat(client, 1000)
        assert chat(client, 10).choices
    assert len(server.received) == 1


def test_a_large_max_tokens_does_not_refuse_or_change_a_lenient_call(budget, client, server):
    with budget(tokens=200, usd=0.001, strict=False):
        chat(client, max_tokens=64_000)
    assert server.received[0].body["max_tokens"] == 64_000


def test_a_paid_reply_is_returned_and_the_crossing_reported(budget, client, server, captured):
    server.script(input=10, output=500)
    with budget(tokens=100, strict=False) as limited:
        assert chat(client).usage.completion_tokens == 500
    (span,) = captured.named("budget.exceeded")
    assert (attribute(span, "used"), attribute(span, "needed")) == (510, 0)
    assert limited.remaining.tokens == 0


def test_a_call_in_flight_holds_the_room(budget, client, server):
    server.script(hold=(release := threading.Event()))
    with budget(tokens=300, wait=0.05) as limited, ThreadPoolExecutor() as pool:
        first = pool.submit(chat, client, 93, max_tokens=150)
        eventually(lambda: server.received)
        assert limited.balance().held.output_tokens == 150
        with pytest.raises(BudgetExceeded, match="calls in flight hold"):
            chat(client, 93)
        release.set()
        first.result()
        chat(client, 93)
    assert len(server.received) == 2


def test_the_likely_output_follows_the_models_replies(client, server):
    server.respond = lambda body: Script(output=40)
    with otel_tokens.budget(tokens=10_000, strict=False) as limited:
        chat(client)
        with chat(client, stream=True, max_tokens=64_000):
            assert limited.balance().held.output_tokens == 40


def test_warn_lets_calls_through_with_the_same_spans(budget, client, server, captured):
    with budget(calls=1, action="warn") as limited:
        for _ in range(3):
            chat(client)
    assert len(server.received) == limited.used.calls == 3
    assert [attribute(span, "action") for span in captured.named("budget.exceeded")] == ["warn", "warn"]


def test_the_warning_comes_once(budget, client, captured):
    with budget(calls=10, warn_at=0.3), budget(calls=5, warn_at=None):
        for _ in range(5):
            chat(client)
    assert [(span.name, attribute(span, "used")) for span in captured.named("budget")] == [("budget.warning", 3)]


def test_missing_usage_is_charged_at_the_estimate(budget, client, server):
    server.script(usage=False, text="one two three four five")
    with budget(tokens=1000) as limited:
        chat(client, 100)
    assert 100 <= limited.used.input_tokens <= 115
    assert 4 <= limited.used.output_tokens <= 8
    assert limited.used.usd > 0


@pytest.mark.parametrize("leave", ["close", "drop"])
def test_an_abandoned_stream_is_charged_at_the_estimate(budget, client, server, leave):
    server.script(stall_after=3)
    with budget(tokens=1000) as limited:
        stream = chat(client, 100, stream=True)
        next(stream)
        if leave == "close":
            stream.close()
        del stream
        gc.collect()
    eventually(lambda: limited.used.calls == 1)
    assert limited.used.input_tokens >= 100
    assert holds_nothing(limited)


@pytest.mark.parametrize("status", [400, 429, 500])
def test_a_call_that_the_provider_refused_is_not_charged(budget, client, server, status):
    server.script(status=status)
    with budget(calls=1) as limited:
        with pytest.raises(openai.APIStatusError):
            chat(client)
        assert not any(limited.used)
        chat(client)


def test_a_reply_that_fails_parsing_is_charged(budget, client, server):
    import pydantic

    class Answer(pydantic.BaseModel):
        value: int

    server.script(input=30, output=9)
    with budget(tokens=1000) as limited, pytest.raises(pydantic.ValidationError):
        client.chat.completions.parse(model="test-model", messages=prompt(), response_format=Answer)
    assert limited.used.tokens == 39


def test_a_request_without_a_model_is_told_to_name_one(server, captured):
    with otel_tokens.budget(usd=100), pytest.raises(BudgetExceeded, match=r"names no model.*Add `model`") as caught:
        httpx.post(f"{server.url}/v1/chat/completions", json={"messages": prompt()})
    assert (caught.value.reason, server.received) == ("unpriced", [])


def test_an_unpriced_model_is_refused_under_a_money_limit_only(budget, client, server):
    with budget(usd=100), pytest.raises(BudgetExceeded, match=r"prices=\{'home-made'.*OTEL_TOKENS_PRICES") as caught:
        chat(client, model="home-made")
    assert (caught.value.reason, server.received) == ("unpriced", [])
    with budget(tokens=100):
        chat(client, model="home-made")


def test_a_refusal_is_not_retried_by_the_sdk(budget, server, captured):
    with budget(calls=0), pytest.raises(BudgetExceeded) as caught:
        chat(server.openai(max_retries=5))
    assert not isinstance(caught.value, openai.OpenAIError)
    assert (len(captured.named("budget.exceeded")), server.received, captured.named("chat")) == (1, [], [])


def test_money_is_exact(budget, client, server):
    """As floats, three times 0.1 is more than 0.3."""
    server.respond = lambda body: Script(input=100_000, output=0)
    with budget(usd=0.3, strict=False) as limited:
        for _ in range(3):
            chat(client)
    assert (limited.used.usd, limited.remaining.usd) == (0.3, 0)


def test_every_enclosing_budget_applies_and_a_refusal_leaves_no_hold(budget, client, server):
    with otel_tokens.budget(tokens=10_000) as top, budget(calls=1) as parent, otel_tokens.run("parent"):
        chat(client)
        with otel_tokens.run("child"), budget(calls=50) as child, pytest.raises(BudgetExceeded) as caught:
            chat(client)
    assert caught.value.name == parent.name
    assert (top.used.calls, parent.used.calls, child.used.calls, len(server.received)) == (1, 1, 0, 1)
    assert all(map(holds_nothing, (top, parent, child)))


def test_a_route_that_cannot_be_counted(budget, client, server):
    server.script(body=b"sound")
    server.script(input=90, output=10)
    with budget(tokens=100) as limited:
        client.audio.speech.create(model="test-voice", voice="alloy", input="Hello")
        assert limited.used == (0, 0, 0, 0, 1)
        chat(client)
        with pytest.raises(BudgetExceeded):
            client.audio.speech.create(model="test-voice", voice="alloy", input="Hello")
    assert limited.used.calls == 2


def test_a_background_bill_replaces_its_estimate_in_the_period_that_it_began(budget, client, server, clock, name):
    response = {"id": "resp_1", "object": "response", "model": "test-model", "output": []}
    server.script(body=response | {"status": "queued"})
    server.script(body=response | {"status": "completed", "usage": {"input_tokens": 5, "output_tokens": 7}})
    with budget(tokens=10_000, per="hour", name=name) as limited:
        client.responses.create(model="test-model", input="hi", background=True, max_output_tokens=200)
        assert limited.used.output_tokens == 200
        clock[0] += 3600
        client.responses.retrieve("resp_1")
        assert not any(limited.used)
    clock[0] -= 3600
    assert (limited.used.tokens, limited.used.calls) == (12, 1)
