"""Budgets shared across machines, in Redis. `ledger.lua` takes each batch of steps atomically."""

import hashlib
import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from importlib.resources import files
from itertools import pairwise
from typing import Any

from pydantic_core import from_json, to_json
from redis.exceptions import NoScriptError, ResponseError

from otel_tokens.budgets import periods
from otel_tokens.budgets.late_bills import LateBill
from otel_tokens.budgets.ledger import (
    FIRST,
    NO_LIMITS,
    NOTHING,
    UNITS,
    USD,
    Account,
    Amounts,
    Decision,
    Limit,
    Standing,
    judge,
)
from otel_tokens.budgets.stores import remote
from otel_tokens.budgets.stores.redis_link import CONNECT_SECONDS, RedisLink, text
from otel_tokens.budgets.stores.remote import RemoteStore, Step
from otel_tokens.budgets.stores.stored import (
    KEPT_SECONDS,
    StoredLedger,
    declared_limits,
    place_name,
    read_limits,
    read_receipt,
    seconds_to_keep,
)
from otel_tokens.runtime.guard import warn_once

_SCRIPT = (files("otel_tokens.budgets.stores") / "ledger.lua").read_bytes()
_DIGEST = hashlib.sha1(_SCRIPT, usedforsecurity=False).hexdigest().encode()
_MICRO = 10**6  # Lua's doubles hold only $9,007 in picodollars, so money travels as microdollars and a remainder.
_FIELDS = ("tokens", "input_tokens", "output_tokens", "microdollars", "calls", "picodollars")
_NO_LIMIT = -1
_WRITER_SECONDS = 7 * 86400
_RESTORED_AT_ONCE = 200
_RESET = """
local function is(key, kind) local found = redis.call('TYPE', key).ok return found == kind or found == 'none' end
if not (is(KEYS[1], 'hash') and is(KEYS[2], 'zset')) then redis.call('DEL', KEYS[1], KEYS[2]) end
if not is(KEYS[3], 'zset') then redis.call('DEL', KEYS[3]) end
for _, ticket in ipairs(redis.call('ZRANGE', KEYS[3], 0, -1)) do
  if redis.call('HDEL', KEYS[1], 'charged:' .. ticket) == 1 then redis.call('ZREM', KEYS[3], ticket) end
end
redis.call('HDEL', KEYS[1], unpack(ARGV))
local clock = redis.call('TIME')
redis.call('HSET', KEYS[1], 'resets', string.format('%d', clock[1] * 1000 + math.floor(clock[2] / 1000)))
"""


class RedisStore(RemoteStore):
    def __init__(self, url: str) -> None:
        self._url = url
        link = RedisLink(url, self._note_connecting)
        self.patience = link.answer_seconds + 0.15  # The URL may allow a distant server more.
        super().__init__(link.place)
        self._links = {self.writer: link}

    def _start_afresh(self) -> None:
        super()._start_afresh()
        self._is_new_connection = False
        self._last_step, self._last_answered = 0, 0.0  # The last that the server has confirmed, and when.

    def _note_connecting(self) -> None:
        self._is_new_connection = True
        self.connecting_until = time.monotonic() + CONNECT_SECONDS

    @property
    def link(self) -> RedisLink:
        """Return this process's connection.

        A forked child makes its own connection, and neither uses its parent's nor closes it.
        """
        if self.writer not in self._links:
            self._links[self.writer] = RedisLink(self._url, self._note_connecting)
        return self._links[self.writer]

    def run_script(self, keys: list[str], arguments: Sequence[Any]) -> Any:
        try:
            return self.link.command(b"EVALSHA", _DIGEST, len(keys), *keys, *arguments)
        except NoScriptError:
            return self.link.command(b"EVAL", _SCRIPT, len(keys), *keys, *arguments)

    def apply(self, steps: Sequence[Step]) -> list[Any]:
        # A script must be told its keys, so a late bill first reads its receipt, which an earlier step may write.
        cuts = [at for at, step in enumerate(steps) if at and step.kind == "late"]
        return [answer for start, end in pairwise((0, *cuts, None)) for answer in self._apply(steps[start:end])]

    def _apply(self, steps: Sequence[Step]) -> list[Any]:
        def after_any_restoring() -> Any:
            if self._is_new_connection:
                self._restore_if_lost()
                self._is_new_connection = False
            if steps and steps[0].kind == "late":
                return self._take([self._with_receipt(steps[0]), *steps[1:]])
            return self._take(steps)

        answers = self.link.run(after_any_restoring)
        if steps and steps[-1].kind != "renew":
            self._last_step, self._last_answered = steps[-1].number, time.time()
        return [self._decode(step, *answer) for step, answer in zip(steps, answers, strict=True)]

    def _with_receipt(self, step: Step) -> Step:
        """Return a late bill's step as the script takes it. The ledgers that it was not given follow the others."""
        bill: LateBill = step.detail
        keys, own = [f"receipt:{name}" for name in dict.fromkeys(bill.names)], [account.id for account in step.accounts]
        known = [read_receipt(self.link.command("GET", self.link.prefix + key)) for key in keys]
        found = next(filter(None, reversed(known)), None)
        if (receipt := bill.receipt(found, own)) is None:
            return replace(step, detail=(keys[0], {}))
        exact = bill.exact_units(receipt)
        fields = {
            "spend": _split(bill.spend),
            "exact": exact,
            "is_final": all(exact),
            "opening": bill.opens(found) and _split(bill.opening),
            "given": len(own),
            "receipt": receipt != known[0] and json.dumps(receipt),
            "is_estimate": bill.is_estimate,
            "ends_receipt": bill.ends_receipt,
            "seconds": KEPT_SECONDS,
        }
        others = [Account(NO_LIMITS, self, name) for name in receipt.ledgers if name not in own]
        return replace(step, ticket=receipt.ticket, accounts=[*step.accounts, *others], detail=(keys[0], fields))

    def _restore_if_lost(self) -> None:
        """Put back the spend that this process saw, if the server has gone back in time, by a restart or a failover.

        The sign is that it has forgotten our last step. A ledger that is gone by itself was deleted to reset it.
        """
        if not self._last_step or time.time() > self._last_answered + _WRITER_SECONDS - 60:
            return
        if int(self.link.command("GET", f"{self.link.prefix}writer:{self.writer}") or 0) >= self._last_step:
            return
        now, steps = periods.now(), []
        for name, seen in self.losses.seen.items():
            if not 0 < seen.expires < now + 1:
                account = Account(replace(NO_LIMITS, ttl=round(seen.expires and seen.expires - now)), self, name)
                steps.append(Step("restore", "", [account], seen))
        for start in range(0, len(steps), _RESTORED_AT_ONCE):
            self.connecting_until = time.monotonic() + CONNECT_SECONDS  # The callers go on waiting.
            batch = steps[start : start + _RESTORED_AT_ONCE]
            for step, (has_lost, _) in zip(batch, self._take(batch), strict=True):
                if has_lost:
                    self.losses.report(step.accounts[0].id, "so what this process had seen of it was put back")

    def _take(self, steps: Sequence[Step]) -> Any:
        keys, places = [f"writer:{self.writer}"], {}
        for account in (account for step in steps for account in step.accounts):
            if account.id not in places:
                places[account.id] = len(keys) + 1
                keys += f"ledger:{account.id}", f"holds:{account.id}", f"limits:{account.series}", f"sent:{account.id}"
        if steps and steps[0].kind == "late":
            keys.append(steps[0].detail[0])
        spans = remote.LEASE_SECONDS, remote.PLACE_SECONDS, remote.REFUND_SECONDS, remote.RECENT_SECONDS
        arguments = to_json([_encode(step, places) for step in steps]), *(int(seconds * 1000) for seconds in spans)
        return from_json(self.run_script([self.link.prefix + key for key in keys], arguments))

    def _decode(self, step: Step, admitted: bool, stored: list[Any]) -> Any:
        if step.kind == "late":
            given = [(account, each) for account, each in zip(step.accounts, stored, strict=False) if each]
            return [(account, self._standing(account, each[:-1]).used, _join(each[-1])) for account, each in given]
        standings = [self._standing(account, each) for account, each in zip(step.accounts, stored, strict=True)]
        if step.kind == "settle":
            return [(each.account, each.used) for each in standings if not each.error]
        if step.kind == "reserve":
            return judge(step.detail, standings) if admitted else Decision(False, standings)
        return standings

    def _standing(self, account: Account, stored: Any) -> Standing:
        if not stored:
            warn_once(f"a key of budget {account.terms.name!r} in {self.place} is damaged, and records no spend.")
            return Standing(account, error=f"its key in {self.place} is damaged; `otel-tokens budget reset` mends it")
        used, held, is_behind, is_contested, overrides, resets = stored
        account.apply_overrides(_limits_in(overrides))
        self.losses.check(account, used := _join(used), resets)
        return Standing(account, used, _join(held), is_behind, is_contested)

    def _as_operator(self, work: Any) -> Any:
        """Run `work(link)` on a connection of its own, at the node that has the budgets."""
        link = RedisLink(self._url)

        def at_the_right_node() -> Any:
            link.command("EXISTS", f"{link.prefix}ledger:", f"{link.prefix}holds:")  # A cluster shows itself.
            return work(link)

        return link.run(at_the_right_node)

    def ledgers(self, prefix: str) -> list[StoredLedger]:
        ledgers, read = [], partial(_hashes, "ledger:", prefix)
        found = self._as_operator(read)
        if busy := [name for name in found if any(each.startswith(("hold:", "sent:")) for each in found[name] or ())]:
            self.look(0, [Account(NO_LIMITS, self, name) for name in busy], FIRST).wait()  # Charges what has lapsed.
            found = self._as_operator(read)
        for name, fields in found.items():
            used, held = _numbers(fields, "used:", 0), _numbers(fields, "held:", 0)
            limits = read_limits(fields.get("limits")) if fields else {}
            ledgers.append(StoredLedger(name, _join(used) if used else None, _join(held) if held else NOTHING, limits))
        return ledgers

    def overrides(self, prefix: str) -> dict[str, dict[int, int]]:
        found = self._as_operator(partial(_hashes, "limits:", prefix))
        return {name: _limits_in(each) for name in found if (each := _numbers(found[name], "", _NO_LIMIT))}

    def override(self, series: str, limits: Mapping[int, int] | None) -> None:
        given = zip(_FIELDS, _split_limits(limits or {}), strict=True)
        fields = [word for field, most in given if most != _NO_LIMIT for word in (field, most)]
        verb = "DEL" if limits is None else "HSET"
        self._as_operator(lambda link: link.command(verb, f"{link.prefix}limits:{series}", *fields))

    def reset(self, ledger_id: str) -> None:
        keys = [f"{kind}:{ledger_id}" for kind in ("ledger", "holds", "sent")]
        fields = [f"{kind}:{field}" for kind in ("used", "restored") for field in _FIELDS]
        self._as_operator(lambda link: link.command("EVAL", _RESET, 3, *(link.prefix + key for key in keys), *fields))

    def risks(self) -> list[str]:
        try:
            report = text(self._as_operator(lambda link: link.command("INFO")))  # Managed services hide CONFIG.
        except RuntimeError:
            return ["its persistence and eviction cannot be checked, because it does not allow INFO"]
        facts = dict(line.split(":", 1) for line in report.splitlines() if ":" in line)
        risks = []
        if facts.get("aof_enabled") == "0":
            risks.append("a restart loses spend, because appendonly is off")
        if (policy := facts.get("maxmemory_policy", "noeviction")) != "noeviction" and facts.get("maxmemory") != "0":
            risks.append(f"it may evict budgets, because maxmemory-policy is {policy} and not noeviction")
        return risks


def _hashes(kind: str, prefix: str, link: RedisLink) -> dict[str, dict[str, str] | None]:
    """Return the keys of a kind whose ids start with `prefix`, which has no wildcard. None stands for another type."""
    start, found, cursor = link.prefix + kind, dict[str, dict[str, str] | None](), None
    while cursor != "0":
        position, keys = link.command("SCAN", cursor or 0, "MATCH", f"{start}{prefix}*", "COUNT", 1000)
        cursor = text(position)
        for key in keys:
            name = text(key).removeprefix(start)
            found[name] = None
            with suppress(ResponseError):
                fields = link.command("HGETALL", key)
                pairs = fields.items() if isinstance(fields, dict) else zip(fields[::2], fields[1::2], strict=True)
                found[name] = {text(field): text(value) for field, value in pairs}
    return found


def _numbers(fields: Mapping[str, str] | None, prefix: str, default: int) -> list[int] | None:
    try:
        return None if fields is None else [int(fields.get(prefix + field, default)) for field in _FIELDS]
    except ValueError:
        return None


def _encode(step: Step, places: dict[str, int]) -> dict[str, Any]:
    accounts: list[dict[str, Any]] = [{"at": places[each.id], "keep": seconds_to_keep(each)} for each in step.accounts]
    encoded = {"kind": step.kind, "number": step.number, "ticket": step.ticket, "accounts": accounts}
    encoded["place"] = place_name(step.ticket, step.place)
    for entry in accounts if step.place.lines else ():
        entry["waits"] = any(places.get(each.id) == entry["at"] and each in step.accounts for each in step.place.lines)
    if step.probable:
        encoded["guesses"] = [_split(guess) for guess in step.probable()]
    if step.kind == "settle":
        encoded["spend"] = _split(step.detail)
    elif step.kind == "late":
        encoded |= step.detail[1]
    elif step.kind == "restore":
        encoded |= {"spend": _split(step.detail.used), "resets": step.detail.resets}
    elif step.detail:
        for entry, (account, need, hold) in zip(accounts, step.detail, strict=True):
            terms = account.terms
            entry |= {"need": _split(need), "hold": _split(hold), "strict": terms.strict, "blocks": terms.blocks}
            entry |= _encode_limits(terms.limits)
            entry["needs_store"] = terms.needs_store and bool(terms.limits)
    return encoded


@lru_cache(maxsize=256)
def _encode_limits(limits: tuple[Limit, ...]) -> dict[str, Any]:
    return {"limits": _split_limits({each.unit: each.most for each in limits}), "declared": declared_limits(limits)}


def _split_limits(limits: Mapping[int, int]) -> Amounts:
    amounts = [limits.get(unit, _NO_LIMIT) for unit in range(len(UNITS))]
    return _split(amounts) if USD in limits else (*amounts, _NO_LIMIT)


def _limits_in(fields: Amounts) -> dict[int, int]:
    amounts = _join((*fields[:-1], max(0, fields[-1])))
    return {unit: most for unit, most in enumerate(amounts) if fields[unit] != _NO_LIMIT}


def _split(amounts: Amounts) -> Amounts:
    micro, rest = divmod(amounts[USD], _MICRO)
    return *amounts[:USD], micro, *amounts[USD + 1 :], rest


def _join(fields: Amounts) -> Amounts:
    return *fields[:USD], fields[USD] * _MICRO + fields[-1], *fields[USD + 1 : -1]
