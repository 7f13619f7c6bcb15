"""What a call holds is the most that it can cost, and what was probably billed is charged."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest

import otel_tokens
from otel_tokens import BudgetExceeded
from otel_tokens.budgets import waiting
from otel_tokens.testing import capture
from tests.budgets.support import PRICES, chat, eventually, holds_nothing, prompt
from tests.support.gemini import GeminiServer, gemini_client
from tests.support.model_server import Script


def response(input_tokens=10, **more):
    usage = {"input_tokens": input_tokens, "output_tokens": 5}
    return {"id": "resp_1", "object": "response", "model": "gpt-5", "status": "completed", "usage": usage} | more


@pytest.mark.parametrize(
    ("options", "cap"),
    [
        ({"model": "gpt-5"}, 10_000),
        ({"model": "gpt-5", "n": 4}, 2_500),
        ({"model": "gpt-5", "service_tier": "priority"}, 5_000),
        ({"model": "gpt-audio", "modalities": ["text", "audio"]}, 1_562),
    ],
)
def test_the_cap_follows_the_price_that_the_request_asks_for(client, server, options, cap):
    with otel_tokens.budget(usd=0.1):
        chat(client, **options)
    assert server.received[0].body["max_completion_tokens"] == pytest.approx(cap, rel=0.01)


def test_a_model_and_its_fallback_divide_the_room(server, captured):
    body = {"model": "claude-sonnet-4-5", "max_tokens": 100, "messages": prompt()}
    with otel_tokens.budget(output_tokens=1000):
        fallbacks = [{"model": "claude-haiku-4-5", "max_tokens": 8000}]
        server.anthropic().messages.create(**body, extra_body={"fallbacks": fallbacks})
    sent = server.received[0].body
    assert (sent["max_tokens"], sent["fallbacks"][0]["max_tokens"]) == (100, 500)


def test_a_request_that_only_fills_the_cache_is_left_alone(server, captured):
    with otel_tokens.budget(tokens=100):
        server.anthropic().messages.create(model="claude-sonnet-4-5", max_tokens=0, messages=prompt())
    assert server.received[0].body["max_tokens"] == 0


def test_zero_is_no_promise_in_the_chat_format(client, server):
    with otel_tokens.budget(output_tokens=100):
        chat(client, max_tokens=0)
    assert server.received[0].body["max_tokens"] == 100


def test_a_request_that_takes_no_cap_needs_room_for_its_worst_case(client, server):
    server.respond = lambda body: Script(body={"data": [], "usage": {"input_tokens": 5, "output_tokens": 300}})
    with otel_tokens.budget(usd=0.1):
        with pytest.raises(BudgetExceeded, match="cannot be capped"):
            client.images.generate(model="gpt-image-1", prompt="a cat", n=4)
        client.images.generate(model="gpt-image-1", prompt="a cat", quality="low")
    assert len(server.received) == 1


def test_a_free_model_runs_on_an_overdrawn_dollar_budget(budget, server):
    server.script(input=10**6)
    with capture(prices=PRICES | {"local": {"input": 0, "output": 0}}), budget(usd=0.5), server.openai() as client:
        chat(client)
        with pytest.raises(BudgetExceeded):
            chat(client)
        chat(client, model="local")
    assert server.received[1].body.keys() == {"model", "messages"}


def test_a_call_with_hosted_tools_goes_alone_until_a_bill_shows_what_they_add(client, server):
    def search():
        return client.responses.create(model="gpt-5", input="hi", tools=[{"type": "web_search"}], max_output_tokens=99)

    release, searched = threading.Event(), response(30_000, output=[{"type": "web_search_call", "status": "completed"}])
    server.respond = lambda body: Script(body=searched, hold=release)
    with otel_tokens.budget(tokens=200_000) as limited, ThreadPoolExecutor(20) as pool:
        calls = [pool.submit(search) for _ in range(20)]
        eventually(lambda: server.received and sum(map(len, list(waiting.lines.values()))) == 19)
        release.set()
    assert sum(call.exception() is None for call in calls) == 7  # The last one passes the limit.
    assert holds_nothing(limited)


def test_a_dollar_budget_stops_calls_whose_bill_it_cannot_price(client, server):
    def look_around():
        return client.responses.create(model="gpt-5", input="hi", tools=[{"type": "street_view"}])

    server.respond = lambda body: Script(body=response(tool_usage={"street_view": {"num_requests": 3}}))
    with otel_tokens.budget(usd=100):
        look_around()
        with pytest.raises(BudgetExceeded, match="whose price is unknown") as caught:
            look_around()
        server.script(body=response())
        client.responses.create(model="gpt-5", input="hi")
    with otel_tokens.budget(tokens=10**7), otel_tokens.budget(usd=100, strict=False):
        look_around()
    assert (caught.value.reason, len(server.received)) == ("unpriced", 3)


def test_tokens_in_a_new_usage_field_are_charged_as_output(client, server):
    usage = {"prompt_tokens": 10, "completion_tokens": 0, "dream_tokens": 1000}
    server.respond = lambda body: Script(body={"choices": [], "usage": usage})
    with otel_tokens.budget(usd=100) as limited:
        chat(client), chat(client)
    assert limited.used.usd == 2 * 0.01001


@pytest.fixture
def never():
    yield (event := threading.Event())
    event.set()


def test_each_attempt_that_timed_out_is_charged_and_marked_as_estimated(budget, client, server, captured, never):
    server.script(output=300), server.script(output=300, hold=never), server.script(output=300)
    with budget(tokens=10_000, calls=2) as limited:
        chat(client)
        assert chat(server.openai(max_retries=1, timeout=0.5)).choices
    assert [(call.source, call.usage.output_tokens) for call in captured.calls] == [
        ("reported", 300),
        ("estimated", 300),
        ("reported", 300),
    ]
    assert (limited.used.output_tokens, limited.used.calls, holds_nothing(limited)) == (900, 2, True)
    caps = [each.body["max_tokens"] for each in server.received]
    assert caps[2] < caps[1] - 300


@pytest.mark.parametrize(("sdk", "sends_headers"), [("openai", False), ("anthropic", False), ("openai", True)])
def test_a_retry_that_no_longer_fits_is_refused(server, captured, never, sdk, sends_headers, monkeypatch):
    for library in (openai, anthropic):
        monkeypatch.setattr(library._base_client, "INITIAL_RETRY_DELAY", 0.001)
    client = getattr(server, sdk)(max_retries=4, timeout=0.3)
    create = client.messages.create if sdk == "anthropic" else client.chat.completions.create
    server.respond = lambda body: Script(body=[], stall_after=0) if sends_headers else Script(hold=never)
    with otel_tokens.budget(output_tokens=1000) as limited, pytest.raises(BudgetExceeded):
        create(model="test-model", messages=prompt(), max_tokens=500)
    eventually(lambda: len(server.received) == 2)
    assert (limited.used.output_tokens, holds_nothing(limited)) == (1000, True)


def test_a_call_that_is_cancelled_is_charged_only_if_it_was_in_flight(server, captured, never):
    async def scenario():
        client = server.async_openai()
        await chat(client)
        calls = [asyncio.create_task(chat(client, stream=True)) for _ in range(2)]
        while len(server.received) < 2 or not waiting.lines:
            await asyncio.sleep(0.005)
        for call in reversed(calls):
            call.cancel()
            await asyncio.wait([call])

    server.script(output=300), server.script(hold=never)
    with otel_tokens.budget(tokens=10_000) as limited:
        asyncio.run(scenario())
    assert (limited.used.output_tokens, limited.used.calls, holds_nothing(limited)) == (600, 2, True)


def test_gemini_is_capped_at_the_price_of_the_tier_that_its_sdk_spells_as_an_enum(captured):
    types = pytest.importorskip("google.genai.types")
    if "service_tier" not in types.GenerateContentConfig.model_fields:
        pytest.skip("this release has no service tiers")
    with GeminiServer() as server:
        client = gemini_client(server.url)
        for config in ({}, {"service_tier": "priority"}):
            with otel_tokens.budget(usd=0.09):
                client.models.generate_content(model="gemini-2.5-pro", contents="Hi", config=config)
    usual, priority = (each.body["generationConfig"]["maxOutputTokens"] for each in server.received)
    assert usual / priority == pytest.approx(1.8, rel=0.01)
