"""No request or reply, however malformed, makes us raise or changes what the app sees."""

import json

import anthropic
import httpx2
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

import otel_tokens
from otel_tokens.testing import capture

KEYS = """role content type text tool_calls function name arguments id call_id tool_call_id tool_use_id input output
    usage choices message delta index finish_reason prompt_tokens completion_tokens total_tokens input_tokens
    output_tokens prompt_tokens_details cached_tokens iterations response status error model source data tools schema
    parameters properties input_schema thinking content_block stop_reason cost image_url format json_schema action
    encrypted_content defer_loading items enum anyOf $ref""".split()
WORDS = """user assistant system tool text function tool_use tool_result thinking image document reasoning message
    function_call function_call_output web_search_call tool_reference compaction advisor_message fallback_message
    message_start message_delta content_block_start content_block_delta error response.completed
    response.output_text.delta completed queued incomplete image_url input_file namespace object array gpt-4o""".split()
OPTIONS = """messages input prompt tools system instructions response_format text output_config thread conversation
    previous_response_id max_tokens n stop temperature reasoning stream_options model tool_choice""".split()

leaves = st.none() | st.booleans() | st.integers(-5, 2**70) | st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    leaves | st.sampled_from(WORDS) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=5),
    max_leaves=14,
)
objects = st.builds(
    lambda kind, rest: {"type": kind} | rest,
    st.sampled_from(WORDS),
    st.dictionaries(st.sampled_from(KEYS), values, max_size=5),
)
requests = st.dictionaries(st.sampled_from(OPTIONS), values | st.lists(objects, max_size=4), max_size=4)

CALLS = {
    "chat": lambda client, **options: client.chat.completions.create(model="gpt-4o", messages=[], **options),
    "completions": lambda client, **options: client.completions.create(model="gpt-4o", prompt="", **options),
    "responses": lambda client, **options: client.responses.create(model="gpt-4o", input="", **options),
    "embeddings": lambda client, stream, **options: client.embeddings.create(model="e", input="", **options),
    "messages": lambda client, **options: client.messages.create(model="claude", max_tokens=5, messages=[], **options),
}


def outcome(api, request, body, stream):
    sent = []

    def answer(http_request):
        sent.append(json.loads(http_request.content) | {"stream_options": None})
        return httpx2.Response(200, content=iter([body]), headers={"content-type": "application/json"})

    client = (anthropic.Anthropic if api == "messages" else openai.OpenAI)(
        api_key="test",
        base_url="http://127.0.0.1",
        max_retries=0,
        http_client=httpx2.Client(transport=httpx2.MockTransport(answer)),
    )
    try:
        result = CALLS[api](client, stream=stream, extra_body=request)
        if stream:
            result = [item for item in result if getattr(item, "choices", True)]
        return sent, repr(result)
    except Exception as error:
        return sent, type(error)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("api", CALLS)
@given(request=requests, events=st.lists(objects, min_size=1, max_size=4), stream=st.booleans(), cut=st.integers(0, 3))
def test_anything_that_can_be_sent_or_received(api, request, events, stream, cut):
    stream = stream and api != "embeddings"
    frames = (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    body = ("".join(frames) if stream else json.dumps(events[0])).encode()
    body = body if cut else body[: len(body) // 2]
    plain = outcome(api, request, body, stream)
    with capture(capture_content="SPAN_ONLY") as captured, otel_tokens.run("fuzzed") as run:
        assert outcome(api, request, body, stream) == plain
    assert len(captured.spans) == 2
    for turn in run.turns:
        assert not turn.categories or sum(turn.categories.values()) == turn.usage.input_tokens
