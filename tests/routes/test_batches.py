import asyncio
import json

import pytest

import otel_tokens
from otel_tokens import engine
from otel_tokens.calls import batches
from tests.support.gemini import GeminiServer, reply


def jsonl(lines):
    return "".join(f"{json.dumps(line)}\n" for line in lines).encode()


def openai_line(number, body=None, status=200, text="Hi"):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
    choices = [{"finish_reason": "stop", "message": {"role": "assistant", "content": text}}]
    body = body or {"object": "chat.completion", "model": "gpt-4o-mini", "choices": choices, "usage": usage}
    return {"id": f"batch_req_{number}", "custom_id": f"r{number}", "response": {"status_code": status, "body": body}}


def test_openai_results_are_charged_once_at_half_price_and_never_refused(server, captured):
    lines = [openai_line(0, {"error": {"message": "Bad"}}, 400), openai_line(1), openai_line(2)]
    with otel_tokens.run("reader") as run, otel_tokens.budget(tokens=10) as budget:
        for _ in range(2):
            server.script(body=jsonl(lines))
            assert server.openai().files.content("file-out").content == jsonl(lines)
    assert (run.calls, run.usage.total_tokens, budget.used.tokens, run.estimated) == (2, 2200, 2200, False)
    assert run.cost == pytest.approx(2 * (1000 * 0.15 + 100 * 0.6) / 2e6)
    assert len(captured.named("chat gpt-4o-mini")) == 2


def test_results_of_responses_and_embeddings(server, captured):
    usage = {"input_tokens": 1000, "output_tokens": 100}
    bodies = [
        {"object": "response", "model": "gpt-5", "status": "completed", "usage": usage},
        {"object": "list", "model": "text-embedding-3-small", "usage": {"prompt_tokens": 1000}},
    ]
    server.script(body=jsonl(openai_line(number, body) for number, body in enumerate(bodies)))
    server.openai().files.content("file-out")
    assert [call.operation for call in captured.calls] == ["chat", "embeddings"]
    assert captured.cost == pytest.approx((1000 * 1.25 + 100 * 10 + 1000 * 0.02) / 2e6)


def test_a_large_file_that_is_left_and_then_read_to_its_end(server, captured):
    data = jsonl(openai_line(number, text="word " * 20_000) for number in range(60))
    files = server.openai().files.with_streaming_response
    server.script(body=data)
    with files.content("file-out") as response:
        next(response.iter_lines())
    assert 0 < len(captured.calls) < 60
    server.script(body=data)
    with files.content("file-out") as response:
        assert b"".join(response.iter_bytes()) == data
    assert len(captured.calls) == 60


@pytest.mark.parametrize(
    "data", [b"", b"%PDF-1.7\n\xff\xfe", jsonl([{"custom_id": "r1", "method": "POST", "body": {}}, openai_line(1)])]
)
def test_other_files_are_left_alone(server, captured, data):
    server.script(body=data)
    assert server.openai().files.content("file-in").content == data
    assert captured.spans == []


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("is_beta", [False, True])
def test_anthropic_results_in_any_order(server, captured, is_async, is_beta):
    usage = {"input_tokens": 100, "cache_read_input_tokens": 900, "output_tokens": 50}
    message = {"model": "claude-sonnet-4-6", "content": [], "stop_reason": "end_turn", "usage": usage}
    lines = [{"custom_id": f"r{number}", "result": {"type": "succeeded", "message": message}} for number in range(3)]
    lines.append({"custom_id": "late", "result": {"type": "expired"}})

    async def read_async():
        async with server.async_anthropic() as client:
            results = await (client.beta if is_beta else client).messages.batches.results("b1")
            return [result async for result in results]

    def read():
        client = server.anthropic()
        return list((client.beta if is_beta else client).messages.batches.results("b1"))

    for order in (lines, lines[::-1]):
        server.script(body={"id": "b1", "results_url": f"{server.url}/v1/messages/batches/b1/results"})
        server.script(body=jsonl(order))
        assert len(asyncio.run(read_async()) if is_async else read()) == 4
    assert (len(captured.calls), captured.usage.input_tokens) == (3, 3000)
    assert captured.cost == pytest.approx(3 * (100 * 3 + 900 * 0.3 + 50 * 15) / 2e6)


@pytest.mark.parametrize("where", ["inline", "file"])
def test_gemini_results(captured, where):
    answer = reply([{"text": "Hi"}], {"promptTokenCount": 1000, "candidatesTokenCount": 100})
    lines = [{"key": "a", "response": answer}, {"key": "b", "error": {"code": 3}}, {"key": "c", "response": answer}]
    output = {"inlinedResponses": {"inlinedResponses": lines}}
    with GeminiServer() as server, server.gemini() as client:
        for _ in range(2):
            if where == "inline":
                server.script(body={"name": "batches/b1", "metadata": {"output": output}, "response": output})
                assert len(client.batches.get(name="batches/b1").dest.inlined_responses) == 3
            else:
                server.script(body=jsonl(lines))
                assert client.files.download(file="files/out") == jsonl(lines)
    assert len(captured.calls) == 2
    assert captured.cost == pytest.approx(2 * (1000 * 0.3 + 100 * 2.5) / 2e6)


def test_memory_of_counted_results_is_bounded(server, captured, monkeypatch):
    monkeypatch.setattr(batches, "MAX_REMEMBERED", 4)
    server.script(body=jsonl(map(openai_line, range(30))))
    server.openai().files.content("file-out")
    assert len(captured.calls) == 30
    assert len(engine.active.state(batches.CountedResults)) <= 8
