"""Calls whose process dies, or only seems to, before their bill is written."""

import json
import signal
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

import otel_tokens
from otel_tokens import BudgetExceeded
from otel_tokens.budgets.history import Replies
from otel_tokens.budgets.ledger import LAST, NOTHING, Place
from otel_tokens.budgets.stores import remote
from otel_tokens.budgets.stores.memory import MEMORY
from tests.budgets.support import chat, eventually, holds_nothing, start_worker
from tests.budgets.test_operators import command, listed
from tests.support.model_server import Script

LEASE = 0.6
HOLD, PROBABLE, BILL = (1000, 10, 990, 0, 1), (110, 10, 100, 0, 1), (15, 10, 5, 0, 1)


@contextmanager
def worker_in_a_call(server, **options):
    arrived = len(server.received)
    worker = start_worker(server, "one_call", LEASE, **options)
    try:
        eventually(lambda: len(server.received) > arrived, 60)
        yield worker
    finally:
        worker.kill()
        worker.wait()


@pytest.fixture
def limited(outside_store, name, monkeypatch):
    monkeypatch.setattr(remote, "LEASE_SECONDS", 0.05)
    return otel_tokens.budget(tokens=10**6, name=name, store=outside_store)


def send_and_die(limited, ticket, guesses=(PROBABLE,)):
    """Take the step of a process that renews nothing."""
    store, account = limited.store, limited.account()
    assert store.reserve(ticket, [(account, HOLD, HOLD)] * 2, LAST, lambda: guesses).wait().admitted
    store._in_flight = {}


def test_a_killed_call_is_held_while_it_lives_and_then_charged(outside_store, client, server, name):
    server.script(stall_after=0, body=[])
    options = {"calls": 1, "name": name, "store": outside_store, "wait": 0}
    limited = otel_tokens.budget(**options)
    with worker_in_a_call(server, **options):
        time.sleep(2 * LEASE)
        with limited, pytest.raises(BudgetExceeded, match="in flight"):
            chat(client)
    eventually(lambda: listed(outside_store, "--name", name)[0]["used"]["calls"])
    assert limited.used == (1010, 10, 1000, pytest.approx(0.01001), 1)
    assert holds_nothing(limited)
    with limited, pytest.raises(BudgetExceeded, match="has used 1 of 1"):
        chat(client)


def test_a_paused_process_ends_up_charged_its_bill(outside_store, captured, server, name, caplog):
    server.script(input=10, output=5, hold=(release := threading.Event()))
    options = {"usd": 100, "name": name, "store": outside_store}
    limited = otel_tokens.budget(**options)
    with worker_in_a_call(server, **options) as worker:
        with without_writers(outside_store):
            worker.send_signal(signal.SIGSTOP)
            time.sleep(0.05)
        eventually(lambda: limited.used.calls)
        release.set()
        worker.send_signal(signal.SIGCONT)
        assert worker.wait(60) == 0
    assert limited.used == (15, 10, 5, pytest.approx(0.00006), 1)
    assert holds_nothing(limited)
    assert "lost" not in caplog.text


@contextmanager
def without_writers(store):
    """A process that is paused inside a transaction would keep the file locked."""
    is_file = store.startswith("sqlite")
    with closing(sqlite3.connect(store.removeprefix("sqlite://") if is_file else ":memory:")) as database:
        database.execute("BEGIN EXCLUSIVE")
        yield


def test_the_workers_of_a_terminated_pool_are_charged(server):
    server.respond = lambda body: Script(stall_after=0, body=[])
    assert start_worker(server, "terminate_pool", LEASE).wait(60) == 0


def test_each_lost_call_raises_the_guess_for_the_next(limited):
    guesses = [(output, 0, output, 0, 1) for output in Replies().guesses_if_killed(0)]
    charged = []
    for ticket in range(7):
        before = limited.used.tokens
        send_and_die(limited, ticket, guesses)
        eventually(lambda: limited.used.calls > len(charged))
        charged.append(limited.used.tokens - before)
    assert charged == [1000, 2000, 4000, 8000, 16000, 32000, 32000]


def test_a_model_that_has_answered_is_guessed_by_its_replies_the_time_and_the_cap(client, server):
    server.script(output=700)
    server.script(hold=(release := threading.Event()))
    with otel_tokens.budget(usd=100), ThreadPoolExecutor() as pool:
        chat(client)
        pool.submit(chat, client, max_tokens=5000)
        eventually(lambda: len(server.received) == 2)
        _, probable = list(MEMORY._holds.values())[-1]
        outputs = []
        for seconds in (0, 60, 600):
            probable.__self__._began -= seconds
            outputs += [guess[2] for guess in probable()]
        release.set()
    assert outputs == [700, pytest.approx(3500, abs=500), 5000]


@pytest.mark.parametrize("bill", [BILL, NOTHING])
def test_a_late_settlement_replaces_the_estimate_once(limited, bill, caplog):
    send_and_die(limited, 1)
    eventually(lambda: limited.used.tokens == 110)
    for spend in (bill, NOTHING):
        limited.store.settle(1, [limited.account()] * 2, spend).wait()
    assert limited.used == bill
    assert "lost" not in caplog.text


def test_a_reset_clears_lapsed_calls_and_leaves_nothing_to_refund(limited, outside_store, name):
    send_and_die(limited, 1)
    time.sleep(0.1)
    command("reset", outside_store, "--name", name)
    assert limited.used == NOTHING
    limited.store.settle(1, [limited.account()], BILL).wait()
    assert limited.used == BILL


def test_a_place_in_line_is_never_charged(limited, monkeypatch):
    monkeypatch.setattr(remote, "PLACE_SECONDS", 0.05)
    account, too_much = limited.account(), (10**7, 0, 0, 0, 1)
    waiting = limited.store.reserve(1, [(account, too_much, too_much)], Place(1, [account]), lambda: [PROBABLE])
    assert not waiting.wait().admitted
    time.sleep(0.1)
    assert limited.used == NOTHING


def test_a_lapsed_call_is_charged_though_the_first_release_dropped_its_hold(limited, outside_store, name, request):
    send_and_die(limited, 1)
    if outside_store.startswith("redis"):
        redis, ledger = request.getfixturevalue("redis_server").client(), f"otel_tokens:v1:ledger:{name}:"
        redis.hdel(ledger, *(field for field in redis.hkeys(ledger) if field.startswith(("hold:", "held:"))))
        redis.delete(f"otel_tokens:v1:holds:{name}:")
    else:
        with closing(sqlite3.connect(outside_store.removeprefix("sqlite://"))) as database, database:
            ((_, share),) = json.loads(database.execute("SELECT holds FROM otel_tokens_v1").fetchone()[0]).values()
            assert tuple(share) == HOLD  # As that release reads it.
            database.execute("UPDATE otel_tokens_v1 SET holds = '{}'")
    eventually(lambda: limited.used == PROBABLE)


def test_a_bill_that_could_not_be_written_before_exit_is_charged_as_an_estimate(own_redis, captured, server, name):
    server.script(hold=(release := threading.Event()))
    options = {"usd": 100, "name": name, "store": own_redis.url}
    with worker_in_a_call(server, **options) as worker:
        own_redis.stop()
        release.set()
        assert worker.wait(60) == 0
    assert own_redis.start()
    eventually(lambda: otel_tokens.budget(**options).used.calls == 1)


def test_a_rejected_call_is_not_charged_after_an_outage_with_many_refusals(own_redis, client, server, name):
    server.script(status=500, hold=(release := threading.Event()))
    with otel_tokens.budget(calls=5, name=name, store=own_redis.url) as limited, ThreadPoolExecutor() as pool:
        in_flight = pool.submit(chat, client)
        eventually(lambda: server.received)
        own_redis.stop()
        for ticket in range(300):
            limited.store.settle(f"refused-{ticket}", [limited.account()], NOTHING)
        release.set()
        assert in_flight.exception()
    eventually(lambda: not limited.store._in_flight)
    assert own_redis.start()
    eventually(lambda: not limited.store.failing)
    assert holds_nothing(limited) and limited.used.calls == 0
