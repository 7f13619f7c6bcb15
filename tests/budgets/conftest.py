import os
import uuid

import pytest

import otel_tokens
from otel_tokens.budgets import periods
from otel_tokens.budgets.stores.urls import open_store
from otel_tokens.testing import capture
from tests.budgets.support import PRICES, RedisServer, words


def require_redis():
    if not RedisServer.is_installed():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("redis-server is not installed")


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    require_redis()
    with RedisServer(tmp_path_factory.mktemp("redis")) as running:
        yield running


@pytest.fixture
def own_redis(tmp_path):
    """One that the test may stop. It writes every change to its log."""
    require_redis()
    with RedisServer(tmp_path, "--appendonly", "yes", "--appendfsync", "always") as running:
        yield running
        if running.process.poll() is not None:
            running.start()
        open_store(running.url).flush()  # Or it would go on knocking at a port that is no longer ours.


def _url(request, tmp_path):
    if request.param == "redis":
        return request.getfixturevalue("redis_server").url
    return "memory" if request.param == "memory" else f"sqlite://{tmp_path / 'budgets.db'}"


@pytest.fixture(params=["memory", "sqlite", "redis"])
def store(request, tmp_path):
    return _url(request, tmp_path)


@pytest.fixture(params=["sqlite", "redis"])
def outside_store(request, tmp_path):
    return _url(request, tmp_path)


@pytest.fixture
def name():
    """The stores outlive a test."""
    return uuid.uuid4().hex[:12]


@pytest.fixture
def budget(store):
    """Makes budgets in each store in turn, unrelated unless they are given a name."""
    return lambda **options: otel_tokens.budget(**{"store": store, "name": uuid.uuid4().hex[:12]} | options)


@pytest.fixture
def captured(server):
    """The estimate and the server count alike: a word is a token."""
    with capture(prices=PRICES, tokenizer=words) as recording:
        server.tokenizer = lambda body: 7 + sum(words(str(m["content"])) for m in body.get("messages", ()))
        yield recording


@pytest.fixture
def client(server, captured):
    with server.openai() as opened:
        yield opened


@pytest.fixture
def clock(monkeypatch):
    """Set `clock[0]` to the time, in seconds since the epoch."""
    now = [4_000_000_000.0]
    monkeypatch.setattr(periods, "now", lambda: now[0])
    return now
