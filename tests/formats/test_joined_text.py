"""A stream without usage is read as a few events, and gives what reading every event would."""

import json
import random

import pytest

from otel_tokens.calls.framings import server_sent_events
from otel_tokens.calls.reply_reader import StreamReader
from otel_tokens.formats import openai_chat

PIECES = ["word", ' "quoted"}', "\\", "\n", "été", "\U0001f600", "", 'delta":{"content":"x"}', "\ndata: "]
OTHERS = [
    {"reasoning_content": "Hm."},
    {"content": "", "reasoning": "Hm."},
    {"content": None, "tool_calls": [{"index": 0, "id": "a", "function": {"name": "f", "arguments": "{}"}}]},
    {},
]


def stream_of(rng):
    deltas = [{"content": rng.choice(PIECES)} for _ in range(rng.randrange(40))]
    deltas = [{"role": "assistant"} | delta if rng.random() < 0.2 else delta for delta in deltas]
    if rng.random() < 0.3:
        deltas.insert(rng.randrange(len(deltas) + 1), rng.choice(OTHERS))
    between = rng.choice([{}, {"logprobs": None}])
    choices = [{"index": 0, "delta": delta, **between, "finish_reason": None} for delta in deltas]
    if choices and rng.random() < 0.8:
        choices[rng.choice([-1, len(choices) // 2])]["finish_reason"] = "stop"
    style = {"separators": rng.choice([(",", ":"), None]), "ensure_ascii": rng.random() < 0.5}
    end = rng.choice(["\n\n", "\r\n\r\n"])
    return "".join(f"data: {json.dumps({'id': 'a', 'choices': [each]}, **style)}{end}" for each in choices).encode()


@pytest.mark.parametrize("seed", range(3))
def test_joining_loses_nothing(seed):
    rng = random.Random(seed)
    for data in (stream_of(rng) for _ in range(100)):
        joined, whole = (StreamReader(openai_chat.FORMAT, server_sent_events, each).finish(data) for each in (0, 1))
        assert joined == whole


def test_events_of_plain_text_become_one():
    events = b'data: {"choices":[{"index":0,"delta":{"content":"ab"},"finish_reason":null}]}\n\n' * 3
    assert openai_chat.join_text(events) == b'data: {"choices":[{"delta":{"content":"ababab"}}]}'
