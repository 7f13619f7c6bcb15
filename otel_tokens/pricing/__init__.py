"""Prices and facts about models: the user's own first, then genai-prices' list, then our table."""

import os
from collections.abc import Callable, Mapping
from datetime import date
from typing import TYPE_CHECKING, Any, TypeVar

from otel_tokens.model import EMPTY, NO_TERMS, Cost, Endpoint, Reply, Request, Usage
from otel_tokens.pricing import quotes, table
from otel_tokens.pricing.custom import load_prices
from otel_tokens.pricing.facts import ModelFacts, facts_in
from otel_tokens.pricing.keys import merged
from otel_tokens.pricing.rates import Tariff
from otel_tokens.runtime.guard import warn_once

if TYPE_CHECKING:
    from otel_tokens.pricing.lookup import KnownModel

_MAX_REMEMBERED = 1000
_ANY_HOST = Endpoint("")
_Value = TypeVar("_Value")


def load_list() -> None:
    """Load the price list now, so that a process's first call need not wait for it."""
    from otel_tokens.pricing import catalog, tariffs  # noqa: F401

    catalog.load()
    table.load()


def list_date() -> date | None:
    """Return the day up to which the price list is known to be current, or None if it does not say."""
    from otel_tokens.pricing import catalog

    return catalog.list_date()


class Prices:
    def __init__(self, custom: str | os.PathLike[str] | Mapping[str, Any] | None = None) -> None:
        self._custom = load_prices(custom) if custom else {}
        self._tariffs: dict[tuple[Endpoint, str, str, str, str], Tariff] = {}
        self._facts: dict[tuple[Endpoint, str], ModelFacts] = {}
        # By the name in a request: the dearest model that has answered, and the rates that a stated cost implied.
        self._answered_by: dict[tuple[Endpoint, str], str] = {}
        self._implied: dict[tuple[Endpoint, str], Tariff] = {}
        self._list: object = None  # The list that the tariffs come from. An app can put a newer one in its place.
        self._current_list: Callable[[], object] = lambda: None

    def facts(self, endpoint: Endpoint, model: str) -> ModelFacts:
        """Return a model's output ceiling and how its prompt cache works. What is unknown is zero or empty."""
        key = endpoint, self._answered_by.get((endpoint, model), model)
        facts = self._facts.get(key)
        if facts is None:
            known = self._look_up(endpoint, key[1], model)
            facts = _remember(self._facts, key, facts_in(merged(known.bundled, known.own)))
        return facts

    def tariff(
        self, endpoint: Endpoint, model: str, at: float, tier: str = "", requested: str = "", region: str = ""
    ) -> Tariff:
        """The tariff at time `at`. `requested` is the name that the app asked for, where the reply gave another."""
        if self._current_list() is not self._list:
            self._tariffs.clear()
        key = (endpoint, model, tier, requested, region)
        tariff = self._tariffs.get(key)
        if tariff is None or not tariff.since <= at < tariff.until:
            from otel_tokens.pricing import catalog, tariffs  # Importing genai-prices takes 0.1 s.

            self._current_list, self._list = catalog.current, catalog.current()
            known = self._look_up(endpoint, model, requested)
            tariff = _remember(self._tariffs, key, tariffs.tariff_of(known, at, tier.lower(), region.lower()))
        return tariff

    def _look_up(self, endpoint: Endpoint, model: str, requested: str) -> "KnownModel":
        from otel_tokens.pricing.lookup import look_up

        return look_up(self._custom, endpoint, model, requested)

    def quote(self, endpoint: Endpoint, request: Request, at: float, has_media: bool = False) -> Tariff:
        """Return the highest rates at which a request can be billed, given what earlier replies have shown."""
        name, terms = request.model, request.terms
        model = self._answered_by.get((endpoint, name), name)
        tariff = self.tariff(endpoint, model, at, terms.window or terms.tier, name, terms.region)
        if not tariff.tiers:
            return self._implied.get((endpoint, name), tariff)
        if terms.speaks or tariff.tiers[0].media:
            tariff = quotes.with_media(tariff, terms.speaks, has_media)
        if terms.fallbacks:
            others = [self.tariff(endpoint, other, at, tier, "", terms.region) for other, tier in terms.fallbacks]
            tariff = quotes.dearest([tariff, *others])
        return tariff

    def bill(
        self, endpoint: Endpoint, request: Request, reply: Reply, usage: Usage, at: float
    ) -> tuple[int, Cost | None]:
        """Return the model's context window and the call's cost, and learn what the request's name stands for."""
        name, model, terms = request.model, reply.model or request.model, request.terms
        tariff = self.tariff(endpoint, model, at, reply.tier, name, reply.region or terms.region)
        if terms is not NO_TERMS and (tier := terms.window or (not reply.tier and terms.tier)):
            asked = self.tariff(endpoint, model, at, tier, name, reply.region or terms.region)
            if not asked.unknown:  # A server that does not know a tier ignores it.
                tariff = asked
        if name != model and self._answered_by.get((endpoint, name)) != model and not (terms.fallbacks or reply.passes):
            self._learn(endpoint, name, model, at)
        if reply.cost and not tariff.tiers:
            _remember(self._implied, (endpoint, name), quotes.implied_by(reply.cost, usage))
            # The maker's price can still say how the stated cost splits into input and output.
            return tariff.window, self.cost(
                endpoint, self.tariff(_ANY_HOST, model.rpartition("/")[2], at), usage, reply, at
            )
        return tariff.window, self.cost(endpoint, tariff, usage, reply, at, model)

    def _learn(self, endpoint: Endpoint, name: str, model: str, at: float) -> None:
        """A router answers with one model and then another, and a budget must expect the dearest."""

        def output_rate(each: str) -> int:
            rates = self.tariff(endpoint, each, at, "", name).rates(0)
            return rates.output if rates else 0

        before = self._answered_by.get((endpoint, name))
        if before is None or output_rate(model) >= output_rate(before):
            _remember(self._answered_by, (endpoint, name), model)

    def cost(
        self, endpoint: Endpoint, tariff: Tariff, usage: Usage, reply: Reply, at: float, model: str = ""
    ) -> Cost | None:
        if reply.passes or reply.refusals is not EMPTY:
            cost, left_out = self._cost_of_passes(endpoint, tariff, usage, reply, at)
        else:
            cost = tariff.cost(usage, reply.fees)
            left_out = tariff.left_out(usage, reply.fees) if cost and cost.partial else []
        if reply.cost is None:
            for what in left_out:
                warn_once(
                    f"{(model or reply.model)[:80]!r}: no price is known for {what}, so such a call's cost is marked"
                    " as partial. The `prices` option can give one."
                )
            return cost
        if not (cost and cost.total):
            return Cost(reply.cost)
        # The host's own figure wins, and the list price only says how it splits.
        cached_rate = None if cost.cached_rate is None else cost.cached_rate * reply.cost // cost.total
        return Cost(reply.cost, (cost.input or 0) * reply.cost // cost.total, cached_rate)

    def _cost_of_passes(
        self, endpoint: Endpoint, tariff: Tariff, usage: Usage, reply: Reply, at: float
    ) -> tuple[Cost | None, list[str]]:
        """Price each pass on its own model. Return the sum, and name what it leaves out."""
        total, left_out, is_priced = 0, [], False
        for place, (model, counts) in enumerate(reply.passes or [("", usage)]):
            own = tariff
            if model and model != reply.model:
                own = self.tariff(endpoint, model, at, reply.tier, "", reply.region)
                if own.unknown:  # A tool's model or an advisor runs in the standard tier if it has no other.
                    own = self.tariff(endpoint, model, at, "", "", reply.region)
            if reply.refusals.get(place) in own.free_refusals:
                is_priced = True
            elif cost := own.cost(counts):
                total, is_priced = total + cost.total, True
                left_out += own.left_out(counts)
            else:
                left_out.append(f"the model {model[:80]!r}" if model else "its own tokens")
        if not is_priced:
            return None, []
        if reply.fees is not EMPTY:
            total += tariff.fees_for(reply.fees)
            left_out += tariff.left_out(Usage(), reply.fees)
        whole = tariff.cost(usage) or Cost(0)
        return Cost(total, min(total, whole.input or 0), whole.cached_rate, bool(left_out)), left_out


def _remember(memory: dict[Any, _Value], key: Any, value: _Value) -> _Value:
    if len(memory) >= _MAX_REMEMBERED:
        memory.clear()
    memory[key] = value
    return value
