"""A call waits for room that others hold, or runs on a share of it, and never waits for itself."""

import asyncio
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio.to_thread
import httpx
import pytest

import otel_tokens
from otel_tokens import BudgetExceeded
from otel_tokens.budgets import holds, waiting
from otel_tokens.budgets.ledger import LAST, Place
from otel_tokens.budgets.stores import remote
from tests.budgets.support import attribute, chat, eventually, holds_nothing, prompt
from tests.support.model_server import Script


def waiting_calls():
    return sum(map(len, list(waiting.lines.values())))


@pytest.fixture
def release(server):
    """The next request is answered once this is set."""
    server.script(hold=(event := threading.Event()))
    yield event
    event.set()


def test_calls_wait_in_order_and_leave_the_event_loop_free(budget, server, captured, release):
    async def scenario():
        client, calls = server.async_openai(), []
        for number in range(5):
            calls.append(asyncio.create_task(read(chat(client, user=str(number), stream=True))))
            while len(server.received) + waiting_calls() <= number:
                await asyncio.sleep(0.005)
        calls[2].cancel()
        release.set()
        await asyncio.wait(calls)

    async def read(opening):
        return [chunk async for chunk in await opening]

    with budget(tokens=10_000) as limited:
        asyncio.run(scenario())
    assert [each.body["user"] for each in server.received] == ["0", "1", "3", "4"]
    assert [bool(attribute(span, "waited")) for span in captured.named("chat")] == [False, True, True, True]
    assert holds_nothing(limited) and not waiting.lines


def test_a_call_that_waits_is_refused_if_the_other_spends_the_room(budget, client, server, release):
    with budget(calls=1), ThreadPoolExecutor() as pool:
        first = pool.submit(chat, client)
        eventually(lambda: server.received)
        second = pool.submit(chat, client)
        eventually(waiting_calls)
        release.set()
        assert first.result() and second.exception().reason == "limit"


def test_a_tenant_that_waits_holds_up_no_other(client, server, release):
    def call_as(tenant):
        with otel_tokens.budget(tokens=1000, key=tenant):
            return chat(client)

    with otel_tokens.budget(tokens=10**9), ThreadPoolExecutor() as pool:
        pool.submit(call_as, "a")
        eventually(lambda: server.received)
        pool.submit(call_as, "a")
        eventually(waiting_calls)
        assert call_as("b") and waiting_calls()
        release.set()


def test_a_place_in_line_holds_against_other_processes(outside_store, client, server, name, monkeypatch):
    monkeypatch.setattr(remote, "PLACE_SECONDS", 1.0)
    limited = otel_tokens.budget(tokens=10**9, name=name, store=outside_store)
    store, account = limited.store, limited.account()
    store.look("elsewhere", [account], Place(1, [account])).wait()
    assert store.look(0, [account], LAST).wait()[0].is_behind
    with limited, ThreadPoolExecutor() as pool:
        call = pool.submit(chat, client)
        eventually(lambda: waiting_calls() or call.done())
        assert not server.received
        assert call.result()  # The other process has died, and its place lapses.


@pytest.mark.parametrize("sdk", ["openai", "anthropic", "httpx"])
def test_short_calls_run_side_by_side_and_a_long_one_is_sent_again(server, captured, sdk):
    together = threading.Barrier(5)

    def respond(body):
        if len(server.received) in range(1, 6):
            together.wait(20)
        return Script(output=5000 if "long" in str(body["messages"]) else 10)

    def ask(text):
        body = {"model": "test-model", "messages": [{"role": "user", "content": text}], "max_tokens": 20_000}
        if sdk == "httpx":
            return client.post(f"{server.url}/v1/chat/completions", json=body).json()["usage"]["completion_tokens"]
        if sdk == "openai":
            return client.chat.completions.create(**body).usage.completion_tokens
        return client.messages.create(**body).usage.output_tokens

    client = httpx.Client() if sdk == "httpx" else getattr(server, sdk)()
    server.script(output=10, hold=(release := threading.Event()))
    server.respond = respond
    with otel_tokens.budget(tokens=10_000) as limited, ThreadPoolExecutor(6) as pool, client:
        first = pool.submit(ask, "short")
        eventually(lambda: server.received)
        others = [pool.submit(ask, text) for text in ["long", *["short"] * 4]]
        eventually(lambda: waiting_calls() == 5)
        release.set()
        assert [each.result() for each in (first, *others)] == [10, 5000, 10, 10, 10, 10]
    assert [bill.truncated for bill in server.bills].count(True) == 1
    assert limited.used.tokens == captured.usage.total_tokens == sum(bill.input + bill.output for bill in server.bills)
    assert (limited.used.calls, captured.named("budget.exceeded")) == (7, [])


@pytest.mark.parametrize(
    ("options", "gets_share"),
    [({}, True), ({"conversation": "conv_1"}, False), ({"tools": [{"type": "mcp", "server_label": "bank"}]}, False)],
)
def test_only_a_call_that_is_safe_to_repeat_gets_a_share(client, server, options, gets_share):
    def ask(**more):
        return client.responses.create(model="test-model", input="hi", **more)

    with otel_tokens.budget(tokens=10_000), ThreadPoolExecutor() as pool:
        ask()
        server.script(hold=(release := threading.Event()))
        pool.submit(ask, max_output_tokens=5000)
        eventually(lambda: len(server.received) == 2)
        call = pool.submit(ask, **options)
        eventually(lambda: call.done() or waiting_calls())
        assert call.done() == gets_share
        release.set()
        assert call.result()


def test_a_call_does_not_wait_for_a_stream_of_its_own_thread_or_its_parent_task(budget, client, server):
    async def scenario():
        async_client = server.async_openai()
        async with await chat(async_client, stream=True) as stream:
            await anext(stream)
            await asyncio.wait_for(asyncio.create_task(chat(async_client)), 20)
            chat(client)

    with budget(tokens=5000) as limited:
        with chat(client, stream=True):
            assert chat(client).choices
        server.script(stall_after=2)
        asyncio.run(scenario())
    assert (limited.used.calls, holds_nothing(limited)) == (5, True)


def test_streams_that_are_gathered_before_any_is_read(server, captured, monkeypatch):
    monkeypatch.setattr(holds, "_UNREAD_SECONDS", 0.05)

    async def scenario():
        client = server.async_openai()
        streams = await asyncio.wait_for(asyncio.gather(*(chat(client, stream=True) for _ in range(2))), 20)
        return [[chunk async for chunk in stream] for stream in streams]

    with otel_tokens.budget(tokens=50_000):
        assert all(asyncio.run(scenario()))


def test_threads_with_open_streams_do_not_wait_for_each_other(budget, client):
    opened = threading.Barrier(2)

    def converse(_):
        with chat(client, stream=True, max_tokens=4000) as stream:
            next(stream)
            opened.wait(20)
            return chat(client, stream=True).close() or True

    with budget(tokens=10_000), ThreadPoolExecutor() as pool:
        assert all(pool.map(converse, range(2), timeout=30))


def test_a_stream_that_was_dropped_in_a_cycle_refuses_nothing(client, server, monkeypatch):
    monkeypatch.setattr(holds, "_collected", float("-inf"))
    server.script(stall_after=2)
    gc.disable()
    try:
        with otel_tokens.budget(tokens=1000):
            cycle = [chat(client, stream=True)]
            cycle.append(cycle)
            next(cycle[0])
            del cycle
            assert client.chat.completions.create(model="test-model", messages=prompt(300))
    finally:
        gc.enable()


def test_a_call_that_has_waited_long_enough_takes_what_is_free(client, server, release):
    with otel_tokens.budget(output_tokens=1000, wait=0.05), ThreadPoolExecutor() as pool:
        pool.submit(chat, client, max_tokens=700)
        eventually(lambda: server.received)
        with chat(client, stream=True, max_tokens=300), pytest.raises(BudgetExceeded, match="in flight hold"):
            chat(client)
        chat(client)
        release.set()
    assert server.received[-1].body["max_tokens"] == 300


def test_a_stream_with_hosted_tools_leaves_room_for_its_reader(client):
    searching = {"model": "test-model", "input": "hi", "tools": [{"type": "web_search"}], "stream": True}
    with otel_tokens.budget(tokens=5000), client.responses.create(**searching):
        assert chat(client).choices


@pytest.mark.parametrize("to_thread", [asyncio.to_thread, anyio.to_thread.run_sync])
def test_plain_calls_that_wait_do_not_starve_the_holder_of_threads(server, client, to_thread):
    async def scenario():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2, "asyncio"))
        (limiter := anyio.to_thread.current_default_thread_limiter()).total_tokens = 2
        stream = await asyncio.create_task(chat(server.async_openai(), stream=True))  # Another request's.
        await anext(stream)
        waiters = [asyncio.create_task(to_thread(lambda: list(chat(client, stream=True)))) for _ in range(4)]
        await asyncio.sleep(0)  # They have filled the pool, and its queue.
        await to_thread(int)
        assert len(server.received) == 1
        [_ async for _ in stream]
        await asyncio.gather(*waiters)
        await asyncio.sleep(0)
        return limiter.total_tokens

    with otel_tokens.budget(tokens=10_000, wait=10):
        assert asyncio.run(scenario()) == 2
    assert len(server.bills) == 5
