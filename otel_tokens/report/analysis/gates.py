"""Limits for CI. What cannot be measured does not pass."""

from collections.abc import Callable
from typing import NamedTuple

from otel_tokens.report.analysis.summary import Summary
from otel_tokens.report.wording import listing, number, plural, price


class Limits(NamedTuple):
    tokens: float | None = None
    cost: float | None = None
    context: float | None = None
    window: float | None = None  # In percent, as is waste.
    waste: float | None = None

    @property
    def need_every_call(self) -> bool:
        """Whether a limit is on something that the lines of a bill do not hold."""
        return any(limit is not None for limit in (self.context, self.window, self.waste))


class GateResult(NamedTuple):
    gate: str
    limit: float
    value: float | None
    passed: bool
    message: str


def in_percent(value: float) -> str:
    return f"{round(value, 2):,g}%"


def judge(
    gate: str, limit: float, value: float | None, what: str, show: Callable[[float], str], why: str
) -> GateResult:
    """Compare a value with its limit. One that is unknown fails, for the reason `why`."""
    if value is None:
        return GateResult(gate, limit, None, False, f"{what} cannot be checked: {why}")
    passed = round(value, 9) <= limit  # So that a rise of exactly 10% meets a limit of 10.
    shown = show(value) if passed or show(value) != show(limit) else f"{value:,.9g}"
    return GateResult(
        gate, limit, value, passed, f"{what} {shown}, {'within' if passed else 'over'} the limit of {show(limit)}"
    )


def missing_calls(summary: Summary) -> str:
    """Say why the totals are too low for any gate, if they are."""
    if summary.uncounted:
        calls = plural(len(summary.recording.uncounted), "billed call")
        return f"{calls} could not be counted ({listing(list(summary.uncounted))})"
    return "calls are missing from a source" if summary.recording.incomplete else ""


def missing_prices(summary: Summary) -> str:
    """Say why the cost is too low for a gate, if it is."""
    if summary.totals.unpriced_calls:
        return f"no price for {listing(summary.unpriced_models)}; give --prices FILE"
    if summary.totals.partial_calls:
        return f"a part of the bill for {listing(summary.partly_priced_models)} has no price"
    return ""


def _waste(summary: Summary, limit: float) -> tuple[float | None, str]:
    """Return the waste in percent, or why it is not known."""
    analysis, sure = summary.analysis, summary.waste_share
    if sure is None:
        return None, "these spans do not say what was in the context"
    most = 100 * (summary.share_saved_by([*analysis.sure, *analysis.unverified]) or 0)
    if analysis.unverified and sure * 100 <= limit < most:
        return None, f"it may be {in_percent(most)}, but spans from 0.1.0 do not say whether their duplicates are exact"
    return sure * 100, ""


def check(summary: Summary, limits: Limits) -> list[GateResult]:
    if all(limit is None for limit in limits):
        return []
    totals, grown = summary.totals, summary.growth
    unpriced = missing_prices(summary)
    chats = [turn for turn in summary.turns if turn.operation != "embeddings"]
    fullest = (grown.peak_utilization or 0) * 100 if grown and all(turn.window for turn in chats) else None
    waste, no_waste = (None, "") if limits.waste is None else _waste(summary, limits.waste)
    measures: dict[str, tuple[float | None, str, Callable[[float], str], str]] = {
        "tokens": (totals.usage.total_tokens, "tokens", number, ""),
        "cost": (None if unpriced else totals.cost, "cost", price, unpriced),
        "context": (grown.peak_context if grown else 0, "peak context", number, ""),
        "window": (fullest, "peak use of the window", in_percent, "a model's window is unknown; give --prices FILE"),
        "waste": (waste, "waste", in_percent, no_waste),
    }
    gate_results = []
    for gate, limit in limits._asdict().items():
        if limit is not None:
            value, what, show, why = measures[gate]
            if missing := missing_calls(summary) or ("" if totals.calls else "there are no model calls"):
                value, why = None, missing
            gate_results.append(judge(f"max-{gate}", limit, value, what, show, why))
    return gate_results
