"""Models that hold a client, but call a server in a way that we cannot count. What it billed is the judge."""

import asyncio
import json
import socket
import threading
from typing import Any

import pytest
from httpx2 import post
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import ConfigurableField, RouterRunnable

import otel_tokens
from otel_tokens.testing import capture
from tests.frameworks.models import WAYS, chat_openai, every_way
from tests.frameworks.support import billed, counts
from tests.support.model_server import Script


class SocketClient:
    def __init__(self, server):
        self.address = server.server_address

    def ask(self):
        body = json.dumps({"model": "house", "messages": [{"role": "user", "content": "hi"}]})
        head = f"POST /v1/chat/completions HTTP/1.1\r\nconnection: close\r\ncontent-length: {len(body)}\r\n\r\n"
        with socket.create_connection(self.address) as connection, connection.makefile() as answer:
            connection.sendall((head + body).encode())
            usage = json.loads(answer.read().partition("\n\n")[2])["usage"]
        sent, written = usage["prompt_tokens"], usage["completion_tokens"]
        return {"input_tokens": sent, "output_tokens": written, "total_tokens": sent + written}


def house_model(server, **fields):
    """A new class each time. It hands a prompt to `inner` if it has one, unless the prompt is "local"."""

    class House(BaseChatModel):
        _llm_type = property(lambda self: "house")
        client: Any
        inner: Any = None
        model_id: str = "house-1"
        answers_as: dict = {}  # noqa: RUF012

        def _generate(self, messages, stop=None, run_manager=None, **kwargs):
            if self.inner and messages[-1].content != "local":
                return ChatResult(generations=[ChatGeneration(message=self.inner.invoke(messages))])
            message = AIMessage("Done.", usage_metadata=self.client.ask(), response_metadata=self.answers_as)
            return ChatResult(generations=[ChatGeneration(message=message)])

        def _stream(self, messages, stop=None, run_manager=None, **kwargs):
            message = self._generate(messages).generations[0].message
            yield ChatGenerationChunk(message=AIMessageChunk(message.content, usage_metadata=message.usage_metadata))

    return House(client=SocketClient(server), **fields)


@every_way
def test_without_a_price_its_first_call_raises_and_is_its_last(server, captured, ask):
    model = house_model(server)
    with otel_tokens.budget(usd=1):
        for _ in range(2):
            with pytest.raises(otel_tokens.BudgetExceeded, match="house-1") as refusal:
                ask(model, "hello")
            assert refusal.value.reason == "unpriced"
    assert counts(captured) == billed(server) and len(server.bills) == 1


def all_at_once(model, way):
    prompts, options = ["hello"] * 6, {"return_exceptions": True}
    return model.batch(prompts, **options) if way == "batch" else asyncio.run(model.abatch(prompts, **options))


@pytest.mark.parametrize("way", ["batch", "abatch"])
@pytest.mark.parametrize("limit", [{"usd": 1}, {"tokens": 1000}])
def test_of_concurrent_first_calls_only_one_is_sent(server, captured, way, limit):
    answer = threading.Event()
    server.respond = lambda body: Script(output=5000, hold=answer)
    threading.Timer(0.1, answer.set).start()
    with otel_tokens.budget(**limit):
        outcomes = all_at_once(house_model(server), way)
    assert len(server.bills) == 1
    assert all(isinstance(each, otel_tokens.BudgetExceeded) for each in outcomes)
    assert [each.reply.generations[0].text for each in outcomes if each.reply] == ["Done."]


def test_a_first_reply_that_fits_is_returned_and_the_next_needs_room_for_the_longest(server, captured):
    with otel_tokens.budget(tokens=1000):
        outcomes = all_at_once(house_model(server), "batch")
    assert sum(isinstance(each, AIMessage) for each in outcomes) == len(server.bills) == 1


@pytest.mark.parametrize("way", ["batch", "abatch"])
def test_with_a_price_and_room_every_call_runs(server, way):
    with capture(prices={"house-1": {"input": 1, "output": 2}}), otel_tokens.budget(usd=10) as budget:
        outcomes = all_at_once(house_model(server), way)
    assert [each.content for each in outcomes] == ["Done."] * 6
    assert budget.used.usd == pytest.approx(sum(bill.input + 2 * bill.output for bill in server.bills) / 1e6)


def test_a_reply_that_names_a_priced_model_is_charged_at_that_price(server, captured):
    model = house_model(server, answers_as={"model_name": "gpt-4o"})
    with otel_tokens.budget(usd=1) as budget:
        model.invoke("one")
        model.invoke("two")
    assert budget.used.usd == pytest.approx(sum(2.5 * bill.input + 10 * bill.output for bill in server.bills) / 1e6)


def test_a_budget_that_only_warns_lets_it_run(server, captured):
    events = []
    with otel_tokens.budget(usd=1, action="warn", on_event=events.append):
        house_model(server).invoke("hello")
    assert [event.reason for event in events] == ["unpriced"]


@pytest.mark.parametrize("way", ["stream", "astream"])
def test_its_stream_is_ended_at_the_limit(server, captured, way):
    class Endless(type(house_model(server))):
        def _stream(self, messages, stop=None, run_manager=None, **kwargs):
            while True:
                written.append(" word")
                yield ChatGenerationChunk(message=AIMessageChunk(written[-1]))

    written = []
    with otel_tokens.budget(tokens=1000), pytest.raises(otel_tokens.BudgetExceeded) as refusal:
        WAYS[way](Endless(client=SocketClient(server)), "hello")
    assert refusal.value.reason == "cut_short" and 400 < len(written) < 1000


def test_an_app_that_leaves_each_stream_early_gets_one(server, captured):
    model = house_model(server)
    with otel_tokens.budget(usd=1):
        next(stream := model.stream("hello"))
        stream.close()
        with pytest.raises(otel_tokens.BudgetExceeded):
            next(model.stream("hello"))
    assert len(server.bills) == 1


@pytest.mark.parametrize("limit", [{"calls": 3}, {"usd": 1}])
def test_a_router_is_limited_on_the_route_that_we_cannot_count(server, captured, limit):
    router = house_model(server, inner=chat_openai(server))
    with otel_tokens.budget(**limit):
        router.invoke("hello")
        outcomes = [router.batch(["local"], return_exceptions=True)[0] for _ in range(5)]
    assert len(server.bills) == limit.get("calls", 2)
    assert isinstance(outcomes[-1], otel_tokens.BudgetExceeded)


AROUND = {
    "plain": lambda model: model,
    "bound": lambda model: model.bind(stop=["x"]),
    "configurable": lambda model: model.configurable_fields(model_id=ConfigurableField("model")),
    "fallbacks": lambda model: model.with_fallbacks([model]),
    "routed": lambda model: (lambda prompt: {"key": "a", "input": prompt}) | RouterRunnable({"a": model}),
    "nested": lambda model: type(model)(client=None, inner=model, model_id="outer"),
}


@pytest.mark.parametrize("way", ["batch", "abatch"])
@pytest.mark.parametrize("around", AROUND.values(), ids=AROUND)
def test_the_first_calls_of_a_real_wrapper_overlap_and_none_is_refused(server, captured, around, way):
    together = threading.Barrier(2, timeout=10)
    server.respond = lambda body: Script(text=f"Number {together.wait()}.")
    with otel_tokens.budget(usd=5, wait=0):
        outcomes = all_at_once(around(house_model(server, inner=chat_openai(server))), way)
    assert all(isinstance(each, AIMessage) for each in outcomes)
    assert sorted(counts(captured)) == sorted(billed(server))


def guarded(server):
    class Guarded(BaseChatModel):
        _llm_type = property(lambda self: "guarded")
        routes: dict[str, Any]

        def _generate(self, messages, stop=None, run_manager=None, **kwargs):
            is_rude = messages[-1].content == "rude"
            message = AIMessage("No.") if is_rude else self.routes["main"].invoke(messages)
            return ChatResult(generations=[ChatGeneration(message=message)])

        def _stream(self, messages, stop=None, run_manager=None, **kwargs):
            yield ChatGenerationChunk(message=AIMessageChunk("One moment."))
            yield from (ChatGenerationChunk(message=chunk) for chunk in self.routes["main"].stream(messages))

    return Guarded(routes={"main": chat_openai(server)})


def test_a_wrapper_whose_first_answer_is_its_own_is_not_refused(server, captured):
    model = guarded(server)
    with otel_tokens.budget(usd=1):
        assert model.invoke("rude").content == "No."
        model.invoke("hello")
    assert counts(captured) == billed(server) and len(server.bills) == 1


def test_a_wrappers_first_streams_can_take_turns_before_either_has_delegated(server, captured):
    model = guarded(server)
    with otel_tokens.budget(usd=1):
        list(zip(model.stream("one"), model.stream("two"), strict=True))
    assert sorted(counts(captured)) == sorted(billed(server)) and len(server.bills) == 2


def test_a_wrapper_with_an_alias_is_known_by_the_package_of_what_it_calls(server, captured):
    class Aliased(BaseChatModel):
        _llm_type = property(lambda self: "aliased")
        model_id: str = "smart"

        def _generate(self, messages, stop=None, run_manager=None, **kwargs):
            post(url, json={"model": "gpt-4o", "messages": [{"role": "user", "content": "hi"}]})
            return ChatResult(generations=[ChatGeneration(message=AIMessage("Done."))])

    url = f"{server.url}/v1/chat/completions"
    with otel_tokens.budget(usd=1):
        Aliased().invoke("hello")
    assert counts(captured) == billed(server) and len(server.bills) == 1
