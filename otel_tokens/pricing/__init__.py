"""Prices and context windows: the user's own first, then those bundled with genai-prices."""

import os
from collections.abc import Mapping
from typing import Any

from otel_tokens.model import Cost, Endpoint, Reply, Usage
from otel_tokens.pricing import table
from otel_tokens.pricing.custom import load_prices, match
from otel_tokens.pricing.facts import ModelFacts, facts_in
from otel_tokens.pricing.rates import Tariff

_MAX_TARIFFS = 1000


class Prices:
    def __init__(self, custom: str | os.PathLike[str] | Mapping[str, Any] | None = None) -> None:
        self._custom = load_prices(custom) if custom else {}
        self._tariffs: dict[tuple[Endpoint, str, str, str], Tariff] = {}
        self._facts: dict[tuple[Endpoint, str], ModelFacts] = {}

    def facts(self, endpoint: Endpoint, model: str) -> ModelFacts:
        """Return a model's output ceiling and how its prompt cache works. What is unknown is zero or empty."""
        facts = self._facts.get((endpoint, model))
        if facts is None:
            if len(self._facts) >= _MAX_TARIFFS:
                self._facts.clear()
            seller = "" if endpoint.provider in ("openai", "anthropic") else endpoint.provider
            entry = table.merged(table.look_up(seller, model), match(self._custom, (model,)))
            facts = self._facts[endpoint, model] = facts_in(entry)
        return facts

    def tariff(self, endpoint: Endpoint, model: str, at: float, tier: str = "", requested: str = "") -> Tariff:
        """The tariff at time `at`. `requested` is the name that the app asked for, where the reply gave another."""
        key = (endpoint, model, tier, requested)
        tariff = self._tariffs.get(key)
        if tariff is None or tariff.minute not in (None, at // 60):
            if len(self._tariffs) >= _MAX_TARIFFS:
                self._tariffs.clear()
            tariff = self._tariffs[key] = self._resolve(endpoint, (model, requested), at, tier)
        return tariff

    def _resolve(self, endpoint: Endpoint, names: tuple[str, str], at: float, tier: str) -> Tariff:
        from otel_tokens.pricing import catalog  # Importing genai-prices takes 0.1 s.

        own = match(self._custom, names)
        listed = catalog.find(endpoint, names, at, tier)
        window = int(own.get("context_window", listed.window))
        if "input" in own:
            return catalog.own_tariff(own, window)
        listed.window = window
        return listed

    def cost(self, endpoint: Endpoint, tariff: Tariff, usage: Usage, reply: Reply, at: float) -> Cost | None:
        if not reply.passes:
            cost = tariff.cost(usage) if tariff.by_token or not tariff.special.isdisjoint(usage.details) else None
        else:
            costs = [
                (self.tariff(endpoint, model, at, reply.tier) if model else tariff).cost(counts)
                for model, counts in reply.passes
            ]
            own, known = tariff.cost(usage), [cost.total for cost in costs if cost]
            cost = None
            if own and len(known) == len(costs):
                cost = Cost(sum(known), min(sum(known), own.input or 0), own.cached_rate)
        if reply.cost is None:
            return cost
        if not (cost and cost.total):
            return Cost(reply.cost)
        # The host's own figure wins, and the list price only says how it splits.
        cached_rate = None if cost.cached_rate is None else cost.cached_rate * reply.cost // cost.total
        return Cost(reply.cost, (cost.input or 0) * reply.cost // cost.total, cached_rate)
