"""The Claude Agent SDK with its real Claude Code process, against the loopback server."""

import asyncio
import json
import os
from dataclasses import replace

import pytest

import otel_tokens
from otel_tokens.testing import capture
from tests.frameworks.support import billed, counts, errors, runs, structure
from tests.support.model_server import Script

sdk = pytest.importorskip("claude_agent_sdk")

RESEARCHER = "You look things up for another agent."
DELEGATION = {"description": "Look", "prompt": "Look it up.", "subagent_type": "researcher"}
OFFLINE = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING")
ECHO = ("Bash", {"command": "echo hello"})


@pytest.fixture
def options(server, tmp_path):
    variables = {"ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_API_KEY": "test", "HOME": str(tmp_path)}
    return sdk.ClaudeAgentOptions(
        model="claude-sonnet-4-5",
        system_prompt="You fix tests.",
        tools=["Bash", "Agent"],
        allowed_tools=["Bash(echo:*)", "Agent"],
        agents={"researcher": sdk.AgentDefinition("Looks things up.", RESEARCHER, tools=["Bash"])},
        setting_sources=[],
        cwd=tmp_path,
        env=variables | dict.fromkeys((*OFFLINE, "DISABLE_AUTOUPDATER"), "1") | {"CLAUDE_CONFIG_DIR": str(tmp_path)},
    )


@pytest.fixture
def other_release(options, tmp_path):
    """The bundled program by another path, which we take for one that we cannot ask for its log."""
    (path := tmp_path / "claude").symlink_to(os.path.join(os.path.dirname(sdk.__file__), "_bundled/claude"))
    return replace(options, cli_path=path)


def query(options, prompt="Fix the test.", transport=None):
    async def read():
        return [message async for message in sdk.query(prompt=prompt, options=options, transport=transport)]

    return asyncio.run(read())


async def turn(client, prompt):
    await client.query(prompt)
    return [message async for message in client.receive_response()]


def script_team(server, background=False):
    def respond(body):
        if any(message["role"] == "assistant" for message in body["messages"]):
            return Script(cache_read=1000)
        if RESEARCHER in json.dumps(body["system"]):
            return Script(tool_calls=[ECHO, ECHO])
        return Script(tool_calls=[("Agent", DELEGATION | {"run_in_background": background})], cache_write=1000)

    server.respond = respond


@pytest.mark.parametrize("has_budget", [False, True])
def test_every_call_is_counted_under_its_agent(server, options, has_budget):
    script_team(server)
    bare = [type(message) for message in query(options)]
    server.received.clear()
    with capture(**{"budget_usd": 1} if has_budget else {}) as captured:
        messages = query(options)
    assert sorted(map(str, bare)) == sorted(str(type(message)) for message in messages)
    assert sorted(counts(captured)) == sorted(billed(server))
    assert captured.cost == pytest.approx(messages[-1].total_cost_usd)
    assert not captured.totals.estimated_calls
    assert runs(captured) == [("invoke_agent claude-code", 4), ("invoke_agent researcher", 2)]
    nested = "invoke_agent claude-code > execute_tool Agent > invoke_agent researcher > execute_tool Bash"
    assert structure(captured).count(nested) == 2


def test_a_sub_agent_in_the_background_is_counted(server, captured, options):
    script_team(server, background=True)
    query(options)
    assert sorted(counts(captured)) == sorted(billed(server))
    assert [call.agent for call in captured.calls].count("researcher") == 2


@pytest.mark.parametrize("calls", [1, 2, 3])
def test_a_spent_budget_stops_the_process_before_its_next_call(server, captured, options, calls):
    script_team(server)
    with otel_tokens.budget(calls=calls), pytest.raises(otel_tokens.BudgetExceeded):
        query(options)
    assert sorted(counts(captured)) == sorted(billed(server))
    assert len(server.bills) == calls
    assert errors(captured)["invoke_agent claude-code"] == "BudgetExceeded"


def test_a_budget_that_is_just_enough_refuses_nothing(server, captured, options):
    script_team(server)
    with otel_tokens.budget(calls=4) as budget:
        query(options)
    assert budget.used.calls == 4


def test_each_prompt_of_a_client_is_a_run_under_its_own_budget(server, captured, options):
    async def app():
        async with sdk.ClaudeSDKClient(options) as client:
            with otel_tokens.budget(calls=1):
                await turn(client, "One.")
                with pytest.raises(otel_tokens.BudgetExceeded):
                    await turn(client, "Two.")
            await turn(client, "Three.")

    asyncio.run(app())
    assert counts(captured) == billed(server)
    assert [calls for _, calls in runs(captured)] == [1, 0, 1]


def test_a_refused_prompt_in_a_stream_reaches_the_reader(server, captured, options):
    async def prompts():
        yield {"type": "user", "message": {"role": "user", "content": "Fix the test. " * 100}}

    with otel_tokens.budget(tokens=10), pytest.raises(otel_tokens.BudgetExceeded):
        query(options, prompts())
    assert not server.bills


def test_the_call_that_writes_a_summary_is_counted(server, captured, options):
    async def app():
        async with sdk.ClaudeSDKClient(options) as client:
            for prompt in ("One.", "Two.", "/compact", "Three."):
                await turn(client, prompt)

    asyncio.run(app())
    assert len(server.bills) > 3 and len(captured.calls) == 4  # Several tries at the summary show as one call.
    assert captured.usage.total_tokens == sum(map(sum, billed(server)))


def test_a_resumed_session_is_not_billed_again(server, captured, options):
    query(replace(options, resume=query(options)[-1].session_id))
    assert counts(captured) == billed(server)


def test_a_session_that_keeps_no_log_has_exact_input(server, captured, options):
    script_team(server)
    query(replace(options, extra_args={"no-session-persistence": None}))
    assert captured.usage.input_tokens == sum(bill.input for bill in server.bills)


def test_another_release_has_exact_input(server, captured, other_release):
    script_team(server)
    query(other_release)
    assert captured.usage.input_tokens == sum(bill.input for bill in server.bills)


def test_a_summary_in_the_first_prompt_of_a_resumed_session_is_counted(server, captured, options):
    first = query(options)[-1].session_id
    query(replace(options, resume=query(replace(options, resume=first))[-1].session_id), "/compact")
    assert len(server.bills) > 2
    assert captured.usage.total_tokens == sum(map(sum, billed(server)))
