"""One process begins a batch or a background response, and others read its bill."""

import multiprocessing
import sqlite3
import time
from contextlib import ExitStack, closing
from functools import partial

import pytest

import otel_tokens
from otel_tokens.budgets.stores.urls import open_store
from otel_tokens.testing import capture
from tests.budgets.support import eventually
from tests.budgets.test_operators import command, listed
from tests.support.batches import PROVIDERS, Anthropic, BatchServer, GeminiFile, OpenAI, jsonl
from tests.support.gemini import gemini_client

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
FORK = multiprocessing.get_context("fork")


@pytest.fixture
def tenant(outside_store, name):
    return partial(otel_tokens.budget, usd=5, name=name, key="acme", store=outside_store)


def in_processes(work, count=1):
    """Run `work(server)` in processes at once. Each has a new engine, and so knows only what the store tells it."""
    together = FORK.Barrier(count)

    def app():
        with capture(), BatchServer() as server:
            together.wait(30)
            work(server)

    children = [FORK.Process(target=app) for _ in range(count)]
    for child in children:
        child.start()
    for child in children:
        child.join(60)
    assert [child.exitcode for child in children] == [0] * count


def elsewhere(budgets, kind, name, method, *arguments, count=1, is_async=False):
    def work(server):
        with ExitStack() as stack:
            for budget in budgets:
                stack.enter_context(budget)
            getattr(kind(server, is_async, name), method)(*arguments)

    in_processes(work, count)


def cost(kind, results):
    return pytest.approx(results * (10 * kind.input + 100 * kind.output) / 1e6)


@pytest.mark.parametrize("kind", PROVIDERS)
def test_the_bill_replaces_the_worst_case_once_however_many_read_it(server, tenant, name, kind, caplog):
    (provider := kind(server, name=name)).client()  # The children need not import the SDK.
    elsewhere([tenant()], kind, name, "submit", 5, 1000)
    assert tenant().used.output_tokens == 5000
    elsewhere([tenant()], kind, name, "read", 4, count=3, is_async=True)  # One of its requests failed.
    assert tenant().used == (440, 40, 400, cost(kind, 4), 4)
    with tenant():
        provider.read(4)
    assert tenant().used == (440, 40, 400, cost(kind, 4), 4)
    assert "lost spend" not in caplog.text


def test_it_goes_to_the_ledgers_and_periods_that_were_charged(server, tenant, outside_store, name, clock):
    daily, job = partial(tenant, per="day"), partial(tenant, key="job", ttl=3600)
    elsewhere([daily(), job(), job(usd=6)], Anthropic, name, "submit", 5, 1000)
    clock[0] += 86400
    with daily(), tenant(key="reader"):
        Anthropic(server, name=name).read(5)
    found = [(each["key"], each["current"], each["used"]["tokens"]) for each in listed(outside_store, "--name", name)]
    assert found == [("acme", False, 550), ("job", True, 550)]
    assert all(each["limit"]["usd"] for each in listed(outside_store, "--name", name))


@pytest.mark.parametrize("link", ["another process", "this process", "file name", "file id"])
def test_a_download_finds_its_batch(server, tenant, name, link):
    provider = (kind := GeminiFile if link == "file id" else OpenAI)(server, name=name)
    elsewhere([tenant()], kind, name, "submit", 5, 1000)
    if link == "another process":
        elsewhere([tenant()], kind, name, "retrieve", 3)
    elif link == "this process":
        provider.retrieve(3)  # Outside the budget.
    elif link == "file name":
        server.headers["content-disposition"] = f'attachment; filename="{provider.id}_output.jsonl"'
    else:
        provider.out = f"batch-{provider.id}"
    with tenant() as limited:
        assert limited.used.output_tokens == 5000
        provider.download(3)
    assert limited.used == (330, 30, 300, cost(kind, 3), 3)


def test_what_may_not_be_the_whole_bill_frees_nothing(server, tenant, name):
    provider, files = OpenAI(server, name=name), server.openai().files
    elsewhere([tenant()], OpenAI, name, "submit", 50, 1000)
    with tenant() as limited:
        worst = limited.used
        server.headers["content-disposition"] = f'attachment; filename="{provider.id}_error.jsonl"'
        server.script(body=jsonl([{"custom_id": "r0", "error": {"code": "batch_expired"}}]))
        files.content(f"errors-{name}")
        provider.retrieve(40)
        server.script(body=provider.lines(40))
        with files.with_streaming_response.content(provider.out) as response:
            next(response.iter_bytes(len(provider.lines(2))))
        server.script(body=jsonl([{"key": "r0", "response": {"embedding": {}, "usageMetadata": {}}}]))
        files.content(provider.out)
        assert limited.used == worst
        server.script(body=provider.lines(40).replace(b"gpt-4o", b"unheard-of"))
        files.content(provider.out)
        assert limited.used == (4400, 400, 4000, worst.usd, 40)
        server.script(body=provider.lines(40))
        with files.with_streaming_response.content(provider.out) as response:
            list(response.iter_lines())
    assert limited.used.usd == cost(OpenAI, 40)


def test_results_that_were_never_bounded_count_once_and_can_pass_a_limit(server, tenant, name):
    lenient, events = partial(tenant, strict=False, tokens=600), []
    elsewhere([lenient()], Anthropic, name, "read", 5, count=3)
    assert lenient().used.tokens == 550
    with lenient(on_event=events.append) as limited:
        OpenAI(server, is_async=True).read(1)
    eventually(lambda: events)
    assert (limited.used.tokens, [event.kind for event in events]) == (660, ["exceeded"])


def test_a_batch_that_another_process_sees_fail_costs_nothing(server, tenant, name):
    elsewhere([tenant()], OpenAI, name, "submit", 5, 1000)
    with tenant() as limited:
        server.script(body={"id": f"batch_{name}", "status": "failed"})
        server.openai().batches.retrieve(f"batch_{name}")
    assert not any(limited.used)


def test_the_worst_case_is_not_taken_out_of_later_spend(server, budget, store, name, clock):
    with budget(usd=5, name=name, ttl=600) as limited:
        (first := Anthropic(server)).submit(5, 1000)
        if store == "memory":
            clock[0] += 601
        else:
            command("reset", store, "--name", name)
        Anthropic(server).submit(7, 1000)
        first.read(5)
    assert limited.used.output_tokens == 7000


def test_a_budget_in_memory_takes_its_receipts_along_for_a_child(server):
    done, awaited = OpenAI(server), OpenAI(server)
    with otel_tokens.budget(usd=5) as limited:
        server.script(body={"id": done.id})
        Anthropic(server).submit(2, 1000)
        done.read(2)
        server.script(body={"id": awaited.id})
        Anthropic(server).submit(5, 1000)

    def read(its_server):
        with limited:
            for each in done, awaited:
                OpenAI(its_server, name=each.id.removeprefix("batch_")).read(2)

    in_processes(read, 2)
    assert limited.used.tokens == 440
    awaited.read(2)
    assert limited.used.tokens == 440


def background(server, api, name, status):
    """Create a response if it is `in_progress`, and else poll it."""
    body = {"id": name, "status": status, "background": True, "model": "gpt-5" if api == "openai" else "gemini-2.5-pro"}
    if status == "completed":
        prefix = "" if api == "openai" else "total_"
        body["usage"] = {f"{prefix}input_tokens": 700, f"{prefix}output_tokens": 300}
    server.script(body=body)
    with server.openai() if api == "openai" else gemini_client(server.url) as client:
        resource = client.responses if api == "openai" else client.interactions
        if status == "in_progress":
            resource.create(model=body["model"], input="Think hard", background=True)
        else:
            (resource.retrieve if api == "openai" else resource.get)(name)


@pytest.mark.parametrize("api", ["openai", "gemini"])
@pytest.mark.parametrize("strict", [True, False])
def test_a_background_response_is_billed_once_whoever_polls_it(server, captured, tenant, name, api, strict):
    def poll(its_server):
        with tenant():
            background(its_server, api, name, "completed")
            background(its_server, api, "made-in-no-budget", "completed")

    with tenant(strict=strict) as limited:
        background(server, api, name, "in_progress")
    assert limited.used.calls == 1
    assert limited.used.tokens != 1000
    in_processes(poll, 2)
    billed = limited.used
    background(server, api, name, "completed")
    assert limited.used == billed == (1000, 700, 300, pytest.approx(captured.cost), 1)


def test_a_bill_outlives_a_restart_and_an_outage(server, own_redis, name):
    limited = otel_tokens.budget(usd=5, store=own_redis.url)
    elsewhere([limited], Anthropic, name, "submit", 5, 1000)
    own_redis.stop()
    with limited:
        Anthropic(server, name=name).read(5)
    own_redis.start()
    eventually(lambda: not open_store(own_redis.url).failing)
    assert limited.used.tokens == 550
    with closing(own_redis.client()) as redis:
        [receipt] = redis.keys("*receipt:*")
        assert 34 * 86400 < redis.ttl(receipt) <= 35 * 86400
        assert name not in receipt + redis.get(receipt)
        assert not [field for key in redis.keys("*ledger:*") for field in redis.hkeys(key) if "charged" in field]


def test_a_receipt_in_sqlite_expires_and_leaves_the_charge(server, tmp_path, monkeypatch):
    def rows():
        with closing(sqlite3.connect(tmp_path / "budgets.db")) as database:
            return [
                row for each in ("receipts", "sent") for row in database.execute(f"SELECT * FROM otel_tokens_v1_{each}")
            ]

    with otel_tokens.budget(usd=5, store=f"sqlite://{tmp_path}/budgets.db") as limited:
        (provider := Anthropic(server)).submit(5, 1000)
    assert (len(rows()), provider.id in str(rows())) == (2, False)
    later = time.time() + 35 * 86400 + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert (limited.used.output_tokens, rows()) == (5000, [])
