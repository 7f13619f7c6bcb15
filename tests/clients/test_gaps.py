"""No billed request goes unseen, whoever sends it: it is counted, or else reported as uncounted."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

import otel_tokens
from tests.contract.drivers import MESSAGES
from tests.support.model_server import Script

GEMINI_OVER_GRPC = "/google.ai.generativelanguage.v1beta.GenerativeService/"


def post(url, body, status=200):
    """The transport answers from memory, so nothing goes to the host."""
    transport = httpx.MockTransport(lambda request: httpx.Response(status, json={}))
    return httpx.Client(transport=transport).post(url, **{"content" if isinstance(body, bytes) else "json": body})


def uncounted(captured):
    return [span.attributes["otel_tokens.uncounted"] for span in captured.spans if span.name == "uncounted call"]


@pytest.mark.parametrize(
    ("url", "body", "name"),
    [
        ("https://api.mistral.ai/v1/ocr", {"model": "ocr", "document": "a"}, "ocr requests to api.mistral.ai"),
        ("https://api.mistral.ai/v1/conversations/c_17", {"inputs": "a"}, "requests to api.mistral.ai"),
        ("https://api.groq.com/openai/v1/audio/transcriptions", b"--form", "OpenAI transcriptions"),
        ("https://api.anthropic.com/v1/messages", b"\x28\xb5\x2f\xfd", "messages requests to api.anthropic.com"),
        ("https://api.replicate.com/v1/models/a/b/predictions", {"input": {"prompt": "a"}}, "predictions requests"),
        ("https://us-south.ml.cloud.ibm.com/ml/v1/text/generation", {"model_id": "a", "input": "a"}, "generation"),
        ("https://api.cohere.com/v1/classify", {}, "Cohere classification"),
        ("https://bedrock-runtime.us-east-1.amazonaws.com/model/new.model/invoke", {"x": 1}, "Amazon Bedrock calls"),
        ("https://gateway.test/model/stability.sd3-v1:0/invoke", {"prompt": "a"}, "Amazon Bedrock image"),
    ],
)
def test_a_billed_request_that_we_cannot_read_is_reported_and_refused(captured, url, body, name):
    with otel_tokens.run("app", labels={"tenant": "acme"}), otel_tokens.budget(calls=2):
        post(url, body, status=429)
        assert uncounted(captured) == []
        post(url, body)
        with pytest.raises(otel_tokens.BudgetExceeded):
            [post(url, body) for _ in range(2)]
    assert uncounted(captured)[0].startswith(name)
    span = next(span for span in captured.spans if span.name == "uncounted call")
    assert span.attributes["otel_tokens.run.label.tenant"] == "acme"
    assert [point.value for point in captured.metric("otel_tokens.uncounted_calls")] == [len(uncounted(captured))]


@pytest.mark.parametrize(
    "url",
    [
        "https://api.anthropic.com/v1/messages/count_tokens",
        "https://api.openai.com/v1/moderations",
        "https://api.cohere.com/v1/tokenize",
        "https://huggingface.co/api/models/a/b/commit/main",
        "https://sqs.us-east-1.amazonaws.com/",
    ],
)
def test_a_free_request_is_left_alone(captured, url):
    with otel_tokens.budget(tokens=1):
        post(url, {"model": "a", "messages": MESSAGES})
    assert captured.spans == []


def test_bedrock_agents_are_reported_and_counting_tokens_is_not(server, captured):
    pytest.importorskip("botocore", minversion="1.41")
    server.respond = lambda body: Script(body={})
    server.boto3("bedrock-agent-runtime").retrieve_and_generate(input={"text": "a"})
    server.boto3().count_tokens(modelId="a.b", input={"converse": {}})
    assert uncounted(captured) == ["Amazon Bedrock knowledge base answers"]


def test_grpc_calls_to_a_model_are_reported_and_refused(captured):
    grpc, received = pytest.importorskip("grpc"), []

    class Echo(grpc.GenericRpcHandler):
        def service(self, details):
            return grpc.unary_unary_rpc_method_handler(lambda request, _: received.append(request) or request)

    server = grpc.server(ThreadPoolExecutor(1), [Echo()])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with grpc.insecure_channel(f"127.0.0.1:{port}") as channel, otel_tokens.budget(calls=1):
        assert channel.unary_unary(f"{GEMINI_OVER_GRPC}GenerateContent")(b"first") == b"first"
        channel.unary_unary(f"{GEMINI_OVER_GRPC}CountTokens")(b"free")
        with pytest.raises(otel_tokens.BudgetExceeded):
            channel.unary_unary(f"{GEMINI_OVER_GRPC}GenerateContent").with_call(b"second")
    server.stop(None).wait()
    assert (received, uncounted(captured)) == ([b"first", b"free"], ["Gemini over gRPC"])


def test_an_sdk_that_we_have_never_heard_of_is_refused_without_retries(server, captured, tmp_path, monkeypatch):
    groq = pytest.importorskip("groq")
    (tmp_path / "newcomer").symlink_to(Path(groq.__file__).parent)  # Its own imports are relative.
    monkeypatch.syspath_prepend(tmp_path)
    client = __import__("newcomer").Groq(base_url=server.url, api_key="test")
    with otel_tokens.budget(calls=1):
        client.chat.completions.create(model="a", messages=MESSAGES)
        with pytest.raises(otel_tokens.BudgetExceeded):
            client.chat.completions.create(model="a", messages=MESSAGES)
    assert [span.name for span in captured.spans].count("budget.exceeded") == 1
    assert captured.usage.input_tokens == server.bills[0].input


def test_the_engine_starts_at_the_first_model_request_and_counts_it(server, tmp_path):
    server.script(body={})
    source = f"""
import sys, urllib.request
from concurrent.futures import ThreadPoolExecutor
body = {json.dumps({"model": "a", "messages": MESSAGES}).encode()}
def post(path):
    return urllib.request.urlopen(sys.argv[1] + path, body).read()
post("/v1/events")
print([name for name in ("wrapt", "opentelemetry", "otel_tokens.model") if name in sys.modules])
list(ThreadPoolExecutor(4).map(post, ["/v1/chat/completions"] * 4))
"""
    command = [sys.executable, "-m", "otel_tokens", "run", "--save", "spans.jsonl", "--", sys.executable, "-c", source]
    done = subprocess.run([*command, server.url], capture_output=True, text=True, timeout=120, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "[]\n"), done.stderr
    assert (tmp_path / "spans.jsonl").read_text().count('"chat a"') == 4
