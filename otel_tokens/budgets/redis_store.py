"""Budgets shared across machines, in Redis. `ledger.lua` takes each batch of steps atomically."""

import json
from collections.abc import Sequence
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from otel_tokens.budgets import remote
from otel_tokens.budgets.ledger import USD, Amounts, Ledger, Standing, StoreError, Verdict
from otel_tokens.budgets.remote import RemoteStore, Step
from otel_tokens.settings import ConfigurationError

PREFIX = "otel_tokens:v1:"
_SCRIPT = (files("otel_tokens.budgets") / "ledger.lua").read_text("utf-8")
_TIMEOUT_SECONDS = 0.75
_MICRO = 10**6  # Lua's doubles hold only $9,007 in picodollars, so money travels as microdollars and a remainder.


class RedisStore(RemoteStore):
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            if "@" in parts.path + parts.query + parts.fragment and parts.scheme != "unix":
                raise ValueError  # A piece of the password would be taken for the host.
            self._url = url
            pool = self._new_client().connection_pool
            pool.connection_class(**pool.connection_kwargs)  # Rejects a misspelt option without connecting.
            place = parts.path if parts.scheme == "unix" else f"{parts.hostname or 'localhost'}:{parts.port or 6379}"
        except (ValueError, TypeError, redis.RedisError):
            raise ConfigurationError(
                "a budget's Redis URL cannot be read. Write it as redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], "
                "with special characters in the password percent-encoded."
            ) from None
        self.patience = pool.connection_kwargs["socket_timeout"] + 0.15  # The URL may allow a distant server more.
        self._scripts: dict[str, Any] = {}
        super().__init__(f"Redis at {place}")

    def _new_client(self) -> redis.Redis:
        timeouts = {"socket_timeout": _TIMEOUT_SECONDS, "socket_connect_timeout": _TIMEOUT_SECONDS}
        return redis.Redis.from_url(self._url, retry=Retry(NoBackoff(), 0), **timeouts)

    def run_script(self, keys: list[str], arguments: Sequence[Any]) -> Any:
        # A forked child makes its own client, and leaves its parent's alone: a lock in that one may be held.
        if self.writer not in self._scripts:
            self._scripts[self.writer] = self._new_client().register_script(_SCRIPT)
        return self._scripts[self.writer](keys, arguments)

    def apply(self, steps: Sequence[Step]) -> list[Any]:
        keys, places = [f"{PREFIX}writer:{self.writer}"], {}
        for name in dict.fromkeys(account.id for step in steps for account in step.accounts):
            places[name] = len(keys) + 1
            keys += f"{PREFIX}ledger:{name}", f"{PREFIX}holds:{name}"
        request = json.dumps([_encode(step, places) for step in steps])
        try:
            answers = self.run_script(keys, (request, int(remote.LEASE_SECONDS * 1000)))
        except (redis.RedisError, OSError) as error:
            # Only the type: a server's complaint can quote the command that held the password.
            raise StoreError(f"{self.place} cannot be used ({type(error).__name__})") from None
        return [_decode(step, answer) for step, answer in zip(steps, answers, strict=True)]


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
        quote = step.detail
        for entry, account in zip(accounts, step.accounts, strict=True):
            terms = account.terms
            limits = [(each.unit + 1, *divmod(each.most, _MICRO if each.unit == USD else 1)) for each in terms.limits]
            need = quote.strict_need if terms.strict else quote.need
            entry |= {"limits": limits, "need": need, "strict": terms.strict, "blocks": terms.blocks}
        encoded |= {"base": quote.amounts(0), "slope": quote.per_output_token}
        encoded |= {"likely": quote.likely, "least": quote.least, "most": quote.most}
    return encoded


def _decode(step: Step, answer: Any) -> Any:
    if step.kind == "settle":
        return list(zip(step.accounts, map(_join, answer), strict=True))
    if step.kind == "read" and step.accounts:
        return Ledger(*map(_join, answer))
    if step.kind != "reserve":
        return None

    def standing(account_index: int, limit_index: int, used: Amounts, held: Amounts) -> Standing:
        account = step.accounts[account_index - 1]
        limit = account.terms.limits[limit_index - 1]
        return Standing(account, limit, _join(used)[limit.unit], _join(held)[limit.unit])

    output, admitted, shortfalls, tightest = answer
    found = tuple(standing(*shortfall) for shortfall in shortfalls)
    return Verdict(bool(admitted), found, standing(*tightest), output) if tightest else Verdict(bool(admitted), found)


def _split(amounts: Amounts) -> Amounts:
    micro, rest = divmod(amounts[USD], _MICRO)
    return *amounts[:USD], micro, *amounts[USD + 1 :], rest


def _join(fields: Amounts) -> Amounts:
    return *fields[:USD], fields[USD] * _MICRO + fields[-1], *fields[USD + 1 : -1]
