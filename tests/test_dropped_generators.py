"""An async generator that the app drops is closed once, and the event loop logs nothing."""

import asyncio
import gc

import pytest

import otel_tokens


@pytest.mark.parametrize("is_collected", [False, True])
def test_its_cleanup_runs_once_without_an_error(captured, caplog, is_collected):
    cleaned, kept = [], []

    @otel_tokens.run("stream")
    async def stream():
        try:
            yield
        finally:
            await asyncio.sleep(0)
            cleaned.append(True)

    async def app():
        cycle = [stream()]
        await anext(cycle[0])
        (cycle if is_collected else kept).append(cycle)
        del cycle
        gc.collect()
        for _ in range(5):
            await asyncio.sleep(0)

    asyncio.run(app())
    gc.collect()
    assert (cleaned, [each for each in caplog.records if each.name == "asyncio"]) == ([True], [])
