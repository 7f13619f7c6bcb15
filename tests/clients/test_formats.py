"""Cohere's and Ollama's other routes, in the shapes that their servers answer with."""

import json

import httpx
import pytest

import otel_tokens
from tests.contract.drivers import MESSAGES

BILLED = {"meta": {"billed_units": {"input_tokens": 12, "output_tokens": 3}, "tokens": {"input_tokens": 80}}}
EVALUATED = {"done": True, "prompt_eval_count": 12, "eval_count": 3}
V1_CHAT = {
    "model": "command-r",
    "preamble": "Be brief.",
    "chat_history": [{"role": "Chatbot", "message": "Hello."}],
    "message": "Go on.",
    "tool_results": [{"call": {"name": "grep"}, "outputs": [{"line": "an error in the log"}]}],
}
V1_EVENTS = [{"text": "Yes"}, {"is_finished": True, "finish_reason": "COMPLETE", "response": BILLED}]


def post(path, body, reply):
    lines = [json.dumps(event).encode() + b"\n" for event in (reply if isinstance(reply, list) else [reply])]
    transport = httpx.MockTransport(lambda request: httpx.Response(200, content=iter(lines)))
    httpx.Client(transport=transport).post(f"http://gateway.test{path}", json=body)


@pytest.mark.parametrize(
    ("path", "body", "reply", "expected"),
    [
        ("/v1/chat", V1_CHAT, BILLED, "chat cohere"),
        ("/v1/chat", V1_CHAT | {"stream": True}, V1_EVENTS, "chat cohere"),
        ("/v1/generate", {"model": "command", "prompt": "a"}, BILLED, "text_completion cohere"),
        ("/v1/generate", {"model": "command", "prompt": "a", "stream": True}, V1_EVENTS, "text_completion cohere"),
        (
            "/v2/embed",
            {"model": "embed-v4.0", "texts": ['"float": [1'], "input_type": "search_query"},
            {"texts": ['"float": [1'], "embeddings": {"float": [[0.5, 1], [0.2, 1]], "int8": [[3]]}} | BILLED,
            "embeddings cohere",
        ),
        ("/api/chat", {"model": "a", "messages": MESSAGES}, [{"message": {}}, EVALUATED], "chat ollama"),
        ("/api/generate", {"model": "a", "prompt": "a"}, [{"response": "b"}, EVALUATED], "text_completion ollama"),
        ("/api/embed", {"model": "a", "input": ["a"]}, {"embeddings": [[0.5], [1]]} | EVALUATED, "embeddings ollama"),
        ("/api/embeddings", {"model": "a", "prompt": "a"}, {"embedding": [0.5]} | EVALUATED, "embeddings ollama"),
        ("/api/embeddings", {"model": "a", "input": "a"}, {"usage": {"prompt_tokens": 12}}, "embeddings openai"),
    ],
)
def test_each_route_is_counted(captured, path, body, reply, expected):
    post(path, body, reply)
    [attributes] = (span.attributes for span in captured.spans)
    assert [attributes["gen_ai.operation.name"], attributes["gen_ai.provider.name"]] == expected.split()
    assert (attributes["otel_tokens.usage.source"], captured.usage.input_tokens) == ("reported", 12)


def test_cohere_is_billed_for_less_than_fills_its_window(captured):
    post("/v1/chat", V1_CHAT, BILLED)
    attributes = captured.spans[0].attributes
    assert attributes["otel_tokens.context.size"] == 80
    assert sum(value for key, value in attributes.items() if ".context.tokens." in key) == 12


def test_an_input_count_that_ollama_leaves_out_is_estimated(captured):
    post("/api/chat", {"model": "a", "messages": MESSAGES, "stream": False}, {"done": True, "eval_count": 3})
    assert "gen_ai.usage.input_tokens" not in captured.spans[0].attributes
    assert captured.usage.input_tokens > 0


@pytest.mark.parametrize("path", ["/api/chat", "/v2/chat"])
def test_a_stream_is_capped_and_its_cut_raises(server, path):
    server.script(output=900)
    with pytest.raises(otel_tokens.BudgetExceeded), otel_tokens.budget(output_tokens=500):
        httpx.post(server.url + path, json={"model": "command-r", "messages": MESSAGES, "stream": True})
    assert 0 < server.bills[0].output <= 500
