import asyncio
import itertools
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

import otel_tokens
from otel_tokens import BudgetExceeded
from otel_tokens.budgets.stores import memory, remote
from tests.budgets.support import PASSWORD, attribute, chat, eventually, holds_nothing, start_worker


def test_a_fork_in_the_middle_of_a_call(outside_store, server, captured, name):
    options = {"calls": 5, "name": name, "store": outside_store}
    assert start_worker(server, "fork_mid_call", **options).wait(60) == 0
    limited = otel_tokens.budget(**options)
    assert limited.used.calls == len(server.bills) == 2
    assert holds_nothing(limited)


def test_a_child_that_leaves_at_once_still_pays(outside_store, server, captured, name):
    options = {"calls": 5, "name": name, "store": outside_store}
    assert start_worker(server, "stream_then_leave", **options).wait(60) == 0
    assert otel_tokens.budget(**options).used.calls == 1


class Stepper:
    """Awaits a coroutine, and cancels its task when it is suspended for the nth time."""

    def __init__(self, coroutine, nth):
        self._steps, self._nth = coroutine.__await__(), nth
        self.reached = False

    def __await__(self):
        advance, sent = self._steps.send, None
        for number in itertools.count():
            try:
                waiting = advance(sent)
            except StopIteration:
                return
            if number == self._nth:
                self.reached = asyncio.current_task().cancel()
            try:
                advance, sent = self._steps.send, (yield waiting)
            except BaseException as thrown:
                advance, sent = self._steps.throw, thrown


@pytest.mark.parametrize("stream", [False, True])
def test_cancellation_at_every_await(budget, server, captured, stream):
    async def call(client):
        reply = await chat(client, stream=stream)
        if stream:
            async with reply:
                async for _ in reply:
                    pass

    async def wait_for(stepper):
        await stepper

    async def scenario():
        client = server.async_openai()
        await call(client)
        server.received.clear()
        with otel_tokens.budget(calls=1000) as outer, budget(tokens=10**6) as inner:
            for nth in itertools.count():
                stepper = Stepper(call(client), nth)
                await asyncio.wait([asyncio.create_task(wait_for(stepper))])
                balances = [await each.balance_async() for each in (outer, inner)]
                assert not any(balances[0].held + balances[1].held), nth
                assert balances[0].used == balances[1].used
                if not stepper.reached:
                    assert nth > 3
                    assert len(server.bills) <= balances[0].used.calls <= nth + 1
                    return

    asyncio.run(scenario())


def test_redis_stopped_and_restarted(own_redis, client, server, captured, name):
    server.script(input=10, output=5)
    server.script(input=100, output=50, hold=(release := threading.Event()))
    with otel_tokens.budget(tokens=1000, name=name, store=own_redis.url) as limited, ThreadPoolExecutor() as pool:
        chat(client)
        in_flight = pool.submit(chat, client)
        eventually(lambda: len(server.received) == 2)
        own_redis.stop()
        with pytest.raises(BudgetExceeded, match=f"Redis at 127.0.0.1:{own_redis.port} cannot be used") as caught:
            chat(client)
        with pytest.raises(RuntimeError, match="cannot be read"):
            limited.balance()
        release.set()
        assert in_flight.result().usage.total_tokens == 150
        assert own_redis.start()
        eventually(lambda: not limited.store.failing)  # Nobody asks: it retries by itself.
        assert (limited.used.tokens, limited.used.calls, len(server.received)) == (165, 2, 2)
        assert holds_nothing(limited)
    (span,) = captured.named("budget.exceeded")
    assert caught.value.reason == attribute(span, "reason") == "store_unavailable"
    assert PASSWORD not in f"{caught.value!r} {vars(caught.value)} {span.to_json()}"


def test_a_connection_that_redis_closed_while_idle_refuses_no_call(own_redis, client, name):
    with otel_tokens.budget(calls=5, name=name, store=own_redis.url) as limited:
        chat(client)
        assert own_redis.client().client_kill_filter(_type="normal") == 1
        chat(client)
    assert limited.used.calls == 2


def test_allow_lets_calls_through_and_charges_them_later(own_redis, client, server, caplog, name):
    own_redis.stop()
    allowing = otel_tokens.budget(calls=1, name=name, store=own_redis.url, on_store_error="allow")
    with allowing, otel_tokens.budget(calls=3):
        for _ in range(3):
            chat(client)
        with pytest.raises(BudgetExceeded):
            chat(client)
    assert "unchecked" in caplog.text
    assert PASSWORD not in caplog.text
    assert own_redis.start()
    assert allowing.used.calls == len(server.received) == 3


def test_a_backlog_longer_than_a_batch(own_redis, name):
    limited = otel_tokens.budget(calls=10**6, name=name, store=own_redis.url)
    own_redis.stop()
    for ticket in range(1000):
        limited.store.settle(ticket, [limited.account()], (0, 0, 0, 0, 1))
    eventually(lambda: limited.store.failing)
    assert own_redis.start()
    eventually(lambda: not limited.store.failing)
    assert limited.used.calls == 1000


def test_a_frozen_redis_blocks_no_loop_and_doubles_no_charge(own_redis, server, captured, name):
    """What was sent during the freeze runs when it ends, and so do the retries."""
    limited = otel_tokens.budget(tokens=1000, name=name, store=own_redis.url)
    server.script(input=100, output=50)

    async def scenario():
        client = server.async_openai()
        stream = await chat(client, stream=True)
        own_redis.process.send_signal(signal.SIGSTOP)
        async for _ in stream:
            pass
        assert not limited.store.failing  # Ending the stream did not wait for the timeout.
        refused, ticks = asyncio.create_task(chat(client)), 0
        while not refused.done():
            ticks += 1
            await asyncio.sleep(0)
        assert ticks > 10
        assert refused.exception().reason == "store_unavailable"

    try:
        with limited:
            asyncio.run(scenario())
        eventually(lambda: limited.store.failing)
    finally:
        own_redis.process.send_signal(signal.SIGCONT)
    eventually(lambda: not limited.store.failing)
    assert (limited.used.tokens, limited.used.calls) == (150, 1)
    assert holds_nothing(limited)


def test_a_settlement_whose_answer_was_lost_counts_once(own_redis, client, name):
    limited = otel_tokens.budget(calls=5, name=name, store=own_redis.url)
    script, sent = limited.store.run_script, []

    def lose_the_second_answer(keys, arguments):
        sent.append(script(keys, arguments))
        if len(sent) == 2:
            raise redis.ConnectionError
        return sent[-1]

    limited.store.run_script = lose_the_second_answer
    with limited:
        chat(client)
    eventually(lambda: len(sent) >= 3)
    assert limited.used.calls == 1


def test_batches_that_arrive_again_late_change_nothing(own_redis, client, name, monkeypatch):
    monkeypatch.setattr(remote, "LEASE_SECONDS", 0.3)
    limited = otel_tokens.budget(calls=5, name=name, store=own_redis.url)
    script, sent = limited.store.run_script, []
    limited.store.run_script = lambda *batch: sent.append(batch) or script(*batch)
    with limited, chat(client, stream=True):
        eventually(lambda: '"renew"' in str(sent))
    assert limited.used.calls == 1
    for keys, (steps, *_) in reversed(sent):
        script(keys, (steps, *[60_000] * 4))
    assert limited.used.calls == 1
    assert holds_nothing(limited)


def test_redis_emptied_mid_call_starts_from_zero_and_never_below(own_redis, client, server, name, monkeypatch):
    monkeypatch.setattr(remote, "LEASE_SECONDS", 0.3)
    with otel_tokens.budget(calls=5, name=name, per="day", store=own_redis.url) as limited:
        chat(client)
        stream = chat(client, stream=True)
        own_redis.client().flushall()
        own_redis.client().script_flush()
        eventually(lambda: limited.balance().held.calls == 1)  # The hold is put back.
        list(stream)
    assert limited.used.calls == 1
    assert holds_nothing(limited)


@pytest.mark.parametrize("trouble", ["password", "memory"])
def test_a_redis_that_will_not_serve_is_named_as_the_cause(own_redis, client, server, name, trouble):
    url = own_redis.url.replace(PASSWORD, "wrong-planted") if trouble == "password" else own_redis.url
    admin = own_redis.client()
    admin.config_set("maxmemory", 1 if trouble == "memory" else 0)
    with otel_tokens.budget(calls=5, name=name, store=url) as limited, pytest.raises(BudgetExceeded) as caught:
        chat(client)
    assert ("Authentication" if trouble == "password" else "OutOfMemory") in str(caught.value)
    assert "planted" not in str(caught.value)
    assert server.received == []
    admin.config_set("maxmemory", 0)
    if trouble == "password":
        admin.acl_setuser("default", enabled=True, passwords=["+wrong-planted"])
    eventually(lambda: not limited.store.failing)


def test_a_sqlite_file_that_cannot_be_opened(client, server, tmp_path):
    limited = otel_tokens.budget(calls=5, store=f"sqlite://{tmp_path}/missing/budgets.db")
    with limited, pytest.raises(BudgetExceeded, match=r"missing/budgets\.db cannot be used"):
        chat(client)
    (tmp_path / "missing").mkdir()
    with limited:
        chat(client)
    assert len(server.received) == limited.used.calls == 1


def test_a_sqlite_file_that_is_deleted_starts_from_zero(client, tmp_path):
    with otel_tokens.budget(calls=1, store=f"sqlite://{tmp_path}/budgets.db") as limited:
        chat(client)
        (tmp_path / "budgets.db").unlink()
        chat(client)
    assert limited.used.calls == 1 and (tmp_path / "budgets.db").exists()


def test_a_fault_of_ours_does_not_reach_the_app(client, faults, monkeypatch):
    monkeypatch.setattr(memory, "fits", lambda *_: 1 / 0)
    with otel_tokens.budget(calls=5) as limited:
        assert chat(client).choices
    assert ([stage for stage, _ in faults], limited.used.calls) == (["admitting a call"], 1)
    faults.clear()
