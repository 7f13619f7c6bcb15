"""A worker carries no earlier job's tenant, and nothing else about a queue frees a thread from its budget."""

import asyncio
import gc
import multiprocessing
import pickle
import queue
import signal
import subprocess
import sys
import threading
from abc import ABC
from collections import deque
from contextlib import nullcontext
from contextvars import copy_context
from typing import Protocol
from uuid import uuid4

import pytest

import otel_tokens
from otel_tokens.testing import capture
from tests.budgets.support import eventually
from tests.test_scope import sent

SIMPLE_QUEUE, SIMPLE_PUT = queue.SimpleQueue, queue.SimpleQueue.put
EARLIER_QUEUE = SIMPLE_QUEUE()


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


@pytest.mark.parametrize("timeout", [None, 30])
@pytest.mark.parametrize("kind", [asyncio.Queue, asyncio.PriorityQueue])
def test_a_worker_is_bound_for_its_starters_jobs_alone(ask, kind, timeout):
    jobs = kind()

    async def work():
        return [(await asyncio.wait_for(jobs.get(), timeout), ask())[1] for _ in range(4)]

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


@pytest.mark.parametrize("still_open", [False, True])
@pytest.mark.parametrize("kind", [queue.Queue, SIMPLE_QUEUE, lambda: EARLIER_QUEUE])
def test_a_worker_that_opens_no_budget_charges_each_job_to_its_sender(ask, tenant, kind, still_open):
    jobs, go, served = kind(), threading.Event(), []

    def later_requests():
        for key in "bbca":
            with tenant(key):
                jobs.put_nowait(key)
        jobs.put("nobody's")
        jobs.put(None)
        go.set()

    begin = threading.Event()
    others = started(lambda: begin.wait() and later_requests())
    with tenant("a"):
        worker = started(lambda: go.wait() and [served.append(ask()) for _ in iter(jobs.get, None)])
        jobs.put("a")
        if still_open:
            begin.set()
            worker.join()
    begin.set()
    worker.join()
    others.join()
    assert served == [True, True, False, True, False, not still_open]


def test_a_simple_queue_behaves_as_before(captured):
    earlier, jobs = SIMPLE_QUEUE(), queue.SimpleQueue[tuple]()
    assert isinstance(earlier, queue.SimpleQueue) and isinstance(jobs, SIMPLE_QUEUE)
    assert not isinstance(earlier, type("Own", (queue.SimpleQueue, ABC), {}))

    class Garbage:
        def __init__(self):
            self.cycle = self

        def __del__(self):
            jobs.put(("finalized", None))

    with otel_tokens.budget(calls=1):
        for number in range(2000):  # The collector runs inside some of these.
            Garbage()
            jobs.put(item=number, block=False)
    gc.collect()
    items = [jobs.get_nowait() for _ in range(jobs.qsize())]
    assert [item for item in items if item != ("finalized", None)] == list(range(2000)) and len(items) == 4000
    with pytest.raises(queue.Empty):
        jobs.get(timeout=0)


def test_a_subclass_of_a_simple_queue_can_implement_a_protocol(captured):
    class Sink(Protocol):
        def put(self, item): ...

    class Jobs(queue.SimpleQueue, Sink):
        pass

    assert isinstance(Jobs(), queue.SimpleQueue) and not isinstance(queue.SimpleQueue(), Jobs)


def test_a_subclass_of_a_simple_queue_can_have_a_metaclass(captured):
    class Jobs(queue.SimpleQueue, metaclass=type("Registered", (type,), {})):
        pass

    with otel_tokens.budget(calls=1):
        (jobs := Jobs()).put("job")
        assert jobs.get() == "job"


def test_a_subclass_from_before_the_patches_can_call_its_base_by_name(captured):
    class Jobs(SIMPLE_QUEUE):
        def put(self, item):
            queue.SimpleQueue.put(self, item)

    with otel_tokens.budget(calls=1):
        (jobs := Jobs()).put("first")
        jobs.put("second")
        assert (jobs.get(), queue.SimpleQueue.get(jobs)) == ("first", "second")


def test_what_we_put_in_place_is_pickled_by_its_public_name(captured):
    for each in (queue.SimpleQueue, queue.SimpleQueue.put, asyncio.wait_for):
        assert pickle.loads(data := pickle.dumps(each)) is each and b"otel_tokens" not in data


def test_a_signal_handler_can_put_while_its_thread_is_in_the_queue(captured):
    jobs, signals = queue.SimpleQueue(), []
    before = signal.signal(signal.SIGVTALRM, lambda *_: signals.append(jobs.put(None)))
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.001, 0.001)
    try:
        with otel_tokens.budget(calls=1):
            while len(signals) < 20:
                jobs.put("job")
                jobs.get()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert jobs.qsize() == len(signals)


def test_a_simple_queue_keeps_its_type_and_a_subclass_its_arguments(captured):
    class Named(queue.SimpleQueue):
        def __init__(self, name):
            self.name = name

    assert type(queue.SimpleQueue()) is SIMPLE_QUEUE
    assert Named("jobs").name == "jobs"


def test_a_finalizer_can_use_a_simple_queue_at_the_very_end_of_the_process():
    program = """
import os, queue, sys, otel_tokens
otel_tokens.instrument()
class Late:
    def __del__(self, jobs=queue.SimpleQueue(), write=os.write):
        jobs.put(b"done")
        write(1, jobs.get())
sys.late, sys.kept = Late(), list(sys.modules.values())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True)
    assert (done.stdout, done.stderr) == (b"done", b"")


def test_a_simple_queue_outlives_the_patches():
    with capture(), otel_tokens.budget(calls=1):
        (jobs := queue.SimpleQueue()).put("job")
    assert (jobs.get(), queue.SimpleQueue.put) == ("job", SIMPLE_PUT)


@pytest.mark.parametrize("opens_budget", [False, True])
def test_a_worker_from_outside_any_block_is_told_that_a_job_brings_no_budget(ask, caplog, opens_budget):
    jobs = queue.Queue()

    def work():
        jobs.get()
        with otel_tokens.budget(calls=1) if opens_budget else nullcontext():
            ask()

    worker = started(work)
    with otel_tokens.budget(calls=0):
        jobs.put("job")
    worker.join()
    assert ("open its budget in the worker" in caplog.text) is not opens_budget


def test_that_warning_ends_with_the_instrumentation(server, caplog):
    jobs, worker = queue.Queue(), copy_context()
    with capture():
        with otel_tokens.budget(calls=0):
            jobs.put("job")
        worker.run(jobs.get)
    with capture() as later:
        create = server.openai().chat.completions.create
        worker.run(create, model="gpt-4o", messages=[{"role": "user", "content": "Hello"}])
    assert (len(later.calls), caplog.text) == (1, "")


@pytest.mark.parametrize("still_open", [False, True])
def test_a_worker_leaves_the_whole_first_request_whatever_feeds_it(ask, captured, tenant, still_open):
    jobs, served = deque(), []

    def work():
        for _ in range(3):
            eventually(lambda: jobs)
            with tenant(jobs.popleft(), 5):
                served.append(ask())

    with otel_tokens.budget(calls=100) as everyones:
        with otel_tokens.run(labels={"tenant": "a"}), tenant("a", 5) as first, otel_tokens.budget(calls=1):
            worker = started(work)
            if still_open:
                jobs.extend("abc")
                worker.join()
        jobs.extend("abc")
        worker.join()
    assert (served, first.used.calls, everyones.used.calls) == ([True] * 3, 1, 3)
    assert [span.attributes.get("otel_tokens.run.label.tenant") for span in captured.named("chat")] == ["a", None, None]


@pytest.mark.parametrize("again", ["no", "the same object", "an equal one"])
def test_budgets_of_one_name_can_be_nested_across_threads(ask, tenant, again):
    served = []

    def delegate():
        with {"no": nullcontext(), "the same object": parent}.get(again) or tenant("parent", 0), tenant("child"):
            served.append(ask())

    with tenant("parent", 0) as parent:
        started(delegate).join()
    assert served == [False]


def test_a_carrier_takes_a_worker_out_of_a_request_that_is_still_open(ask, tenant):
    carriers, served = [], []

    def work():
        for carrier in carriers:
            with otel_tokens.resume(carrier):
                served.append(ask())

    with tenant("b"):
        carriers.append(otel_tokens.carrier())
    with tenant("a", 0):
        with tenant("part of a"):
            carriers.append(otel_tokens.carrier())
        started(work).join()
    assert served == [True, False]


def serve_tenants(url, name, jobs, answers):
    for key, calls in iter(jobs.get, None):
        with otel_tokens.budget(calls=calls, name=name, key=key):
            answers.put(sent(url))


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_process_leaves_the_tenant_whose_request_started_it(server, ask, tenant, method):
    context = multiprocessing.get_context(method)
    jobs, answers = context.Queue(), context.SimpleQueue()
    with otel_tokens.budget(calls=3) as everyones, tenant("a") as first:
        ask()
        worker = context.Process(target=serve_tenants, args=(server.url, first.name, jobs, answers))
        worker.start()
    for job in [("other limits", 5), ("b", 1), ("b", 1), ("c", 1), ("d", 1), None]:
        jobs.put(job)
    worker.join()
    assert [answers.get() for _ in range(5)] == [False, True, False, True, False]
    assert (first.used.calls, everyones.used.calls) == (1, 3)
