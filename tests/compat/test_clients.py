"""SDKs that have no code of their own here. The hooks on Stainless SDKs, botocore and HTTP clients count them."""

import pytest

import otel_tokens
from tests.compat.checks import TASK
from tests.support.providers import AWS_OPTIONS, ProviderServer

MESSAGES = [{"role": "user", "content": TASK}]
USAGE = {"stream_options": {"include_usage": True}}  # These providers send it unasked, and our server does not.


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")  # The client would look something up on the Hub.
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")  # Offline, it will not call our own server either.
    with ProviderServer() as running:
        yield running


def cerebras(url, stream):
    client = pytest.importorskip("cerebras.cloud.sdk").Cerebras(base_url=url, api_key="test", warm_tcp_connection=False)
    return client.chat.completions.create(model="llama3.1-8b", messages=MESSAGES, stream=stream, extra_body=USAGE)


def together(url, stream):
    client = pytest.importorskip("together").Together(base_url=f"{url}/v1", api_key="test")
    return client.chat.completions.create(model="a/b", messages=MESSAGES, stream=stream, extra_body=USAGE)


def mistral(url, stream):
    client = pytest.importorskip("mistralai.client").Mistral(server_url=url, api_key="test")
    return list((client.chat.stream if stream else client.chat.complete)(model="mistral-small", messages=MESSAGES))


def hugging_face(url, stream):
    client = pytest.importorskip("huggingface_hub").InferenceClient(base_url=url, api_key="test")
    return list(client.chat_completion(MESSAGES, model="a/b", stream=stream))


def azure(url, stream):
    key = pytest.importorskip("azure.core.credentials").AzureKeyCredential("test")
    client = pytest.importorskip("azure.ai.inference").ChatCompletionsClient(url, key)
    return list(client.complete(messages=MESSAGES, model="gpt-4o", stream=stream))


def boto3(url, stream):
    client = pytest.importorskip("boto3").client("bedrock-runtime", endpoint_url=url, **AWS_OPTIONS)
    request = {"modelId": "amazon.nova-pro-v1:0", "messages": [{"role": "user", "content": [{"text": TASK}]}]}
    return client.converse_stream(**request)["stream"] if stream else client.converse(**request)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("ask", [cerebras, together, mistral, hugging_face, azure, boto3])
def test_a_call_is_counted_and_the_next_refused_at_once(server, captured, ask, stream):
    with otel_tokens.budget(calls=1):
        list(ask(server.url, stream))
        with pytest.raises(otel_tokens.BudgetExceeded):
            list(ask(server.url, stream))
    [bill], [call] = server.bills, captured.calls
    assert (captured.usage.input_tokens, captured.usage.output_tokens) == (bill.input, bill.output)
    assert sum(call.categories.values()) == bill.input
    assert [span.name for span in captured.spans].count("budget.exceeded") == 1
