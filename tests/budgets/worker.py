"""An app in a process of its own: `python -m tests.budgets.worker JOB [ARGUMENT...]`."""

import asyncio
import multiprocessing
import os
import sys
import threading

import openai

import otel_tokens
from otel_tokens.budgets.stores import remote
from otel_tokens.testing import capture
from tests.budgets.support import PRICES, chat, eventually, holds_nothing, words


def until_refused():
    client = openai.OpenAI(max_retries=0)
    for _ in range(1000):
        try:
            chat(client, 50, max_tokens=40)
        except otel_tokens.BudgetExceeded as error:
            assert error.reason in ("limit", "cut_short"), error
            return
    raise AssertionError("never refused")


def race(processes):
    """Forks after instrumenting, and after the store's thread has started."""
    chat(openai.OpenAI(max_retries=0), 50, max_tokens=40)
    children = [multiprocessing.get_context("fork").Process(target=until_refused) for _ in range(int(processes))]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * len(children)


def one_call(lease):
    remote.LEASE_SECONDS = float(lease)
    chat(openai.OpenAI(max_retries=0))


def terminate_pool(lease):
    """Its workers have calls in flight, under a budget that was in memory."""
    remote.LEASE_SECONDS = float(lease)
    with otel_tokens.budget(output_tokens=100) as limited:
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map_async(_call_with, [40, 40], chunksize=1)
            eventually(lambda: limited.balance().held.calls == 2)
        eventually(lambda: holds_nothing(limited))
    assert (limited.used.calls, limited.used.output_tokens) == (2, 80)


def _call_with(max_tokens):
    chat(openai.OpenAI(max_retries=0), max_tokens=max_tokens)


def stream_then_leave():
    """The settlement is still queued when a multiprocessing child leaves, without atexit."""

    async def read():
        async for _ in await chat(openai.AsyncOpenAI(max_retries=0), stream=True):
            pass

    child = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(read()))
    child.start()
    child.join()
    assert child.exitcode == 0


def fork_mid_call():
    """The child does not pay for the stream that its parent has open."""
    with otel_tokens.budget(calls=2) as private:
        stream = chat(openai.OpenAI(max_retries=0), stream=True)
        if (child := os.fork()) == 0:
            try:
                stream.close()
                thread = threading.Thread(target=chat, args=(openai.OpenAI(max_retries=0),))
                thread.start()
                thread.join()
            finally:
                os._exit(0 if private.used.calls == 1 and private.balance().held.calls == 1 else 1)
        assert os.waitpid(child, 0)[1] == 0
        stream.close()


if __name__ == "__main__":
    with capture(prices=PRICES, tokenizer=words):
        globals()[sys.argv[1]](*sys.argv[2:])
