"""The OpenAI Agents SDK, with its own tracing on and off."""

import asyncio
import subprocess
import sys
from collections import Counter
from pathlib import Path

import agents
import pytest
from agents import Agent, RunConfig, Runner, function_tool
from agents.mcp import MCPServerStdio

import otel_tokens
from otel_tokens.formats.mcp_names import server_of
from otel_tokens.testing import capture
from tests.frameworks.support import NO_KEEP_ALIVE, billed, counts, errors, tree

TOP = "invoke_workflow Agent workflow"


class Listener(agents.TracingProcessor):
    def __init__(self):
        self.kinds = []

    def on_span_end(self, span):
        self.kinds.append(span.span_data.type)

    on_trace_start = on_trace_end = on_span_start = shutdown = force_flush = lambda *_: None


@pytest.fixture(autouse=True)
def listener():
    """Takes the place of the default processor, which uploads to OpenAI."""
    agents.set_trace_processors([processor := Listener()])
    return processor


@pytest.fixture
def agent(server):
    def make(name, api=agents.OpenAIResponsesModel, **options):
        return Agent(name, model=api("gpt-4o", server.async_openai(**NO_KEEP_ALIVE)), **options)

    return make


def run(*args, **options):
    return asyncio.run(Runner.run(*args, **options))


def run_sync(*args, **options):
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    try:
        return Runner.run_sync(*args, **options)
    finally:
        asyncio.set_event_loop(None)
        loop.close()


def run_streamed(*args, **options):
    async def read():
        result = Runner.run_streamed(*args, **options)
        async for _ in result.stream_events():
            pass
        return result

    return asyncio.run(read())


every_way = pytest.mark.parametrize("start", [run, run_sync, run_streamed])


@function_tool
def lookup(place: str) -> str:
    """Look a place up."""
    if place == "nowhere":
        raise LookupError(place)
    return f"{place} is in France. " * 200


@every_way
@pytest.mark.parametrize("tracing", [True, False])
@pytest.mark.parametrize("api", [agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel])
def test_agents_tools_and_handoffs_have_spans(server, captured, agent, listener, start, tracing, api):
    triage = agent("triage", api, handoffs=[agent("guide", api, tools=[lookup])])
    server.script(tool_calls=[("transfer_to_guide", {})])
    server.script(tool_calls=[("lookup", {"place": "zebra"})])
    start(triage, "Where is zebra?", run_config=RunConfig(tracing_disabled=not tracing, group_id="chat-7"))

    first, second = f"{TOP} > invoke_agent triage", f"{TOP} > invoke_agent guide"
    assert tree(captured) == [
        TOP,
        first,
        f"{first} > chat gpt-4o",
        f"{first} > execute_tool transfer_to_guide",
        second,
        f"{second} > chat gpt-4o",
        f"{second} > execute_tool lookup",
        f"{second} > chat gpt-4o",
    ]
    assert counts(captured) == billed(server)
    inputs = [bill.input for bill in server.bills]
    totals = [span.attributes["otel_tokens.run.input_tokens"] for span in captured.named("invoke_")]
    assert totals == [inputs[0], sum(inputs[1:]), sum(inputs)]
    handoff, tool = (span.attributes for span in captured.named("execute_tool"))
    assert handoff["otel_tokens.handoff.to"] == "guide"
    assert tool["gen_ai.tool.call.id"] == "call_2_0"
    assert {span.attributes["gen_ai.conversation.id"] for span in captured.spans} == {"chat-7"}
    assert errors(captured) == {}
    assert not any("zebra" in span.to_json() for span in captured.spans)
    assert [listener.kinds.count(kind) for kind in ("agent", "handoff", "function")] == [2 * tracing, tracing, tracing]


@every_way
def test_a_refusal_reaches_the_caller_and_names_the_agent(server, captured, agent, start):
    server.script(tool_calls=[("transfer_to_guide", {})])
    with otel_tokens.budget(calls=1), pytest.raises(otel_tokens.BudgetExceeded):
        start(agent("triage", handoffs=[agent("guide")]), "hello")
    assert len(server.received) == 1
    assert f"{TOP} > invoke_agent guide > budget.exceeded" in tree(captured)
    assert errors(captured)["invoke_agent guide"] == errors(captured)[TOP] == "BudgetExceeded"
    assert "invoke_agent triage" not in errors(captured)


@every_way
def test_an_agent_used_as_a_tool_is_a_sub_agent_under_the_same_budget(server, captured, agent, start):
    def boss():
        server.script(tool_calls=[("ask", {"input": "hello"})])
        return agent("boss", tools=[agent("expert").as_tool("ask", "Ask the expert.")])

    start(boss(), "hello")
    assert f"{TOP} > invoke_agent boss > execute_tool ask > invoke_agent expert > chat gpt-4o" in tree(captured)
    totals = captured.named("invoke_agent boss")[0].attributes
    assert (totals["otel_tokens.run.own.calls"], totals["otel_tokens.run.subagents.calls"]) == (2, 1)
    with otel_tokens.budget(calls=1), pytest.raises(otel_tokens.BudgetExceeded):
        start(boss(), "hello")
    assert len(server.received) == 4


@every_way
def test_a_reply_that_a_strict_budget_cut_short_raises(server, captured, agent, start):
    server.script(output=4000)
    # In a stream the SDK sees `response.incomplete` first, and raises an error of its own.
    raised = (otel_tokens.BudgetExceeded, *[agents.ModelBehaviorError] * (start is run_streamed))
    with otel_tokens.budget(tokens=1000, strict=True) as budget, pytest.raises(raised):
        start(agent("guide"), "hello")
    assert 100 < budget.used.output_tokens < 1000
    assert len(captured.named("budget.exceeded")) == 1


def test_an_agent_has_its_own_findings(server, captured, agent):
    server.script(tool_calls=[("transfer_to_guide", {})])
    for _ in range(3):
        server.script(tool_calls=[("lookup", {"place": "Paris"})])
    run(agent("triage", handoffs=[agent("guide", tools=[lookup])]), "hello")
    triage, guide = (span.attributes for span in captured.named("invoke_agent"))
    assert triage["otel_tokens.run.findings"] == 0
    assert "lookup" in guide["otel_tokens.run.finding.1"]


def test_a_tool_error_that_the_sdk_handles_is_on_the_tools_span(server, captured, agent):
    server.script(tool_calls=[("lookup", {"place": "nowhere"})])
    assert run(agent("guide", tools=[lookup]), "hello").final_output
    assert errors(captured) == {"execute_tool lookup": "LookupError"}


@every_way
def test_too_many_turns_is_the_runs_error(server, captured, agent, start):
    server.script(tool_calls=[("lookup", {"place": "Paris"})])
    with pytest.raises(agents.MaxTurnsExceeded):
        start(agent("guide", tools=[lookup]), "hello", max_turns=1)
    assert errors(captured)[TOP] == "MaxTurnsExceeded"


@every_way
def test_a_tool_that_awaits_approval_has_a_span_only_once_it_runs(server, captured, agent, start):
    @function_tool(needs_approval=True)
    def pay() -> str:
        return "paid"

    server.script(tool_calls=[("pay", {})])
    paused = start(agent("clerk", tools=[pay]), "hello")
    assert not captured.named("execute_tool")
    state = paused.to_state()
    state.approve(paused.interruptions[0])
    start(paused.last_agent, state)
    assert f"{TOP} > invoke_agent clerk > execute_tool pay" in tree(captured)
    assert len(captured.named("invoke_agent")) == 2


def test_a_shell_tool_has_a_span_with_tracing_off(server, captured, agent):
    action = {"type": "exec", "command": ["ls"], "env": {}}
    call = {"type": "local_shell_call", "id": "1", "call_id": "1", "status": "completed", "action": action}
    newer = call | {"type": "shell_call", "id": "2", "call_id": "2", "action": {"commands": ["ls"]}}
    server.script(body={"id": "resp_0", "output": [call, newer]})
    coder = agent(
        "coder", tools=[kind(executor=lambda _: "a.py") for kind in (agents.LocalShellTool, agents.ShellTool)]
    )
    run(coder, "hello", run_config=RunConfig(tracing_disabled=True))
    for name in ("local_shell", "shell"):
        assert f"{TOP} > invoke_agent coder > execute_tool {name}" in tree(captured)


def test_a_cancelled_stream_ends_every_span(server, captured, agent):
    async def cancel():
        result = Runner.run_streamed(agent("guide"), "hello")
        async for event in result.stream_events():
            if event.type == "raw_response_event":
                result.cancel()
        await asyncio.wait([result.run_loop_task])

    server.script(stall_after=4)
    asyncio.run(cancel())
    assert tree(captured) == [TOP, f"{TOP} > invoke_agent guide", f"{TOP} > invoke_agent guide > chat gpt-4o"]


def test_parallel_runs_keep_their_own_totals(server, captured, agent):
    async def together():
        await asyncio.gather(*(Runner.run(agent(f"a{n}"), "hello " * (n + 1)) for n in range(5)))

    with otel_tokens.run("all") as whole:
        asyncio.run(together())
    assert whole.calls == 5
    for n in range(5):
        assert f"invoke_agent all > {TOP} > invoke_agent a{n} > chat gpt-4o" in tree(captured)


def test_tool_content_is_captured_on_request(server, agent):
    server.script(tool_calls=[("lookup", {"place": "Paris"})])
    with capture(capture_content="SPAN_ONLY") as captured:
        run(agent("guide", tools=[lookup]), "hello")
    attributes = captured.named("execute_tool")[0].attributes
    assert attributes["gen_ai.tool.call.arguments"] == '{"place": "Paris"}'
    assert attributes["gen_ai.tool.call.result"].startswith("Paris is in France.")


def test_tokens_are_told_apart_by_mcp_server(server, captured, agent):
    def stdio(own_name, size, **options):
        arguments = [str(Path(__file__).with_name("mcp_server.py")), own_name, str(size)]
        return MCPServerStdio(
            {"command": sys.executable, "args": arguments}, client_session_timeout_seconds=120, **options
        )

    async def main():
        async with stdio("unused", 10, name="docs") as docs, stdio("wiki", 300) as wiki:
            second = agent("second", mcp_servers=[wiki])
            await Runner.run(agent("first", mcp_servers=[docs], handoffs=[second]), "hello")

    for name, arguments in [("search", {"query": "a"}), ("transfer_to_second", {}), ("search", {"query": "b"})]:
        server.script(tool_calls=[(name, arguments)])
    asyncio.run(main())
    assert [span.attributes["otel_tokens.mcp.server"] for span in captured.named("execute_tool search")] == [
        "docs",
        "wiki",
    ]
    tokens = Counter()
    for call in captured.calls:  # These are read back from the spans.
        for block in call.delta.added:
            tokens[server_of(block.tool), block.category] += block.tokens
    assert tokens["docs", "tool_definitions"] > 0
    assert tokens["wiki", "tool_results"] > 10 * tokens["docs", "tool_results"] > 0
    assert not any(sys.executable in span.to_json() for span in captured.spans)


def test_the_apps_own_package_called_agents_is_left_alone(tmp_path):
    (tmp_path / "agents.py").write_text("class Runner: pass")
    program = "from otel_tokens.testing import capture\nwith capture(): import agents; print(agents.Runner.__name__)"
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("Runner\n", "")
