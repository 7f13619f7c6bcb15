"""Work that a block hands to a thread or a process in a less usual way is still the block's."""

import multiprocessing
import os
import threading
from concurrent.futures import Future
from multiprocessing.pool import ThreadPool

import pytest

import otel_tokens
from otel_tokens.testing import capture
from tests.test_scope import sent

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*")
FORK = multiprocessing.get_context("fork")


@pytest.mark.parametrize("kind", [ThreadPool, FORK.Pool])
def test_a_pools_callbacks_and_lazy_items_are_bound(ask, kind):
    served = []

    def callback(_):
        served.append(ask())

    with kind(1) as pool:
        with otel_tokens.budget(calls=0):
            pool.apply_async(abs, (1,), callback=callback).wait()
            pool.map_async(abs, ["no number"], 1, None, callback).wait()
            served += pool.imap(bool, (ask() for _ in range(2)))
            with pytest.raises(ZeroDivisionError):
                list(pool.imap_unordered(abs, iterable=(1 / each for each in (1, 0))))
        pool.apply_async(abs, (1,), callback=callback).wait()
    assert served == [False] * 4 + [True]


def test_a_futures_callback_that_is_passed_by_name_is_bound(ask):
    future, served = Future(), []
    with otel_tokens.budget(calls=0):
        future.add_done_callback(fn=lambda _: served.append(ask()))
    future.set_result(None)
    assert served == [False]


@pytest.mark.parametrize("kind", [threading.Thread, FORK.Process])
def test_a_run_that_is_set_on_the_instance_is_bound(ask, kind):
    worker = kind()
    worker.run = ask
    with otel_tokens.budget(calls=5) as limited:
        worker.start()
    worker.join()
    assert (limited.used.calls, worker.run) == (1, ask)


def test_a_thread_runs_when_another_library_wraps_it_as_sentry_does(server, monkeypatch):
    start = threading.Thread.start

    def wrap_and_start(thread):
        function = getattr(thread.run, "__func__", thread.run)
        thread.run = lambda: function(thread)
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", wrap_and_start)
    with capture(), otel_tokens.budget(calls=5) as limited:
        (thread := threading.Thread(target=sent, args=(server.url,))).start()
        thread.join()
    assert limited.used.calls == 1


def test_a_child_of_forkpty_shares_the_budget(ask):
    with otel_tokens.budget(calls=5) as limited:
        child, terminal = os.forkpty()
        if not child:
            try:
                ask()
            finally:
                os._exit(0)
    os.waitpid(child, 0)
    os.close(terminal)
    assert limited.used.calls == 1
