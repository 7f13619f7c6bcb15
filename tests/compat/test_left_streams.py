"""An agent's stream that the app leaves early does not take in the agents that come after it."""

import asyncio
import gc

import pytest

from otel_tokens.testing import capture
from tests.compat import teams
from tests.compat.checks import TASK
from tests.frameworks.support import runs
from tests.support.gemini import GeminiServer
from tests.support.model_server import ModelServer


def strands(server, name):
    framework = pytest.importorskip("strands")
    from strands.models.openai import OpenAIModel

    model = OpenAIModel(client_args={"base_url": f"{server.url}/v1", "api_key": "test"}, model_id=teams.MODEL)
    return framework.Agent(model, name=name, callback_handler=None).stream_async(TASK)


def adk(server, name):
    agents = pytest.importorskip("google.adk.agents")
    from google.adk.models import Gemini
    from google.adk.runners import InMemoryRunner
    from google.genai import types

    runner = InMemoryRunner(agents.Agent(name=name, model=Gemini(model="gemini-2.5-flash", client=server.gemini())))
    runner.auto_create_session = True
    return runner.run_async(user_id="u", session_id="s", new_message=types.UserContent(TASK))


def autogen(server, name):
    return teams.autogen_agent(server, name, [], stream=True).run_stream(task=TASK)


@pytest.mark.parametrize("stream_of", [strands, adk, autogen])
def test_the_next_agent_has_its_own_run_and_budget(stream_of):
    async def app():
        async for _ in (first := stream_of(server, "first")):
            if server.bills:
                break
        [event async for event in stream_of(server, "second")]
        await first.aclose()

    kind = GeminiServer if stream_of is adk else ModelServer
    with kind() as server, capture(budget_scope="run", budget_calls=1) as captured:
        asyncio.run(app())
        gc.collect()
    assert ("invoke_agent second", 1) in runs(captured)
    assert sorted(call.agent for call in captured.calls) == ["first", "second"]
