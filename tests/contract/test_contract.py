"""Every provider, sync and async, in every way of calling and of ending."""

import asyncio
import gc
import threading
from contextlib import AsyncExitStack

import pytest
from opentelemetry import trace

import otel_tokens
from otel_tokens.testing import capture
from tests.contract import client_drivers, conventions, drivers, gemini_driver
from tests.contract.drivers import SECRET, resolved
from tests.support.model_server import ModelServer

DRIVERS = [
    drivers.Chat(),
    drivers.Completions(),
    drivers.Responses(),
    drivers.Embeddings(),
    drivers.Messages(),
    drivers.BetaMessages(),
    *gemini_driver.DRIVERS,
    *client_drivers.DRIVERS,
]
LONG_TEXT = f"{SECRET} and then " * 20
EVENTS_BEFORE_CUT = 12


def cases(plain=True, streams=True, only_async=False):
    found = [
        pytest.param(driver, mode, is_async, id=f"{driver.name}-{mode}-{'async' if is_async else 'sync'}")
        for driver in DRIVERS
        for mode in (*(driver.plain_modes if plain else ()), *(driver.stream_modes if streams else ()))
        for is_async in ((True,) if only_async else (False, True))
        if driver.is_available(mode, is_async)
    ]
    return pytest.mark.parametrize(("driver", "mode", "is_async"), found)


@pytest.fixture
def server(driver):
    with (driver.server_class or ModelServer)() as running:
        yield running


def described(item):
    return type(item).__qualname__, item.model_dump(warnings=False) if hasattr(item, "model_dump") else item


async def read(stream, seen, limit=None):
    if hasattr(stream, "__aiter__"):
        async for item in stream:
            seen.append(described(item))
            if len(seen) == limit:
                return
    else:
        for item in stream:
            seen.append(described(item))
            if len(seen) == limit:
                return


def seen_by_app(driver, server, mode, is_async):
    async def app():
        seen = []
        try:
            async with AsyncExitStack() as stack:
                result = await driver.open(server, mode, is_async, stack)
                if mode in driver.plain_modes or isinstance(result, bytes):
                    return [described(result)]
                seen.append(type(result).__qualname__)
                await read(result, seen)
        except Exception as error:
            seen.append((type(error), str(error)))
        return seen

    return asyncio.run(app())


def with_and_without_us(driver, server, mode, is_async, **script):
    """Checks that the app and the server see no difference, and returns the call's span, run and budget."""
    server.script(**script)
    plain = seen_by_app(driver, server, mode, is_async)
    server.ids = iter([1])
    server.script(**script)
    with capture() as captured, otel_tokens.run("app") as run, otel_tokens.budget(tokens=10**6, calls=9) as budget:
        assert seen_by_app(driver, server, mode, is_async) == plain
        assert trace.get_current_span() is run.span
    assert server.received[1].body == server.received[0].body
    return only_call(captured, run, budget), run, budget


def only_call(captured, run, budget):
    """What holds however a call ends."""
    span, agent = captured.spans
    conventions.check(span)
    conventions.check(agent)
    attributes = span.attributes
    assert span.parent.span_id == agent.context.span_id
    assert SECRET not in span.to_json() + agent.to_json()
    assert attributes["otel_tokens.estimate.input_tokens"] > 0
    if attributes["gen_ai.operation.name"] in ("chat", "generate_content"):
        categories = [tokens for key, tokens in attributes.items() if key.startswith("otel_tokens.context.tokens.")]
        total = attributes.get("gen_ai.usage.input_tokens", attributes["otel_tokens.estimate.input_tokens"])
        assert sum(categories) == total
        assert min(categories) > 0
    assert captured.usage == run.usage
    assert budget.used.tokens == run.usage.total_tokens
    assert budget.remaining.tokens == 10**6 - run.usage.total_tokens  # Nothing is still held.
    assert [point.count for point in captured.metric("gen_ai.client.operation.duration")] == [1]
    return span


@cases()
def test_success(driver, server, mode, is_async):
    span, run, _ = with_and_without_us(
        driver, server, mode, is_async, text=LONG_TEXT, input=1200, output=90, cache_read=1024, reasoning=30
    )
    attributes = span.attributes
    run.usage.details.clear()
    assert run.usage == driver.usage
    assert span.name == f"{driver.operation} {driver.model}"
    assert attributes["gen_ai.provider.name"] == driver.provider
    assert attributes["gen_ai.usage.input_tokens"] == 1200
    assert attributes["otel_tokens.usage.source"] == "reported"
    assert attributes["otel_tokens.cost.usd"] == run.cost
    assert (run.cost == 0) == driver.is_free
    assert attributes["server.port"] == server.server_address[1]
    assert "error.type" not in attributes
    assert ("gen_ai.response.time_to_first_chunk" in attributes) == (mode in driver.stream_modes)


@cases()
def test_a_refusal_by_the_provider_is_not_charged(driver, server, mode, is_async):
    span, run, budget = with_and_without_us(driver, server, mode, is_async, status=400)
    assert span.attributes["error.type"] in driver.rejections
    assert not any(key.startswith(("gen_ai.usage.", "otel_tokens.cost.")) for key in span.attributes)
    assert (run.calls, budget.used.calls) == (0, 0)


@cases(streams=False)
def test_missing_usage_is_estimated(driver, server, mode, is_async):
    span, run, _ = with_and_without_us(driver, server, mode, is_async, usage=False)
    assert span.attributes["otel_tokens.usage.source"] == "estimated"
    assert not any(key.startswith("gen_ai.usage.") for key in span.attributes)
    assert run.estimated
    assert run.usage.input_tokens == span.attributes["otel_tokens.estimate.input_tokens"]
    assert (run.usage.output_tokens > 0) == (driver.operation != "embeddings")


def check_cut_short(driver, span, run):
    attributes = span.attributes
    assert attributes["otel_tokens.usage.source"] == ("partial" if driver.reports_input_first else "estimated")
    assert ("gen_ai.usage.input_tokens" in attributes) == driver.reports_input_first
    assert "gen_ai.usage.output_tokens" not in attributes
    assert run.usage.output_tokens == attributes["otel_tokens.estimate.output_tokens"] > 5
    assert run.estimated


@cases(plain=False)
@pytest.mark.parametrize("ending", ["fail_after", "drop_after"])
def test_a_stream_that_breaks(driver, server, mode, is_async, ending):
    span, run, _ = with_and_without_us(driver, server, mode, is_async, text=LONG_TEXT, **{ending: EVENTS_BEFORE_CUT})
    check_cut_short(driver, span, run)
    if ending == "fail_after" or driver.notices_broken_streams:
        assert span.attributes["error.type"]
        assert [reason.lower() for reason in span.attributes["gen_ai.response.finish_reasons"]] == ["error"]


@cases(plain=False)
@pytest.mark.parametrize("ending", ["close", "drop"])
def test_a_stream_that_the_app_leaves(driver, server, mode, is_async, ending):
    server.script(text=LONG_TEXT, stall_after=EVENTS_BEFORE_CUT)
    kept = []

    async def app():
        async with AsyncExitStack() as stack:
            stream = await driver.open(server, mode, is_async, stack)
            await read(stream, [], 20 if mode == "lines" else 9)
            if ending == "close":
                kept.append(stream)
                await resolved((getattr(stream, "aclose", None) or stream.close)())

    with capture() as captured, otel_tokens.run("app") as run, otel_tokens.budget(tokens=10**6) as budget:
        asyncio.run(app())
        if ending == "drop" and not run.calls:
            gc.collect()
        wait_until(lambda: captured.spans)
    span = only_call(captured, run, budget)
    check_cut_short(driver, span, run)
    assert span.attributes["gen_ai.response.finish_reasons"] == ("interrupted",)


def wait_until(condition):
    for _ in range(1000):
        if condition():
            return
        threading.Event().wait(0.01)
    raise TimeoutError


@cases(only_async=True)
def test_cancellation(driver, server, mode, is_async):
    release, seen = threading.Event(), []
    is_stream = mode in driver.stream_modes
    server.script(text=LONG_TEXT, **({"stall_after": EVENTS_BEFORE_CUT} if is_stream else {"hold": release}))

    async def app():
        async with AsyncExitStack() as stack:
            await read(await driver.open(server, mode, is_async, stack), seen)

    async def cancel_it():
        task = asyncio.create_task(app())
        while not (task.done() or (len(seen) >= 9 if is_stream else server.received)):
            await asyncio.sleep(0.002)
        await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    with capture() as captured, otel_tokens.run("app") as run, otel_tokens.budget(tokens=10**6) as budget:
        asyncio.run(cancel_it())
    release.set()
    span = only_call(captured, run, budget)
    assert span.attributes["error.type"] == "CancelledError"
    assert run.estimated
    assert run.usage.input_tokens > 0


@cases()
def test_a_budget_refuses_before_anything_is_sent(driver, server, mode, is_async, captured):
    with otel_tokens.budget(tokens=2):
        [(kind, _)] = [item for item in seen_by_app(driver, server, mode, is_async) if not isinstance(item, str)]
    assert issubclass(kind, otel_tokens.BudgetExceeded)
    assert server.received == []
    assert [span.name for span in captured.spans] == ["budget.exceeded"]
