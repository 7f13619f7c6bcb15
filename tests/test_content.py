"""Content stays in the process unless capture is switched on."""

import json

import pytest

import otel_tokens
from otel_tokens.testing import capture
from tests.contract import conventions
from tests.support import logs

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

MARKER = "pangolin-90210"
VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


@otel_tokens.tool
def read_file(path):
    if "missing" in path:
        raise FileNotFoundError(path)
    return f"{MARKER} " * 900


def agent(server):
    client = server.openai(api_key=MARKER)
    tools = [{"type": "function", "function": {"name": "read_file", "description": MARKER, "parameters": {}}}]
    messages = [{"role": "system", "content": MARKER}, {"role": "user", "content": MARKER}]
    with otel_tokens.run("reader"):
        for _ in range(3):
            server.script(tool_calls=[("read_file", {"path": MARKER})])
            reply = client.chat.completions.create(model="gpt-4o", messages=messages, tools=tools).choices[0].message
            messages += [reply, {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": read_file(MARKER)}]
        server.script(text=f"It says {MARKER}")
        list(client.chat.completions.create(model="gpt-4o", messages=messages, tools=tools, stream=True))
        read_file(f"missing {MARKER}")


def recorded(server):
    provider, exporter = logs.in_memory()
    with capture(logger_provider=provider) as captured, pytest.raises(FileNotFoundError):
        agent(server)
    return captured, [each.log_record for each in exporter.get_finished_logs()]


@pytest.mark.parametrize("mode", [None, "NO_CONTENT", "true"])
def test_nothing_leaves_by_default(server, monkeypatch, caplog, mode):
    if mode:
        monkeypatch.setenv(VARIABLE, mode)
    captured, events = recorded(server)
    assert captured.findings
    assert events == []
    metrics = captured.metric("gen_ai.client.token.usage") + captured.metric("otel_tokens.context.tokens")
    assert MARKER not in "".join(span.to_json() for span in captured.spans) + repr(metrics) + caplog.text


def test_content_on_spans(server, monkeypatch):
    monkeypatch.setenv(VARIABLE, "span_only")
    captured, events = recorded(server)
    for span in captured.spans:
        conventions.check(span)
    last = captured.named("chat")[-1].attributes
    system, user, call, result, *_ = json.loads(last["gen_ai.input.messages"])
    assert (system["role"], user) == ("system", {"role": "user", "parts": [{"type": "text", "content": MARKER}]})
    assert call["parts"] == [
        {"type": "tool_call", "id": "call_1_0", "name": "read_file", "arguments": {"path": MARKER}}
    ]
    assert (result["role"], result["parts"][0]["type"]) == ("tool", "tool_call_response")
    assert json.loads(last["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [{"type": "text", "content": f"It says {MARKER}"}], "finish_reason": "stop"}
    ]
    assert json.loads(last["gen_ai.tool.definitions"])[0]["name"] == "read_file"
    assert json.loads(captured.named("execute_tool")[0].attributes["gen_ai.tool.call.arguments"]) == {"path": MARKER}
    assert events == []


def test_content_in_events(server, monkeypatch):
    monkeypatch.setenv(VARIABLE, "EVENT_ONLY")
    captured, events = recorded(server)
    assert [event.event_name for event in events] == ["gen_ai.client.inference.operation.details"] * 4
    assert [event.span_id for event in events] == [span.context.span_id for span in captured.named("chat")]
    assert events[0].attributes["gen_ai.input.messages"][1]["parts"][0]["content"] == MARKER
    assert MARKER not in "".join(span.to_json() for span in captured.spans)
