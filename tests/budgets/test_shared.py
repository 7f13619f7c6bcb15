import calendar
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.trace import TracerProvider

import otel_tokens
from otel_tokens import BudgetExceeded
from otel_tokens.budgets import periods
from otel_tokens.budgets.stores import memory
from otel_tokens.testing import capture
from tests.budgets.support import PRICES, chat, eventually, holds_nothing


def test_the_same_name_and_key_are_one_budget(budget, client, name):
    with budget(calls=1, name=name, key=7):
        chat(client)
    with budget(calls=1, name=name, key="7"), pytest.raises(BudgetExceeded):
        chat(client)
    with budget(calls=1, name=name, key=8), budget(calls=1, name=name, key=7, per="day"):
        chat(client)


def test_a_name_alone_is_only_a_label(client, server):
    for _ in range(2):
        with otel_tokens.budget(calls=1, name="task"):
            chat(client)
    assert len(server.received) == 2


def test_keys_stay_text(budget, client, server, name):
    for suffix, key in [(":a", "b"), ("", "a:b"), ("", "a%3Ab"), ("", "'; --*\r\n"), ("", "租户"), ("", "\udc80")]:
        with budget(calls=1, name=name + suffix, key=key, warn_at=None):
            chat(client)
    assert len(server.received) == 6


def test_one_budget_entered_twice_is_charged_once(budget, client, name):
    with budget(calls=5, name=name) as outer, outer, budget(calls=2, name=name):
        chat(client), chat(client)
        with pytest.raises(BudgetExceeded):
            chat(client)
    assert outer.used.calls == 2
    assert holds_nothing(outer)


def test_retrying_across_the_end_of_a_period(budget, client, clock):
    clock[0] = calendar.timegm((2096, 2, 29, 23, 59, 57))
    with budget(calls=1, per="month") as limited:
        chat(client)
        for _ in range(3):
            with pytest.raises(BudgetExceeded, match="Wait until 2096-03-01T00:00Z"):
                chat(client)
            clock[0] += 1
        chat(client)
    assert limited.used.calls == 1


def test_a_period_ends_mid_call(budget, client, server, clock):
    server.script(hold=(release := threading.Event()), input=10, output=80)
    with budget(tokens=100, per="minute") as limited, ThreadPoolExecutor() as pool:
        call = pool.submit(chat, client)
        eventually(lambda: server.received)
        clock[0] += 60
        assert holds_nothing(limited)
        release.set()
        call.result()
    assert not any(limited.used)
    clock[0] -= 60
    assert limited.used.tokens == 90
    assert holds_nothing(limited)


@pytest.mark.parametrize(
    ("per", "start", "end"),
    [
        ("minute", "2027-12-31T23:30Z", "2027-12-31T23:31Z"),
        ("hour", "2027-12-31T23:00Z", "2028-01-01T00:00Z"),
        ("day", "2027-12-31T00:00Z", "2028-01-01T00:00Z"),
        ("week", "2027-12-27T00:00Z", "2028-01-03T00:00Z"),
        ("month", "2027-12-01T00:00Z", "2028-01-01T00:00Z"),
    ],
)
def test_periods_are_in_utc(per, start, end):
    bounds = periods.bounds(per, calendar.timegm((2027, 12, 31, 23, 30, 15)) + 0.5)
    assert tuple(map(periods.label, bounds)) == (start, end)


def test_memory_forgets_ended_periods_and_never_a_live_one(client, clock, monkeypatch, name):
    monkeypatch.setattr(memory, "MAX_SHARED", 2)

    def call_as(key, **options):
        with otel_tokens.budget(calls=5, name=name, key=key, per="hour", **options) as limited:
            chat(client)
        return limited.used.calls

    assert [call_as(1), call_as(2)] == [1, 1]
    with pytest.raises(BudgetExceeded, match="2 shared budgets already"):
        call_as(3)
    assert [call_as(3, on_store_error="allow"), call_as(1)] == [0, 2]
    clock[0] += 3600
    assert call_as(3) == 1


def test_redis_keys_carry_a_version_and_expire_after_their_period(redis_server, client, clock, name):
    clock[0] = calendar.timegm((2096, 1, 2, 23, 0, 0))
    with otel_tokens.budget(usd=1, name=name, key="a b", per="day", store=redis_server.url):
        chat(client)
    redis = redis_server.client()
    key = f"otel_tokens:v1:ledger:{name}:a%20b:day:2096-01-02T00:00Z"
    assert redis.keys(f"*{name}*") == [key]
    assert redis.hget(key, "used:calls") == "1"
    assert 35 * 86400 < redis.ttl(key) <= 35 * 86400 + 3600


def test_a_call_costs_redis_two_commands(own_redis, client, name):
    first, second, third = (otel_tokens.budget(usd=100, name=name, key=key, store=own_redis.url) for key in "abc")
    with first, second, third, own_redis.client() as redis:
        chat(client)
        redis.config_resetstat()
        chat(client)
        assert redis.info("commandstats")["cmdstat_evalsha"]["calls"] == 2


def test_shared_budgets_in_memory_belong_to_the_engine(server):
    daily = otel_tokens.budget(calls=1, name="tenant", key="a", per="day")
    with server.openai() as client:
        for _ in range(2):
            with capture(), daily:
                chat(client)
                with pytest.raises(BudgetExceeded):
                    chat(client)
                assert daily.used.calls == 1

        otel_tokens.uninstrument()
        otel_tokens.instrument(tracer_provider=TracerProvider(), meter_provider=MeterProvider())
        with daily:
            chat(client)
        with capture(), daily:
            chat(client)
        otel_tokens.instrument(prices=PRICES)
        for same in (daily, otel_tokens.budget(calls=1, name="tenant", key="a", per="day")):
            with same, pytest.raises(BudgetExceeded):
                chat(client)


@pytest.mark.parametrize("options", [{}, {"key": "a", "per": "day"}])
def test_a_budget_leaves_memory_with_its_spend_and_its_calls_in_flight(client, tmp_path, options):
    with otel_tokens.budget(calls=4, **options) as limited:
        chat(client)
        stream = chat(client, stream=True)
        limited.share(f"sqlite://{tmp_path}/budgets.db")
        twin = otel_tokens.budget(**limited.options)
        assert (twin.used.calls, twin.balance().held.calls, twin.terms.key) == (1, 1, options.get("key", ""))
        list(stream)
        chat(client)
    with twin:
        chat(client)
    assert (limited.used.calls, holds_nothing(twin), limited.is_in_memory) == (4, True, False)
    assert limited.fresh().used.calls == (4 if options else 0)


def test_a_call_that_outlasts_the_ttl_keeps_the_earlier_spend(client, clock, name):
    with otel_tokens.budget(calls=5, name=name, key="job", ttl=60) as limited:
        chat(client)
        stream = chat(client, stream=True)
        clock[0] += 61
        list(stream)
    assert limited.used.calls == 2
