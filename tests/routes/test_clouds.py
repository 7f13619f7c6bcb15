"""Cloud clients at their real addresses, answered from memory, with dummy credentials."""

import base64
import json
import struct
import zlib

import anthropic
import httpx2
import openai
import pytest

from tests.support import payloads
from tests.support.model_server import Bill, Script

MESSAGES = [{"role": "user", "content": "Hello"}]
SONNET = "claude-sonnet-4-6"


def aws_frame(event):
    fields = {":event-type": "chunk", ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


def answering(model, stream):
    """`model` is the name in the reply, which need not be the one asked for."""

    def answer(request):
        asked = json.loads(request.content) | {"model": model, "stream": stream}
        reply = payloads.build(request.url.path, asked, Script(), Bill(1, 1000, 100, False))
        if not stream:
            return httpx2.Response(200, json=reply)
        binary = request.url.path.endswith("response-stream")
        kind = "application/vnd.amazon.eventstream" if binary else "text/event-stream"
        frames = map(aws_frame, reply) if binary else payloads.frames(reply)
        return httpx2.Response(200, headers={"content-type": kind}, content=iter(frames))

    return {"http_client": httpx2.Client(transport=httpx2.MockTransport(answer)), "max_retries": 0}


def check(captured, provider, input_price, output_price):
    [span], [call] = captured.spans, captured.calls
    assert (call.provider, call.source, call.usage.total_tokens) == (provider, "reported", 1100)
    assert captured.cost == pytest.approx((1000 * input_price + 100 * output_price) / 1e6)
    assert not any(key.startswith("openai.") for key in span.attributes)


BEDROCK = {"api_key": "test", "aws_region": "us-east-1"}
VERTEX = {"access_token": "test", "region": "global", "project_id": "demo"}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("kind", "options", "model", "provider", "prices"),
    [
        ("AnthropicBedrock", BEDROCK, f"global.anthropic.{SONNET}", "aws.bedrock", (3, 15)),
        ("AnthropicBedrock", BEDROCK, f"us.anthropic.{SONNET}", "aws.bedrock", (3.3, 16.5)),
        ("AnthropicVertex", VERTEX, SONNET, "gcp.vertex_ai", (3, 15)),
        ("AnthropicFoundry", {"api_key": "test", "resource": "demo"}, "my-deployment", "azure.ai.inference", (3, 15)),
    ],
)
def test_anthropic_in_a_cloud(captured, kind, options, model, provider, prices, stream):
    if stream and kind == "AnthropicBedrock":
        pytest.importorskip("botocore")
    client = getattr(anthropic, kind)(**options, **answering(SONNET, stream))
    result = client.messages.create(model=model, max_tokens=500, messages=MESSAGES, stream=stream)
    assert list(result)[-1].type == "message_stop" if stream else result.content
    check(captured, provider, *prices)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", ["AzureOpenAI", "OpenAI"])
def test_azure_is_priced_by_the_model_behind_the_deployment(captured, kind, stream):
    host = "https://demo.openai.azure.com"
    where = {"azure_endpoint": host, "api_version": "1"} if kind == "AzureOpenAI" else {"base_url": f"{host}/openai/v1"}
    client = getattr(openai, kind)(api_key="test", **where, **answering("gpt-4o-mini-2024-07-18", stream))
    result = client.chat.completions.create(model="my-deployment", messages=MESSAGES, stream=stream)
    assert all(chunk.choices for chunk in result) if stream else result.choices
    check(captured, "azure.ai.openai", 0.15, 0.6)


def test_openai_on_bedrock(captured):
    model = "openai.gpt-oss-120b-1:0"
    client = openai.BedrockOpenAI(**BEDROCK, **answering(model, False))
    client.chat.completions.create(model=model, messages=MESSAGES)
    check(captured, "aws.bedrock", 0.15, 0.6)
