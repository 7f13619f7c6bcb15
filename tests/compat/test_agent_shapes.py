"""The further kinds of agents and groups that docs/frameworks.md lists, in whichever frameworks are installed."""

import pytest
from pytest import importorskip

import otel_tokens
from otel_tokens.testing import capture
from tests.compat.checks import TASK, finish
from tests.compat.teams import MODEL
from tests.frameworks.support import billed, counts, runs
from tests.support.gemini import GeminiServer
from tests.support.model_server import ModelServer

PAIR = ("writer", "critic")


def options(server):
    return {"base_url": f"{server.url}/v1", "api_key": "test"}


async def strands_swarm(server):
    strands = importorskip("strands")
    from strands.models.openai import OpenAIModel
    from strands.multiagent import Swarm

    server.script(tool_calls=[("handoff_to_agent", {"agent_name": "critic", "message": "Done."})])
    model = OpenAIModel(client_args=options(server), model_id=MODEL)
    swarm = Swarm([strands.Agent(model, name=name, callback_handler=None) for name in PAIR])
    for node in (await swarm.invoke_async(TASK)).results.values():
        if isinstance(node.result, Exception):  # A swarm returns an agent's error in place of raising it.
            raise node.result


def adk_agent(server, name, **settings):
    importorskip("google.adk")
    from google.adk.agents import Agent
    from google.adk.models import Gemini

    return Agent(name=name, model=Gemini(model="gemini-2.5-flash", client=server.gemini()), **settings)


def adk_run(agent):
    from google.adk.runners import InMemoryRunner

    return InMemoryRunner(agent).run_debug(TASK, quiet=True)


def adk_agent_tool(server):
    critic = adk_agent(server, "critic")
    from google.adk.tools.agent_tool import AgentTool

    server.script(tool_calls=[("critic", {"request": TASK})])
    return adk_run(adk_agent(server, "writer", tools=[AgentTool(critic)]))


def adk_transfer(server):
    server.script(tool_calls=[("transfer_to_agent", {"agent_name": "critic"})])
    return adk_run(adk_agent(server, "writer", sub_agents=[adk_agent(server, "critic")]))


def adk_sequence(server):
    members = [adk_agent(server, name) for name in PAIR]
    return adk_run(importorskip("google.adk.agents").SequentialAgent(name="desk", sub_agents=members))


def adk_parallel(server):
    members = [adk_agent(server, name) for name in PAIR]
    return adk_run(importorskip("google.adk.agents").ParallelAgent(name="desk", sub_agents=members))


def agent_framework_agent(server, name, **settings):
    framework = importorskip("agent_framework")
    from agent_framework.openai import OpenAIChatClient  # It speaks the Responses API.

    return framework.Agent(client=OpenAIChatClient(model=MODEL, **options(server)), name=name, **settings)


async def agent_framework_as_tool(server):
    server.script(tool_calls=[("critic", {"task": TASK})])
    critic = agent_framework_agent(server, "critic").as_tool()
    return await agent_framework_agent(server, "writer", tools=[critic]).run(TASK)


async def agent_framework_workflow(server):
    writer, critic = (agent_framework_agent(server, name) for name in PAIR)
    builder = importorskip("agent_framework").WorkflowBuilder(start_executor=writer, name="desk")
    return await builder.add_edge(writer, critic).build().run(TASK)


def crewai_flow(server):
    crewai = importorskip("crewai")
    from crewai.flow.flow import Flow, listen, start

    def work(role):
        llm = crewai.LLM(model=f"openai/{MODEL}", **options(server))
        agent = crewai.Agent(role=role, goal="Answer", backstory="None", llm=llm)
        return agent.execute_task(crewai.Task(description=TASK, expected_output="A sentence.", agent=agent))

    class Desk(Flow):
        @start()
        def write(self):
            return work("writer")

        @listen(write)
        def review(self):
            return work("critic")

    return Desk(tracing=False).kickoff()


async def llama_index_react(server):
    workflow = importorskip("llama_index.core.agent.workflow")
    from llama_index.llms.openai import OpenAI

    server.script(text='Thought: Hand over.\nAction: handoff\nAction Input: {"to_agent": "critic", "reason": "Done."}')
    server.script(text="Thought: I can answer.\nAnswer: A timeout.")
    llm = OpenAI(model=MODEL, api_base=f"{server.url}/v1", api_key="test")
    members = [workflow.ReActAgent(name=name, description=name, llm=llm) for name in PAIR]
    return await workflow.AgentWorkflow(members, root_agent="writer").run(TASK)


each_shape = pytest.mark.parametrize(
    "shape",
    [
        *(strands_swarm, adk_agent_tool, adk_transfer, adk_sequence, adk_parallel),
        *(agent_framework_as_tool, agent_framework_workflow, crewai_flow, llama_index_react),
    ],
)


@pytest.fixture
def server(shape):
    with (GeminiServer if shape.__name__.startswith("adk") else ModelServer)() as running:
        yield running


@each_shape
def test_both_agents_are_counted_under_their_names(server, captured, shape):
    finish(shape(server))
    assert sorted(counts(captured)) == sorted(billed(server))
    assert {call.agent for call in captured.calls} == set(PAIR)
    assert {f"invoke_agent {name}" for name in PAIR} <= {name for name, _ in runs(captured)}


@each_shape
def test_both_agents_share_one_budget_and_end_at_its_refusal(server, shape):
    with capture(budget_scope="run", budget_calls=1), pytest.raises(otel_tokens.BudgetExceeded):
        finish(shape(server))
    assert len(server.received) == 1
