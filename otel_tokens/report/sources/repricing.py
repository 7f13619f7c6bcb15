"""Puts the user's own prices in place of the recorded ones."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from otel_tokens.model import CallRecord, Endpoint
from otel_tokens.pricing import Prices
from otel_tokens.pricing.custom import Entry, load_prices, match


class OwnPrices:
    def __init__(self, given: str | Mapping[str, Any]) -> None:
        self._entries = load_prices(given)
        self.prices = Prices(self._entries)
        self._by_model: dict[str, Entry] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return OwnPrices, (self._entries,)

    def cover(self, model: str) -> Entry:
        """Return what the user says about a model, which may be nothing."""
        if model not in self._by_model:
            self._by_model[model] = match(self._entries, [model])
        return self._by_model[model]

    def apply(self, call: CallRecord) -> None:
        if entry := self.cover(call.model):
            tariff = self.prices.tariff(Endpoint(call.provider), call.model, call.start)
            if not entry.keys().isdisjoint(("input", "same_as", "factor")):
                partial, cost = bool(call.cost and call.cost.partial), tariff.cost(call.usage)
                call.cost = cost and replace(cost, partial=partial or cost.partial)  # A span does not hold its fees.
            if "context_window" in entry:
                call.window = tariff.window
