"""A short soak, and the cases of garbage collection that it stands for."""

import asyncio
import gc
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import SpanProcessor

import otel_tokens
from otel_tokens.calls.response_body import close_inner
from otel_tokens.runtime import guard

QUESTION = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Why?"}], "stream": True}


@pytest.fixture
def only_explicit_collections():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def in_a_cycle(stream):
    cycle = [stream]
    cycle.append(cycle)


def connections(client):
    return client._client._transport._pool.connections


@pytest.mark.skipif(os.name != "posix", reason="the soak reads its memory through `resource`")
def test_a_short_soak_adds_up():
    pytest.importorskip("google.genai")
    command = [sys.executable, "-m", "benchmarks.soak", "--calls", "400", "--stall", "0.5"]
    result = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    for figure in (
        "reported",
        "partial",
        "estimated",
        "not billed",
        "refused by a budget",
        "calls through botocore",
        "otel_tokens.runtime.guard",
    ):
        assert f"  {figure}\n" in result.stdout


@pytest.mark.parametrize("holder", ["this thread", "another thread"])
def test_a_stream_collected_under_our_lock_neither_waits_nor_loses_its_span(
    server, captured, only_explicit_collections, holder
):
    ended, processor = threading.Event(), SpanProcessor()
    processor.on_end = lambda _: ended.set()
    captured.tracer_provider.add_span_processor(processor)
    server.script(stall_after=3)
    with otel_tokens.budget(tokens=10_000) as budget:
        stream = server.openai().chat.completions.create(**QUESTION)
    next(stream)
    in_a_cycle(stream)
    del stream
    assert budget.balance().held.calls == 1
    with guard.LOCK:
        if holder == "this thread":
            gc.collect()
        else:
            (collector := threading.Thread(target=gc.collect, daemon=True)).start()
            collector.join(60)
            assert not collector.is_alive()
        assert not ended.is_set()  # The lock is reentrant, yet nothing was done inside it.
    assert ended.wait(60)  # With no further call to set it off.
    assert (budget.used.calls, budget.balance().held.calls) == (1, 0)
    assert [call.source for call in captured.calls] == ["estimated"]


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_stream_dropped_in_a_cycle_frees_its_connection(server, captured, only_explicit_collections):
    server.script(stall_after=3)
    client = server.openai()
    stream = client.chat.completions.create(**QUESTION)
    next(stream)
    in_a_cycle(stream)
    del stream
    assert connections(client)
    gc.collect()
    assert not connections(client)


def test_an_async_stream_dropped_in_a_cycle_frees_its_connection_quietly(server, captured, only_explicit_collections):
    complaints = []

    async def drop():
        asyncio.get_running_loop().set_exception_handler(lambda _, context: complaints.append(context))
        async with server.async_openai() as client:
            stream = await client.chat.completions.create(**QUESTION)
            await anext(stream)
            in_a_cycle(stream)
            del stream
            gc.collect()
            await asyncio.sleep(0)  # The loop starts a task for each generator.
            await asyncio.wait(asyncio.all_tasks() - {asyncio.current_task()})
            assert not connections(client)
        gc.collect()

    server.script(stall_after=3)
    asyncio.run(drop())
    assert not complaints


def test_a_generator_dropped_in_a_cycle_is_left_to_the_loop():
    closed, errors = [], []

    async def inner():
        try:
            yield
        finally:
            await asyncio.sleep(0)  # As closing a connection does.
            closed.append(True)

    async def outer():
        chunks = inner()
        try:
            yield await anext(chunks)
        finally:
            await close_inner(chunks)

    async def main():
        asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
        cycle = [outer()]
        cycle.append(cycle)
        await anext(cycle[0])
        del cycle
        for _ in range(2):
            gc.collect()
            await asyncio.sleep(0.01)

    asyncio.run(main())
    assert (closed, errors) == ([True], [])
