"""LangChain models with no SDK of ours beneath, and models that wrap other models."""

import asyncio
import gc
import weakref
from functools import cache
from typing import Any

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import BaseLLM, FakeListChatModel, FakeStreamingListLLM, SimpleChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult, Generation, LLMResult

import otel_tokens
from otel_tokens.formats import langchain_messages
from tests.frameworks.models import USAGE, WAYS, ChatLocal, ChatLocalAsync, chat_openai, every_way
from tests.frameworks.support import billed, counts, drain, errors, tree

either_kind = pytest.mark.parametrize("kind", [ChatLocal, ChatLocalAsync])


@every_way
@either_kind
def test_it_is_counted_once_from_langchains_usage(captured, kind, ask):
    with otel_tokens.run("job") as run, otel_tokens.budget(tokens=1000) as budget:
        ask(kind(), "hello")
    assert counts(captured) == [(120, 30)]
    assert run.usage.total_tokens == budget.used.tokens == 150
    assert sum(run.categories.values()) == 120
    assert not run.estimated
    assert tree(captured) == ["invoke_agent job", "invoke_agent job > chat local-1"]


@every_way
@either_kind
def test_it_is_refused_before_it_runs(captured, kind, ask):
    model = kind()
    with otel_tokens.budget(tokens=10), pytest.raises(otel_tokens.BudgetExceeded):
        ask(model, "hello " * 100)
    assert not model.seen


def test_a_dollar_budget_refuses_it_without_a_price_and_charges_it_with_one(captured):
    unpriced = ChatLocal(model="never-seen")
    with otel_tokens.budget(usd=1), pytest.raises(otel_tokens.BudgetExceeded, match="price"):
        unpriced.invoke("hello")
    assert not unpriced.seen
    with otel_tokens.budget(usd=1) as budget:
        ChatLocal(model="gpt-4o").invoke("hello")
    assert budget.used.usd == pytest.approx(120 * 2.5e-6 + 30 * 10e-6)


@every_way
@either_kind
@pytest.mark.parametrize("options", [{}, {"max_tokens": 5000}])
def test_a_strict_budget_caps_its_reply(captured, kind, ask, options):
    model = kind(usage={"input_tokens": 9, "output_tokens": 4000, "total_tokens": 0})
    with otel_tokens.budget(tokens=1000, strict=True) as budget, pytest.raises(otel_tokens.BudgetExceeded):
        ask(model.bind(**options) if options else model, "hello")
    assert 100 < budget.used.output_tokens < 1000
    assert len(captured.calls) == 1
    assert model.max_tokens is None


def test_a_model_that_takes_no_cap_needs_room_for_its_longest_reply(captured):
    model = FakeListChatModel(responses=["fine"])
    with otel_tokens.budget(tokens=1000), pytest.raises(otel_tokens.BudgetExceeded, match="cannot be capped"):
        model.invoke("hello")
    with otel_tokens.budget(tokens=1000, strict=False), otel_tokens.budget(tokens=1_000_000):
        assert model.invoke("hello").content == "fine"


@every_way
def test_without_usage_it_is_estimated(captured, ask):
    ask(FakeListChatModel(responses=["a few words of an answer"]), "hello there " * 50)
    (span,) = captured.spans
    assert span.attributes["otel_tokens.usage.source"] == "estimated"
    assert not any(name.startswith("gen_ai.usage.") for name in span.attributes)
    assert 80 < span.attributes["otel_tokens.estimate.input_tokens"] < 200
    assert 3 < span.attributes["otel_tokens.estimate.output_tokens"] < 12


@pytest.mark.parametrize("way", ["invoke", "stream"])
def test_cache_writes_are_read_by_lifetime(captured, way):
    details = {"cache_read": 900, "cache_creation": 0, "ephemeral_5m_input_tokens": 30, "ephemeral_1h_input_tokens": 60}
    usage = {"input_tokens": 1000, "output_tokens": 30, "total_tokens": 1030, "input_token_details": details}
    WAYS[way](ChatLocal(model="claude-sonnet-4-5", usage=usage | {"output_token_details": {"reasoning": 9}}), "hello")
    read = captured.usage
    assert (read.input_tokens, read.cache_read_tokens, read.cache_write_tokens) == (1000, 900, 90)
    assert read.reasoning_tokens == 9
    assert captured.cost == pytest.approx((10 * 3 + 900 * 0.3 + 30 * 3.75 + 60 * 6 + 30 * 15) / 1e6)


def test_its_context_falls_into_categories(captured):
    def read_file(path: str) -> str:
        """Read a file."""

    messages = [
        SystemMessage("Be brief. " * 20),
        HumanMessage(
            [{"type": "text", "text": "What is this?"}, {"type": "image", "base64": "AAAA", "mime_type": "image/png"}]
        ),
        AIMessage("Looking.", tool_calls=[{"id": "1", "name": "read_file", "args": {"path": "a.py"}}]),
        ToolMessage("print(1)\n" * 50, tool_call_id="1"),
    ]
    ChatLocal(usage=USAGE | {"input_tokens": 1100}).bind(tools=[read_file]).invoke(messages)
    found = captured.categories
    assert {"system", "user", "media", "assistant", "tool_calls", "file_reads", "tool_definitions"} <= found.keys()
    assert sum(found.values()) == 1100


@either_kind
@pytest.mark.parametrize("leave", ["close", "drop", "aclose"])
def test_a_stream_left_early_is_settled_once(captured, kind, leave):
    async def read_one():
        stream = kind().astream("hello")
        await anext(stream)
        await stream.aclose()

    with otel_tokens.budget(calls=2) as budget:
        if leave == "aclose":
            asyncio.run(read_one())
        else:
            stream = kind().stream("hello")
            next(stream)
            stream.close() if leave == "close" else None
            del stream
        gc.collect()
        (span,) = captured.spans
        assert span.attributes["gen_ai.response.finish_reasons"] == ("interrupted",)
        assert span.attributes["otel_tokens.estimate.output_tokens"] > 0
        kind().invoke("there is room for one more")
    assert budget.used.calls == 2


@pytest.mark.parametrize(("way", "calls"), [("invoke", 0), ("stream", 1), ("astream", 1)])
def test_a_failure_is_charged_only_if_the_reply_had_begun(captured, way, calls):
    with otel_tokens.budget(calls=5) as budget, pytest.raises(ConnectionError):
        WAYS[way](ChatLocal(fail_after=1), "hello")
    assert errors(captured) == {"chat local-1": "ConnectionError"}
    assert budget.used.calls == calls


def test_a_cancelled_call_is_settled(captured):
    class Stuck(ChatLocal):
        async def _agenerate(self, *args, **kwargs):
            started.set()
            await asyncio.Event().wait()

    async def cancel():
        task = asyncio.create_task(Stuck().ainvoke("hello"))
        await started.wait()
        task.cancel()
        await asyncio.wait([task])

    started = asyncio.Event()
    with otel_tokens.budget(calls=2) as budget:
        asyncio.run(cancel())
        ChatLocal().invoke("there is room for one more")
    assert budget.used.calls == 2


@pytest.mark.skipif(not hasattr(ChatLocal, "_iter_v2_events"), reason="this release has no v3 events")
def test_a_models_own_v3_events_are_read(captured):
    class Native(ChatLocal):
        def _stream_chat_model_events(self, messages, **kwargs):
            yield {"event": "message-start", "role": "ai", "id": "reply-1"}
            yield {"event": "content-block-delta", "index": 0, "delta": {"type": "text-delta", "text": "hi"}}
            yield {"event": "content-block-finish", "index": 0, "content": {"type": "text", "text": "hi"}}
            yield {"event": "message-finish", "usage": USAGE, "finish_reason": "stop"}

    WAYS["v3"](Native(), "hello")
    assert counts(captured) == [(120, 30)]


class Completer(BaseLLM):
    _llm_type = property(lambda self: "completer")

    def _generate(self, prompts, stop=None, run_manager=None):
        usage = {"prompt_tokens": 7 * len(prompts), "completion_tokens": 2 * len(prompts)}
        return LLMResult(generations=[[Generation(text="done")] for _ in prompts], llm_output={"token_usage": usage})


def test_a_legacy_llm_is_counted_and_refused(captured):
    model = Completer(cache=InMemoryCache())
    with otel_tokens.budget(calls=2):
        assert model.batch(["a", "b"]) == ["done", "done"]
        asyncio.run(model.ainvoke("c"))
        model.invoke("a")
        with pytest.raises(otel_tokens.BudgetExceeded):
            model.invoke("d")
    assert counts(captured) == [(14, 4), (7, 2)]
    assert captured.calls[0].operation == "text_completion"


@pytest.mark.parametrize("way", ["stream", "astream"])
def test_a_legacy_llm_that_streams_through_invoke_is_counted_once(captured, way):
    assert "".join(WAYS[way](FakeStreamingListLLM(responses=["done"]), "hello")) == "done"
    assert len(captured.calls) == 1


def wrapper_of(reach, call=None, **fields):
    """A new class each time, so that nothing has been learnt about it."""

    class Wrapper(SimpleChatModel):
        _llm_type = property(lambda self: "wrapper")
        inner: Any = None

        def _call(self, messages, stop=None, run_manager=None, **kwargs):
            return reach(self, messages)

    Wrapper._call = call or Wrapper._call
    return Wrapper(**fields)


def ask_sdk(client):
    return client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "hi"}]).id


@cache
def shared_client(url):
    return openai.OpenAI(base_url=url + "/v1", api_key="test")


def ask_by_module(model, messages, stop=None, run_manager=None, **kwargs):
    return ask_sdk(openai.OpenAI(base_url=model.inner + "/v1", api_key="test"))


def in_closure(server):
    client = server.openai()
    return wrapper_of(lambda self, messages: ask_sdk(client))


WRAPPERS = {
    "holds a model": lambda server: wrapper_of(lambda s, m: s.inner.invoke(m).content, inner=chat_openai(server)),
    "holds a chain": lambda server: wrapper_of(
        lambda s, m: s.inner[0].invoke(m), inner=[chat_openai(server).bind(seed=1) | str]
    ),
    "holds a client": lambda server: wrapper_of(lambda s, m: ask_sdk(s.inner), inner=server.openai()),
    "uses a module": lambda server: wrapper_of(None, inner=server.url, call=ask_by_module),
    "closes over a client": in_closure,
    "makes a client": lambda server: wrapper_of(lambda s, m: ask_sdk(shared_client(s.inner)), inner=server.url),
}


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
@pytest.mark.parametrize("make", WRAPPERS.values(), ids=WRAPPERS)
def test_a_wrapper_is_not_counted_twice_or_refused_for_its_price(server, captured, make, way):
    model = make(server)
    with otel_tokens.budget(usd=1, calls=2):
        WAYS[way](model, "hello")
        WAYS[way](model, "hello")
        with pytest.raises(otel_tokens.BudgetExceeded):
            WAYS[way](model, "hello")
    assert counts(captured) == billed(server)
    assert [span.name for span in captured.named("chat")] == ["chat gpt-4o"] * 2


def test_a_wrappers_cap_is_not_taken_for_the_apps_own_limit(server, captured):
    class Relay(ChatLocal):
        def _generate(self, messages, stop=None, run_manager=None, **kwargs):
            question = [{"role": "user", "content": "hi"}]
            server.openai().chat.completions.create(model="gpt-4o", messages=question, max_tokens=self.max_tokens)
            return ChatResult(generations=[ChatGeneration(message=AIMessage("Done."))])

    server.script(output=4000)
    with otel_tokens.budget(tokens=1000, strict=True), pytest.raises(otel_tokens.BudgetExceeded) as refusal:
        Relay().invoke("hi")
    assert refusal.value.reason == "cut_short"
    assert counts(captured) == billed(server) and server.bills[0].output < 1000


def test_a_wrapper_that_passes_on_a_cached_reply_costs_nothing(captured):
    class Relay(ChatLocal):
        def _generate(self, messages, stop=None, run_manager=None, **kwargs):
            return ChatResult(generations=[ChatGeneration(message=inner.invoke(messages))])

    inner = ChatLocal(cache=InMemoryCache())
    Relay().invoke("hello")
    Relay().invoke("hello")
    assert counts(captured) == [(120, 30)]


def test_a_wrapper_that_streams_is_counted_once(server, captured):
    class Relay(ChatLocal):
        def _stream(self, messages, stop=None, run_manager=None, **kwargs):
            yield from inner._stream(messages)

    inner = chat_openai(server)
    with otel_tokens.budget(usd=1):
        drain(Relay().stream("hello"))
    assert counts(captured) == billed(server)


def test_a_model_that_only_looks_like_a_wrapper_is_charged_and_then_admitted(server, captured):
    class Named(ChatLocal):
        spare: Any = None

    model = Named(usage=None, spare=chat_openai(server))
    with otel_tokens.budget(calls=1):
        model.invoke("hello")
        with pytest.raises(otel_tokens.BudgetExceeded):
            model.invoke("hello")


def test_a_model_with_a_price_is_admitted_even_if_it_looks_like_a_wrapper(server, captured):
    class Priced(ChatLocal):
        spare: Any = None

    model = Priced(model="gpt-4o", spare=chat_openai(server))
    with otel_tokens.budget(tokens=10), pytest.raises(otel_tokens.BudgetExceeded):
        model.invoke("hello " * 100)
    assert not model.seen


def test_a_model_that_embeds_its_prompt_keeps_its_own_bill(server, captured):
    class Routed(ChatLocal):
        def _generate(self, messages, stop=None, run_manager=None, **kwargs):
            server.openai().embeddings.create(model="text-embedding-3-small", input="hello")
            return super()._generate(messages)

    Routed().invoke("hello")
    assert counts(captured) == [*billed(server), (120, 30)]


def test_a_class_made_for_one_request_is_freed(captured):
    model = wrapper_of(lambda self, messages: "done")
    model.invoke("hello")
    kind = weakref.ref(type(model))
    del model
    gc.collect()
    assert kind() is None


WORDS = st.sampled_from(
    "role content type tool_calls args name id text image source tools messages usage metadata input_tokens"
    " input_token_details cache_read toolSpec inputSchema reasoning ai tool calls index event delta".split()
)
JSON = st.recursive(
    st.none() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=5),
    max_leaves=12,
)


@given(st.dictionaries(WORDS, JSON, max_size=6))
def test_no_malformed_message_or_usage_raises(value):
    langchain_messages.read_request(value)
    parts = langchain_messages.message_parts(value) + langchain_messages.tool_parts(value)
    assert all(isinstance(part.text, str) for part in parts)
    body = {}
    langchain_messages.fold(body, langchain_messages.protocol_answer(value))
    for reply in map(langchain_messages.read_reply, (body, value, {"usage": [value]})):
        assert reply.usage is None or reply.usage.total_tokens > 0
