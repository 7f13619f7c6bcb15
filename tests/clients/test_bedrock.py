"""Bedrock's formats, through botocore and as signed requests of a plain client."""

import io
import json
import threading
from base64 import b64encode
from urllib.parse import quote

import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st

import otel_tokens
from otel_tokens.calls.framings import aws_event_stream
from tests.clients.readers import CLIENTS
from tests.contract.client_drivers import JSON
from tests.support.model_server import Script
from tests.support.providers import aws_frame

CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
QUESTION = [{"role": "user", "content": [{"text": "What is in the log?"}]}]
TOOLS = {"tools": [{"toolSpec": {"name": "grep", "description": "Search.", "inputSchema": {"json": {}}}}]}
CACHE_POINT = {"cachePoint": {"type": "default"}}
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + (560).to_bytes(4) + (280).to_bytes(4) + bytes(40)
METERED = {"x-amzn-bedrock-input-token-count": "31", "x-amzn-bedrock-output-token-count": "7"}
CLAUDE_BODY = {
    "anthropic_version": "bedrock-2023-05-31",
    "max_tokens": 900,
    "messages": [{"role": "user", "content": "a"}],
}


def categories(span):
    prefix = "otel_tokens.context.tokens."
    return {key.removeprefix(prefix): value for key, value in span.attributes.items() if key.startswith(prefix)}


def test_converse_follows_a_conversation_whose_cache_point_moves(server, captured):
    pytest.importorskip("botocore", minversion="1.41")
    client = server.boto3()
    request = {"modelId": CLAUDE, "system": [{"text": "Be brief. " * 40}, CACHE_POINT], "toolConfig": TOOLS}
    image = {"image": {"format": "png", "source": {"bytes": PNG}}}
    result = {"toolResult": {"toolUseId": "use_1", "content": [{"json": {"lines": ["error"] * 100}}, image]}}
    server.script(tool_calls=[("grep", {"for": "error"})], input=700)
    server.script(input=1200, cache_read=690, cache_write=500)
    with otel_tokens.run("app") as run:
        marked = [{"role": "user", "content": [*QUESTION[0]["content"], CACHE_POINT]}]
        said = client.converse(messages=marked, **request)["output"]["message"]
        client.converse(messages=[*QUESTION, said, {"role": "user", "content": [result, CACHE_POINT]}], **request)
    first, second = (categories(span) for span in captured.spans[:2])
    assert second.keys() - first.keys() == {"assistant", "tool_calls", "tool_results", "media"}
    assert second["system"] == first["system"]
    assert 150 < second["media"] < 250  # 20 by 10 patches.
    assert (run.usage.input_tokens, run.usage.cache_read_tokens, run.usage.cache_write_tokens) == (1900, 690, 500)


def test_a_cache_write_for_an_hour_costs_more(server, captured):
    for ttl in ("5m", "1h"):
        counts = {"inputTokens": 0, "outputTokens": 1, "cacheWriteInputTokens": 2000}
        server.script(body={"usage": counts | {"cacheDetails": [{"inputTokens": 2000, "ttl": ttl}]}})
        server.boto3().converse(modelId=CLAUDE, messages=QUESTION)
    short, long = (span.attributes["otel_tokens.cost.usd"] for span in captured.spans)
    assert long / short == pytest.approx(2 / 1.25, rel=0.01)


@pytest.mark.parametrize("padding", ["", "a", "ab"])
@pytest.mark.parametrize("way", ["converse", "invoke"])
def test_tool_calls_in_the_middle_of_a_stream_are_seen(server, captured, way, padding):
    names = [f"{padding}{number}" for number in range(5)]
    server.script(tool_calls=[(name, {}) for name in names])
    server.ids = iter([10 ** len(padding)])
    if way == "converse":
        list(server.boto3().converse_stream(modelId=CLAUDE, messages=QUESTION, toolConfig=TOOLS)["stream"])
    else:
        body = json.dumps(CLAUDE_BODY | {"tools": [{"name": "grep"}]})
        list(server.boto3().invoke_model_with_response_stream(modelId=CLAUDE, body=body)["body"])
    assert all(f'"{name}"' in captured.spans[0].attributes["otel_tokens.record"] for name in names)


def test_a_stream_ends_at_its_last_event_though_the_app_reads_no_further(server, captured):
    events = server.boto3().invoke_model_with_response_stream(modelId=CLAUDE, body=json.dumps(CLAUDE_BODY))["body"]
    next(event for event in events if b"message_stop" in event["chunk"]["bytes"])
    assert captured.usage.output_tokens == server.bills[0].output


@pytest.mark.parametrize("path", ["converse-stream", "invoke-with-response-stream"])
def test_a_reply_that_quotes_a_last_event_is_read_to_its_end(server, captured, path):
    server.script(text=':exception-type \0\bmetadata "amazon-bedrock-invocationMetrics":{"a":1} and more')
    body = {"messages": QUESTION} if "converse" in path else CLAUDE_BODY
    list(requests.post(f"{server.url}/model/{CLAUDE}/{path}", json=body, stream=True).iter_content(None))
    assert captured.spans[0].attributes["gen_ai.usage.output_tokens"] == server.bills[0].output


FAMILIES = {
    "amazon.nova-lite-v1:0": ("chat", {"messages": QUESTION}, "inferenceConfig", "maxTokens"),
    "amazon.titan-text-express-v1": ("text_completion", {"inputText": "a"}, "textGenerationConfig", "maxTokenCount"),
    "meta.llama3-8b-instruct-v1:0": ("text_completion", {"prompt": "a"}, "max_gen_len"),
    "mistral.mistral-7b-instruct-v0:2": ("text_completion", {"prompt": "a"}, "max_tokens"),
    "anthropic.claude-v2:1": ("text_completion", {"prompt": "a", "max_tokens_to_sample": 900}, "max_tokens_to_sample"),
    "ai21.j2-mid-v1": ("text_completion", {"prompt": "a", "maxTokens": 900}, "maxTokens"),
    "ai21.jamba-1-5-mini-v1:0": ("chat", {"messages": CLAUDE_BODY["messages"]}, "max_tokens"),
    "cohere.command-r-v1:0": ("chat", {"message": "a"}, "max_tokens"),
    "arn:aws:bedrock:us-east-1:000000000000:application-inference-profile/a1": ("chat", CLAUDE_BODY, "max_tokens"),
    "amazon.titan-embed-text-v2:0": ("embeddings", {"inputText": "a"}),
    "cohere.embed-english-v3": ("embeddings", {"texts": ["a"], "input_type": "search_query"}),
}


@pytest.mark.parametrize("model", FAMILIES)
def test_each_family_is_metered_and_capped(server, captured, model):
    operation, body, *limit = FAMILIES[model]
    server.headers = METERED
    server.script(body={})
    with otel_tokens.budget(output_tokens=500):
        server.boto3().invoke_model(modelId=model, body=io.BytesIO(json.dumps(body).encode()))["body"].read()
    assert captured.spans[0].name == f"{operation} {model}"
    assert captured.usage.input_tokens == 31
    sent = server.received[0].body
    for key in limit:
        sent = sent[key]
    assert sent <= 500 if limit else sent == body


def test_a_cap_keeps_thinking_below_it_and_its_cut_raises(server):
    server.respond = lambda body: Script(output=9000)
    fields = {"thinking": {"type": "enabled", "budget_tokens": 4000}}
    with pytest.raises(otel_tokens.BudgetExceeded) as raised, otel_tokens.budget(output_tokens=2000):
        server.boto3().converse(modelId=CLAUDE, messages=QUESTION, additionalModelRequestFields=fields)
    sent = server.received[0].body
    assert sent["additionalModelRequestFields"]["thinking"]["budget_tokens"] < sent["inferenceConfig"]["maxTokens"]
    assert fields["thinking"]["budget_tokens"] == 4000
    assert raised.value.reply["stopReason"] == "max_tokens"


def test_retries_are_one_call(server, captured, monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda seconds: None)
    server.script(status=500)
    server.boto3(retries={"total_max_attempts": 2}).converse(modelId=CLAUDE, messages=QUESTION)
    [span] = captured.spans
    assert (len(server.received), span.attributes["gen_ai.usage.input_tokens"]) == (2, server.bills[0].input)


def test_each_attempt_that_timed_out_is_charged(server, captured, monkeypatch):
    from botocore.exceptions import ReadTimeoutError

    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda seconds: None)
    server.respond = lambda body: Script(hold=release)
    release, client = threading.Event(), server.boto3(read_timeout=0.02, retries={"total_max_attempts": 3})
    with otel_tokens.budget(tokens=10**6) as budget, pytest.raises(ReadTimeoutError):
        client.converse(modelId=CLAUDE, messages=QUESTION)
    release.set()
    assert budget.used.input_tokens == 3 * captured.spans[0].attributes["otel_tokens.estimate.input_tokens"]


def test_a_stubbed_client_is_counted(server, captured):
    from botocore.stub import Stubber

    usage = {"inputTokens": 9, "outputTokens": 2, "totalTokens": 11}
    reply = {"output": {"message": QUESTION[0]}, "stopReason": "end_turn", "usage": usage, "metrics": {"latencyMs": 1}}
    with Stubber(client := server.boto3()) as stubber:
        stubber.add_response("converse", reply)
        client.converse(modelId=CLAUDE, messages=QUESTION)
    assert captured.usage == otel_tokens.Usage(9, 2)


def test_a_body_that_we_cannot_sign_again_is_counted_and_never_changed(server, captured):
    arn = "arn%3Aaws%3Abedrock%3Aus-east-1%3A000000000000%3Ainference-profile%2F" + CLAUDE
    signature = {"authorization": "AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/bedrock/aws4_request"}
    body = {"messages": QUESTION, "inferenceConfig": {"maxTokens": 100}}
    with otel_tokens.budget(output_tokens=500):
        requests.post(f"{server.url}/model/{arn}/converse-stream", json=body, headers=signature)
    assert server.received[0].body == body
    assert captured.spans[0].attributes["gen_ai.request.model"].endswith(f":inference-profile/{CLAUDE}")
    assert captured.usage.output_tokens == server.bills[0].output


@pytest.mark.parametrize("call", CLIENTS.values(), ids=CLIENTS)
def test_a_body_that_botocore_signed_is_capped_and_signed_again(server, captured, call):
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    def signed(data):
        request = AWSRequest("POST", url, JSON, data)
        SigV4Auth(Credentials("test", "test", "session"), "bedrock", "us-east-1").add_auth(request)
        return dict(request.headers)

    model = CLAUDE if call is CLIENTS["aiohttp"] else quote(CLAUDE)  # aiohttp would send the colon unquoted.
    url, data = f"{server.url}/model/{model}/converse", json.dumps({"messages": QUESTION}).encode()
    with otel_tokens.budget(output_tokens=500):
        call(url, data, signed(data))
    [received] = server.received
    assert received.body["inferenceConfig"]["maxTokens"] <= 500
    # As AWS checks it: over what arrived.
    signer = SigV4Auth(Credentials("test", "test"), "bedrock", "us-east-1")
    arrived = AWSRequest("POST", url, {name: received.headers[name.lower()] for name in signed(b"")}, server.last_data)
    authorization, arrived.context["timestamp"] = received.headers["authorization"], received.headers["x-amz-date"]
    del arrived.headers["Authorization"]
    expected = signer.signature(signer.string_to_sign(arrived, signer.canonical_request(arrived)), arrived)
    assert authorization.endswith(f"Signature={expected}")


@given(st.lists(st.text(), max_size=5), st.integers(0, 600))
def test_frames_are_read_wherever_the_network_cuts_them(texts, cut):
    events = [{"text": text} for text in texts]
    data = b"".join(aws_frame("chunk", {"bytes": b64encode(json.dumps(event).encode()).decode()}) for event in events)
    data += aws_frame("throttlingException", {"message": "private"}, "exception")
    first, rest = aws_event_stream(data[:cut])
    second, rest = aws_event_stream(rest + data[cut:])
    assert [*map(json.loads, first + second), rest] == [*events, {"exception": "throttlingException"}, b""]
