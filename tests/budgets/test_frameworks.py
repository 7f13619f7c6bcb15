"""A refusal through LangChain and LangGraph, and through the layers that retry or swallow it."""

import asyncio
import operator
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import FakeListChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import RetryPolicy, Send

import otel_tokens
from otel_tokens import BudgetExceeded
from otel_tokens.testing import capture
from tests.budgets.support import eventually, holds_nothing
from tests.frameworks.support import NO_KEEP_ALIVE, drain
from tests.support.model_server import Script

WAYS = {
    "invoke": lambda runnable, given: runnable.invoke(given),
    "ainvoke": lambda runnable, given: asyncio.run(runnable.ainvoke(given)),
    "stream": lambda runnable, given: drain(runnable.stream(given)),
    "astream": lambda runnable, given: drain(runnable.astream(given)),
}
ways = pytest.mark.parametrize("ask", WAYS.values(), ids=WAYS)


class State(TypedDict):
    answers: Annotated[list, operator.add]


@pytest.fixture
def model(server):
    return ChatOpenAI(model="test-model", base_url=f"{server.url}/v1", api_key="test", max_retries=0, **NO_KEEP_ALIVE)


def one_node(node, state=State, **options):
    return StateGraph(state).add_node("node", node, **options).add_edge(START, "node").compile()


@ways
def test_it_reaches_the_caller_of_a_model(budget, model, server, captured, ask):
    with budget(calls=1) as limited:
        ask(model, "hi")
        with pytest.raises(BudgetExceeded):
            ask(model, "hi")
    assert limited.used.calls == len(server.received) == len(captured.named("budget.exceeded")) == 1


@ways
def test_parallel_branches_share_one_budget(budget, model, server, captured, ask):
    graph = StateGraph(State).add_node("ask", lambda _: {"answers": [model.invoke("hi")]})
    graph.add_conditional_edges(START, lambda _: [Send("ask", {})] * 12)
    with budget(calls=5) as limited, pytest.raises(BudgetExceeded):
        ask(graph.compile(), {"answers": []})
    eventually(lambda: holds_nothing(limited))  # LangGraph does not always wait for the other branches.
    assert limited.used.calls == len(server.received) == 5


def test_retries_and_fallbacks_spend_nothing(model, server, captured):
    stacked = model.with_retry(wait_exponential_jitter=False).with_fallbacks([model])
    graph = one_node(lambda _: {"answers": [stacked.invoke("hi")]}, retry_policy=RetryPolicy(initial_interval=0))
    with otel_tokens.budget(tokens=3), pytest.raises(BudgetExceeded):
        graph.invoke({"answers": []})
    assert server.received == []


def test_a_retry_after_a_reply_was_cut_short_spends_nothing_more(model, server, captured):
    server.respond = lambda body: Script(output=5000)
    with otel_tokens.budget(tokens=100, strict=True), pytest.raises(BudgetExceeded, match="cut short"):
        model.with_fallbacks([model, model]).invoke("hi")
    assert len(server.received) == 1


def test_a_refusal_that_a_tool_node_swallows_still_shows(model, server, captured):
    @tool
    def delegate() -> str:
        """Asks a sub-agent."""
        return model.invoke("hi").content

    request = AIMessage("", tool_calls=[{"name": "delegate", "args": {}, "id": "call_1"}])
    with otel_tokens.budget(calls=0):
        graph = one_node(ToolNode([delegate], handle_tool_errors=True), MessagesState)
        assert graph.invoke({"messages": [request]})["messages"][-1].status == "error"
    assert (server.received, len(captured.named("budget.exceeded"))) == ([], 1)


@ways
def test_a_variable_gives_each_agent_run_its_own_budget(model, server, monkeypatch, ask):
    @tool
    def again() -> str:
        """Goes on for ever."""
        return "more"

    monkeypatch.setenv("OTEL_TOKENS_BUDGET_CALLS", "3")
    monkeypatch.setenv("OTEL_TOKENS_BUDGET_SCOPE", "run")
    server.respond = lambda body: Script(tool_calls=[("again", {})])
    with capture():
        for _ in range(2):
            with pytest.raises(BudgetExceeded):
                ask(create_agent(model, [again]), {"messages": "hi"})
    assert len(server.received) == 6


def test_the_process_budget_binds_a_model_with_no_sdk_beneath_it():
    model = FakeListChatModel(responses=["one", "two"])
    with capture(budget_calls=1), pytest.raises(BudgetExceeded):
        model.invoke("hi"), model.invoke("hi")
    assert model.i == 1
