"""Redis as it is run in production. Every server here is one that the test starts."""

import signal
import threading
from contextlib import ExitStack, suppress
from uuid import uuid4

import pytest

import otel_tokens
from otel_tokens import BudgetExceeded
from otel_tokens.budgets.stores.redis_link import CLUSTER_PREFIX
from otel_tokens.budgets.stores.urls import open_store
from otel_tokens.cli.probes import probe_store
from tests.budgets.conftest import require_redis
from tests.budgets.support import PASSWORD, RedisServer, chat, eventually, free_port
from tests.budgets.test_operators import command, listed, served


@pytest.fixture
def cluster(tmp_path):
    """Two nodes, of which the first has every slot."""
    require_redis()
    with ExitStack() as stack:
        nodes, bus_port = [], 0
        for number in range(2):
            (folder := tmp_path / str(number)).mkdir()
            options = "--cluster-enabled", "yes", "--cluster-port", (own_bus_port := free_port())
            options += "--cluster-node-timeout", 1000, "--repl-ping-replica-period", 1  # News travels sooner.
            nodes.append(stack.enter_context(RedisServer(folder, *options, "--masterauth", PASSWORD)))
            bus_port = bus_port or own_bus_port
        nodes[0].client().execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        nodes[1].client().execute_command("CLUSTER", "MEET", "127.0.0.1", nodes[0].port, bus_port)
        eventually(lambda: all(node.client().cluster("info")["cluster_state"] == "ok" for node in nodes))
        yield nodes


def test_a_cluster_is_reached_through_any_node_and_outlives_its_primary(cluster, client):
    primary, other = cluster

    def served_as(tenant, node):
        company = otel_tokens.budget(calls=5, name="company", store=node.url)
        with company, otel_tokens.budget(calls=2, name="tenant", key=tenant, per="day", store=node.url):
            return served(client, 3)

    assert (served_as("a", primary), served_as("b", other)) == (2, 2)
    assert [item["used"]["calls"] for item in listed(other.url)] == [4, 2, 2]
    command("set", other.url, "--name", "company", "--calls", "7")

    replica = other.client()
    primary.client().config_set("repl-diskless-sync-delay", 0)
    replica.execute_command("CLUSTER", "REPLICATE", primary.client().execute_command("CLUSTER", "MYID"))
    eventually(lambda: replica.keys(f"{CLUSTER_PREFIX}limits*") and len(primary.client().cluster("slots")[0]) > 3)
    primary.client().client_kill_filter(_type="normal")
    assert served_as("c", primary) == 2  # A new connection learns of the replica.
    eventually(lambda: replica.info()["master_repl_offset"] == primary.client().info()["master_repl_offset"])
    primary.stop()
    replica.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")

    def is_back():
        with suppress(RuntimeError):
            return otel_tokens.budget(calls=5, name="company", store=primary.url).balance()

    eventually(is_back)
    assert served_as("d", primary) == 1
    for node in cluster:
        open_store(node.url).flush()


def test_a_primary_that_was_demoted_is_left_for_the_new_one(tmp_path, client):
    require_redis()
    with ExitStack() as stack:
        for folder in "ab":
            (tmp_path / folder).mkdir()
        old, new = (stack.enter_context(RedisServer(tmp_path / each, "--unixsocket", "s")) for each in "ab")
        (link := tmp_path / "s").symlink_to(tmp_path / "a" / "s")  # It plays a managed service's host name.
        with otel_tokens.budget(calls=5, store=f"unix://:{PASSWORD}@{link}"):
            chat(client)
            old.client().replicaof("127.0.0.1", new.port)
            link.unlink()
            link.symlink_to(tmp_path / "b" / "s")
            chat(client)
        assert new.client().keys("*ledger*")


def test_a_slow_first_connection_is_no_outage(own_redis, client, name):
    own_redis.process.send_signal(signal.SIGSTOP)
    (thaw := threading.Timer(1.3, own_redis.process.send_signal, [signal.SIGCONT])).start()
    with otel_tokens.budget(calls=1, name=name, store=own_redis.url):
        assert chat(client).choices
        with pytest.raises(BudgetExceeded, match="has used 1 of 1"):
            chat(client)
    thaw.join()


def test_a_store_that_has_lost_spend_says_so(own_redis, client, name, caplog):
    with otel_tokens.budget(calls=5, name=name, store=own_redis.url):
        chat(client)
        assert "lost" not in caplog.text
        own_redis.client().flushall()
        chat(client)
    assert f"has lost spend of budget {name!r}" in caplog.text


@pytest.fixture
def forgetful_redis(tmp_path):
    require_redis()
    with RedisServer(tmp_path) as running:
        yield running


def restart(server):
    server.stop()
    assert server.start()


def as_processes(server, count, **options):
    """Each URL gets a store of its own, which knows only what it has seen."""
    return [otel_tokens.budget(**options, store=f"{server.url}?client_name={uuid4().hex}") for _ in range(count)]


@pytest.mark.parametrize("has_snapshot", [False, True])
@pytest.mark.parametrize("order", [1, -1])
def test_spend_that_a_restart_lost_is_put_back_once(forgetful_redis, client, name, caplog, has_snapshot, order):
    first, second = budgets = as_processes(forgetful_redis, 2, calls=5, name=name, per="month")
    with first:
        served(client, 2)
    if has_snapshot:
        forgetful_redis.client().save()
    with second:
        served(client, 3)
    used = second.used
    restart(forgetful_redis)
    assert [each.used for each in budgets[::order]][1] == used
    with first:
        assert served(client, 1) == 0
    assert f"has lost spend of budget {name!r}, so what" in caplog.text
    assert forgetful_redis.client().ttl(*forgetful_redis.client().keys("*ledger*")) > 35 * 86400 - 5


@pytest.mark.parametrize("order", [1, -1])
def test_putting_back_undoes_no_reset(forgetful_redis, client, name, order):
    stale, current = budgets = as_processes(forgetful_redis, 2, calls=5, name=name)
    with stale:
        served(client, 5)
    command("reset", forgetful_redis.url, "--name", name)
    with current:
        served(client, 1)
    restart(forgetful_redis)
    assert [each.used.calls for each in budgets[::order]][1] == 1

    restart(forgetful_redis)
    with as_processes(forgetful_redis, 1, calls=5, name=name)[0]:
        served(client, 1)
    command("reset", forgetful_redis.url, "--name", name)
    assert (stale.used.calls, current.used.calls) == (0, 0)


def test_deleting_a_ledger_still_resets_it(forgetful_redis, client, name):
    with otel_tokens.budget(calls=2, name=name, store=forgetful_redis.url), forgetful_redis.client() as redis:
        served(client, 2)
        redis.delete(f"otel_tokens:v1:ledger:{name}:", f"otel_tokens:v1:holds:{name}:")
        redis.client_kill_filter(_type="normal")
        assert served(client, 3) == 2


def test_doctor_checks_persistence_and_eviction(own_redis):
    assert probe_store(own_redis.url)[0]
    for option, value in {"appendonly": "no", "maxmemory": "1gb", "maxmemory-policy": "volatile-lru"}.items():
        own_redis.client().config_set(option, value)
    is_sound, line = probe_store(own_redis.url)
    assert not is_sound and "appendonly is off" in line and "volatile-lru" in line
