"""A strict budget admits a batch on its worst case, and the results replace that charge."""

import io
import threading

import httpx2
import pytest

import otel_tokens
from otel_tokens.calls import batch_files
from tests.support.batches import PROVIDERS, Anthropic, GeminiFile, OpenAI, jsonl
from tests.support.gemini import gemini_client
from tests.support.providers import ProviderServer


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("kind", PROVIDERS)
def test_a_batch_is_charged_its_worst_case_until_its_results_replace_that(server, budget, captured, kind, is_async):
    provider = kind(server, is_async)
    most = 20 * 4000 * provider.output / 1e6
    with budget(usd=1.5 * most) as limited:
        provider.submit(20, 4000)
        assert (limited.used.calls, limited.used.output_tokens) == (20, 80_000)
        assert most < limited.used.usd < 1.01 * most
        with pytest.raises(otel_tokens.BudgetExceeded) as refusal:
            provider.submit(20, 4000)
        assert (refusal.value.needed, provider.batches_sent()) == (limited.used.usd, 1)
        for _ in range(2):
            provider.read(20)
            assert (limited.used.calls, limited.used.tokens) == (20, 2200)
            assert limited.used.usd == pytest.approx(20 * (10 * provider.input + 100 * provider.output) / 1e6)
        assert (limited.used.usd, limited.balance().held.calls) == (pytest.approx(captured.cost), 0)
        provider.submit(20, 4000)


@pytest.mark.parametrize("limit", [{"tokens": 1000}, {"calls": 9}, {"calls": 99, "call_input_tokens": 3}])
def test_every_limit_applies(server, budget, limit):
    with pytest.raises(otel_tokens.BudgetExceeded) as refusal, budget(**limit):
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


def test_a_file_that_was_never_seen_is_refused_unless_the_budget_is_lenient(server, budget):
    provider, events = OpenAI(server), []
    with (
        pytest.raises(otel_tokens.BudgetExceeded, match="strict=False"),
        budget(usd=9, on_event=events.append),
    ):
        provider.create("file-elsewhere")
    assert ([(event.kind, event.reason) for event in events], server.received) == ([("exceeded", "unpriced")], [])
    with budget(usd=9, strict=False) as limited, budget(usd=9, action="warn"):
        provider.create("file-elsewhere")
        assert (limited.used.calls, limited.used.usd) == (1, 0)
        provider.read(3)
    assert limited.used.tokens == 330


def test_a_vertex_job_whose_requests_are_in_a_bucket_is_refused(server, budget):
    with (
        pytest.raises(otel_tokens.BudgetExceeded, match="has not read"),
        budget(usd=9),
        gemini_client(server.url, vertexai=True) as client,
    ):
        client.batches.create(model="gemini-2.5-flash", src="gs://bucket/in.jsonl")
    assert server.received == []


def test_a_bedrock_job_whose_requests_are_in_a_bucket_is_refused(budget, captured):
    pytest.importorskip("botocore", minversion="1.41")
    job = {"jobName": "nightly", "roleArn": "arn:aws:iam::123456789012:role/batch", "modelId": "amazon.nova-pro-v1:0"}
    job["inputDataConfig"] = {"s3InputDataConfig": {"s3Uri": "s3://bucket/in.jsonl"}}
    job["outputDataConfig"] = {"s3OutputDataConfig": {"s3Uri": "s3://bucket/out/"}}
    with ProviderServer() as server:
        client = server.boto3("bedrock")
        with pytest.raises(otel_tokens.BudgetExceeded, match="has not read"), budget(usd=9) as strict:
            client.create_model_invocation_job(**job)
        assert (server.received, strict.used.calls, strict.balance().held.calls) == ([], 0, 0)
        server.script(body={"jobArn": "arn:job"})
        with budget(usd=9, strict=False) as lenient:
            assert client.create_model_invocation_job(**job)["jobArn"] == "arn:job"
    assert lenient.used.calls == 1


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


@pytest.mark.parametrize("ending", [b"\r\n", b"\r", b"\n \n"])
def test_every_request_counts_however_the_lines_end(server, ending):
    provider = OpenAI(server)
    with otel_tokens.budget(usd=1) as budget:
        provider.create(provider.upload(("in.jsonl", jsonl(provider.requests(5, 100)).replace(b"\n", ending))))
    assert budget.used.output_tokens == 500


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


def test_results_go_to_the_budget_that_admitted_the_batch(server, budget, name):
    provider = OpenAI(server)
    with budget(usd=1, name=name, key="acme"), budget(usd=1) as job:
        provider.submit(5, 1000)
    with budget(usd=1, name=name, key="acme") as tenant:
        server.script(body={"data": [{"id": "b0"}, provider.status(3)]})  # Two of its requests failed.
        server.openai().batches.list()
        server.script(body=provider.lines(3))
        server.openai().files.content(provider.out)
        assert (tenant.used.tokens, tenant.used.calls, job.used.tokens) == (330, 3, 330)


def test_results_that_are_read_in_part_free_nothing(server, budget):
    provider = OpenAI(server)
    with budget(usd=1) as limited:
        provider.submit(5, 1000)
        worst = limited.used
        server.script(body=provider.status(5))
        server.openai().batches.retrieve(provider.id)
        server.script(body=provider.lines(5)[:-9])
        server.openai().files.content(provider.out)
        assert limited.used == worst
        provider.read(5)
    assert limited.used.tokens == 550


def test_a_batch_that_is_rejected_or_fails_costs_nothing(server, budget):
    provider = OpenAI(server)
    with budget(usd=1) as limited:
        file = provider.upload(provider.requests(5, 1000))
        server.script(status=400)
        with pytest.raises(Exception, match="400"):
            provider.create(file)
        assert limited.used.calls == limited.balance().held.calls == 0
        provider.create(file)
        for status, calls in ("in_progress", 5), ("failed", 0):
            server.script(body={"id": provider.id, "status": status})
            server.openai().batches.retrieve(provider.id)
            assert limited.used.calls == calls
    assert limited.used.usd == 0


def test_an_attempt_that_timed_out_may_have_made_a_batch(server, budget):
    server.script(body={}, hold=(release := threading.Event()))
    client = server.anthropic(max_retries=2, timeout=0.2)
    with pytest.raises(otel_tokens.BudgetExceeded), budget(output_tokens=1500) as limited:
        client.messages.batches.create(requests=Anthropic(server).requests(10, 100))
    release.set()
    assert (limited.used.output_tokens, len(server.received)) == (1000, 1)
