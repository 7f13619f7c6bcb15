import pytest

from tests.compat.checks import INSTRUCTIONS, TASK, check_agent, check_refusal, read_file
from tests.support.gemini import GeminiServer
from tests.support.model_server import ModelServer

pydantic_ai = pytest.importorskip("pydantic_ai")


@pytest.fixture(params=["chat", "responses", "anthropic", "gemini"])
def api(request):
    return request.param


@pytest.fixture
def server(api):
    with (GeminiServer if api == "gemini" else ModelServer)() as running:
        yield running


def model_for(api, server):
    from pydantic_ai.models import anthropic, google, openai
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.google import GoogleProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    if api == "gemini":
        return google.GoogleModel("gemini-2.5-flash", provider=GoogleProvider(client=server.gemini()))
    if api == "anthropic":
        provider = AnthropicProvider(anthropic_client=server.async_anthropic())
        return anthropic.AnthropicModel("claude-sonnet-4-6", provider=provider)
    kind = openai.OpenAIChatModel if api == "chat" else openai.OpenAIResponsesModel
    return kind("gpt-4o-mini", provider=OpenAIProvider(openai_client=server.async_openai()))


@pytest.fixture(params=["run", "run_sync", "run_stream"])
def app(request, api, server):
    agent = pydantic_ai.Agent(model_for(api, server), instructions=INSTRUCTIONS, tools=[read_file])

    async def streamed():
        async with agent.run_stream(TASK) as result:
            return await result.get_output()

    return streamed if request.param == "run_stream" else lambda: getattr(agent, request.param)(TASK)


def test_an_agent_is_counted(server, captured, app):
    check_agent(server, captured, app)


def test_a_budget_stops_an_agent(server, captured, app):
    check_refusal(server, app)
