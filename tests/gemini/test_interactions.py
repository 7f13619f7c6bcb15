import asyncio

import pytest

import otel_tokens
from tests.contract import conventions

MODEL = "gemini-2.5-flash"
ANSWER = {"type": "model_output", "content": [{"type": "text", "text": "Forty-two."}]}
TOOL = {"type": "function", "name": "read_file", "parameters": {"type": "object"}}


def interaction(identity="i1", status="completed", steps=(ANSWER,), tokens=100):
    usage = {"total_input_tokens": tokens, "total_output_tokens": 20, "total_thought_tokens": 30}
    body = {"id": identity, "model": MODEL, "status": status, "steps": list(steps)}
    return body | ({"usage": usage} if tokens else {})


def events():
    return [
        {"event_type": "interaction.created", "interaction": {"id": "i1", "status": "in_progress"}},
        {"event_type": "step.start", "index": 0, "step": {"type": "model_output"}},
        {"event_type": "step.delta", "index": 0, "delta": {"type": "text", "text": "Forty-two, as it always was."}},
        {"event_type": "interaction.completed", "interaction": interaction(steps=())},
    ]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("stream", [False, True])
def test_an_interaction_is_counted(server, client, captured, stream, is_async):
    server.script(body=events() if stream else interaction())

    async def app():
        result = await client.aio.interactions.create(model=MODEL, input="Why?", stream=stream)
        return [event async for event in result] if stream else result

    result = asyncio.run(app()) if is_async else client.interactions.create(model=MODEL, input="Why?", stream=stream)
    assert len(list(result)) == 4 if stream else result.output_text == "Forty-two."
    [call] = captured.calls
    conventions.check(captured.spans[0])
    assert (call.provider, call.source, call.usage) == ("gcp.gemini", "reported", otel_tokens.Usage(100, 50, 0, 0, 30))
    assert captured.cost == pytest.approx((100 * 0.3 + 50 * 2.5) / 1e6)


def test_history_held_by_the_server_keeps_its_categories(server, client, captured):
    step = {"type": "function_call", "id": "c1", "name": "read_file", "arguments": {"path": "a.py"}}
    server.script(body=interaction(status="requires_action", steps=[step], tokens=40))
    server.script(body=interaction("i2", tokens=650))
    first = client.interactions.create(model=MODEL, input="Review a.py", tools=[TOOL])
    result = {"type": "function_result", "call_id": "c1", "name": "read_file", "result": "import os\n" * 200}
    client.interactions.create(model=MODEL, input=[result], tools=[TOOL], previous_interaction_id=first.id)
    categories = captured.calls[1].categories
    assert categories["file_reads"] > 550
    assert {"user", "tool_calls", "tool_definitions"} < categories.keys()
    assert sum(categories.values()) == 650


def test_a_background_interaction_is_counted_once(server, client, captured):
    for body in (interaction(status="in_progress", tokens=0), interaction(), interaction()):
        server.script(body=body)
    with otel_tokens.run("app") as run:
        created = client.interactions.create(model=MODEL, input="Why?", background=True)
        client.interactions.get(created.id)
        client.interactions.get(created.id)
    assert (run.calls, run.usage.total_tokens, run.estimated) == (1, 150, False)


def test_an_error_is_not_charged(server, client, captured):
    server.script(status=400)
    with pytest.raises(Exception, match="400"):
        client.interactions.create(model=MODEL, input="Why?")
    assert captured.spans[0].attributes["error.type"]
    assert captured.calls == []


def test_a_budget_refuses_it(server, client, captured):
    with pytest.raises(otel_tokens.BudgetExceeded), otel_tokens.budget(tokens=5):
        client.interactions.create(model=MODEL, input="Why is that so? " * 20)
    assert server.received == []


def test_a_strict_budget_caps_it(server, client, captured):
    server.script(body=interaction())
    with otel_tokens.budget(tokens=500, strict=True):
        client.interactions.create(model=MODEL, input="Why?")
    assert 0 < server.received[0].body["generation_config"]["max_output_tokens"] < 500


def test_a_decision_is_counted(server, client, captured):
    server.script(body={"answers": {}, "usage": {"total_input_tokens": 30}})
    client.decisions.create(model=MODEL, input="I love it", questions={"glad": {"type": "noul", "instructions": "?"}})
    assert [(call.usage.input_tokens, call.source) for call in captured.calls] == [(30, "reported")]
