import pytest

from tests.compat.checks import INSTRUCTIONS, TASK, check_agent, check_refusal, read_file

crewai = pytest.importorskip("crewai")


@pytest.fixture(params=["openai", "openai-stream", "anthropic", "anthropic-stream"])
def llm(request, server):
    provider, _, stream = request.param.partition("-")
    model, path = ("gpt-4o-mini", "/v1") if provider == "openai" else ("claude-sonnet-4-6", "")
    return crewai.LLM(model=f"{provider}/{model}", base_url=server.url + path, api_key="test", stream=bool(stream))


@pytest.fixture(params=["kickoff", "kickoff_async", "akickoff"])
def app(request, llm):
    from crewai.tools import tool

    agent = crewai.Agent(role="Reader", goal="Answer", backstory=INSTRUCTIONS, llm=llm, tools=[tool(read_file)])
    task = crewai.Task(description=TASK, expected_output="One sentence.", agent=agent)
    return getattr(crewai.Crew(agents=[agent], tasks=[task], tracing=False), request.param)


def test_a_crew_is_counted(server, captured, app):
    check_agent(server, captured, app)


def test_a_budget_stops_a_crew(server, captured, app):
    check_refusal(server, app)
