"""Agents, sub-agents and tools are named in every framework that is installed, whether or not its spans are traced."""

from contextlib import nullcontext

import pytest
from opentelemetry import trace

import otel_tokens
from otel_tokens.telemetry.otel_internals import lend_tracers
from otel_tokens.testing import capture
from tests.compat import teams
from tests.compat.checks import TASK, finish, read_file
from tests.frameworks.support import billed, counts, runs, structure
from tests.support.gemini import GeminiServer
from tests.support.model_server import ModelServer

LEAD, RESEARCHER = "invoke_agent lead", "invoke_agent lead > execute_tool research > invoke_agent researcher"


@pytest.fixture(params=teams.TEAMS)
def team(request):
    return request.param


@pytest.fixture
def server(request):
    team = request.getfixturevalue("team") if "team" in request.fixturenames else None
    with (GeminiServer if team is teams.adk else ModelServer)() as running:
        yield running


@pytest.fixture(params=["plain", "streamed"])
def app(request, team, server):
    answer = {"tool_calls": [("final_answer", {"answer": "A timeout."})]} if team is teams.smolagents else {}
    server.script(tool_calls=[("research", {"question": TASK})])
    server.script(tool_calls=[("read_file", {"path": "config.py"})])
    server.script(**answer)
    server.script(**answer)
    return team(server, request.param == "streamed")


@pytest.fixture(params=["untraced", "traced"])
def tracing(request, captured):
    """Traced, the frameworks' own spans go to the same provider as ours, as when the app has set one."""
    take_back = lend_tracers(
        trace, captured.tracer_provider.get_tracer if request.param == "traced" else lambda _: None
    )
    yield
    take_back()


def test_each_agent_is_one_run_with_its_own_calls(server, captured, tracing, app):
    finish(app())
    assert counts(captured) == billed(server)
    assert [call.agent for call in captured.calls] == ["lead", "researcher", "researcher", "lead"]
    assert structure(captured) == [
        LEAD,
        f"{LEAD} > execute_tool research",
        RESEARCHER,
        f"{RESEARCHER} > execute_tool read_file",
    ]
    assert runs(captured) == [(LEAD, 4), ("invoke_agent researcher", 2)]


def test_a_budget_for_each_run_covers_the_sub_agent_and_ends_the_run(server, app):
    with capture(budget_scope="run", budget_calls=3) as captured, pytest.raises(otel_tokens.BudgetExceeded):
        finish(app())
    assert len(server.received) == 3
    assert sum(span.name == "budget.exceeded" for span in captured.spans) == 1


def silence_strands(monkeypatch):
    monkeypatch.setenv("STRANDS_OTEL_DISABLED", "true")
    monkeypatch.setattr(pytest.importorskip("strands.telemetry.tracer"), "_tracer_instance", None)


def silence_agent_framework(monkeypatch):
    settings = pytest.importorskip("agent_framework.observability").OBSERVABILITY_SETTINGS
    monkeypatch.setattr(settings, "enable_instrumentation", False)


SILENCERS = {teams.strands: silence_strands, teams.agent_framework: silence_agent_framework}


@pytest.mark.parametrize("team", SILENCERS, indirect=True)
@pytest.mark.parametrize("calls", [3, 4])
def test_an_agent_whose_own_telemetry_is_off_still_has_its_run(server, team, app, monkeypatch, calls):
    SILENCERS[team](monkeypatch)
    ending = pytest.raises(otel_tokens.BudgetExceeded) if calls == 3 else nullcontext()
    with capture(budget_scope="run", budget_calls=calls) as captured, ending:
        finish(app())
    assert len(server.bills) == calls
    assert runs(captured) == [(LEAD, calls), ("invoke_agent researcher", 2)]


def test_the_apps_own_run_of_the_same_name_is_not_doubled(server, captured, app):
    with otel_tokens.run("lead"):
        finish(app())
    assert runs(captured) == [(LEAD, 4), ("invoke_agent researcher", 2)]


def autogen_team(server):
    members = [teams.autogen_agent(server, name, []) for name in ("writer", "critic")]
    from autogen_agentchat.teams import RoundRobinGroupChat

    return RoundRobinGroupChat(members, name="desk", max_turns=2).run(task=TASK)


async def strands_graph(server):
    strands = pytest.importorskip("strands")
    from strands.models.openai import OpenAIModel
    from strands.multiagent import GraphBuilder

    model = OpenAIModel(client_args={"base_url": f"{server.url}/v1", "api_key": "test"}, model_id=teams.MODEL)
    builder = GraphBuilder()
    builder.add_edge(*(builder.add_node(strands.Agent(model, name=name), name) for name in ("writer", "critic")))
    return await builder.build().invoke_async(TASK)


async def llama_index_workflow(server):
    members = [teams.llama_index_agent(server, name, [read_file]) for name in ("writer", "critic")]
    from llama_index.core.agent.workflow import AgentWorkflow

    server.script(tool_calls=[("handoff", {"to_agent": "critic", "reason": "Done."})])
    return await AgentWorkflow(members, root_agent="writer").run(TASK)


def crew(server):
    crewai = pytest.importorskip("crewai")
    llm = crewai.LLM(model=f"openai/{teams.MODEL}", base_url=f"{server.url}/v1", api_key="test")
    members = [crewai.Agent(role=role, goal="Answer", backstory="None", llm=llm) for role in ("writer", "critic")]
    tasks = [crewai.Task(description=TASK, expected_output="A sentence.", agent=member) for member in members]
    return crewai.Crew(name="desk", agents=members, tasks=tasks, tracing=False).kickoff()


GROUPS = {autogen_team: "desk", strands_graph: "graph", llama_index_workflow: "AgentWorkflow", crew: "desk"}


@pytest.mark.parametrize("group", GROUPS)
def test_a_group_of_agents_is_a_workflow(server, captured, tracing, group):
    finish(group(server))
    assert [call.agent for call in captured.calls] == ["writer", "critic"]
    (name, calls), *members = runs(captured)
    assert (GROUPS[group] in name, calls) == (True, 2)
    assert members == [("invoke_agent writer", 1), ("invoke_agent critic", 1)]


@pytest.mark.parametrize("group", GROUPS)
def test_a_group_shares_one_budget_and_ends_at_its_refusal(server, group):
    with capture(budget_scope="run", budget_calls=1), pytest.raises(otel_tokens.BudgetExceeded):
        finish(group(server))
    assert len(server.received) == 1


def test_pydantic_ai_still_names_an_agent_after_its_variable(captured):
    pydantic_ai = pytest.importorskip("pydantic_ai")

    async def app():
        helper = pydantic_ai.Agent("test")
        async with helper.iter(TASK) as steps:
            return [step async for step in steps]

    finish(app())
    assert runs(captured) == [("invoke_agent helper", 0)]
