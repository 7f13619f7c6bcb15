"""What one model's bills have taught us about our estimates.

Each kind of content has a factor and a variance. The gap between a bill and its forecast goes to the kinds in
proportion to how unsure we are of them, and moves their factors likewise: a Kalman filter without covariances. So a
wrong guess at a tool preamble, or at Chinese, does not change what English is thought to cost.
"""

from collections.abc import Sequence
from math import sqrt
from operator import attrgetter
from typing import Any, Generic, Protocol, TypeVar

from otel_tokens.estimation.families import Framing
from otel_tokens.estimation.text_model import digit_count
from otel_tokens.model import OVERHEAD, SYSTEM, TOOL_DEFINITIONS, Fixed, Hosted, Media, Part, Sealed

TEXT, ACCENTED, SCRIPT, DIGITS, SCHEMA, FRAMING, REQUEST, PREAMBLE, UNSEEN = range(9)
# Standard deviations by kind, as shares of the estimate: of the factor for a family that we know, for one that we do
# not, and of a single bill around the factor. Media, ciphertext and hosted tools differ too much to learn from.
_KNOWN = (0.01, 0.1, 0.1, 0.0, 0.015, 0.01, 0.01, 0.02, 0.0)
_UNKNOWN = (0.12, 0.4, 0.5, 0.3, 0.15, 0.4, 30.0, 200.0, 0.0)  # REQUEST and PREAMBLE in tokens.
_NOISE = (0.05, 0.12, 0.12, 0.03, 0.04, 0.05, 0.1, 0.02, 1.0)
_NOISE_VARIANCE = tuple(deviation**2 for deviation in _NOISE)
_ROUNDING = (0.15,) * 5 + (0.0,) * 4  # Variance per token of text, which is most of the error of a short one.
_FLOOR = 0.03  # The share of its first variance that a factor keeps, so that it can still follow a change.
_SURPRISE = 3.0  # Standard deviations.
# An odd bill teaches nothing. When surprises outnumber the other bills, the model is not what its name suggests.
_PATIENCE = 3
_MOST_TRUST = 10
_LEAST = (0.2, 0.2, 0.2, -0.2, 0.2, 0.2, 0.01, 0.01, 0.001)  # The smallest factors.
_KIND_OF_FIXED = {OVERHEAD: REQUEST, TOOL_DEFINITIONS: PREAMBLE}
_KIND_OF: dict[type, int] = {Media: UNSEEN, Sealed: UNSEEN, Hosted: UNSEEN}
_category_of = attrgetter("category")


class EstimatedPart(Protocol):
    part: Part
    category: str
    estimate: float
    frame_estimate: float


P = TypeVar("P", bound=EstimatedPart)


class Calibration:
    def __init__(self, known_text: bool, known_template: bool, frame: Framing) -> None:
        self._unknown = [deviation**2 for deviation in _UNKNOWN]
        self._unknown[REQUEST] /= max(1, frame.request) ** 2
        self._unknown[PREAMBLE] /= max(1, frame.tools) ** 2
        self.factors = [0.0 if kind == DIGITS else 1.0 for kind in range(9)]  # DIGITS is an extra for each digit.
        self.variances = [
            _KNOWN[kind] ** 2 if (known_text if kind <= DIGITS else known_template) else self._unknown[kind]
            for kind in range(9)
        ]
        self._floors = [min(variance, 1.0) * _FLOOR for variance in self.variances]
        self.counts_digits = not known_text  # Some vocabularies take three digits at a time, and others one.
        self.shared_system = frame.shared_system
        self._trust: dict[tuple[bool, bool], int] = {}  # Kept apart for first calls, with and without tools.

    def learn(self, forecast: "Forecast[Any]", billed: int) -> None:
        amounts, gap = forecast.amounts, billed - forecast.tokens
        sort = (REQUEST in amounts, PREAMBLE in amounts)
        variance, trust = forecast.variance, self._trust.get(sort, 0)
        if gap * gap <= _SURPRISE**2 * variance:
            if trust < _MOST_TRUST:
                self._trust[sort] = trust + 1
        elif trust > 1 - _PATIENCE:
            self._trust[sort] = trust - 1
            return
        else:
            self._trust[sort] = 0
            for kind in amounts:
                self.variances[kind] = max(self.variances[kind], self._unknown[kind])
            variance = self.predict(amounts)[1]
        factors, variances, floors = self.factors, self.variances, self._floors
        for kind, amount in amounts.items():
            gain = variances[kind] * amount / variance
            factor, left = factors[kind] + gain * gap, variances[kind] * (1 - gain * amount)
            factors[kind] = factor if factor > _LEAST[kind] else _LEAST[kind]
            variances[kind] = left if left > floors[kind] else floors[kind]

    def predict(self, amounts: dict[int, float]) -> tuple[float, float, dict[int, float]]:
        """Return the tokens that these amounts will be billed as, the variance of that, and each kind's part of it."""
        tokens = variance = 0.0
        doubts = {}
        for kind, amount in amounts.items():
            tokens += self.factors[kind] * amount
            doubts[kind] = doubt = ((self.variances[kind] + _NOISE_VARIANCE[kind]) * amount + _ROUNDING[kind]) * amount
            variance += doubt
        return tokens, variance, doubts


class Forecast(Generic[P]):
    """What some unsized blocks are expected to add to a bill."""

    __slots__ = (
        "calibration",
        "blocks",
        "kinds",
        "digits",
        "amounts",
        "doubts",
        "tokens",
        "variance",
        "unseen",
        "margin",
    )

    def __init__(self, calibration: Calibration, blocks: Sequence[P]) -> None:
        self.calibration, self.blocks = calibration, blocks
        kinds: list[int] = []
        self.kinds = kinds
        amounts: dict[int, float] = {}
        framing = 0.0
        for block in blocks:
            part = block.part
            if part.detail is None:
                kind = TEXT if part.text.isascii() else _kind_of_text(part.text)
            elif type(part.detail) is Fixed:
                kind = _KIND_OF_FIXED.get(part.category, TEXT)
            else:
                kind = _KIND_OF.get(type(part.detail), SCHEMA)
            kinds.append(kind)
            if block.estimate:
                amounts[kind] = amounts.get(kind, 0.0) + block.estimate
            framing += block.frame_estimate
        if PREAMBLE in amounts and SYSTEM in map(_category_of, blocks):
            framing -= calibration.shared_system
        if framing > 0:
            amounts[FRAMING] = framing
        self.digits: Sequence[float] = ()
        if calibration.counts_digits:
            self.digits = [digit_count(block.part.text) if block.estimate else 0 for block in blocks]
            if any(self.digits):
                amounts[DIGITS] = sum(self.digits)
        tokens, self.variance, self.doubts = calibration.predict(amounts)
        self.amounts, self.tokens = amounts, 1.0 if amounts and tokens < 1 else tokens
        self.unseen = amounts.get(UNSEEN, 0.0)
        self.margin = _SURPRISE * sqrt(self.variance)  # How far off a bill can be without being a surprise.

    def weights(self, gap: float) -> tuple[list[float], float]:
        """Each block's likeliest size with its framing, and the factor for framing, when the bill is `gap` higher."""
        factors = self.calibration.factors.copy()
        if PREAMBLE in self.amounts and gap < -self.margin:  # A server that only borrows the model's name adds none.
            missing = min(-gap, (factors[PREAMBLE] - _LEAST[PREAMBLE]) * self.amounts[PREAMBLE])
            factors[PREAMBLE] -= missing / self.amounts[PREAMBLE]
            gap += missing
        for kind, doubt in self.doubts.items():
            factor = factors[kind] + gap * doubt / self.variance / self.amounts[kind]
            factors[kind] = factor if factor > _LEAST[kind] else _LEAST[kind]
        framing = factors[FRAMING]
        weights = [
            block.estimate * factors[kind] + block.frame_estimate * framing
            for block, kind in zip(self.blocks, self.kinds, strict=True)
        ]
        if DIGITS in self.amounts:
            extra = factors[DIGITS]
            weights = [max(each / 2, each + extra * digits) for each, digits in zip(weights, self.digits, strict=True)]
        return weights, framing


def _kind_of_text(text: str) -> int:
    some = text[:: len(text) // 256 + 1]
    extra_bytes = len(some.encode("utf-8", "surrogatepass")) / len(some) - 1
    return SCRIPT if extra_bytes > 0.4 else ACCENTED if extra_bytes > 0.025 else TEXT
