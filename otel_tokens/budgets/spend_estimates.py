"""Works out what a call asks of its budgets, and how a strict budget caps it."""

import re
from collections.abc import Iterable

from otel_tokens.budgets.ledger import SpendEstimate
from otel_tokens.model import Endpoint, Format, Json, Request, Usage
from otel_tokens.pricing.rates import FINE, Tariff

UNCOUNTED = SpendEstimate((1, 1, 1, 1, 1))  # Any limit with nothing left refuses it.

_FIRST_GUESS = 500  # Output tokens, until the model has answered once.
_LONGEST_REPLY = 1_000_000
# Gemini writes no more in a request that has no cap, whatever its window. Its video and transcription models can.
_GEMINI_CEILING, _HAS_GEMINI_CEILING = 65_536, re.compile(r"gemini-(?!omni|transcribe)")
_CACHE_LIFETIMES = ("1h", "12h")  # Those with a price of their own.
_MAX_MODELS = 1000
_CEILING = re.compile(r"(?:at most|less than or equal to|<=|range of \w+ is \[1,|\(inclusive\) to)\W*(\d+)")
_CAP_FIELD = re.compile(r"max_(?:completion_|output_)?tokens|maxOutputTokens")
_PAST_WINDOW = re.compile(r"maximum context length")


class SpendEstimator:
    """Remembers how much each model tends to write, and the most that it can."""

    def __init__(self) -> None:
        self._likely: dict[str, int] = {}
        self._ceilings: dict[tuple[str, int, str], int] = {}
        self._cap_ranges: dict[Format, tuple[Json, int, int]] = {}  # The latest of each: fields, smallest, largest.

    def estimate(self, request: Request, estimate: int, tariff: Tariff) -> SpendEstimate:
        likely = 0 if request.format.operation == "embeddings" else self._likely.get(request.model, _FIRST_GUESS)
        if 0 < request.max_output < likely:
            likely = request.max_output
        cost = rate = 0
        if rates := tariff.rates(estimate):
            cost = (estimate * rates.input + rates.request + FINE // 2) // FINE
            rate = -(-max(rates.output, rates.reasoning) // FINE)
        return SpendEstimate(
            (estimate, estimate, 1 if likely else 0, cost, 1), estimate, cost, rate, likely, bool(rates)
        )

    def learn(self, model: str, output: int) -> None:
        if len(self._likely) >= _MAX_MODELS:
            self._likely.clear()
        self._likely[model] = (3 * self._likely.get(model, output) + output) // 4 or 1

    def make_strict(self, expected: SpendEstimate, request: Request, endpoint: Endpoint, tariff: Tariff) -> None:
        """Expect the worst case: the longest reply, and all of the input written to the cache."""
        smallest, each = self._cap_range(request)
        if expected.likely and each:
            replies = _LONGEST_REPLY // each
            longest = request.max_output or self._ceiling(endpoint, request.model) or tariff.window or each
            expected.most = most = min(longest * replies, _LONGEST_REPLY)
            expected.least = min(smallest * replies, most)
        if (rates := tariff.rates(expected.input)) and rates.cache_write > rates.input:
            lifetimes = {f"cache_write_{ttl}_tokens": expected.input for ttl in _lifetimes_in(request.body.values())}
            cost = tariff.cost(Usage(expected.input, cache_write_tokens=expected.input, details=lifetimes))
            expected.input_cost = max(expected.input_cost, cost.total if cost else 0)

    def _cap_range(self, request: Request) -> tuple[int, int]:
        """The smallest cap that the API takes, and each reply's part of the longest. Zeros: it takes no cap."""
        wire_format = request.format
        fields, known = wire_format.cap_output(request.body, _LONGEST_REPLY), self._cap_ranges.get(wire_format)
        if known is None or known[0] != fields:
            smallest = wire_format.read_request(wire_format.cap_output(request.body, 1)).max_output
            known = self._cap_ranges[wire_format] = fields, smallest, wire_format.read_request(fields).max_output
        return known[1:]

    def _ceiling(self, endpoint: Endpoint, model: str) -> int:
        learnt = self._ceilings.get((endpoint.host, endpoint.port, model))
        return learnt or (_GEMINI_CEILING if _HAS_GEMINI_CEILING.search(model) else 0)

    def recap(self, request: Request, endpoint: Endpoint, fields: Json, complaint: str) -> Json | None:
        """Return fields to send in place of a cap that we added and the server rejected, or None if there are none."""
        if request.max_output:
            return None
        cap = request.format.read_request(fields).max_output
        if "max_tokens" in fields and "Use 'max_completion_tokens'" in complaint:
            return {"max_completion_tokens": cap}
        # A server that cannot write as much as our cap needs none.
        if _CAP_FIELD.search(complaint) and (found := _CEILING.search(complaint)) and 0 < int(found[1]) < cap:
            if len(self._ceilings) < _MAX_MODELS:
                self._ceilings[endpoint.host, endpoint.port, request.model] = int(found[1])
            return {}
        return {} if _PAST_WINDOW.search(complaint) else None


def _lifetimes_in(values: Iterable[object]) -> list[str]:
    """Any block of a request can name one. No text is read, so a long prompt or an image costs nothing."""
    found = []
    for value in values:
        if isinstance(value, str):
            if value in _CACHE_LIFETIMES:
                found.append(value)
        elif isinstance(value, dict):
            found += _lifetimes_in(value.values())
        elif isinstance(value, (list, tuple)):
            found += _lifetimes_in(value)
        elif hasattr(type(value), "model_fields_set"):  # A pydantic object, such as a LangChain message.
            found += _lifetimes_in(vars(value).values())
    return found
