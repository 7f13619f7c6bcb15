"""A worker carries no earlier job's tenant, and nothing else about a queue frees a thread from its budget."""

import asyncio
import queue
import threading
from contextlib import nullcontext
from uuid import uuid4

import pytest

import otel_tokens


@pytest.fixture
def tenant():
    name = uuid4().hex
    return lambda key, calls=1: otel_tokens.budget(calls=calls, name=name, key=key)


def started(function):
    thread = threading.Thread(target=function)
    thread.start()
    return thread


@pytest.mark.parametrize("kind", [queue.Queue, queue.SimpleQueue])
def test_a_worker_that_opens_each_jobs_budget_leaves_the_first(ask, captured, tenant, kind):
    jobs, go, served = kind(), threading.Event(), []

    def work():
        go.wait()
        while key := jobs.get():
            with tenant(key):
                served.append(ask())

    with otel_tokens.run(labels={"tenant": "a"}), tenant("a"):
        worker = started(work)
        jobs.put("a")
    for key in ("b", "c", "b", None):
        jobs.put(key)
    go.set()
    worker.join()
    assert served == [True, True, True, False]
    assert [span.attributes.get("otel_tokens.run.label.tenant") for span in captured.named("chat")] == ["a", None, None]


@pytest.mark.parametrize("kind", [asyncio.Queue, asyncio.PriorityQueue])
def test_a_worker_is_bound_for_its_starters_jobs_alone(ask, kind):
    jobs = kind()

    async def work():
        return [(await jobs.get(), ask())[1] for _ in range(4)]

    async def main():
        with otel_tokens.budget(calls=0):
            worker = asyncio.create_task(work())
            jobs.put_nowait(1)
            jobs.put_nowait(3)
        jobs.put_nowait(2)
        jobs.put_nowait(4)
        return await worker

    assert asyncio.run(main()) == ([False, False, True, True] if kind is asyncio.Queue else [False, True, False, True])


def test_a_request_that_is_still_open_does_not_pay_for_anothers_job(ask, tenant):
    async def main():
        jobs, workers = asyncio.Queue(), []

        async def work():
            while answer := await jobs.get():
                answer.set_result(ask())

        async def request(key, calls):
            with tenant(key, calls):
                workers[:] = workers or [asyncio.create_task(work())]
                await jobs.put(answer := asyncio.get_running_loop().create_future())
                return await answer

        return await asyncio.gather(request("a", 0), request("b", 1))

    assert asyncio.run(main()) == [False, True]


@pytest.mark.parametrize("still_open", [False, True])
def test_a_thread_that_drains_a_queue_filled_by_others_stays_bound(ask, still_open):
    jobs, served = queue.Queue(), []
    jobs.put("before")
    with otel_tokens.budget(calls=0) if still_open else nullcontext():
        with nullcontext() if still_open else otel_tokens.budget(calls=0):
            worker = started(lambda: [served.append(ask()) for _ in iter(jobs.get, None)])
        jobs.put("after")
        jobs.put(None)
        worker.join()
    assert served == [False, False]


def test_a_thread_that_borrows_a_client_from_a_queue_stays_bound(ask, tenant):
    clients, go, served = queue.Queue(), threading.Event(), []
    with tenant("a", 0):
        clients.put(object())
        thread = started(lambda: go.wait() and clients.get() and served.append(ask()))
    with tenant("b"):
        clients.put(clients.get())
    go.set()
    thread.join()
    assert served == [False]


def test_a_thread_keeps_an_organisations_budget_when_it_opens_a_users(ask):
    go, served = threading.Event(), []

    def follow_up():
        go.wait()
        with otel_tokens.budget(calls=5, key=uuid4()):
            served.append(ask())

    with otel_tokens.budget(calls=0, key=uuid4()):
        thread = started(follow_up)
    go.set()
    thread.join()
    assert served == [False]
