"""Uncounted requests whose price follows from what they send: speech by the character, and audio by the second."""

import time
from collections.abc import Callable

from otel_tokens.budgets.spend_estimates import SpendEstimate
from otel_tokens.calls.admission import SignalledReservation
from otel_tokens.calls.uncounted import Uncounted
from otel_tokens.engine import Engine
from otel_tokens.formats import openai_transcriptions
from otel_tokens.formats.values import text
from otel_tokens.model import Endpoint, Json
from otel_tokens.pricing.rates import AUDIO_SECOND


class Metered(Uncounted):
    def __init__(self, engine: Engine, name: str, endpoint: Endpoint, body: Callable[[], Json | None]) -> None:
        super().__init__(engine, name)
        self._endpoint, self._body = endpoint, body

    def prepare(self) -> SignalledReservation:
        request = openai_transcriptions.read_request(self._body() or {})
        uses = {
            "character": len(text(request.body.get("input"))),
            AUDIO_SECOND: openai_transcriptions.seconds_of(request),
        }
        if not (cost := self.engine.prices.tariff(self._endpoint, request.model, time.time()).fees_for(uses)):
            return super().prepare()
        self.spend = (0, 0, 0, cost, 1)
        return self.reservation_for(SpendEstimate(input=1, input_cost=cost, likely=1, least=1, most=1))
