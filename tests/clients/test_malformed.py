"""No body, however malformed, makes a reader of Bedrock's, Cohere's or Ollama's formats fail."""

import json

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import otel_tokens
from otel_tokens.testing import capture
from tests.support.providers import aws_frames

KEYS = """messages message role content text system tools toolConfig toolSpec toolUse toolResult inputSchema json image
    source bytes reasoningContent reasoningText inferenceConfig output usage inputTokens stopReason contentBlockDelta
    contentBlockStart delta start metadata prompt results choices generation tool_calls function name type meta
    billed_units response is_finished chat_history tool_results documents images options done inputs texts error
    exception guardContent cacheDetails trace""".split()
WORDS = "user assistant content-delta tool-call-start tool-call-delta message-end content_block_delta".split()
values = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 9) | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=8,
)
objects = st.dictionaries(st.sampled_from(KEYS), values, min_size=1, max_size=4)
ASKED = {"model": "command-r", "stream": True, "message": "a", "prompt": "a", "input": "a", "input_type": "a"}
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model/a.b"
URLS = [
    *(f"{BEDROCK}/{path}" for path in ("converse", "converse-stream", "invoke", "invoke-with-response-stream")),
    *(f"https://api.cohere.com/{path}" for path in ("v1/chat", "v2/chat", "v1/generate", "v2/embed")),
    *(f"https://ollama.com/api/{path}" for path in ("chat", "generate", "embed")),
]


@pytest.mark.parametrize("seed", [{}, {"messages": [{"role": "user", "content": [{"text": "a"}]}]}])
@settings(max_examples=30)
@given(body=objects, events=st.lists(objects, min_size=1, max_size=3))
def test_anything_that_can_be_sent_or_received(seed, body, events):
    def answer(request):
        if request.url.path.endswith("stream"):
            return httpx.Response(200, content=iter(aws_frames(events, "converse" in request.url.path)))
        return httpx.Response(200, content=iter(json.dumps(event).encode() + b"\n" for event in events))

    client = httpx.Client(transport=httpx.MockTransport(answer))  # It answers from memory.
    with capture(capture_content="SPAN_ONLY"), otel_tokens.run("fuzzed") as run:
        for url in URLS:
            client.post(url, json=ASKED | seed | body)
    for turn in run.turns:
        assert not turn.categories or sum(turn.categories.values()) == turn.usage.input_tokens
