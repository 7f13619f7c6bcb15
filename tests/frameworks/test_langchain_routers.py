"""Wrappers that answer by themselves without usage: some call a paid API that we cannot count, and some do not."""

import asyncio
import json
import threading
from contextlib import suppress
from urllib.request import urlopen

import httpx2
import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from pydantic import create_model

import otel_tokens
from otel_tokens.testing import capture
from tests.frameworks.models import USAGE, WAYS, chat_openai, every_way
from tests.frameworks.support import billed, counts
from tests.frameworks.test_langchain_lookalikes import SocketClient
from tests.support.model_server import ModelServer, Script

ANSWER = " word" * 200


@pytest.fixture
def house():
    """An API of its own kind, which bills each request."""
    with ModelServer() as running:
        running.respond = lambda body: Script(body={"text": ANSWER})
        yield running


def by_urllib(url, body):
    with urlopen(url, json.dumps(body).encode()) as response:
        return json.load(response)["text"]


def by_httpx(url, body):
    return httpx2.post(url, json=body, verify=False).raise_for_status().json()["text"]


def by_requests(url, body):
    return pytest.importorskip("requests").post(url, json=body).json()["text"]


def wrapper(server, answer, **fields):
    """A new class each time. It delegates unless `answer` has a reply to the prompt."""

    class Router(BaseChatModel):
        _llm_type = property(lambda self: "router")

        def _generate(self, messages, stop=None, run_manager=None, **kwargs):
            reply = answer(messages[-1].content) or self.inner.invoke(messages)
            return ChatResult(
                generations=[ChatGeneration(message=AIMessage(reply) if isinstance(reply, str) else reply)]
            )

        def _stream(self, messages, stop=None, run_manager=None, **kwargs):
            yield ChatGenerationChunk(message=AIMessageChunk(self._generate(messages).generations[0].text))

    fields.setdefault("inner", chat_openai(server))
    return create_model("Router", __base__=Router, **dict.fromkeys(fields, (object, ...)))(**fields)


def router(server, house, post=by_urllib, **fields):
    return wrapper(server, lambda prompt: prompt == "house" and post(house.url + "/ask", {"q": prompt}), **fields)


def refusals_in(times, ask, model, prompt="house"):
    reasons = []
    for _ in range(times):
        try:
            ask(model, prompt)
        except otel_tokens.BudgetExceeded as refusal:
            reasons.append(refusal.reason)
    return reasons


new_or_not = pytest.mark.parametrize("has_delegated", [False, True])
invoke = WAYS["invoke"]


@new_or_not
@every_way
def test_the_paid_route_is_bounded_by_calls(server, house, captured, ask, has_delegated):
    model = router(server, house)
    if has_delegated:
        model.invoke("hello")
    with otel_tokens.budget(calls=2):
        assert refusals_in(4, ask, model) == ["limit"] * 2
    assert len(house.received) == 2


@new_or_not
def test_the_paid_route_is_charged_by_estimate(server, house, has_delegated):
    with capture(prices={"Router": {"input": 0, "output": 1000}}):
        model = router(server, house)
        if has_delegated:
            model.invoke("hello")
        with otel_tokens.budget(usd=0.5) as budget:  # Two and a half replies.
            assert len(refusals_in(6, invoke, model)) == 4
    assert len(house.received) == 3 and budget.used.usd == pytest.approx(0.6, rel=0.2)


@new_or_not
@pytest.mark.parametrize("post", [by_urllib, by_httpx, by_requests])
def test_without_a_price_a_dollar_limit_closes_only_the_paid_route(server, house, captured, post, has_delegated):
    model = router(server, house, post)
    with otel_tokens.budget(usd=1):
        if has_delegated:
            model.invoke("hello")
        assert refusals_in(3, invoke, model) == ["unpriced"] * 3
        assert "forty-two" in model.invoke("hello").content
    assert len(house.received) == 1


def by_an_sdk_that_wraps_errors(url, body):
    try:
        return by_urllib(url, body)
    except Exception as error:
        raise ConnectionError from error


@pytest.mark.parametrize("post", [by_urllib, by_an_sdk_that_wraps_errors])
def test_a_spent_budget_refuses_the_first_call_on_the_paid_route(server, house, captured, post):
    model = router(server, house, post)
    with otel_tokens.budget(calls=1):
        model.invoke("hello")
        assert refusals_in(1, invoke, model) == ["limit"]
    assert not house.received


@new_or_not
@pytest.mark.parametrize("limit", [{"usd": 1}, {"tokens": 150}])
@pytest.mark.parametrize("is_async", [False, True])
def test_of_concurrent_first_calls_on_the_paid_route_one_is_sent(
    server, house, captured, is_async, limit, has_delegated
):
    class Concurrent(type(router(server, house))):
        async def _agenerate(self, messages, stop=None, run_manager=None, **kwargs):
            if messages[-1].content != "house":
                return self._generate(messages)
            async with httpx2.AsyncClient(verify=False) as client:
                response = await client.post(house.url + "/ask", json={"q": "house"})
            return ChatResult(generations=[ChatGeneration(message=AIMessage(response.json()["text"]))])

    model, answer, prompts = Concurrent(inner=chat_openai(server)), threading.Event(), ["house"] * 5
    if has_delegated:
        model.invoke("hello")
    house.respond = lambda body: Script(body={"text": ANSWER}, hold=answer)
    threading.Timer(0.1, answer.set).start()
    with otel_tokens.budget(**limit):
        if is_async:
            asyncio.run(model.abatch(prompts, return_exceptions=True))
        else:
            model.batch(prompts, return_exceptions=True)
    assert len(house.received) == 1


def test_a_paid_reply_that_the_wrapper_cannot_parse_is_charged(server, house, captured):
    model = router(server, house)
    model.invoke("hello")
    house.respond = lambda body: Script(body={})
    with otel_tokens.budget(calls=2):
        for _ in range(4):
            with suppress(KeyError, otel_tokens.BudgetExceeded):
                model.invoke("house")
    assert len(house.received) == 2


@pytest.mark.parametrize("hangs", [False, True])
def test_a_paid_route_that_was_down_once_is_still_limited(server, house, captured, hangs):
    timeouts, answer = [httpx2.Timeout(20, read=0.05)] * hangs, threading.Event()

    def try_house(prompt):
        options = {"json": {"q": prompt}, "verify": False, "timeout": timeouts.pop() if timeouts else 20}
        with suppress(httpx2.HTTPError, otel_tokens.BudgetExceeded):
            return httpx2.post(house.url + "/ask", **options).raise_for_status().json()["text"]

    model = wrapper(server, try_house)
    house.script(status=503, hold=answer if hangs else None)
    with otel_tokens.budget(usd=1):
        assert refusals_in(4, invoke, model) == ["unpriced"]
    answer.set()
    assert (len(house.received), len(server.bills)) == (2, 3)


FREE = {
    "a guard": lambda house: lambda prompt: prompt == "rude" and "No.",
    "a cache on a server": lambda house: lambda prompt: prompt == "rude" and by_urllib(house.url + "/get", {"key": 7}),
    "moderation": lambda house: (
        lambda prompt: by_urllib(house.url + "/v1/moderations", {"input": prompt}) and prompt == "rude" and "No."
    ),
}


@pytest.mark.parametrize("answer", FREE.values(), ids=FREE)
def test_a_guard_or_a_cache_costs_nothing_and_works_on_a_spent_budget(server, house, captured, answer):
    model, events = wrapper(server, answer(house)), []
    with otel_tokens.budget(usd=1, calls=1, warn_at=None, on_event=events.append):
        for prompt in ("rude", "rude", "hello", "rude"):
            model.invoke(prompt)
    assert counts(captured) == billed(server) and len(server.bills) == 1
    assert [(event.kind, event.reason) for event in events] == [("warning", "uncounted")]


@pytest.mark.parametrize("options", [{}, {"use_responses_api": True}])
def test_a_cache_that_keeps_the_usage_of_its_replies_costs_nothing(server, captured, options):
    if not options.keys() <= type(chat_openai(server)).model_fields.keys():
        pytest.skip("this release has no Responses")
    kept = {}
    model = wrapper(server, kept.get, inner=chat_openai(server, **options))
    with otel_tokens.budget(usd=1, calls=1):
        kept["hello"] = model.invoke("hello")
        assert model.invoke("hello").usage_metadata
    assert counts(captured) == billed(server) and len(server.bills) == 1


def test_a_service_that_checks_each_prompt_is_not_taken_for_an_unpriced_model(server, house, captured):
    model = wrapper(server, lambda prompt: by_urllib(house.url + "/ask", {"q": prompt}) and prompt == "rude" and "No.")
    events = []
    with otel_tokens.budget(usd=1, on_event=events.append):
        for prompt in ("hello", "rude", "rude", "hello"):
            model.invoke(prompt)
    assert len(server.bills) == 2 and [event.reason for event in events] == ["uncounted"]


@pytest.mark.parametrize("limit", [{"usd": 1}, {"calls": 9}])
def test_a_route_that_shows_no_request_makes_each_budget_warn_once(server, house, captured, limit):
    house.respond = lambda body: Script()
    model = wrapper(server, lambda prompt: prompt == "house" and str(SocketClient(house).ask()))
    for _ in range(2):
        events = []
        with otel_tokens.budget(**limit, on_event=events.append):
            for prompt in ("hello", "house", "house"):
                model.invoke(prompt)
        assert [(event.kind, event.reason) for event in events] == [("warning", "uncounted")]


def test_a_request_after_a_counted_call_makes_the_budget_warn(server, house, captured):
    classifier, events = chat_openai(server), []
    model = wrapper(server, lambda prompt: classifier.invoke(prompt) and by_urllib(house.url + "/ask", {"q": prompt}))
    with otel_tokens.budget(usd=1, on_event=events.append):
        model.invoke("house")
    assert [event.reason for event in events] == ["uncounted"]


def test_a_wrapper_that_only_delegates_causes_no_warning(server, house, captured):
    events = []
    with otel_tokens.budget(usd=1, on_event=events.append):
        assert not refusals_in(2, invoke, router(server, house), "hello")
    assert not events


def test_usage_shows_a_bill_even_from_a_host_that_was_taken_for_a_check(server, house, captured):
    def cascade(prompt):
        text = by_urllib(house.url + "/ask", {"q": prompt})
        return prompt == "house" and AIMessage(text, usage_metadata=USAGE)

    model = wrapper(server, cascade)
    with otel_tokens.budget(usd=1):
        model.invoke("hello")
        assert refusals_in(3, invoke, model) == ["unpriced"] * 3
    assert len(house.received) == 2


def test_with_a_price_of_nothing_a_check_can_answer_the_very_first_call(server, house):
    model = wrapper(server, lambda prompt: by_urllib(house.url + "/ask", {"q": prompt}) and prompt == "rude" and "No.")
    with capture(prices={"Router": {"input": 0, "output": 0}}), otel_tokens.budget(usd=1):
        assert [model.invoke(prompt).content == "No." for prompt in ("rude", "hello", "rude")] == [True, False, True]
