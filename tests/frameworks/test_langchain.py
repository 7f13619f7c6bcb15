"""LangChain on the SDKs: one bill for each call, refusals that arrive, and spans for tools and retrievers."""

import asyncio
import inspect
import json

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.documents import Document
from langchain_core.output_parsers import StrOutputParser
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda, RunnableSequence
from langchain_core.tools import BaseTool, ToolException, tool

import otel_tokens
from otel_tokens.testing import capture
from tests.frameworks.models import ChatLocal, chat_anthropic, chat_openai, every_way
from tests.frameworks.support import billed, counts, drain, errors, tree


@every_way
@pytest.mark.parametrize("make", [chat_openai, chat_anthropic])
def test_a_call_is_billed_once_with_the_sdks_figures(server, captured, make, ask):
    with otel_tokens.budget(calls=1) as budget:
        ask(make(server), "hello")
    assert counts(captured) == billed(server)
    assert len(captured.named("chat")) == budget.used.calls == 1


@every_way
def test_a_refusal_reaches_the_caller_and_nothing_is_sent(server, captured, ask):
    with otel_tokens.budget(tokens=10), pytest.raises(otel_tokens.BudgetExceeded):
        ask(chat_openai(server), "hello " * 100)
    assert not server.received


@every_way
@pytest.mark.parametrize("make", [chat_openai, chat_anthropic])
def test_a_reply_that_a_strict_budget_cut_short_raises(server, captured, make, ask):
    server.script(output=4000)
    with otel_tokens.budget(tokens=1000, strict=True) as budget, pytest.raises(otel_tokens.BudgetExceeded):
        ask(make(server), "hello")
    assert 100 < budget.used.output_tokens < 1000


@pytest.mark.parametrize("way", ["invoke", "ainvoke", "batch"])
def test_with_retry_does_not_retry_a_refusal(server, captured, way):
    attempts = []
    chain = (RunnableLambda(lambda text: attempts.append(text) or text) | chat_openai(server)).with_retry()
    with otel_tokens.budget(tokens=10), pytest.raises(otel_tokens.BudgetExceeded):
        result = getattr(chain, way)(["hello " * 100] if way == "batch" else "hello " * 100)
        asyncio.run(result)
    assert len(attempts) == 1


def test_with_retry_still_retries_other_errors(server, captured):
    server.script(status=500)
    assert chat_openai(server).with_retry(wait_exponential_jitter=False).invoke("hello").content
    assert len(server.received) == 2


def test_fallbacks_put_no_prompt_or_key_on_spans(server, captured):
    server.script(status=400)
    chat_openai(server).with_fallbacks([chat_openai(server)]).invoke("zebra-7741")
    assert counts(captured) == billed(server)
    assert len(captured.spans) == 2
    assert not any("zebra" in span.to_json() for span in captured.spans)


@pytest.mark.parametrize("local", [False, True])
def test_a_hit_in_langchains_cache_is_free_and_never_refused(server, captured, local):
    model = ChatLocal(cache=InMemoryCache()) if local else chat_openai(server, cache=InMemoryCache())
    with otel_tokens.budget(calls=1):
        first = model.invoke("hello").content
        assert model.invoke("hello").content == asyncio.run(model.ainvoke("hello")).content == first
    assert len(captured.named("chat")) == 1


SHAPES = {
    "model": lambda model: model,
    "bound": lambda model: model.bind(stop=["x"]),
    "chain": lambda model: RunnableLambda(str) | model | StrOutputParser(),
    "fallbacks": lambda model: model.with_fallbacks([model]),
    "lambda": lambda model: RunnableLambda(lambda text: model.invoke(text)),
}


@pytest.mark.parametrize("method", ["stream", "astream"])
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_a_stream_answers_to_where_it_was_made_and_where_it_is_read(server, captured, shape, method):
    with otel_tokens.run("maker") as run, otel_tokens.budget(calls=5) as made_in:
        stream = getattr(shape(chat_openai(server)), method)("hello")
    assert inspect.isgenerator(stream) or inspect.isasyncgen(stream)
    with otel_tokens.budget(calls=5) as read_in:
        drain(stream)
    chat_openai(server).invoke("outside")
    assert run.calls == made_in.used.calls == read_in.used.calls == 1
    assert tree(captured) == ["invoke_agent maker", "invoke_agent maker > chat gpt-4o", "chat gpt-4o"]


def test_a_stream_made_in_a_spent_budget_is_refused_after_the_block(server, captured):
    with otel_tokens.budget(tokens=10):
        stream = chat_openai(server).stream("hello " * 100)
    with pytest.raises(otel_tokens.BudgetExceeded):
        next(stream)
    assert not server.received


def test_a_stream_made_outside_is_counted_where_it_is_read(server, captured):
    stream = chat_openai(server).stream("hello")
    with otel_tokens.run("reader") as run:
        drain(stream)
    assert run.calls == 1


def test_a_paused_stream_leaves_nothing_current(server, captured):
    with otel_tokens.budget(calls=1):
        stream = chat_openai(server).stream("hello")
    next(stream)
    chat_openai(server).invoke("not in that budget")
    stream.close()
    assert len(captured.calls) == 2


@pytest.mark.skipif(not hasattr(ChatLocal, "_iter_v2_events"), reason="this release has no v3 events")
def test_a_v3_stream_answers_to_where_it_was_made(server, captured):
    async def read_late():
        with budget:
            stream = await chat_openai(server).astream_events("hello", version="v3")
        await stream

    with otel_tokens.budget(calls=5) as budget:
        stream = chat_openai(server).stream_events("hello", version="v3")
    assert stream.output.content
    asyncio.run(read_late())
    assert budget.used.calls == 2


@tool
def lookup(place: str) -> str:
    """Look a place up."""
    if place == "nowhere":
        raise ToolException(f"no {place}")
    return f"{place} is in France"


def tool_call(place):
    return {"type": "tool_call", "id": "call_1", "name": "lookup", "args": {"place": place}}


def test_a_tool_has_one_span_without_its_content(captured):
    assert lookup.invoke(tool_call("Paris")).content == asyncio.run(lookup.ainvoke(tool_call("Paris"))).content
    assert tree(captured) == ["execute_tool lookup"] * 2
    assert {span.attributes["gen_ai.tool.call.id"] for span in captured.spans} == {"call_1"}
    assert not any("Paris" in span.to_json() for span in captured.spans)


@pytest.mark.parametrize("handled", [False, True])
def test_a_failed_tool_is_an_error_even_when_langchain_handles_it(captured, handled):
    try:
        assert lookup.model_copy(update={"handle_tool_error": handled}).invoke(tool_call("nowhere")).status == "error"
    except ToolException:
        assert not handled
    assert errors(captured) == {"execute_tool lookup": "ToolException"}


def test_a_tool_with_both_decorators_has_one_span(captured):
    @tool
    @otel_tokens.tool
    def twice(text: str) -> str:
        """Say it twice."""
        return text * 2

    assert twice.invoke("a") == "aa"
    assert tree(captured) == ["execute_tool twice"]


class Notes(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return [Document(f"about {query}", id="7")]


def test_a_retriever_has_a_span_and_a_chain_has_none(captured):
    chain = RunnableLambda(str) | Notes() | len
    assert chain.invoke("zebra") == asyncio.run(chain.ainvoke("zebra")) == 1
    assert tree(captured) == ["retrieval Notes"] * 2
    assert not any("zebra" in span.to_json() for span in captured.spans)


def test_content_is_captured_on_request():
    with capture(capture_content="SPAN_ONLY") as captured:
        lookup.invoke(tool_call("Paris"))
        Notes().invoke("zebra")
        ChatLocal().invoke("hello")
    used, retrieved, chat = (span.attributes for span in captured.spans)
    assert json.loads(used["gen_ai.tool.call.arguments"]) == {"place": "Paris"}
    assert used["gen_ai.tool.call.result"] == "Paris is in France"
    assert retrieved["gen_ai.retrieval.query.text"] == "zebra"
    assert "about zebra" in retrieved["gen_ai.retrieval.documents"]
    assert "hello" in chat["gen_ai.input.messages"]
    assert "one two three" in chat["gen_ai.output.messages"]


def test_everything_is_restored_and_can_be_patched_again():
    def methods():
        return [vars(BaseTool)["run"], vars(RunnableSequence)["stream"], vars(ChatLocal)["_generate"]]

    before = methods()
    for _ in range(2):
        with capture() as captured:
            ChatLocal().invoke("hello")
            assert not any(now is then for now, then in zip(methods(), before, strict=True))
        assert len(captured.calls) == 1
        assert all(now is then for now, then in zip(methods(), before, strict=True))
