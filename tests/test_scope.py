"""Runs and budgets hold wherever the work goes, and nowhere else."""

import asyncio
import contextvars
import functools
import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import openai
import pytest

import otel_tokens
from tests.contract.drivers import MESSAGES


def sent(url):
    try:
        with openai.OpenAI(base_url=f"{url}/v1", api_key="test") as client:
            client.chat.completions.create(model="gpt-4o", messages=MESSAGES)
    except otel_tokens.BudgetExceeded:
        return False
    return True


@pytest.fixture
def ask(server, captured):
    return functools.partial(sent, server.url)


def paused(block):
    def steps():
        with block:
            yield
            yield

    generator = steps()
    next(generator)
    return generator


@contextmanager
def one_call():
    with otel_tokens.budget(calls=1):
        yield


@pytest.mark.parametrize("limit", [lambda: otel_tokens.budget(calls=1), one_call])
def test_a_generator_that_ends_inside_a_budget_leaves_it_in_force(ask, limit):
    def app():
        stream = paused(run := otel_tokens.run("stream"))
        with limit():
            stream.close()
            assert [ask(), ask()] == [True, False]
        assert (ask(), run.calls) == (True, 0)

    contextvars.copy_context().run(app)


def test_interleaved_generators_leave_nothing_behind(ask):
    first, second = paused(otel_tokens.budget(calls=0)), paused(otel_tokens.budget(calls=0))
    list(first)
    assert not ask()
    list(second)
    assert ask()


def test_an_async_generator_that_was_broken_off_binds_nothing_more(ask):
    async def steps():
        async with otel_tokens.budget(calls=0):
            yield

    async def main():
        async for _ in steps():
            break
        await asyncio.sleep(0.01)  # The loop closes the generator, in a task of its own.
        return ask()

    assert asyncio.run(main())


def test_a_block_holds_when_each_step_runs_in_a_fresh_context(ask):
    def body():
        with otel_tokens.run("response") as run, otel_tokens.budget(calls=2):
            for _ in range(3):
                yield ask()
        yield run.calls, ask()

    steps = body()
    assert [contextvars.copy_context().run(next, steps) for _ in range(4)] == [True, True, False, (2, True)]


def test_a_pool_started_inside_a_generators_block_does_not_keep_it(ask):
    def body(pool):
        with otel_tokens.budget(calls=0):
            yield pool.submit(ask).result()

    with ThreadPoolExecutor(1) as pool:
        assert list(body(pool)) == [False]
        assert pool.submit(ask).result()


def test_work_behind_a_plain_decorator_is_still_bound(ask, captured):
    def logged(function):
        return functools.wraps(function)(lambda: function())

    @otel_tokens.run("hidden")
    @otel_tokens.budget(calls=1)
    @logged
    async def coroutine():
        return [ask(), ask()]

    @otel_tokens.run("hidden")
    @otel_tokens.budget(calls=1)
    @logged
    def generator():
        yield from (ask(), ask())

    assert asyncio.run(coroutine()) == list(generator()) == [True, False]
    generator()  # Never started.
    assert [span.attributes["otel_tokens.run.calls"] for span in captured.named("invoke_agent")] == [1, 1, 0]


def test_tasks_that_share_a_budget_object_leave_it_one_by_one(ask):
    shared = otel_tokens.budget(calls=0)

    async def task(pause):
        with ExitStack() as stack:
            stack.enter_context(shared)
            await asyncio.sleep(pause)
            inside = ask()
        return inside, ask()

    async def main():
        return await asyncio.gather(task(0), task(0.01), task(0.02))

    assert asyncio.run(main()) == [(False, True)] * 3


def test_a_futures_callback_is_bound(ask):
    outcomes, gate = [], multiprocessing.Event()
    with ThreadPoolExecutor(1) as pool, otel_tokens.budget(calls=0):
        pool.submit(gate.wait).add_done_callback(lambda _: outcomes.append(ask()))
        gate.set()
    assert outcomes == [False]


@pytest.mark.parametrize("start", ["fork", "spawn"])
@pytest.mark.parametrize("kind", ["executor", "pool"])
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*")
def test_jobs_in_a_process_pool_share_a_stored_budget_while_it_lasts(server, captured, tmp_path, start, kind):
    context = multiprocessing.get_context(start)
    with ProcessPoolExecutor(1, context) if kind == "executor" else context.Pool(1) as pool:
        with otel_tokens.budget(calls=2, store=f"sqlite://{tmp_path}/budgets.db") as budget:
            assert list(pool.map(sent, [server.url] * 3)) == [True, True, False]
        assert list(pool.map(sent, [server.url])) == [True]
    assert budget.used.calls == 2


def test_greenlets_are_bound(server):
    pytest.importorskip("gevent")
    app = f"""
import gevent.monkey; gevent.monkey.patch_all()
import gevent, otel_tokens
from tests.test_scope import sent
with otel_tokens.run("spawner") as run, otel_tokens.budget(calls=2):
    gevent.joinall([gevent.spawn(sent, {server.url!r}) for _ in range(5)], raise_error=True)
print(run.calls)
"""
    done = subprocess.run([sys.executable, "-c", app], capture_output=True, text=True, timeout=120)
    assert (done.stdout, len(server.bills)) == ("2\n", 2), done.stderr
