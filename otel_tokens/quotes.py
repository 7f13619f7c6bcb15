"""Works out what a call asks of its budgets, and how a strict budget caps it."""

import re

from otel_tokens.budgets.ledger import Quote
from otel_tokens.model import Endpoint, Json, Request, Usage
from otel_tokens.pricing.rates import FINE, Tariff

UNCOUNTED = Quote((1, 1, 1, 1, 1))  # Any limit with nothing left refuses it.

_FIRST_GUESS = 500  # Output tokens, until the model has answered once.
_LONGEST_REPLY = 1_000_000
_GEMINI_CEILING = 65_536  # Far below its window, and Vertex AI rejects a higher cap.
_MAX_MODELS = 1000
_CEILING = re.compile(r"(?:at most|less than or equal to|<=|range of \w+ is \[1,)\W*(\d+)")
_CAP_FIELD = re.compile(r"max_(?:completion_|output_)?tokens")
_PAST_WINDOW = re.compile(r"maximum context length")


class Quoter:
    """Remembers how much each model tends to write, and the most that it can."""

    def __init__(self) -> None:
        self._likely: dict[str, int] = {}
        self._ceilings: dict[tuple[str, int, str], int] = {}

    def quote(self, request: Request, estimate: int, tariff: Tariff) -> Quote:
        likely = 0 if request.format.OPERATION == "embeddings" else self._likely.get(request.model, _FIRST_GUESS)
        if 0 < request.max_output < likely:
            likely = request.max_output
        cost = rate = 0
        if rates := tariff.rates(estimate):
            cost = (estimate * rates.input + rates.request + FINE // 2) // FINE
            rate = -(-max(rates.output, rates.reasoning) // FINE)
        return Quote((estimate, estimate, 1 if likely else 0, cost, 1), estimate, cost, rate, likely, bool(rates))

    def learn(self, model: str, output: int) -> None:
        if len(self._likely) >= _MAX_MODELS:
            self._likely.clear()
        self._likely[model] = (3 * self._likely.get(model, output) + output) // 4 or 1

    def make_strict(self, quote: Quote, request: Request, endpoint: Endpoint, tariff: Tariff) -> None:
        """Quote the worst case: the longest reply, and all of the input written to the cache."""
        if quote.likely and (each := cap_for_each_reply(request, _LONGEST_REPLY)):
            replies = _LONGEST_REPLY // each
            ceiling = self._ceilings.get((endpoint.host, endpoint.port, request.model))
            if "gemini-" in request.model:
                ceiling = ceiling or _GEMINI_CEILING
            quote.most = min((request.max_output or ceiling or tariff.window or each) * replies, _LONGEST_REPLY)
            quote.least = min(cap_for_each_reply(request, 1) * replies, quote.most)
        body = repr(request.body) if (rates := tariff.rates(quote.input)) and rates.cache_write > rates.input else ""
        if body:
            lifetimes = {f"cache_write_{ttl}_tokens": quote.input for ttl in ("1h", "12h") if f"'{ttl}'" in body}
            cost = tariff.cost(Usage(quote.input, cache_write_tokens=quote.input, details=lifetimes))
            quote.input_cost = max(quote.input_cost, cost.total if cost else 0)

    def recap(self, request: Request, endpoint: Endpoint, fields: Json, complaint: str) -> Json | None:
        """Fields to send in place of a cap that we added and the server rejected, or None if there are none."""
        if request.max_output or len(fields) != 1:
            return None
        ((field, cap),) = fields.items()
        if field == "max_tokens" and "Use 'max_completion_tokens'" in complaint:
            return {"max_completion_tokens": cap}
        # A server that cannot write as much as our cap needs none.
        if _CAP_FIELD.search(complaint) and (found := _CEILING.search(complaint)) and 0 < int(found[1]) < cap:
            if len(self._ceilings) < _MAX_MODELS:
                self._ceilings[endpoint.host, endpoint.port, request.model] = int(found[1])
            return {}
        return {} if _PAST_WINDOW.search(complaint) else None


def cap_for_each_reply(request: Request, tokens: int) -> int:
    """What the format makes of a cap, given its minimum and the number of replies asked for. 0: it has no cap."""
    wire_format, body = request.format, request.body
    fields = wire_format.cap_output(body, tokens)
    return wire_format.read_request(body | fields).max_output if fields else 0
