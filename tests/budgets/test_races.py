"""Judged by what the server billed. Every call is 57 tokens in and, unless capped, 40 out."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import otel_tokens
from otel_tokens import BudgetExceeded
from tests.budgets.support import chat, holds_nothing, start_worker
from tests.support.model_server import Script

OUTPUT = 40
LIMITS = {"calls": {"calls": 37}, "strict": {"tokens": 4000}, "lenient": {"tokens": 4000, "strict": False}}
races = pytest.mark.parametrize("kind", LIMITS)


@pytest.fixture(autouse=True)
def _long_replies(server, captured):
    server.respond = lambda body: Script(output=OUTPUT)


def judge(kind, limited, server, in_flight, record_property):
    billed = sum(bill.input + bill.output for bill in server.bills)
    record_property("billed", (len(server.bills), billed))
    if kind == "calls":
        assert len(server.bills) == 37
    else:
        assert 4000 - 2 * 97 < billed <= (4000 * 1.02 if kind == "strict" else 4000 + in_flight * OUTPUT)
    assert (limited.used.calls, limited.used.tokens) == (len(server.bills), billed)
    assert holds_nothing(limited)


@races
def test_64_threads(budget, client, server, kind, record_property):
    start = threading.Barrier(64)

    def until_refused(_):
        start.wait()
        with suppress(BudgetExceeded):
            while True:
                chat(client, 50, max_tokens=OUTPUT)

    with budget(**LIMITS[kind]) as limited, ThreadPoolExecutor(64) as pool:
        list(pool.map(until_refused, range(64)))
    judge(kind, limited, server, 64, record_property)


@races
def test_500_tasks(budget, server, kind, record_property):
    async def until_refused(client):
        with suppress(BudgetExceeded):
            while True:
                await chat(client, 50, max_tokens=OUTPUT)

    async def scenario():
        async with server.async_openai() as client:
            await asyncio.gather(*(until_refused(client) for _ in range(500)))

    with budget(**LIMITS[kind]) as limited:
        asyncio.run(scenario())
    judge(kind, limited, server, 4000 // 57, record_property)


@races
def test_8_processes(outside_store, server, name, kind, record_property):
    options = LIMITS[kind] | {"name": name, "store": outside_store}
    assert start_worker(server, "race", 8, **options).wait(120) == 0
    judge(kind, otel_tokens.budget(**options), server, 8, record_property)
