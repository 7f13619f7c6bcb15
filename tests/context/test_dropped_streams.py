"""A stream that the app lets go of may or may not begin a conversation."""

import gc

import pytest

import otel_tokens
from otel_tokens import engine
from otel_tokens.conversations import store


@pytest.fixture
def leave_at_the_end(server, captured, monkeypatch):
    monkeypatch.setattr(store, "MAX_DOUBTFUL", 2)
    create = server.openai().chat.completions.create

    def ask(*texts):
        messages = [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(texts)]
        for chunk in create(model="gpt-4o", messages=messages, stream=True):
            if chunk.choices[0].finish_reason:
                break
        gc.collect()
        otel_tokens.flush()

    return ask


def test_only_the_latest_few_are_remembered(leave_at_the_end):
    for number in range(5):
        leave_at_the_end(f"Question {number}")
    assert len(engine.active.tracker.store) == 2


def test_one_that_goes_on_is_kept(leave_at_the_end, captured):
    leave_at_the_end("First")
    leave_at_the_end("Another")
    leave_at_the_end("First", "Yes", "Second")
    for number in range(3):
        leave_at_the_end(f"Question {number}")
    leave_at_the_end("First", "Yes", "Second", "Yes", "Third")
    assert [call.delta.number for call in captured.calls] == [1, 1, 2, 1, 1, 1, 3]
