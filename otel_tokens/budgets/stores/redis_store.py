"""Budgets shared across machines, in Redis. `ledger.lua` takes each batch of steps atomically."""

import hashlib
from collections.abc import Sequence
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

import redis
from pydantic_core import from_json, to_json
from redis.backoff import NoBackoff
from redis.exceptions import NoScriptError
from redis.retry import Retry

from otel_tokens.budgets.ledger import USD, Amounts, Decision, Ledger, LimitStatus, StoreError
from otel_tokens.budgets.stores import remote
from otel_tokens.budgets.stores.remote import RemoteStore, Step
from otel_tokens.runtime.errors import ConfigurationError

PREFIX = "otel_tokens:v1:"
_SCRIPT = (files("otel_tokens.budgets.stores") / "ledger.lua").read_bytes()
_DIGEST = hashlib.sha1(_SCRIPT, usedforsecurity=False).hexdigest().encode()
_TIMEOUT_SECONDS = 0.75
_MICRO = 10**6  # Lua's doubles hold only $9,007 in picodollars, so money travels as microdollars and a remainder.


class RedisStore(RemoteStore):
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            if "@" in parts.path + parts.query + parts.fragment and parts.scheme != "unix":
                raise ValueError  # A piece of the password would be taken for the host.
            self._url = url
            timeout = self._new_connection().socket_timeout  # Rejects a misspelt option without connecting.
            place = parts.path if parts.scheme == "unix" else f"{parts.hostname or 'localhost'}:{parts.port or 6379}"
        except (ValueError, TypeError, redis.RedisError):
            raise ConfigurationError(
                "a budget's Redis URL cannot be read. Write it as redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], "
                "with special characters in the password percent-encoded."
            ) from None
        self.patience = timeout + 0.15  # The URL may allow a distant server more.
        self._connections: dict[str, Any] = {}
        super().__init__(f"Redis at {place}")

    def _new_connection(self) -> Any:
        """One thread needs no pool. A client would also cost more, and the app's Redis instrumentation traces it."""
        timeouts = {"socket_timeout": _TIMEOUT_SECONDS, "socket_connect_timeout": _TIMEOUT_SECONDS}
        return redis.ConnectionPool.from_url(self._url, retry=Retry(NoBackoff(), 0), **timeouts).make_connection()

    def run_script(self, keys: list[str], arguments: Sequence[Any]) -> Any:
        # A forked child makes its own connection, and neither uses its parent's nor closes it.
        if self.writer not in self._connections:
            self._connections[self.writer] = self._new_connection()
        connection = self._connections[self.writer]
        connection.connect()
        if _is_stale(connection):
            connection.disconnect()
        try:
            connection.send_command(b"EVALSHA", _DIGEST, len(keys), *keys, *arguments)
            return connection.read_response()
        except NoScriptError:
            connection.send_command(b"EVAL", _SCRIPT, len(keys), *keys, *arguments)
            return connection.read_response()

    def apply(self, steps: Sequence[Step]) -> list[Any]:
        keys, places = [f"{PREFIX}writer:{self.writer}"], {}
        for name in dict.fromkeys(account.id for step in steps for account in step.accounts):
            places[name] = len(keys) + 1
            keys += f"{PREFIX}ledger:{name}", f"{PREFIX}holds:{name}"
        request = to_json([_encode(step, places) for step in steps])
        try:
            answers = self.run_script(keys, (request, int(remote.LEASE_SECONDS * 1000)))
        except (redis.RedisError, OSError) as error:
            # Only the type: a server's complaint can quote the command that held the password.
            raise StoreError(f"{self.place} cannot be used ({type(error).__name__})") from None
        return [_decode(step, answer) for step, answer in zip(steps, from_json(answers), strict=True)]


def _is_stale(connection: Any) -> bool:
    """Whether the server closed it while it was idle, or sent something that nobody asked for."""
    try:
        return bool(connection.can_read())
    except (redis.RedisError, OSError):
        return True


def _encode(step: Step, places: dict[str, int]) -> dict[str, Any]:
    accounts: list[dict[str, Any]] = [
        {"at": places[account.id], "keep": remote.seconds_to_keep(account)} for account in step.accounts
    ]
    encoded = {"kind": step.kind, "number": step.number, "ticket": step.ticket, "accounts": accounts}
    if step.kind == "settle":
        encoded["spend"] = _split(step.detail)
    elif step.kind == "renew":
        encoded["shares"] = [_split(share) for share in step.detail]
    elif step.kind == "reserve":
        expected = step.detail
        for entry, account in zip(accounts, step.accounts, strict=True):
            terms = account.terms
            limits = [(each.unit + 1, *divmod(each.most, _MICRO if each.unit == USD else 1)) for each in terms.limits]
            need = expected.need_of(account)
            entry |= {"limits": limits, "need": need, "strict": terms.strict, "blocks": terms.blocks}
        encoded |= {"base": expected.amounts(0), "slope": expected.per_output_token}
        encoded |= {"likely": expected.likely, "least": expected.least, "most": expected.most}
    return encoded


def _decode(step: Step, answer: Any) -> Any:
    if step.kind == "settle":
        return list(zip(step.accounts, map(_join, answer), strict=True))
    if step.kind == "read" and step.accounts:
        return Ledger(*map(_join, answer))
    if step.kind != "reserve":
        return None

    def status(account_index: int, limit_index: int, used: Amounts, held: Amounts) -> LimitStatus:
        account = step.accounts[account_index - 1]
        limit = account.terms.limits[limit_index - 1]
        return LimitStatus(account, limit, _join(used)[limit.unit], _join(held)[limit.unit])

    output, admitted, shortfalls, tightest = answer
    found = tuple(status(*shortfall) for shortfall in shortfalls)
    return Decision(bool(admitted), found, status(*tightest), output) if tightest else Decision(bool(admitted), found)


def _split(amounts: Amounts) -> Amounts:
    micro, rest = divmod(amounts[USD], _MICRO)
    return *amounts[:USD], micro, *amounts[USD + 1 :], rest


def _join(fields: Amounts) -> Amounts:
    return *fields[:USD], fields[USD] * _MICRO + fields[-1], *fields[USD + 1 : -1]
