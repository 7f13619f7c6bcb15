"""anthropic's own tracing, its middleware and its tool runner."""

import asyncio

import anthropic
import pytest
from anthropic.lib.middleware import BetaAutoResumeMiddleware, BetaFallbackState, BetaRefusalFallbackMiddleware

import otel_tokens
from otel_tokens.testing import capture
from tests.support import payloads
from tests.support.model_server import Bill, Script

MODEL = "claude-sonnet-4-6"
ASK = {"model": MODEL, "max_tokens": 500, "messages": [{"role": "user", "content": "Review a.py, please."}]}
SOURCE = "def add(a, b):\n    return a + b\n" * 100


def traced(captured):
    return {"open_telemetry": {"tracer_provider": captured.tracer_provider}}


def billed(captured):
    return [tokens for span in captured.spans if (tokens := span.attributes.get("gen_ai.usage.input_tokens"))]


def operations(captured):
    return [span.attributes.get("gen_ai.operation.name") for span in captured.spans]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("keep", [False, True])
def test_one_span_bears_the_usage_and_its_id_goes_out(server, keep, stream):
    server.script(input=321)
    with capture(keep_anthropic_span=keep) as captured, otel_tokens.budget(tokens=10**6) as budget:
        list(server.anthropic(**traced(captured)).messages.create(**ASK, stream=stream))
    [span] = captured.spans
    assert span.name == ("anthropic.messages.create" if keep else f"chat {MODEL}")
    assert billed(captured) == [321]
    assert budget.used.tokens == 321 + server.bills[0].output
    assert f"{span.context.trace_id:032x}-{span.context.span_id:016x}" in server.received[0].headers["traceparent"]


def test_its_spans_for_other_routes_stay(server, captured):
    server.script(body={"input_tokens": 9})
    server.anthropic(**traced(captured)).messages.count_tokens(model=MODEL, messages=ASK["messages"])
    assert [span.name for span in captured.spans] == ["anthropic.messages.count_tokens"]


def ending_in(reason, stream, **details):
    reply = payloads.build("/v1/messages", {"model": MODEL, "stream": stream}, Script(), Bill(9, 300, 20, False))
    (reply[-2]["delta"] if stream else reply).update(stop_reason=reason, **details)
    return reply


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", ["fallback", "resume"])
def test_each_request_of_a_middleware_is_a_call(server, captured, kind, stream, is_async):
    if kind == "fallback":
        middleware, second = BetaRefusalFallbackMiddleware([{"model": "claude-haiku-4-5"}]), "claude-haiku-4-5"
        details = {"type": "refusal", "fallback_credit_token": "credit"}
        server.script(body=ending_in("refusal", stream, stop_details=details))
    else:
        middleware, second = BetaAutoResumeMiddleware(max_resumes=3), MODEL
        details = {"type": "pause_turn", "resumption": {"type": "available", "token": "next"}}
        server.script(body=ending_in("pause_turn", stream, stop_details=details))
    server.script(input=330, output=40)
    options = {"middleware": [middleware]} | traced(captured)

    async def app():
        async with server.async_anthropic(**options) as client:
            result = await client.beta.messages.create(**ASK, stream=stream)
            return [event async for event in result] if stream else result

    with otel_tokens.run("app") as run, otel_tokens.budget(tokens=10**6) as budget, BetaFallbackState():
        if is_async:
            asyncio.run(app())
        else:
            list(server.anthropic(**options).beta.messages.create(**ASK, stream=stream))
    assert len(server.received) == 2
    assert sorted((call.usage.input_tokens, call.model) for call in captured.calls) == [(300, MODEL), (330, second)]
    assert sum(billed(captured)) == 630
    assert (run.usage.total_tokens, budget.used.tokens, run.estimated) == (690, 690, False)


@pytest.mark.parametrize("limit", [{"calls": 2}, {"tokens": 700}])
def test_a_budget_stops_a_middleware_that_goes_on(server, captured, limit):
    details = {"type": "pause_turn", "resumption": {"type": "available", "token": "next"}}
    for _ in range(4):
        server.script(body=ending_in("pause_turn", False, stop_details=details))
    client = server.anthropic(middleware=[BetaAutoResumeMiddleware(max_resumes=3)])
    with otel_tokens.budget(**limit) as budget, pytest.raises(otel_tokens.BudgetExceeded):
        client.beta.messages.create(**ASK | {"max_tokens": 50})
    assert len(server.received) == budget.used.calls == 2
    assert budget.used.tokens == 640 and billed(captured) == [300, 300]


def run_tools(server, options, is_async=False, stream=False):
    def read_file(path: str) -> str:
        """Read a file of the project."""
        return SOURCE

    async def read_file_async(path: str) -> str:
        """Read a file of the project."""
        return SOURCE

    for tokens, path in ((420, "a.py"), (1450, "b.py")):
        server.script(input=tokens, tool_calls=[("read_file", {"path": path})])
    server.script(input=2480)
    request = ASK | {"system": "You review code with care.", "stream": stream}

    async def app():
        async with server.async_anthropic(**options) as client:
            tool = anthropic.beta_async_tool(read_file_async, name="read_file")
            return await client.beta.messages.tool_runner(tools=[tool], **request).until_done()

    if is_async:
        return asyncio.run(app())
    tools = [anthropic.beta_tool(read_file)]
    return server.anthropic(**options).beta.messages.tool_runner(tools=tools, **request).until_done()


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("stream", [False, True])
def test_the_tool_runner_is_a_run_whose_held_history_keeps_its_categories(server, captured, is_async, stream):
    assert "forty-two" in run_tools(server, traced(captured), is_async, stream).content[0].text
    assert len(server.received[2].body["messages"]) == 1  # The rest is in the server's thread.
    categories = captured.calls[2].categories
    assert sum(categories.values()) == 2480
    assert categories["file_reads"] > 1900
    assert {"system", "tool_definitions", "user", "tool_calls"} < categories.keys()
    assert "server" not in categories

    assert sorted(operations(captured)) == ["chat"] * 3 + ["execute_tool"] * 2 + ["invoke_agent"]
    *children, agent = captured.spans
    assert agent.name == "invoke_agent tool_runner"
    assert agent.attributes["otel_tokens.run.input_tokens"] == sum(billed(captured)) == 4350
    assert {child.parent.span_id for child in children} == {agent.context.span_id}


def test_inside_a_run_the_calls_are_that_runs_own(server, captured):
    with otel_tokens.run("reviewer") as run:
        run_tools(server, {})
    assert (run.own.calls, operations(captured).count("invoke_agent")) == (3, 1)


def test_the_runners_own_span_can_be_kept(server):
    with capture(keep_anthropic_span=True) as captured:
        run_tools(server, traced(captured))
    assert captured.spans[-1].name == "anthropic.messages.tool_runner"
    assert (operations(captured).count("invoke_agent"), sum(billed(captured))) == (1, 4350)


def test_a_budget_stops_the_runner(server, captured):
    with pytest.raises(otel_tokens.BudgetExceeded), otel_tokens.budget(calls=2):
        run_tools(server, {})
    assert len(server.received) == 2
    assert captured.spans[-1].attributes["error.type"].endswith("BudgetExceeded")


def test_a_runner_that_is_closed_ends_its_span(server, captured):
    server.script(tool_calls=[("missing", {})])
    runner = server.anthropic().beta.messages.tool_runner(tools=[], **ASK)
    next(runner)
    runner.close()
    assert operations(captured) == ["chat", "invoke_agent"]
