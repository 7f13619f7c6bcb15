"""One connection to whichever Redis node has the budgets, kept up through restarts, failovers and moved slots.

One thread needs no pool. A client would also cost more, and the app's Redis instrumentation traces it.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import parse_qs, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from otel_tokens.budgets.ledger import StoreError
from otel_tokens.runtime.errors import ConfigurationError

PREFIX = "otel_tokens:v1:"
# A script's keys must share a slot. One tag for all lets nested budgets be checked and held in one step.
CLUSTER_PREFIX = "otel_tokens:v1:{budgets}:"
CONNECT_SECONDS = 5.0  # Enough for a cold name look-up, TLS and a login.
_ANSWER_SECONDS = 0.75
_MAX_TRIES = 5
_MOVED = re.compile(r"(?:MovedError:|: MOVED) (?:MOVED )?\d+ (\S*):(\d+)")

T = TypeVar("T")


class RedisLink:
    def __init__(self, url: str, on_connect: Callable[[], None] = lambda: None) -> None:
        self.prefix, self._on_connect = PREFIX, on_connect
        self._nodes: list[tuple[str, int]] = []  # Of a cluster, with the one in use first.
        try:
            parts = urlsplit(url)
            if "@" in parts.path + parts.query + parts.fragment and parts.scheme != "unix":
                raise ValueError  # A piece of the password would be taken for the host.
            self.answer_seconds = float(parse_qs(parts.query).get("socket_timeout", [_ANSWER_SECONDS])[0])
            timeouts = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), CONNECT_SECONDS)
            self._pool = redis.ConnectionPool.from_url(url, retry=Retry(NoBackoff(), 0), **timeouts)
            self._connection = self._new_connection()  # Rejects a misspelt option without connecting.
            where = parts.path if parts.scheme == "unix" else f"{parts.hostname or 'localhost'}:{parts.port or 6379}"
        except (ValueError, TypeError, redis.RedisError):
            raise ConfigurationError(
                "a budget's Redis URL cannot be read. Write it as redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], "
                "with special characters in the password percent-encoded."
            ) from None
        self.place = f"Redis at {where}"
        self._seed = parts.hostname or "localhost", parts.port or 6379
        self._is_connected = False

    def command(self, *words: Any) -> Any:
        """Send one command, from inside `run`."""
        self._connection.send_command(*words)
        return self._connection.read_response()

    def run(self, work: Callable[[], T]) -> T:
        """Do `work`, again if it met the wrong node or used the wrong prefix. Raises StoreError."""
        for tries in range(1, _MAX_TRIES + 1):
            try:
                self._connect()
                return work()
            except (redis.RedisError, OSError) as error:
                if not self._recover(error) or tries == _MAX_TRIES:
                    # Only the type: a server's complaint can quote the command that held the password.
                    raise StoreError(f"{self.place} cannot be used ({type(error).__name__})") from None
        raise AssertionError

    def _new_connection(self) -> Any:
        address = dict(zip(("host", "port"), self._nodes[0], strict=True)) if self._nodes else {}
        return self._pool.connection_class(**self._pool.connection_kwargs | address)

    def _connect(self) -> None:
        if self._is_connected and not _is_stale(self._connection):
            return
        self._connection.disconnect()
        self._is_connected = False
        self._on_connect()
        self._connection = self._new_connection()
        self._connection.connect()
        self._is_connected = True
        if self.prefix == CLUSTER_PREFIX:
            self._learn_nodes()

    def _learn_nodes(self) -> None:
        """Remember the other nodes, through which to find a new primary if this one dies."""
        here = self._nodes[0] if self._nodes else self._seed
        with suppress(redis.ResponseError):  # A proxy or an ACL may not allow it.
            slots = self.command("CLUSTER", "SLOTS")
            found = [(text(node[0] or "") or here[0], int(node[1])) for each in slots for node in each[2:]]
            self._nodes = list(dict.fromkeys((here, self._seed, *found)))

    def _recover(self, error: Exception) -> bool:
        """Drop the connection, since a demoted primary keeps its clients. Return whether to try again at once."""
        had_connected, self._is_connected = self._is_connected, False
        self._connection.disconnect()
        complaint = f"{type(error).__name__}: {error}"
        moved = _MOVED.search(complaint)
        if moved:
            here = self._nodes[0] if self._nodes else self._seed
            self._nodes = list(dict.fromkeys(((moved[1] or here[0], int(moved[2])), *self._nodes)))
        if moved or "crossslot" in complaint.lower():
            self.prefix = CLUSTER_PREFIX
            return True
        if len(self._nodes) > 1:
            self._nodes.append(self._nodes.pop(0))
        return isinstance(error, redis.ReadOnlyError) or (len(self._nodes) > 1 and not had_connected)


def text(value: bytes | str) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _is_stale(connection: Any) -> bool:
    """Return whether the server closed the connection while it was idle, or sent something unasked."""
    try:
        return bool(connection.can_read())
    except (redis.RedisError, OSError):
        return True
