"""A strict budget admits a batch on its worst case, and the results replace that charge."""

import asyncio
import inspect
import io
import json
import threading

import httpx2
import pytest

import otel_tokens
from otel_tokens.calls import batch_files
from tests.support.gemini import gemini_client, reply
from tests.support.model_server import ModelServer, Script, _Handler

MESSAGES = [{"role": "user", "content": "Summarise the report."}]
CONTENTS = [{"role": "user", "parts": [{"text": "Summarise the report."}]}]


class _UploadHandler(_Handler):
    def end_headers(self):
        self.send_header("x-goog-upload-url", f"{self.server.url}/upload/1")
        self.send_header("x-goog-upload-status", "final")
        super().end_headers()

    def do_POST(self):
        self.rfile, connection = io.BytesIO(self.rfile.read(int(self.headers.get("content-length", 0)))), self.rfile
        self.server.sent.append(self.rfile.getvalue())
        if self.path == "/upload/1":
            self.rfile = io.BytesIO()  # JSON Lines are not JSON.
        try:
            super().do_POST()
        finally:
            self.rfile = connection


@pytest.fixture
def server(captured):
    with ModelServer() as running:
        running.RequestHandlerClass, running.sent = _UploadHandler, []
        running.respond = lambda body: Script(body={"id": "b1", "name": "batches/b1"})
        yield running


def jsonl(lines):
    return "".join(f"{json.dumps(line)}\n" for line in lines).encode()


class Provider:
    """Prices are those of a batch, in dollars per million tokens. Each result has 10 tokens in and 100 out."""

    def __init__(self, server, is_async=False):
        self.server, self.is_async = server, is_async

    def call(self, method):
        async def app():
            result = method(self.client())
            return await result if inspect.isawaitable(result) else result

        return asyncio.run(app()) if self.is_async else method(self.client())

    def submit(self, count, cap):
        return self.create(self.upload(self.requests(count, cap)))

    def upload(self, requests):
        return requests

    def batches_sent(self):
        return sum(bool("batch" in each.path and each.body) for each in self.server.received)


class OpenAI(Provider):
    input, output = 1.25, 5

    def client(self):
        return self.server.async_openai() if self.is_async else self.server.openai()

    def requests(self, count, cap, **more):
        body = {"model": "gpt-4o", "messages": MESSAGES} | ({"max_tokens": cap} if cap else {}) | more
        return [{"custom_id": f"r{n}", "url": "/v1/chat/completions", "body": body} for n in range(count)]

    def upload(self, requests, name="file-in"):
        self.server.script(body={"id": name})
        file = ("in.jsonl", jsonl(requests)) if isinstance(requests, list) else requests
        return self.call(lambda c: c.files.create(file=file, purpose="batch")).id

    def create(self, file):
        options = {"completion_window": "24h", "endpoint": "/v1/chat/completions"}
        return self.call(lambda c: c.batches.create(input_file_id=file, **options))

    def lines(self, count):
        body = {
            "object": "chat.completion",
            "model": "gpt-4o",
            "usage": {"prompt_tokens": 10, "completion_tokens": 100},
        }
        return jsonl({"custom_id": f"r{n}", "response": {"body": body}} for n in range(count))

    def status(self, count):
        return {"id": "b1", "status": "completed", "output_file_id": "out", "request_counts": {"completed": count}}

    def read(self, count):
        self.server.script(body=self.status(count))
        self.call(lambda c: c.batches.retrieve("b1"))
        self.server.script(body=self.lines(count))
        self.call(lambda c: c.files.content("out"))


class Anthropic(Provider):
    input, output = 1.5, 7.5

    def client(self):
        return self.server.async_anthropic() if self.is_async else self.server.anthropic()

    def requests(self, count, cap):
        params = {"model": "claude-sonnet-4-6", "messages": MESSAGES, "max_tokens": cap}
        return ({"custom_id": f"r{n}", "params": params} for n in range(count))

    def create(self, requests):
        return self.call(lambda c: c.messages.batches.create(requests=requests))

    def read(self, count):
        message = {"model": "claude-sonnet-4-6", "usage": {"input_tokens": 10, "output_tokens": 100}}
        self.server.script(body={"id": "b1", "results_url": f"{self.server.url}/v1/messages/batches/b1/results"})
        self.server.script(body=jsonl({"custom_id": f"r{n}", "result": {"message": message}} for n in range(count)))
        list(self.server.anthropic().messages.batches.results("b1"))


class Gemini(Provider):
    input, output = 0.15, 1.25

    def client(self):
        self.kept = gemini_client(self.server.url)  # It closes when it is dropped.
        return self.kept.aio if self.is_async else self.kept

    def requests(self, count, cap):
        return [{"contents": CONTENTS, "config": {"max_output_tokens": cap}}] * count

    def create(self, source):
        return self.call(lambda c: c.batches.create(model="gemini-2.5-flash", src=source))

    def lines(self, count):
        return [{"response": reply([], {"promptTokenCount": 10, "candidatesTokenCount": 100})}] * count

    def read(self, count):
        output = {"inlinedResponses": {"inlinedResponses": self.lines(count)}}
        self.server.script(body={"name": "batches/b1", "metadata": {"output": output}})
        self.call(lambda c: c.batches.get(name="batches/b1"))


class GeminiFile(Gemini):
    def requests(self, count, cap):
        request = {"contents": CONTENTS, "generation_config": {"max_output_tokens": cap}}
        return [{"key": f"r{n}", "request": request} for n in range(count)]

    def upload(self, requests):
        self.server.script(body={})
        self.server.script(body={"file": {"name": "files/in"}})
        file = io.BytesIO(jsonl(requests)) if isinstance(requests, list) else requests
        return self.call(lambda c: c.files.upload(file=file, config={"mime_type": "jsonl"})).name

    def read(self, count):
        self.server.script(body={"name": "batches/b1", "metadata": {"output": {"responsesFile": "files/out"}}})
        self.call(lambda c: c.batches.get(name="batches/b1"))
        self.server.script(body=jsonl(self.lines(count)))
        self.call(lambda c: c.files.download(file="files/out"))


PROVIDERS = [OpenAI, Anthropic, Gemini, GeminiFile]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("kind", PROVIDERS)
def test_a_batch_is_charged_its_worst_case_until_its_results_replace_that(server, captured, kind, is_async):
    provider = kind(server, is_async)
    most = 20 * 4000 * provider.output / 1e6
    with otel_tokens.budget(usd=1.5 * most) as budget:
        provider.submit(20, 4000)
        assert (budget.used.calls, budget.used.output_tokens) == (20, 80_000)
        assert most < budget.used.usd < 1.01 * most
        with pytest.raises(otel_tokens.BudgetExceeded) as refusal:
            provider.submit(20, 4000)
        assert (refusal.value.needed, provider.batches_sent()) == (budget.used.usd, 1)
        for _ in range(2):
            provider.read(20)
            assert (budget.used.calls, budget.used.tokens) == (20, 2200)
            assert budget.used.usd == pytest.approx(20 * (10 * provider.input + 100 * provider.output) / 1e6)
        assert (budget.used.usd, budget.balance().held.calls) == (pytest.approx(captured.cost), 0)
        provider.submit(20, 4000)


@pytest.mark.parametrize("limit", [{"tokens": 1000}, {"calls": 9}, {"calls": 99, "call_input_tokens": 3}])
def test_every_limit_applies(server, limit):
    with pytest.raises(otel_tokens.BudgetExceeded) as refusal, otel_tokens.budget(**limit):
        Anthropic(server).submit(10, 100)
    assert (refusal.value.unit, server.received) == (list(limit)[-1], [])


def test_a_limit_on_one_calls_input_is_not_one_on_the_sum(server):
    with otel_tokens.budget(calls=50, call_input_tokens=100) as budget:
        Anthropic(server).submit(50, 100)
    assert budget.used.input_tokens > 100


def test_the_worst_case_has_each_choice_the_longest_reply_and_no_free_request(server):
    provider = OpenAI(server)
    embedding = {"url": "/v1/embeddings", "body": {"model": "text-embedding-3-small", "input": "Hello"}}
    moderation = {"url": "/v1/moderations", "body": {"input": "Hello"}}
    with otel_tokens.budget(usd=10) as budget:
        lines = [*provider.requests(1, 100, n=3), *provider.requests(2, None), embedding, moderation]
        provider.create(provider.upload(lines))
    assert (budget.used.calls, budget.used.output_tokens) == (4, 300 + 2 * 16_384)


@pytest.mark.parametrize(
    ("more", "reason"), [({"model": "unheard-of"}, "unpriced"), ({"web_search_options": {}}, "limit")]
)
def test_a_cost_that_is_unknown_is_not_taken_for_zero(server, more, reason):
    provider = OpenAI(server)
    with pytest.raises(otel_tokens.BudgetExceeded) as refusal, otel_tokens.budget(usd=5):
        provider.create(provider.upload(provider.requests(10, 100, **more)))
    assert refusal.value.reason == reason


def test_a_file_that_was_never_seen_is_refused_unless_the_budget_is_lenient(server):
    provider, events = OpenAI(server), []
    with (
        pytest.raises(otel_tokens.BudgetExceeded, match="strict=False"),
        otel_tokens.budget(usd=9, on_event=events.append),
    ):
        provider.create("file-elsewhere")
    assert ([(event.kind, event.reason) for event in events], server.received) == ([("exceeded", "unpriced")], [])
    with otel_tokens.budget(usd=9, strict=False) as budget, otel_tokens.budget(usd=9, action="warn"):
        provider.create("file-elsewhere")
        assert (budget.used.calls, budget.used.usd) == (1, 0)
        provider.read(3)
    assert budget.used.tokens == 330


def test_a_vertex_job_whose_requests_are_in_a_bucket_is_refused(server):
    with (
        pytest.raises(otel_tokens.BudgetExceeded, match="has not read"),
        otel_tokens.budget(usd=9),
        gemini_client(server.url, vertexai=True) as client,
    ):
        client.batches.create(model="gemini-2.5-flash", src="gs://bucket/in.jsonl")
    assert server.received == []


@pytest.mark.parametrize("kind", [OpenAI, GeminiFile])
@pytest.mark.parametrize("is_inside", [False, True])
@pytest.mark.parametrize("is_opened", [False, True])
def test_a_file_on_disk_is_sent_whole_and_need_not_last(server, tmp_path, kind, is_inside, is_opened):
    provider, path, budget = kind(server), tmp_path / "in.jsonl", otel_tokens.budget(usd=1)
    path.write_bytes(data := jsonl(provider.requests(5, 100)))
    with path.open("rb") as file, budget if is_inside else otel_tokens.run("uploader"):
        name = provider.upload(file if is_opened else path)
    path.unlink()
    with otel_tokens.budget(usd=1) as budget:
        provider.create(name)
    assert (budget.used.output_tokens, any(data in sent for sent in server.sent)) == (500, True)


def test_a_file_that_cannot_seek_is_sent_unread(server):
    class Pipe(io.BytesIO):
        def tell(self, *_):
            raise io.UnsupportedOperation

        seek = tell

    provider = OpenAI(server)
    sent = []
    answer = lambda request: sent.append(request.read()) or httpx2.Response(200, json={"id": "file-in"})  # noqa: E731
    client = server.openai(http_client=httpx2.Client(transport=httpx2.MockTransport(answer)))
    with pytest.raises(otel_tokens.BudgetExceeded, match="has not read"), otel_tokens.budget(usd=1):
        client.files.create(file=Pipe(data := jsonl(provider.requests(1, 100))), purpose="batch")
        provider.create("file-in")
    assert data in sent[0]


def test_little_is_kept_of_files_that_are_uploaded_outside_a_budget(server, monkeypatch):
    provider = OpenAI(server)
    monkeypatch.setattr(batch_files, "MAX_KEPT_BYTES", len(jsonl(provider.requests(3, 100))))
    for name, count in {"old": 2, "new": 2, "large": 4}.items():
        provider.upload(provider.requests(count, 100), name)
    with otel_tokens.budget(usd=1) as budget:
        provider.create("new")
        for name in ("old", "large"):
            with pytest.raises(otel_tokens.BudgetExceeded, match="inside the budget"):
                provider.create(name)
        provider.create(provider.upload(provider.requests(4, 100)))
    assert budget.used.calls == 6


def test_results_go_to_the_budget_that_admitted_the_batch(server):
    provider = OpenAI(server)
    with otel_tokens.budget(usd=1, name="tenant", key="acme"), otel_tokens.budget(usd=1) as job:
        provider.submit(5, 1000)
    with otel_tokens.budget(usd=1, name="tenant", key="acme") as tenant:
        server.script(body={"data": [{"id": "b0"}, provider.status(3)]})  # Two of its requests failed.
        server.openai().batches.list()
        server.script(body=provider.lines(3))
        server.openai().files.content("out")
        assert (tenant.used.tokens, tenant.used.calls, job.used.tokens) == (330, 3, 330)


def test_results_that_are_read_in_part_free_nothing(server):
    provider = OpenAI(server)
    with otel_tokens.budget(usd=1) as budget:
        provider.submit(5, 1000)
        worst = budget.used
        server.script(body=provider.status(5))
        server.openai().batches.retrieve("b1")
        server.script(body=provider.lines(5)[:-9])
        server.openai().files.content("out")
        assert budget.used == worst
        provider.read(5)
    assert budget.used.tokens == 550


def test_a_batch_that_is_rejected_or_fails_costs_nothing(server):
    provider = OpenAI(server)
    with otel_tokens.budget(usd=1) as budget:
        file = provider.upload(provider.requests(5, 1000))
        server.script(status=400)
        with pytest.raises(Exception, match="400"):
            provider.create(file)
        assert budget.used.calls == budget.balance().held.calls == 0
        provider.create(file)
        for status, calls in ("in_progress", 5), ("failed", 0):
            server.script(body={"id": "b1", "status": status})
            server.openai().batches.retrieve("b1")
            assert budget.used.calls == calls
    assert budget.used.usd == 0


def test_an_attempt_that_timed_out_may_have_made_a_batch(server):
    server.script(body={}, hold=(release := threading.Event()))
    client = server.anthropic(max_retries=2, timeout=0.2)
    with pytest.raises(otel_tokens.BudgetExceeded), otel_tokens.budget(output_tokens=1500) as budget:
        client.messages.batches.create(requests=Anthropic(server).requests(10, 100))
    release.set()
    assert (budget.used.output_tokens, len(server.received)) == (1000, 1)
