"""The lines that `whatif` prints are run through the real SDKs and frameworks, and must change what is sent."""

import asyncio
import json

import pytest

from otel_tokens.advice.policy import Policy
from otel_tokens.advice.whatif import App
from otel_tokens.report.render.whatif_code import code_for
from tests.context.agents import words
from tests.support.model_server import Script

RESULT, STEPS = words(150, "result"), 7
CLAUDE, GPT = "claude-sonnet-4-6", "gpt-5.6"


def run_lines(policy, app, **names):
    exec(code_for(policy, app), names)
    return names


def script_a_loop(server):
    for step in range(STEPS):
        server.script(tool_calls=[("look", {"at": step})])


def whole_results(server):
    return [json.dumps(received.body).count(json.dumps(RESULT)) for received in server.received]


def look(at: int) -> str:
    """Look at something."""
    return RESULT


def test_anthropic_gets_markers_edits_and_deferred_tools(server):
    policy = Policy(cache="1h", keep_results=3, every=10, compact_at=60_000, tools_on_demand=True)
    tools = [{"name": "look", "input_schema": {"type": "object"}}]
    given = {"client": server.anthropic(), "model": CLAUDE, "system": "Be brief.", "tools": tools}
    run_lines(policy, App(is_claude=True, result_tokens=400), messages=[{"role": "user", "content": "Go."}], **given)
    body = server.received[0].body
    assert body["cache_control"] == body["system"][0]["cache_control"] == {"type": "ephemeral", "ttl": "1h"}
    clearing, compaction = body["context_management"]["edits"]
    assert (clearing["keep"]["value"], clearing["clear_at_least"]["value"]) == (3, 4000)
    assert compaction["trigger"]["value"] == 60_000
    assert [tool.get("defer_loading") for tool in body["tools"]] == [None, True]


def test_a_call_that_is_copied_keeps_the_caching_that_the_app_has(server):
    given = {"client": server.anthropic(), "model": CLAUDE, "system": "Be brief.", "tools": []}
    app = App(is_claude=True, cache="1h")
    run_lines(Policy(keep_results=3), app, messages=[{"role": "user", "content": "Go."}], **given)
    assert server.received[0].body["cache_control"]["ttl"] == "1h"


def test_one_marker_leaves_the_messages_alone(server):
    given = {"client": server.anthropic(), "model": CLAUDE, "system": "Be brief.", "tools": []}
    run_lines(Policy(cache="prefix"), App(is_claude=True), messages=[{"role": "user", "content": "Go."}], **given)
    assert json.dumps(server.received[0].body).count("cache_control") == 1


@pytest.mark.parametrize(
    "shape", [{"role": "tool", "content": RESULT}, {"type": "function_call_output", "output": RESULT}]
)
def test_plain_messages_are_cleared_in_steps(shape):
    messages, kept = [], []
    for _ in range(STEPS):
        messages.append(dict(shape))
        run_lines(Policy(keep_results=1, every=4), App(), messages=messages)
        kept.append(sum(RESULT in message.values() for message in messages))
    assert kept == [1, 2, 1, 2, 3, 4, 1]
    assert len(run_lines(Policy(truncate_results=10), App(), output=RESULT)["output"]) == 40


def test_openai_gets_compaction_a_lifetime_and_deferred_tools(server):
    policy = Policy(cache="1h", compact_at=60_000, tools_on_demand=True)
    tools = [{"type": "function", "name": "look", "parameters": {}}]
    run_lines(policy, App(has_responses_api=True), client=server.openai(), model=GPT, tools=tools, messages="Go.")
    body = server.received[0].body
    assert body["context_management"] == [{"type": "compaction", "compact_threshold": 60_000}]
    assert body["prompt_cache_options"] == {"ttl": "12h"} and body["tools"][1]["defer_loading"]


def langchain_agent(server, policy):
    pytest.importorskip("langchain", minversion="1.7")
    from langchain_anthropic import ChatAnthropic

    model = ChatAnthropic(model=CLAUDE, base_url=server.url, api_key="test")
    return run_lines(policy, App("langchain", is_claude=True), model=model, tools=[look])["agent"]


def test_langchain_caches_and_clears_in_steps(server):
    script_a_loop(server)
    langchain_agent(server, Policy(cache="on", keep_results=1, every=4)).invoke({"messages": "Go."})
    assert whole_results(server) == [0, 1, 2, 1, 2, 3, 4, 1]
    assert all("cache_control" in json.dumps(received.body) for received in server.received)


def test_langchain_compacts_and_defers_tools(server):
    def respond(body):
        return Script(tool_calls=[("look", {"at": 1})] if "tools" in body and len(server.received) < 9 else [])

    server.respond = respond
    langchain_agent(server, Policy(compact_at=800, tools_on_demand=True)).invoke({"messages": "Go."})
    assert "defer_loading" in json.dumps(server.received[0].body["tools"])
    assert any("tools" not in received.body for received in server.received)  # The request for a summary.
    assert max(whole_results(server)) <= 4


def run_agents_sdk(server, policy, app, messages="Go."):
    agents = pytest.importorskip("agents")
    if not hasattr(agents, "ToolSearchTool"):
        pytest.skip("this version has none of these settings")

    async def run():
        async with server.async_openai() as client:
            model = agents.OpenAIResponsesModel(GPT, client)
            agent = agents.Agent(name="looker", model=model, tools=[agents.function_tool(look)])
            config = run_lines(policy, app, agent=agent)["run_config"]
            config.tracing_disabled = True
            await agents.Runner.run(agent, messages, run_config=config)

    asyncio.run(run())


def test_the_agents_sdk_clears_in_steps_and_compacts(server):
    script_a_loop(server)
    policy = Policy(keep_results=1, every=4, compact_at=60_000)
    run_agents_sdk(server, policy, App("openai-agents", has_responses_api=True))
    assert whole_results(server) == [0, 1, 2, 1, 2, 3, 4, 1]
    assert server.received[0].body["context_management"][0]["compact_threshold"] == 60_000


def test_the_agents_sdk_defers_tools(server):
    policy = Policy(tools_on_demand=True, cache="1h")
    run_agents_sdk(server, policy, App("openai-agents", has_responses_api=True))
    assert [tool.get("defer_loading") for tool in server.received[0].body["tools"]] == [True, None]


def test_the_agents_sdks_own_trimmer_serves_a_chat(server):
    history = []
    for turn in range(4):
        history.append({"role": "user", "content": f"Question {turn}"})
        history.append({"type": "function_call", "call_id": f"c{turn}", "name": "look", "arguments": "{}"})
        history.append({"type": "function_call_output", "call_id": f"c{turn}", "output": RESULT})
    run_agents_sdk(server, Policy(keep_results=2), App("openai-agents", results_per_message=1), history)
    assert whole_results(server) == [2]


def test_claude_behind_a_gateway_gets_a_marker(server):
    given = {"client": server.openai(), "model": CLAUDE, "tools": [], "messages": [{"role": "user", "content": "Go."}]}
    run_lines(Policy(cache="on"), App(provider="openrouter", is_claude=True), **given)
    assert server.received[0].body["cache_control"] == {"type": "ephemeral"}


def test_bedrock_gets_cache_points(server):
    stub = pytest.importorskip("botocore.stub")
    from botocore.session import Session

    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    client = Session().create_client("bedrock-runtime", "us-east-1", endpoint_url=server.url, **keys)
    tools, point = [{"toolSpec": {"name": "look", "inputSchema": {"json": {}}}}], {"cachePoint": {"type": "default"}}
    expected = {
        "modelId": CLAUDE,
        "toolConfig": {"tools": tools},
        "system": [{"text": "Be brief."}, point],
        "messages": [{"role": "user", "content": [{"text": "Go."}, point]}],
    }
    usage = dict.fromkeys(("inputTokens", "outputTokens", "totalTokens"), 1)
    reply = {"output": {"message": {"role": "assistant", "content": []}}, "stopReason": "end_turn", "usage": usage}
    given = {"model": CLAUDE, "system": "Be brief.", "messages": [{"role": "user", "content": [{"text": "Go."}]}]}
    with stub.Stubber(client) as stubber:  # It checks the request against the service's own description.
        stubber.add_response("converse", reply | {"metrics": {"latencyMs": 1}}, expected)
        run_lines(Policy(cache="on"), App(provider="aws.bedrock"), client=client, tools=tools, **given)
        stubber.assert_no_pending_responses()
