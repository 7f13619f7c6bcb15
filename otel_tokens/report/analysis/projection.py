"""What a run costs at scale, and on other models."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from otel_tokens.model import PICO, CallRecord, Endpoint
from otel_tokens.pricing import Prices
from otel_tokens.pricing.rates import Tariff
from otel_tokens.report.recording import SourceError

DAYS_A_MONTH = 30


class Outlook(NamedTuple):
    model: str  # Empty for the models that were used.
    per_run: float | None
    per_day: float | None
    per_month: float | None
    calls_over_window: int = 0


class Projector:
    def __init__(self, runs_per_day: float | None, models: Sequence[str], prices: Prices) -> None:
        """Raises SourceError for a model that has no price."""
        self.runs_per_day = runs_per_day
        self._tariffs = {model: _tariff(prices, model) for model in models}

    def project(self, turns: Sequence[CallRecord], runs: int) -> list[Outlook]:
        """Project the mean of `runs` runs, since a bill is a sum. Embeddings stay on their own model."""
        outlooks = []
        for model, tariff in {"": None, **self._tariffs}.items():
            chats = [turn for turn in turns if turn.operation != "embeddings"] if tariff else []
            costs = [
                tariff.cost(turn.usage) if tariff and turn.operation != "embeddings" else turn.cost for turn in turns
            ]
            per_run = None if None in costs else sum(cost.total for cost in costs if cost) / PICO / runs
            per_day = None if per_run is None or self.runs_per_day is None else per_run * self.runs_per_day
            too_long = sum(turn.context_size > tariff.window for turn in chats) if tariff and tariff.window else 0
            outlooks.append(Outlook(model, per_run, per_day, per_day and per_day * DAYS_A_MONTH, too_long))
        return outlooks


def _tariff(prices: Prices, model: str) -> Tariff:
    provider, _, name = model.partition("/")
    for endpoint, reference in ((Endpoint(provider.lower()), name), (Endpoint(""), model)):
        if reference and (tariff := prices.tariff(endpoint, reference, time.time())).tiers:
            return tariff
    raise SourceError(
        f"no price is known for {model!r}. Name its seller, as in deepseek/deepseek-chat, or give --prices FILE"
    )
