import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import otel_tokens
from otel_tokens.report.recording import SourceError
from otel_tokens.report.sources import transcripts
from otel_tokens.report.sources.transcripts.messages import MAX_MESSAGES
from tests.transcripts import test_claude_code, test_codex
from tests.transcripts.writers import CLAUDE, GPT, bills, findings, message, prose, read

FILE, ARGUMENTS = prose(1500), {"path": "tax.py"}


def chat(call_id):
    call = {"id": call_id, "type": "function", "function": {"name": "read_file", "arguments": json.dumps(ARGUMENTS)}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": call_id, "content": FILE}]


def anthropic(call_id):
    return [
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": call_id, "name": "read_file", "input": ARGUMENTS}],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": FILE}]},
    ]


def responses(call_id):
    return [
        {"type": "reasoning", "summary": [], "encrypted_content": "gAAAA" * 20},
        {"type": "function_call", "call_id": call_id, "name": "read_file", "arguments": json.dumps(ARGUMENTS)},
        {"type": "function_call_output", "call_id": call_id, "output": FILE},
    ]


def history(exchange):
    ends = {"role": "user", "content": "Fix the rounding."}, {"role": "assistant", "content": "Done."}
    return [ends[0], *exchange("c1"), *exchange("c2"), ends[1]]


@pytest.mark.parametrize("exchange", [chat, anthropic, responses])
def test_each_reply_in_a_history_is_an_estimated_call(exchange):
    assert transcripts.recognises(history(exchange))
    recording = read([history(exchange)], GPT)
    assert [list(turn.called) for turn in recording.turns] == [["read_file"], ["read_file"], []]
    for turn in recording.turns:
        assert turn.source == "estimated" and turn.cost and turn.usage.output_tokens
        assert sum(turn.categories.values()) == turn.usage.input_tokens
    assert recording.turns[2].categories["file_reads"] > 0.9 * recording.turns[2].usage.input_tokens
    assert findings(recording) == {("duplicate", "read_file")}
    assert any("estimates" in note for note in recording.notes)


def test_without_a_model_the_cost_is_unknown():
    recording = read([history(chat)])
    assert {turn.cost for turn in recording.turns} == {None}
    assert any("--model" in note for note in recording.notes)


def test_messages_may_come_one_to_a_line():
    assert bills(read(history(chat))) == bills(read([history(chat)]))


@pytest.mark.parametrize(
    "body",
    [
        {"model": CLAUDE, "system": "Be brief.", "tools": [{"name": "t", "input_schema": {}}]}
        | {"messages": history(anthropic)[:-1]},
        {"model": GPT, "instructions": "Be brief.", "tools": [{"type": "function", "name": "t"}]}
        | {"input": history(responses)[:-1]},
        {"model": GPT, "tools": [{"type": "function", "function": {"name": "t"}}]}
        | {"messages": [{"role": "system", "content": "Be brief."}, *history(chat)[:-1]]},
    ],
    ids=["anthropic", "responses", "chat"],
)
def test_a_request_body_brings_its_model_system_prompt_and_tools(body):
    turns = read([body], "another-model").turns
    assert [turn.model for turn in turns] == [body["model"]] * 3
    assert all({"system", "tool_definitions"} <= turn.categories.keys() for turn in turns)
    assert turns[-1].usage.output_tokens == 0


def test_a_log_of_request_bodies_is_one_call_each():
    bodies = [{"model": GPT, "messages": history(chat)[:end]} for end in (1, 3, 5)]
    assert bills(read(bodies)) == bills(read([bodies])) == bills(read(bodies[-1:]))
    assert findings(read(bodies)) == {("duplicate", "read_file")}


def test_finished_conversations_are_separate_runs():
    recording = read([{"messages": history(chat)}] * 2)
    assert len(recording.runs) == 2 and bills(recording) == bills(read([history(chat)])) * 2


def test_the_estimate_is_the_one_that_a_live_call_gets(server, captured):
    messages = history(chat)[:3]
    server.script(usage=False)
    with otel_tokens.run("live") as run, server.openai() as client:
        client.chat.completions.create(model=GPT, messages=messages)
    replayed = read([{"model": GPT, "messages": messages}]).turns[-1]
    assert replayed.categories == pytest.approx(run.categories, abs=2)


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (7, "expected a message"),
        ([], "no messages"),
        ([message("user", "Hi"), "text"], "message 2 needs a .role"),
        ([{"role": "model", "parts": []}], "message 1 needs a .role"),
        ([{"role": "user", "parts": []}], "message 1 has no .content"),
        ([{"role": "user", "content": "ok"}] * (MAX_MESSAGES + 1), "the limit is"),
    ],
)
def test_bad_messages_are_named(second, cause):
    with pytest.raises(SourceError, match=rf"log\.jsonl, line 2: .*{cause}"):
        read([history(chat), second])


@pytest.mark.parametrize("value", [{"resourceSpans": []}, {"data": []}, [], [{"traceID": "1"}], "text", {"type": []}])
def test_other_files_are_not_transcripts(value):
    assert not transcripts.recognises(value)


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize(
    "lines",
    [
        test_claude_code.session().lines,
        test_codex.session().lines,
        *([history(e)] for e in (chat, anthropic, responses)),
    ],
    ids=["claude code", "codex", "chat", "anthropic", "responses"],
)
@given(data=st.data())
def test_a_damaged_transcript_adds_up_or_is_refused(lines, data):
    lines = json.loads(json.dumps(lines))
    for holder, key in data.draw(st.lists(st.sampled_from(list(places(lines))), min_size=1, max_size=4)):
        holder[key] = data.draw(st.sampled_from([None, -1, 1e300, "", "text", True, [], [[]], {}, {"type": {}}]))
    try:
        turns = read(lines).turns
    except SourceError as error:
        assert str(error).startswith("log.jsonl, line ")
    else:
        assert all(sum(turn.categories.values()) == turn.usage.input_tokens for turn in turns)
