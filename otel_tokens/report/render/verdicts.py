"""The sentences of a comparison that say how far to trust it, what moved the total, and what a success costs."""

from collections.abc import Callable, Iterator

from otel_tokens.report.analysis.compare import Comparison, Side
from otel_tokens.report.render.layout import Line
from otel_tokens.report.wording import cost_mark, number, plural, price


def lines(comparison: Comparison) -> Iterator[Line]:
    show: Callable[[float], str] = (
        price if comparison.measure == "cost_usd" else lambda count: plural(round(count), "token")
    )

    def signed(amount: float) -> str:
        return f"{'-' if amount < 0 else '+'}{show(abs(amount))}"

    a, b = comparison.sides
    if found := comparison.interval:
        base = a.mean(comparison.measure)
        shares = f" ({max(-1, found.low / base):+.1%} to {found.high / base:+.1%})" if base else ""
        verdict = "beyond the noise" if found.beyond_noise else "within the noise"
        yield Line(
            f"The difference is {verdict}: a run changes by {signed(found.low)} to {signed(found.high)}{shares}."
        )
    elif comparison.change(comparison.measure):
        yield Line("The difference may be noise: it takes four independent runs a side to tell.", "quiet")
    if (total := comparison.total_change) and (runs := b.top_level_runs - a.top_level_runs):
        count = f"{number(abs(runs))} {'more' if runs > 0 else 'fewer'} run{'s' * (abs(runs) > 1)}"
        yield Line(
            f"In all, {show(total.baseline)} became {show(total.candidate)}: {signed(total.more_runs)} from {count}, "
            f"and {signed(total.dearer_runs)} from {'dearer' if total.dearer_runs > 0 else 'cheaper'} runs."
        )
    if any(side.summary.bill.overall.successes is not None for side in comparison.sides):
        yield Line(f"{_successes(b)}; {_successes(a)}.")


def _successes(side: Side) -> str:
    figures = side.summary.bill.overall
    if figures.successes is None or not figures.runs:
        return f"{side.quoted} records no outcome"
    each = (
        f", at {cost_mark(figures.totals)}{price(figures.cost_per_success)} a success"
        if figures.cost_per_success
        else ""
    )
    return f"{side.quoted} succeeds in {figures.successes:,} of {plural(figures.runs.number, 'run')}{each}"
