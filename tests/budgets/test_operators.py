"""`otel-tokens budget`, and the stores as operators meet them."""

import json
import sqlite3
import uuid
from contextlib import closing

import pytest
from click.testing import CliRunner

import otel_tokens
from otel_tokens import BudgetExceeded
from otel_tokens.cli import main
from tests.budgets.support import PASSWORD, chat
from tests.support.model_server import Script

# As the first release wrote them, after two calls under two budgets.
RELEASED_IDS = ("job:", "tenant:a%3Ab%20%C3%A9:month:2096-10-01T00:00Z")
RELEASED_HASH = {f"held:{field}": 0 for field in ("tokens", "input_tokens", "output_tokens", "microdollars", "calls")}
RELEASED_HASH |= {"used:tokens": 216, "used:input_tokens": 202, "used:output_tokens": 14}
RELEASED_HASH |= {"used:microdollars": 342, "used:calls": 2}
RELEASED_SQL = f"""
CREATE TABLE otel_tokens_v1 (id TEXT PRIMARY KEY, used TEXT, holds TEXT, expires REAL);
INSERT INTO otel_tokens_v1 VALUES('{RELEASED_IDS[0]}', '[216, 202, 14, 342000000, 2]', '{{}}', NULL);
INSERT INTO otel_tokens_v1 VALUES('{RELEASED_IDS[1]}', '[216, 202, 14, 342000000, 2]', '{{}}', 4.1e9);
CREATE INDEX otel_tokens_v1_expires ON otel_tokens_v1 (expires);
"""


def command(verb, store, *arguments, status=0):
    result = CliRunner().invoke(main, ["budget", verb, "--store", store, *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def listed(store, *arguments):
    return json.loads(command("list", store, "--json", *arguments))


def served(client, count):
    """Returns how many of so many calls were let through."""
    for number in range(count):
        try:
            chat(client)
        except BudgetExceeded:
            return number
    return count


@pytest.fixture
def tenant(outside_store, name):
    return lambda key, **more: otel_tokens.budget(calls=3, name=name, key=key, per="week", store=outside_store, **more)


def test_list_shows_each_tenant_and_the_periods_that_have_ended(outside_store, tenant, client, server, name, clock):
    server.respond = lambda body: Script(input=100, output=10)
    with tenant("a\x1b[2J*", usd=2.5):
        served(client, 2)
        clock[0] += 7 * 86400
        served(client, 1)
    with tenant("b"):
        served(client, 3)

    items = listed(outside_store, "--name", name)
    assert [(item["key"], item["period"], item["current"], item["used"]["calls"]) for item in items] == [
        ("a\x1b[2J*", "2096-10-01T00:00Z", False, 2),
        ("a\x1b[2J*", "2096-10-08T00:00Z", True, 1),
        ("b", "2096-10-08T00:00Z", True, 3),
    ]
    assert (items[0]["used"]["usd"], items[0]["limit"]["usd"], items[0]["limit"]["tokens"]) == (0.0004, 2.5, None)
    assert len(listed(outside_store, "--name", name, "--current", "--key", "a\x1b[2J*")) == 1
    table = command("list", outside_store, "--name", name)
    assert "$0.0004 of $2.50" in table and "\x1b" not in table


def test_a_running_app_obeys_a_new_limit_in_this_period_and_the_next(outside_store, tenant, client, name, clock):
    selection = "--name", name, "--key", "a"
    with tenant("a") as limited:
        assert served(client, 9) == 3
        assert "3 of 5*" in command("set", outside_store, *selection, "--calls", "5")
        assert (limited.remaining.calls, served(client, 9)) == (2, 2)
        command("set", outside_store, *selection, "--calls", "1")
        clock[0] += 7 * 86400
        assert served(client, 9) == 1
        command("set", outside_store, *selection, "--clear")
        assert served(client, 9) == 2
    with tenant("b"):
        assert served(client, 9) == 3


def test_a_limit_in_a_unit_that_the_code_has_none_for(outside_store, tenant, client, server, name):
    server.respond = lambda body: Script(output=10_000)
    with tenant("a") as limited:
        limited.balance()
        output = command("set", outside_store, "--name", name, "--key", "a", "--per", "week", "--usd", "0.01")
        with pytest.raises(BudgetExceeded, match="is unknown"):
            chat(client, model="home-made")
        with pytest.raises(BudgetExceeded, match="cut short"):
            chat(client)
    assert "No call has used this budget yet" in output
    assert limited.used.usd == pytest.approx(0.01, rel=0.01)


def test_reset_is_for_one_tenant_and_is_no_loss(outside_store, tenant, client, name, caplog):
    for key in "ab":
        with tenant(key):
            served(client, 3)
    command("reset", outside_store, "--name", name, "--key", "a")
    for key, left in (("a", 3), ("b", 0)):
        with tenant(key):
            assert served(client, 9) == left
    assert "lost" not in caplog.text


def test_mistakes_are_named(own_redis, tmp_path):
    assert "no such budget" in command("reset", own_redis.url, "--name", "typo", status=2)
    assert "plain number" in command("set", own_redis.url, "--name", "a", "--usd", "-1", status=2)
    assert "either a limit" in command("set", own_redis.url, "--name", "a", status=2)
    assert "own process" in command("list", "memory", status=2)
    assert "does not exist" in command("list", f"sqlite://{tmp_path}/typo.db", status=2)
    assert "planted" not in command("list", own_redis.url.replace(PASSWORD, "wrong-planted"), status=2)


@pytest.mark.parametrize("kind", ["redis", "sqlite"])
def test_ledgers_of_the_first_release_open_whole(kind, request, tmp_path, client, server, clock):
    if kind == "redis":
        redis = request.getfixturevalue("own_redis")
        url = redis.url
        for ledger in RELEASED_IDS:
            redis.client().hset(f"otel_tokens:v1:ledger:{ledger}", mapping=RELEASED_HASH)
    else:
        url = f"sqlite://{tmp_path}/budgets.db"
        with closing(sqlite3.connect(tmp_path / "budgets.db")) as database:
            database.executescript(RELEASED_SQL)
    assert [(item["name"], item["key"], item["used"]["usd"]) for item in listed(url)] == [
        ("job", None, 0.000342),
        ("tenant", "a:b é", 0.000342),
    ]
    server.script(input=101, output=7)
    monthly = otel_tokens.budget(usd=1, name="tenant", key="a:b é", per="month", store=url)
    with monthly, otel_tokens.budget(calls=3, name="job", store=url):
        assert served(client, 5) == 1
    assert monthly.used == (324, 303, 21, 0.000513, 3)


@pytest.mark.parametrize("damage", ["type", "field"])
def test_a_damaged_ledger_blocks_only_its_tenant_until_it_is_reset(outside_store, request, client, name, damage):
    def served_as(key, **more):
        with otel_tokens.budget(calls=2, name=name, key=key, store=outside_store, **more):
            return served(client, 3)

    served_as("a")
    if outside_store.startswith("redis"):
        redis, key = request.getfixturevalue("redis_server").client(), f"otel_tokens:v1:ledger:{name}:a"
        redis.set(key, 0) if damage == "type" else redis.hset(key, "used:calls", "1.5")
    else:
        with closing(sqlite3.connect(outside_store.removeprefix("sqlite://"))) as database, database:
            database.execute("UPDATE otel_tokens_v1 SET used = ?", ("0" if damage == "type" else "[1, ",))
    with otel_tokens.budget(calls=100, name=uuid.uuid4().hex, store=outside_store) as company:
        assert (served_as("a"), served_as("b"), served_as("a", on_store_error="allow")) == (0, 2, 3)
        assert "damaged" in command("list", outside_store, "--name", name)
        command("reset", outside_store, "--name", name, "--key", "a")
        assert served_as("a") == 2
    assert company.used.calls == 7


def test_a_budget_with_a_ttl_is_forgotten(store, request, client, name, clock, monkeypatch):
    with otel_tokens.budget(calls=1, name=name, key="job-1", ttl=600, store=store) as limited:
        assert served(client, 2) == 1
    if store.startswith("redis"):
        assert 500 < request.getfixturevalue("redis_server").client().ttl(f"otel_tokens:v1:ledger:{name}:job-1") <= 600
    else:
        clock[0] += 601
        monkeypatch.setattr("time.time", lambda: clock[0])
        assert limited.used.calls == 0
