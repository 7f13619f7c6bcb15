"""mini-swe-agent's trajectories hold the provider's own counts, in either version."""

import pytest

from otel_tokens.report.recording import SourceError
from tests.transcripts.writers import prose, read, tokens

FILE = prose(1500, "file")


def trajectory(version):
    messages = [{"role": "system", "content": "You have a shell."}, {"role": "user", "content": "Fix the rounding."}]
    for number, (sent, cached) in enumerate([(20, 0), (60 + tokens(FILE), 0), (100 + tokens(FILE), 1920)]):
        command, output = ("cat tax.py", FILE) if number == 0 else ("true", "")
        output = f"<returncode>0</returncode>\n<output>\n{output}</output>"
        reply, result = (
            {"role": "assistant", "content": f"```bash\n{command}\n```"},
            {"role": "user", "content": output},
        )
        if version == 2:
            function = {"name": "bash", "arguments": f'{{"command": "{command}"}}'}
            reply = {"role": "assistant", "tool_calls": [{"id": f"c{number}", "function": function}]}
            result = {"role": "tool", "tool_call_id": f"c{number}", "content": output, "extra": {"raw_output": output}}
        usage = {"prompt_tokens": sent, "completion_tokens": 30, "prompt_tokens_details": {"cached_tokens": cached}}
        response = {"id": f"r{number}", "model": "gpt-5", "created": 1_775_000_000 + number, "usage": usage}
        messages += [reply | {"extra": {"response": response | {"choices": [{"message": reply}]}}}, result]
    messages[-1] = {"role": "exit" if version == 2 else "user", "content": "diff --git"}
    info = {"model_stats": {"api_calls": 3}, "config": {"model": {"model_name": "openai/gpt-5"}}}
    return {"info": info, "messages": messages, "trajectory_format": f"mini-swe-agent-{1.1 if version == 2 else 1}"}


@pytest.mark.parametrize("version", [1, 2])
def test_each_reply_is_a_call_with_its_real_usage(version):
    recording = read([trajectory(version)])
    usage = [(turn.usage.input_tokens, turn.usage.cache_read_tokens, turn.source) for turn in recording.turns]
    assert usage == [(20, 0, "reported"), (60 + tokens(FILE), 0, "reported"), (100 + tokens(FILE), 1920, "reported")]
    assert recording.turns[-1].categories["file_reads"] == pytest.approx(tokens(FILE), rel=0.03)
    assert all(turn.cost for turn in recording.turns) and not recording.incomplete


def test_calls_that_it_counts_and_does_not_hold_are_a_gap():
    lacking = trajectory(2)
    lacking["info"]["model_stats"]["api_calls"] = 5
    recording = read([lacking])
    assert recording.incomplete and "2 calls that it does not hold" in recording.notes[-1]


def test_a_count_that_is_no_number_is_refused():
    damaged = trajectory(1)
    damaged["messages"][2]["extra"]["response"]["usage"]["prompt_tokens"] = "many"
    with pytest.raises(SourceError, match="line 1: 'prompt_tokens' is not a number"):
        read([damaged])


@pytest.mark.parametrize("created", [1_775_000_000_000, "1775000000", -1])
def test_a_time_that_is_not_in_seconds_is_refused(created):
    damaged = trajectory(2)
    damaged["messages"][2]["extra"]["response"]["created"] = created
    with pytest.raises(SourceError, match=f'"created" must be in seconds since 1970, not {created}'):
        read([damaged])


def test_an_unknown_role_is_refused():
    damaged = trajectory(2)
    damaged["messages"][2]["role"] = "Assistant"
    with pytest.raises(SourceError, match="message 3 has the \"role\" 'Assistant'"):
        read([damaged])
