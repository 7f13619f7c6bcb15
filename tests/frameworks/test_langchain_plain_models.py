"""Models in the style of langchain-community, which return only text, and the wrappers and tracers around them."""

import asyncio
from contextlib import suppress

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import LLM, BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult, GenerationChunk

import otel_tokens
from tests.frameworks.models import WAYS, chat_openai
from tests.frameworks.test_langchain_routers import by_urllib, refusals_in, wrapper
from tests.support.model_server import ModelServer, Script


@pytest.fixture
def house():
    """It writes 60 words or as many as it may, and reports neither usage nor why it stopped."""
    with ModelServer() as running:
        running.respond = lambda body: Script(body={"text": " word" * min(60, body.get("most") or 60)})
        yield running


def plain_llm(house, **fields):
    class Plain(LLM):
        _llm_type = property(lambda self: "plain")
        max_tokens: int | None = None

        def _call(self, prompt, stop=None, run_manager=None, **kwargs):
            return prompt + by_urllib(house.url + "/ask", {"q": prompt, "most": self.max_tokens})

        def _stream(self, prompt, stop=None, run_manager=None, **kwargs):
            yield GenerationChunk(text=self._call(prompt))

    return Plain(**fields)


@pytest.mark.parametrize("batch", [LLM.batch, lambda *given: asyncio.run(LLM.abatch(*given))], ids=["sync", "async"])
def test_each_prompt_of_a_batch_is_a_call(house, captured, batch):
    model = plain_llm(house)
    with otel_tokens.budget(calls=3):
        assert [reply.split()[0] for reply in batch(model, ["one", "two"])] == ["one", "two"]
        with pytest.raises(otel_tokens.BudgetExceeded):
            batch(model, ["three", "four"])
    assert len(house.received) == 3


@pytest.mark.parametrize("way", ["invoke", "ainvoke", "stream"])
@pytest.mark.parametrize(
    ("limit", "own_limit", "expected"), [(30, None, ["cut_short"]), (100, None, []), (100, 30, [])]
)
def test_a_reply_that_fills_the_budgets_cap_was_cut_short(house, captured, way, limit, own_limit, expected):
    with otel_tokens.budget(output_tokens=limit):
        assert refusals_in(1, WAYS[way], plain_llm(house, max_tokens=own_limit)) == expected
    [span] = [span for span in captured.spans if "gen_ai.request.model" in span.attributes]
    assert list(span.attributes["gen_ai.response.finish_reasons"]) == ["length" if expected else "stop"]


def test_an_unpriced_model_that_cannot_parse_its_replies_is_billed_once(house, captured):
    model = plain_llm(house)
    house.respond = lambda body: Script(body={})
    with otel_tokens.budget(usd=1):
        for _ in range(3):
            with suppress(KeyError, otel_tokens.BudgetExceeded):
                model.invoke("house")
    assert len(house.received) == 1


@pytest.mark.parametrize("way", ["invoke", "ainvoke", "stream"])
def test_a_tracer_inside_a_wrapper_is_neither_refused_nor_warned_of(server, house, captured, way):
    class Tracer(BaseCallbackHandler):
        def on_chat_model_start(self, serialized, messages, **kwargs):
            by_urllib(house.url + "/runs", {"inputs": messages[0][-1].content})

    model, events = wrapper(server, lambda prompt: None, inner=chat_openai(server, callbacks=[Tracer()])), []
    with otel_tokens.budget(calls=1, warn_at=None, on_event=events.append):
        assert refusals_in(2, WAYS[way], model, "hello") == ["limit"]
    assert len(house.received) == 2 and [event.kind for event in events] == ["exceeded"]


def test_a_wrapper_that_makes_its_model_for_each_call_needs_no_room_for_the_longest_reply(server, captured):
    from langchain_openai import ChatOpenAI

    client = chat_openai(server).client
    options = {"model": "gpt-4o", "api_key": "test", "client": client, "root_client": client._client}

    class Maker(BaseChatModel):
        _llm_type = property(lambda self: "maker")

        def _generate(self, messages, stop=None, run_manager=None, **kwargs):
            return ChatResult(generations=[ChatGeneration(message=ChatOpenAI(**options).invoke(messages))])

    with otel_tokens.budget(tokens=300):
        assert "forty-two" in Maker().invoke("hello").content


def test_a_wrapper_that_calls_its_models_private_method_is_capped(house, captured):
    class Chat(BaseChatModel):
        _llm_type = property(lambda self: "chat")
        llm: LLM

        def _generate(self, messages, stop=None, run_manager=None, **kwargs):
            [[generation]] = self.llm._generate([messages[-1].content]).generations
            return ChatResult(generations=[ChatGeneration(message=AIMessage(generation.text))])

    with otel_tokens.budget(output_tokens=30) as budget:
        assert refusals_in(1, WAYS["invoke"], Chat(llm=plain_llm(house))) == ["cut_short"]
    assert budget.used.calls == 1
