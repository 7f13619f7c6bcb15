"""Two sets of runs side by side."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean, median
from typing import Any, NamedTuple

from otel_tokens.advice.analysis import growth
from otel_tokens.report.analysis import noise
from otel_tokens.report.analysis.gates import GateResult, in_percent, judge, missing_calls, missing_prices
from otel_tokens.report.analysis.run_sums import RunSums
from otel_tokens.report.analysis.samples import Sample
from otel_tokens.report.analysis.summary import Summary
from otel_tokens.report.recording import Recording, SourceError
from otel_tokens.report.wording import OUTPUT


class MeasureRange(NamedTuple):
    mean: float  # What the user pays for a run, so headlines and gates use it.
    median: float
    low: float
    high: float


def change(before: float, after: float) -> float | None:
    """As a share of `before`; None from zero to more."""
    return after / before - 1 if before else None if after else 0.0


def _spread(values: Sequence[Any]) -> MeasureRange | None:
    """Summarise a measure over the runs. Return None where any run lacks it."""
    return (
        None if not values or None in values else MeasureRange(fmean(values), median(values), min(values), max(values))
    )


class Side:
    """Its tokens, cost and calls cover every call. The other measures are those of the calls that were analysed."""

    def __init__(self, name: str, summary: Summary, per_run: bool) -> None:
        self.name, self.summary = name, summary
        self.quoted = f'"{name}"'  # For sentences, where a name such as "tools" would read as a word.
        self.sums = RunSums(summary.bill, per_run)
        self.runs = self.sums.count
        self.measures = {key: _spread(values) for key, values in self.sums.measures.items()}
        if summary.totals.unpriced_calls:
            self.measures["cost_usd"] = None
        samples = summary.samples if per_run else [Sample(None, summary.turns)]
        growths = [growth(sample.turns) for sample in samples]
        self.measures["seconds"] = (
            _spread([sample.duration for sample in samples]) if per_run or not summary.is_sampled else None
        )
        for key in ("peak_context", "output_ratio", "input_growth"):
            self.measures[key] = _spread([grown and getattr(grown, key) for grown in growths])
        parts = summary.categories | {OUTPUT: summary.totals.usage.output_tokens}
        self.parts = {name: tokens / self.runs for name, tokens in parts.items()}
        analysed_runs = self.runs * len(summary.turns) / summary.totals.calls or 1
        self.tools = {tool.name: tool.lifetime_tokens / analysed_runs for tool in summary.analysis.tools}
        waste = Counter[str]()
        for finding in (*summary.analysis.sure, *summary.analysis.unverified):
            waste[finding.kind] += finding.saving_tokens
        self.waste = {kind: tokens / analysed_runs for kind, tokens in waste.items()}

    @property
    def top_level_runs(self) -> int:
        """Calls outside any run count as one more."""
        runs = self.summary.bill.overall.runs
        return (runs.number if runs else 0) + self.summary.bill.has_calls_outside_runs

    def mean(self, key: str) -> float | None:
        spread = self.measures[key]
        return spread and spread.mean


class TotalChange(NamedTuple):
    """How a total changed. The last two add up to the difference."""

    measure: str
    baseline: float
    candidate: float
    more_runs: float  # The further runs, at the baseline's mean.
    dearer_runs: float  # The change in the mean, over the candidate's runs.


class Shift(NamedTuple):
    name: str
    before: float
    after: float

    @property
    def difference(self) -> float:
        return self.after - self.before


def shifts(before: dict[str, float], after: dict[str, float]) -> list[Shift]:
    """Pair the amounts by name, the largest difference first."""
    found = [Shift(name, before.get(name, 0), after.get(name, 0)) for name in before | after]
    return sorted((each for each in found if each.before or each.after), key=lambda each: -abs(each.difference))


class Comparison:
    def __init__(self, baseline: tuple[str, Recording], candidate: tuple[str, Recording], per_run: bool | None) -> None:
        """Unless told, it compares run by run when both sides repeat one job, and otherwise their totals."""
        summaries = [(name, Summary(recording)) for name, recording in (baseline, candidate)]
        for name, summary in summaries:
            if not summary.totals.calls:
                raise SourceError(f"{name}: no model calls to compare")
        self.per_run = all(summary.repeats_one_job for _, summary in summaries) if per_run is None else per_run
        self.baseline, self.candidate = self.sides = [Side(*each, self.per_run) for each in summaries]
        self.parts = shifts(self.baseline.parts, self.candidate.parts)
        self.tools = shifts(self.baseline.tools, self.candidate.tools)
        self.waste = shifts(self.baseline.waste, self.candidate.waste)
        # Only one measure is tested, as each further test would be a further chance of a false alarm.
        self.measure = "cost_usd" if all(side.mean("cost_usd") for side in self.sides) else "total_tokens"
        self.interval = noise.interval(*(side.sums.units(self.measure) for side in self.sides))

    @property
    def total_change(self) -> TotalChange | None:
        """None where a side has no runs to count, or each has one."""
        counts = [side.top_level_runs for side in self.sides]
        if max(counts) < 2 or not all(side.summary.bill.overall.runs for side in self.sides):
            return None
        before, after = ((side.mean(self.measure) or 0) * side.runs for side in self.sides)
        more_runs = (counts[1] - counts[0]) * before / counts[0]
        return TotalChange(self.measure, before, after, more_runs, after - before - more_runs)

    def change(self, key: str) -> float | None:
        before, after = self.baseline.mean(key), self.candidate.mean(key)
        return None if before is None or after is None else change(before, after)

    def check(self, max_increase: float, on: str) -> list[GateResult]:
        """Check the rise in tokens, cost or both. Both means tokens alone when neither side has a price."""
        keys = {"tokens": "total_tokens", "cost": "cost_usd"}
        if on == "both" and not any(side.measures["cost_usd"] or side.summary.totals.known_cost for side in self.sides):
            on = "tokens"
        gate_results = []
        for name in keys if on == "both" else [on]:
            rise = self.change(keys[name])
            a, b = (side.summary for side in self.sides)
            why = "it rose from zero"
            if missing := missing_calls(a) or missing_calls(b):
                rise, why = None, missing
            elif name == "cost" and (missing := missing_prices(a) or missing_prices(b)):
                rise, why = None, f"{missing}; --on tokens checks tokens alone"
            gate_results.append(
                judge(f"max-increase-{name}", max_increase, rise and rise * 100, f"change in {name}", _signed, why)
            )
        return gate_results


def _signed(value: float) -> str:
    return "+" * (value > 0) + in_percent(value)
