"""Graphs as runs: parents, sub-agents, threads, control flow and budgets."""

import asyncio
import gc
import logging
from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict

import langgraph.types
import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import MemorySaver
from langgraph.graph import START, StateGraph
from opentelemetry import trace

import otel_tokens
from otel_tokens.formats.mcp_names import server_of
from otel_tokens.scope import current as scope
from otel_tokens.scope.run import Run
from tests.frameworks.models import WAYS, ChatLocal, chat_openai
from tests.frameworks.support import billed, counts, drain, errors, tree

QUESTION = {"messages": [{"role": "user", "content": "Where is Paris?"}]}
every_way = pytest.mark.parametrize("way", ["invoke", "ainvoke", "stream", "astream", "batch", "events"])


def create_agent(*args, **kwargs):
    return pytest.importorskip("langchain.agents").create_agent(*args, **kwargs)


@tool
def lookup(place: str) -> str:
    """Look a place up."""
    return f"{place} is in France"


class State(TypedDict):
    text: str


def graph_of(*nodes, name="flow", **options):
    builder, last = StateGraph(State), START
    for place, node in enumerate(nodes):
        builder.add_node(f"node{place}", node)
        builder.add_edge(last, last := f"node{place}")
    graph = builder.compile(**options)
    graph.name = name
    return graph


def asking(model):
    return lambda state: {"text": model.invoke(state["text"]).content}


@every_way
def test_an_agent_is_the_parent_of_its_calls_and_tools(server, captured, caplog, way):
    server.script(tool_calls=[("lookup", {"place": "Paris"})])
    WAYS[way](create_agent(chat_openai(server), [lookup], name="guide"), QUESTION)
    below = ["", " > chat gpt-4o", " > execute_tool lookup", " > chat gpt-4o"]
    assert tree(captured) == [f"invoke_agent guide{rest}" for rest in below]
    assert counts(captured) == billed(server)
    totals = captured.named("invoke_agent")[0].attributes
    assert totals["otel_tokens.run.input_tokens"] == captured.usage.input_tokens
    assert not any(name.startswith("gen_ai.usage.") for name in totals)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_prebuilt_agent_is_an_agent(server, captured):
    from langgraph.prebuilt import create_react_agent

    create_react_agent(chat_openai(server), [lookup]).invoke(QUESTION)
    assert tree(captured) == ["invoke_agent", "invoke_agent > chat gpt-4o"]


@every_way
def test_any_other_graph_is_a_workflow_and_subgraphs_nest(captured, way):
    WAYS[way](graph_of(graph_of(asking(ChatLocal()), name="inner")), {"text": "hello"})
    assert tree(captured)[-1] == "invoke_workflow flow > invoke_workflow inner > chat local-1"
    assert len(captured.spans) == 3


def test_v3_events_are_one_run(server, captured):
    agent = create_agent(chat_openai(server), [], name="guide")
    if not hasattr(agent, "_pregel_stream_v3"):
        pytest.skip("this release has no v3 events")
    assert agent.stream_events(QUESTION, version="v3").output["messages"]
    assert tree(captured) == ["invoke_agent guide", "invoke_agent guide > chat gpt-4o"]


def test_a_sub_agent_nests_and_obeys_its_parents_budget(server, captured):
    @tool
    def delegate() -> str:
        """Ask the expert."""
        return create_agent(chat_openai(server), [], name="expert").invoke(QUESTION)["messages"][-1].content

    boss = create_agent(chat_openai(server), [delegate], name="boss")
    server.script(tool_calls=[("delegate", {})])
    boss.invoke(QUESTION)
    assert "invoke_agent boss > execute_tool delegate > invoke_agent expert > chat gpt-4o" in tree(captured)
    totals = captured.named("invoke_agent boss")[0].attributes
    assert (totals["otel_tokens.run.own.calls"], totals["otel_tokens.run.subagents.calls"]) == (2, 1)

    server.script(tool_calls=[("delegate", {})])
    with otel_tokens.budget(calls=1), pytest.raises(otel_tokens.BudgetExceeded):
        boss.invoke(QUESTION)
    assert len(server.received) == 4


@every_way
def test_a_refusal_reaches_the_caller(server, captured, way):
    ask = asking(chat_openai(server))
    with otel_tokens.budget(calls=1), pytest.raises(otel_tokens.BudgetExceeded):
        WAYS[way](graph_of(ask, ask), {"text": "hello"})
    assert len(server.received) == 1
    assert errors(captured)["invoke_workflow flow"] == "BudgetExceeded"


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_retry_middleware_does_not_swallow_a_refusal(server, captured, way):
    retry = pytest.importorskip("langchain.agents.middleware").ModelRetryMiddleware(initial_delay=0)
    agent = create_agent(chat_openai(server), [], middleware=[retry])
    with otel_tokens.budget(tokens=1), pytest.raises(otel_tokens.BudgetExceeded):
        WAYS[way](agent, QUESTION)
    server.script(status=500)
    WAYS[way](agent, QUESTION)
    assert len(server.received) == 2


def test_the_thread_id_is_the_conversation_id(captured):
    graph = graph_of(graph_of(asking(ChatLocal()), lambda state: {"text": lookup.invoke("Paris")}))
    graph.invoke({"text": "hello"}, {"configurable": {"thread_id": 42}})
    graph.with_config(configurable={"thread_id": "42"}).invoke({"text": "hello"})
    assert [span.attributes["gen_ai.conversation.id"] for span in captured.spans] == ["42"] * 8
    graph.invoke({"text": "hello"})
    assert not any("gen_ai.conversation.id" in span.attributes for span in captured.spans[8:])


needs_command = pytest.mark.skipif(not hasattr(langgraph.types, "interrupt"), reason="this release has no commands")


@needs_command
def test_an_interrupt_in_a_tool_of_a_subgraph_is_no_error(captured):
    from langgraph.types import Command, interrupt

    @tool
    def confirm() -> str:
        """Ask a person."""
        return interrupt("sure?")

    graph = graph_of(graph_of(lambda state: {"text": confirm.invoke({})}), checkpointer=MemorySaver())
    config = {"configurable": {"thread_id": "1"}}
    graph.invoke({"text": ""}, config)
    assert graph.invoke(Command(resume="yes"), config) == {"text": "yes"}
    assert len(captured.spans) == 6
    assert errors(captured) == {}


@needs_command
def test_a_command_to_the_parent_is_no_error(captured):
    from langgraph.types import Command

    inner = graph_of(lambda state: Command(graph=Command.PARENT, update={"text": "sent up"}))
    assert graph_of(inner).invoke({"text": ""}) == {"text": "sent up"}
    assert len(captured.spans) == 2
    assert errors(captured) == {}


@pytest.mark.parametrize("method", ["stream", "astream"])
def test_a_graphs_stream_answers_to_where_it_was_made_and_where_it_is_read(captured, method):
    with otel_tokens.run("maker") as run, otel_tokens.budget(calls=5) as made_in:
        stream = getattr(graph_of(asking(ChatLocal())), method)({"text": "hello"})
    with otel_tokens.budget(calls=5) as read_in:
        drain(stream)
    assert run.calls == made_in.used.calls == read_in.used.calls == 1
    assert tree(captured)[-1] == "invoke_agent maker > invoke_workflow flow > chat local-1"


def test_a_readers_budget_covers_only_the_steps_that_it_reads(captured):
    stream = graph_of(*[asking(ChatLocal())] * 3).stream({"text": "hello"})
    with otel_tokens.budget(calls=5) as first:
        next(stream)
    with otel_tokens.budget(calls=5) as second:
        next(stream)
    drain(stream)
    assert (first.used.calls, second.used.calls, len(captured.calls)) == (1, 1, 3)


@pytest.mark.parametrize("leave", ["close", "drop"])
def test_a_graph_left_early_ends_its_span_and_leaves_nothing_current(captured, leave):
    stream = graph_of(*[asking(ChatLocal())] * 2).stream({"text": "hello"})
    next(stream)
    assert scope.current.get() is scope.EMPTY
    assert trace.get_current_span() is trace.INVALID_SPAN
    stream.close() if leave == "close" else None
    del stream
    gc.collect()
    assert tree(captured) == ["invoke_workflow flow", "invoke_workflow flow > chat local-1"]
    assert errors(captured) == {}


@pytest.mark.parametrize("on", ["tasks", "threads"])
def test_parallel_runs_keep_their_own_parents(server, captured, on):
    graph = graph_of(asking(chat_openai(server)))
    jobs = [({"text": "hello " * (n + 1)}, {"configurable": {"thread_id": n}}) for n in range(8)]

    async def together():
        await asyncio.gather(*(graph.ainvoke(*job) for job in jobs))

    if on == "tasks":
        asyncio.run(together())
    else:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda job: graph.invoke(*job), jobs))
    runs = {span.context.span_id: span.attributes for span in captured.named("invoke_workflow")}
    assert len(runs) == len(captured.named("chat")) == 8
    for call in captured.named("chat"):
        run = runs[call.parent.span_id]
        assert run["gen_ai.conversation.id"] == call.attributes["gen_ai.conversation.id"]
        assert run["otel_tokens.run.input_tokens"] == call.attributes["gen_ai.usage.input_tokens"]


def test_finished_runs_are_freed(captured):
    graph = graph_of(asking(ChatLocal()), name="soak")
    for n in range(30):
        graph.invoke({"text": f"hello {n}"}, {"configurable": {"thread_id": n}})
    gc.collect()
    assert len(captured.calls) == 30
    assert not [each for each in gc.get_objects() if type(each) is Run and each.name == "soak"]


def test_an_mcp_tools_server_is_recorded(server, captured):
    remote = lookup.model_copy(update={"metadata": {"mcp": {"server": {"name": "atlas"}}}})
    server.script(tool_calls=[("lookup", {"place": "Paris"})])
    create_agent(chat_openai(server), [remote]).invoke(QUESTION)
    blocks = [block for call in captured.calls for block in call.delta.added if server_of(block.tool) == "atlas"]
    assert [block.category for block in blocks] == ["tool_definitions", "tool_calls", "tool_results"]
    assert captured.named("execute_tool lookup")[0].attributes["otel_tokens.mcp.server"] == "atlas"


def test_a_stream_follows_a_reader_that_comes_and_goes(captured):
    stream, limit = graph_of(*[asking(ChatLocal())] * 8).stream({"text": "hello"}), otel_tokens.budget(calls=9)
    for _ in range(2):
        next(stream), next(stream)
        assert scope.current.get() is scope.EMPTY and not trace.get_current_span().is_recording()
        with limit:
            next(stream), next(stream)
            assert scope.current.get().run is None
    drain(stream)
    assert limit.used.calls == 4
    assert tree(captured) == ["invoke_workflow flow", *["invoke_workflow flow > chat local-1"] * 8]
