"""A stream that is too long to keep is read piece by piece, with the same result."""

import json
import tracemalloc

import httpx2
import pytest

from otel_tokens.calls import response_body
from tests.contract.drivers import MESSAGES

EVENTS = 8000


def event(**fields):
    return f"data: {json.dumps({'id': 'a', 'padding': 'x' * 500} | fields)}\n\n".encode()


def chunks(cut):
    for _ in range(EVENTS):
        data = event(choices=[{"index": 0, "delta": {"content": "a"}}])
        yield from (data[:cut], data[cut:])
    yield event(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}])
    yield event(choices=[], usage={"prompt_tokens": 7, "completion_tokens": EVENTS}) + b"data: [DONE]\n\n"


@pytest.mark.parametrize("cut", [0, 100])
def test_little_of_it_is_kept_and_its_bill_is_read(captured, monkeypatch, cut):
    monkeypatch.setattr(response_body, "_MAX_KEPT_BYTES", 100_000)
    client = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, content=chunks(cut))))
    body = {"model": "gpt-4o", "messages": MESSAGES, "stream": True}
    with client.stream("POST", "http://127.0.0.1/v1/chat/completions", json=body) as response:
        lines = response.iter_lines()
        tracemalloc.start()
        try:
            assert all("a" in line for line, _ in zip(filter(None, lines), range(EVENTS - 1), strict=False))
            kept, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert not any("usage" in line for line in lines)
    assert kept < 1_000_000
    assert (captured.usage.input_tokens, captured.usage.output_tokens) == (7, EVENTS)
