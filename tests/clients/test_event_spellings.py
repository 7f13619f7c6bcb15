"""Servers spell server-sent events in more ways than the big providers do."""

import pytest

import otel_tokens
from tests.support import payloads

QUESTION = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hello"}], "stream": True}


def respell(monkeypatch, change, by_line=False):
    plain = payloads.frames

    def frames(events):
        changed = [change(frame) for frame in plain(events)]
        return b"".join(changed).splitlines(keepends=True) if by_line else changed

    monkeypatch.setattr(payloads, "frames", frames)


@pytest.mark.parametrize("by_line", [False, True])
def test_fields_after_the_data_leave_with_the_usage_event(server, captured, monkeypatch, by_line):
    respell(monkeypatch, lambda frame: frame[:-1] + b"id: 7\nretry: 3000\n\n", by_line)
    chunks = list(server.openai().chat.completions.create(**QUESTION))
    assert all(chunk.choices for chunk in chunks)
    assert captured.usage.output_tokens == server.bills[0].output


def test_a_capped_stream_raises_without_a_space_after_the_colon(server, captured, monkeypatch):
    respell(monkeypatch, lambda frame: frame.replace(b"data: ", b"data:"))
    server.script(output=5000)
    with pytest.raises(otel_tokens.BudgetExceeded) as raised, otel_tokens.budget(tokens=900):
        list(server.openai().chat.completions.create(**QUESTION))
    assert raised.value.reason == "cut_short"


@pytest.mark.parametrize("size", [1, 37])
def test_lines_that_come_in_pieces_reach_the_app_whole(server, captured, monkeypatch, size):
    plain = payloads.frames

    def frames(events):
        data = b"".join(plain(events))
        return [data[at : at + size] for at in range(0, len(data), size)]

    monkeypatch.setattr(payloads, "frames", frames)
    server.script(text="In pieces.")
    chunks = server.openai().chat.completions.create(**QUESTION)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "In pieces."
    assert captured.usage.output_tokens == server.bills[0].output
