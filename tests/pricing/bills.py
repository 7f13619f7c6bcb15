"""Real SDK clients that are answered from memory. A host's name only says who sells; nothing connects to it."""

import json

import anthropic
import openai
import pytest

from otel_tokens.testing import capture

OPENAI, AZURE, GATEWAY = "https://api.openai.com/v1", "https://x.openai.azure.com/openai/v1", "https://gateway.invalid"
QUESTION = [{"role": "user", "content": "Hi"}]


def http_client(sdk, body, headers=None):
    """A list of events is streamed."""
    http = getattr(sdk._base_client, "httpx2", None) or sdk._base_client.httpx

    def respond(request):
        if isinstance(body, dict):
            return http.Response(200, headers=headers, json=body)
        events = "".join(
            f"event: {each['type']}\n" * ("type" in each) + f"data: {json.dumps(each)}\n\n" for each in body
        )
        return http.Response(200, headers={"content-type": "text/event-stream", **(headers or {})}, content=events)

    return http.Client(transport=http.MockTransport(respond))


def openai_client(body, url=OPENAI, headers=None):
    return openai.OpenAI(api_key="none", base_url=url, http_client=http_client(openai, body, headers))


def chat(model, url=OPENAI, usage=(), headers=None, asked=None, options=None, prices=None, **more):
    choice = {"index": 0, "message": {"role": "assistant", "content": "Hello"}, "finish_reason": "stop"}
    body = {
        "model": model,
        "choices": [choice],
        "usage": {"prompt_tokens": 1000, "completion_tokens": 100, **dict(usage)},
    }
    with capture(prices=prices) as captured:
        create = openai_client(body | more, url, headers).chat.completions.create
        create(model=asked or model, messages=QUESTION, extra_body=options)
    return captured.records[0]


def respond(model, *items, url=OPENAI, headers=None, options=None, prices=None, **more):
    pytest.importorskip("openai.resources.responses")
    usage = {"input_tokens": 1000, "output_tokens": 100}
    body = {"id": "r", "model": model, "status": "completed", "output": items, "usage": usage}
    with capture(prices=prices) as captured:
        openai_client(body | more, url, headers).responses.create(model=model, input="Hi", extra_body=options)
    return captured.records[0]


def message(model, usage=(), **more):
    counts = {"input_tokens": 1000, "output_tokens": 100, **dict(usage)}
    body = {"type": "message", "role": "assistant", "model": model, "content": [], "stop_reason": "end_turn"}
    return body | {"usage": counts} | more


def claude(body, model="claude-opus-5"):
    client = anthropic.Anthropic(
        api_key="none", base_url="https://api.anthropic.com", http_client=http_client(anthropic, body)
    )
    with capture() as captured:
        reply = client.messages.create(model=model, max_tokens=200, messages=QUESTION, stream=isinstance(body, list))
        list(reply)
    return captured.records[0]


def tokens(for_input, for_output):
    """The dollars for 1,000 tokens in and 100 out, at these prices per million."""
    return (1000 * for_input + 100 * for_output) / 1e6


def assert_cost(record, dollars, partial=False):
    assert (record.cost.total / 1e12, record.cost.partial) == (pytest.approx(dollars), partial)
