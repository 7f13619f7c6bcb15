import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest

import otel_tokens
from otel_tokens import BudgetExceeded
from otel_tokens.testing import capture
from tests.budgets.support import chat


def test_budgets_follow_tasks_threads_and_pools(client, server):
    async def in_tasks():
        async with otel_tokens.budget(calls=3) as inner:
            await asyncio.gather(
                asyncio.create_task(chat(server.async_openai())),
                asyncio.to_thread(chat, client),
                asyncio.get_running_loop().run_in_executor(None, chat, client),
            )
        assert inner.used.calls == 3

    with otel_tokens.budget(calls=10) as limited:
        asyncio.run(in_tasks())
        thread = threading.Thread(target=chat, args=(client,))
        thread.start()
        thread.join()
        with ThreadPool(1) as pool:
            pool.map(chat, [client])
    assert limited.used.calls == len(server.received) == 5


def test_a_reused_worker_keeps_nothing_from_its_last_job(client):
    with ThreadPoolExecutor(1) as pool:
        with otel_tokens.budget(calls=1) as first:
            pool.submit(chat, client).result()
        pool.submit(chat, client).result()
        with otel_tokens.budget(calls=1) as second:
            pool.submit(chat, client).result()
    assert first.used.calls == second.used.calls == 1


def test_a_stream_read_after_the_block_is_charged_to_it(budget, client, server):
    server.script(input=20, output=30)
    with budget(tokens=1000) as started_in:
        stream = chat(client, stream=True)
    with budget(tokens=1000) as read_in:
        list(stream)
    assert (started_in.used.tokens, read_in.used.tokens) == (50, 0)


def test_a_budget_ends_with_its_block_even_when_that_raises(client):
    with pytest.raises(BudgetExceeded), otel_tokens.budget(calls=0) as limited:
        chat(client)
    chat(client)
    assert limited.used.calls == 0


def test_each_call_of_a_decorated_function_gets_its_own_unless_it_is_shared(client, server, name):
    @otel_tokens.budget(calls=1)
    def generator():
        yield chat(client)
        with pytest.raises(BudgetExceeded):
            chat(client)

    @otel_tokens.budget(calls=1, name=name, per="month")
    def shared():
        chat(client)

    for _ in range(2):
        for _ in generator():
            chat(client)  # Outside it.
    shared()
    with pytest.raises(BudgetExceeded):
        shared()
    assert len(server.received) == 5


def test_a_budget_for_the_process(server, monkeypatch):
    monkeypatch.setenv("OTEL_TOKENS_BUDGET_CALLS", "2")
    monkeypatch.setenv("OTEL_TOKENS_BUDGET_NAME", "nightly")
    client = server.openai()
    with capture(), ThreadPoolExecutor() as pool:
        chat(client)
        pool.submit(chat, client).result()
        with otel_tokens.run("agent"), otel_tokens.budget(calls=9), pytest.raises(BudgetExceeded, match="nightly"):
            chat(client)
    assert len(server.received) == 2


def test_a_budget_for_each_top_level_run(server, monkeypatch, caplog, tmp_path):
    monkeypatch.setenv("OTEL_TOKENS_BUDGET_CALLS", "2")
    monkeypatch.setenv("OTEL_TOKENS_BUDGET_SCOPE", "run")
    monkeypatch.setenv("OTEL_TOKENS_BUDGET_STORE", f"sqlite://{tmp_path}/budgets.db")
    client = server.openai()
    with capture():
        for _ in range(2):
            with otel_tokens.run("parent"):
                chat(client)
                with otel_tokens.run("child"), pytest.raises(BudgetExceeded):
                    chat(client), chat(client)
        assert (len(server.received), caplog.text) == (4, "")
        chat(client)
    assert "outside any run" in caplog.text
