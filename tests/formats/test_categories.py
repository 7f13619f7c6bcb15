"""Each kind of content lands in its category."""

import base64
import json

import pytest

from otel_tokens.testing import capture
from tests.context.agents import words

PICTURE = base64.b64encode(bytes(range(256)) * 4000).decode()
SCHEMA = {"type": "object", "properties": {"answer": {"type": "string", "description": words(60, "schema")}}}
TEXT = words(100, 1)


@pytest.fixture(autouse=True)
def no_bill(server):
    server.script(usage=False)


def categories(captured):
    return captured.categories.keys() - {"overhead"}


EVERYTHING = {"system", "tool_definitions", "output_schema", "user", "assistant", "reasoning", "tool_calls", "media"}


def test_chat(server, captured):
    call = {"id": "1", "type": "function", "function": {"name": "search", "arguments": '{"q": "x"}'}}
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PICTURE}"}}
    server.openai().chat.completions.create(
        model="gpt-4o",
        tools=[{"type": "function", "function": {"name": "search", "parameters": SCHEMA}}],
        response_format={"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}},
        messages=[
            {"role": "developer", "content": TEXT},
            {"role": "user", "content": [{"type": "text", "text": TEXT}, image]},
            {"role": "assistant", "content": TEXT, "reasoning_content": TEXT, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": TEXT},
        ],
    )
    assert categories(captured) == EVERYTHING | {"tool_results"}
    assert captured.categories["media"] < 5000


def test_responses(server, captured):
    image = {"type": "input_image", "image_url": f"data:image/png;base64,{PICTURE}"}
    server.openai().responses.create(
        model="gpt-5",
        instructions=TEXT,
        tools=[{"type": "function", "name": "screenshot", "parameters": SCHEMA}],
        text={"format": {"type": "json_schema", "name": "answer", "schema": SCHEMA}},
        input=[
            {"role": "user", "content": TEXT},
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": PICTURE[:3000]},
            {"role": "assistant", "content": [{"type": "output_text", "text": TEXT}]},
            {"type": "function_call", "call_id": "1", "name": "screenshot", "arguments": '{"page": 1}'},
            {"type": "function_call_output", "call_id": "1", "output": [image]},
            {"type": "shell_call", "call_id": "2", "action": {"commands": ["ls"]}},
            {"type": "shell_call_output", "call_id": "2", "output": [{"stdout": TEXT}]},
        ],
    )
    assert categories(captured) == EVERYTHING | {"command_output"}
    assert captured.categories["media"] < 5000


def test_anthropic(server, captured):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PICTURE}}
    reply = [
        {"type": "thinking", "thinking": TEXT, "signature": PICTURE},
        {"type": "text", "text": TEXT},
        {"type": "tool_use", "id": "1", "name": "editor", "input": {"command": "view", "path": "a.py"}},
    ]
    result = {"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": TEXT}, image]}
    server.anthropic().messages.create(
        model="claude-sonnet-4-6",
        max_tokens=100,
        system=[{"type": "text", "text": TEXT}],
        tools=[{"name": "editor", "input_schema": SCHEMA}],
        output_config={"format": {"type": "json_schema", "schema": SCHEMA}},
        messages=[
            {"role": "user", "content": TEXT},
            {"role": "assistant", "content": reply},
            {"role": "user", "content": [result]},
        ],
    )
    assert categories(captured) == EVERYTHING | {"file_reads"}
    assert captured.usage.input_tokens < 6000


def test_deferred_tools_count_once_loaded(server, captured):
    tools = [{"name": f"tool_{n}", "input_schema": SCHEMA, "defer_loading": True} for n in range(50)]
    messages = [{"role": "user", "content": "Go"}]
    create = server.anthropic().messages.create
    create(model="claude-sonnet-4-6", max_tokens=100, tools=tools, messages=messages)
    found = [{"type": "tool_reference", "tool_name": "tool_7"}]
    messages += [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "find_tool", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": found}]},
    ]
    server.script(usage=False)
    create(model="claude-sonnet-4-6", max_tokens=100, tools=tools, messages=messages)
    before, after = (turn.categories.get("tool_definitions", 0) for turn in captured.calls)
    assert before < 800
    assert 60 < after - before < 300


@pytest.mark.parametrize(
    ("tool", "arguments", "category"),
    [
        ("Read", {"file_path": "a"}, "file_reads"),
        ("mcp__files__readTextFile", {}, "file_reads"),
        ("open", {"path": "a"}, "file_reads"),
        ("write_file", {"path": "a"}, "tool_results"),
        ("get_file_info", {"id": "a"}, "tool_results"),
        ("read_email", {"id": "a"}, "tool_results"),
        ("Bash", {}, "command_output"),
        ("run_tests", {}, "command_output"),
        ("sandbox", {"cmd": "ls"}, "command_output"),
        ("run_query", {"sql": "select 1"}, "tool_results"),
        ("wiki_page", {}, "file_reads"),
    ],
)
def test_results_are_told_apart_by_their_tool(server, tool, arguments, category):
    call = {"id": "1", "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}
    messages = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "1", "content": TEXT}]
    with capture(tool_categories={"wiki_*": "file_reads"}) as captured:
        server.openai().chat.completions.create(model="gpt-4o", messages=messages)
    assert categories(captured) - {"tool_calls"} == {category}
