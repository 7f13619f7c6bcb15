"""What a comparison says. Every change is a share of the baseline, which is always named."""

from collections.abc import Callable, Iterator, Sequence

from otel_tokens.report.analysis import gates
from otel_tokens.report.analysis.compare import Comparison, Shift, Side, change
from otel_tokens.report.render import verdicts
from otel_tokens.report.render.contents import Projection, projection_section, warnings
from otel_tokens.report.render.layout import (
    Bar,
    Cell,
    Document,
    Line,
    Section,
    Table,
    first_rows,
    without_empty_columns,
)
from otel_tokens.report.render.tables import gates_section
from otel_tokens.report.wording import (
    OUTPUT,
    UNCLASSIFIED,
    UNKNOWN,
    about,
    category_name,
    cost_mark,
    listing,
    number,
    percent,
    plural,
    price,
    seconds,
)

_MEASURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "total_tokens": ("Tokens", number),
    "input_tokens": ("  input", number),
    "cache_read_tokens": ("    cached", number),
    "cache_write_tokens": ("    written", number),
    "output_tokens": ("  output", number),
    "reasoning_tokens": ("    reasoning", number),
    "cost_usd": ("Cost", price),
    "calls": ("Calls", number),
    "seconds": ("Time", seconds),
    "peak_context": ("Peak context", number),
    "output_ratio": ("Output / input", "{:.1%}".format),
    "input_growth": ("Input growth", "{:,.1f}×".format),
}
_WITH_RANGE = ("total_tokens", "cost_usd", "calls", "seconds")
_ESTIMATED = ("total_tokens", "input_tokens", "output_tokens", "cost_usd")
_WORTH_SAYING = 0.1
_LONGEST_HEADER = 16


def diff_document(
    comparison: Comparison,
    rows: int | None,
    projections: Sequence[Projection],
    gate_results: Sequence[gates.GateResult],
) -> Document:
    a, b = comparison.sides
    short = max(len(a.name), len(b.name)) <= _LONGEST_HEADER
    heads = [a.name, b.name] if short else ["Baseline", "Candidate"]
    several = a.runs > 1 or b.runs > 1
    mean = "mean tokens a run" if several else "tokens"
    parts = [each._replace(name=category_name(each.name)) for each in comparison.parts]
    largest = max((abs(each.difference) for each in (*parts, *comparison.tools, *comparison.waste)), default=0)
    sections = [
        Section("What explains it", [Line(reason) for reason in reasons(comparison)]),
        Section(
            "Side by side",
            [Table(["", *heads, "Change"], list(_measure_rows(comparison)))],
            f"means of {a.runs:,} and {b.runs:,} runs" if several else "",
        ),
        _shifts("By category", mean, heads, parts, largest),
        _shifts("By tool", f"{mean}: definitions, calls and results", heads, comparison.tools, largest, rows),
        _shifts("Waste", f"{mean} that could be cut", heads, comparison.waste, largest),
        _projection(heads, projections),
        Section("Notes", [Line(note, "quiet") for note in _notes(comparison)]),
        gates_section(list(gate_results)),
    ]
    shown = [section for section in sections if section and section.elements]
    subject = " · ".join(filter(None, (f"{b.quoted} against the baseline {a.quoted}", *_filters(comparison))))
    return Document(subject, headline(comparison), list(_lead(comparison)), shown)


def _filters(comparison: Comparison) -> list[str]:
    a, b = (side.summary.recording.selection for side in comparison.sides)
    shared = [f"{key}={value}" for key, value in a.labels.items() if b.labels.get(key) == value]
    return [listing(shared), a.period if a.period == b.period else f'"after" is {b.period}']


def _amount(share: float) -> str:
    share = abs(share)
    return f"{share:.1%}" if 0.0005 <= share < 0.095 or 0.995 <= share < 0.9995 else percent(share)


def _signed(share: float | None) -> str:
    if share is None:
        return "new"
    return ("+" if share > 0 else "-") + _amount(share) if abs(share) >= 0.0005 else "0%"


def _tokens_against(side: Side, other: Side) -> str:
    share = change(other.mean("total_tokens") or 0, side.mean("total_tokens") or 0)
    if share == 0:
        return f"{side.quoted} uses as many tokens as {other.quoted}"
    direction = "more" if share is None else f"{_amount(share)} {'more' if share > 0 else 'fewer'}"
    return f"{side.quoted} uses {direction} tokens than {other.quoted}"


def _shown(side: Side, key: str) -> str:
    value = side.mean(key)
    mark = about(side.summary.totals) if key in _ESTIMATED else ""
    if key == "cost_usd":
        mark = ">" if side.summary.uncounted else cost_mark(side.summary.totals)
    return UNKNOWN if value is None else mark + _MEASURES[key][1](value)


def headline(comparison: Comparison) -> str:
    a, b = comparison.sides
    return _tokens_against(b, a)


def _lead(comparison: Comparison) -> Iterator[Line]:
    a, b = comparison.sides
    reverse = f" The other way round, {_tokens_against(a, b)}." if comparison.change("total_tokens") else ""
    several = a.runs > 1 or b.runs > 1
    yield Line(
        f"That is {'a mean of ' * several}{_shown(b, 'total_tokens')} against {_shown(a, 'total_tokens')}.{reverse}"
    )
    if (share := comparison.change("cost_usd")) is not None:
        how = f"{_amount(share)} {'more' if share > 0 else 'less'}" if share else "the same"
        tone = "bad" if share > 0 else "good" if share else ""
        floor = any(side.summary.totals.partial_calls or side.summary.uncounted for side in comparison.sides)
        what = "The part that has a price" if floor else "It"
        yield Line(
            f"{what} costs {how}: {_shown(b, 'cost_usd')} against {_shown(a, 'cost_usd')}.",
            tone,
        )
    yield from verdicts.lines(comparison)
    yield from dict.fromkeys(line for side in comparison.sides for line in warnings(side.summary))


def reasons(comparison: Comparison) -> Iterator[str]:
    a, b = comparison.sides
    parts = [each for each in comparison.parts if each.difference and each.name != UNCLASSIFIED]
    largest = abs(comparison.parts[0].difference) if comparison.parts else 0
    if all(side.parts.keys() - {UNCLASSIFIED, OUTPUT} for side in comparison.sides):
        rose = sum(each.difference for each in comparison.parts) > 0
        telling = [each for each in parts[:4] if abs(each.difference) >= _WORTH_SAYING * largest]
        opening = f"On average, {b.quoted}" if a.runs > 1 or b.runs > 1 else b.quoted
        for way in (rose, not rose):
            if spending := [_spending(each) for each in telling if (each.difference > 0) == way]:
                yield f"{opening} spends {listing(spending)}."
                opening = "Against that, it"
    if comparison.tools and abs((tool := comparison.tools[0]).difference) > 2 * _WORTH_SAYING * largest > 0:
        yield f"The tool that changed most is {tool.name}: {number(tool.after)} tokens against {number(tool.before)}."
    before, after = a.summary.totals, b.summary.totals
    if before.calls / a.runs != after.calls / b.runs:
        sizes = [number(round(each.usage.input_tokens / each.calls)) for each in (before, after)]
        yield (
            f"{b.quoted} makes {plural(after.calls / b.runs, 'call')} with a mean input of {sizes[1]}; "
            f"{a.quoted} makes {number(before.calls / a.runs)} with {sizes[0]}."
        )
    cached = [each.usage.cache_read_tokens / (each.usage.input_tokens or 1) for each in (before, after)]
    if abs(cached[0] - cached[1]) >= _WORTH_SAYING:
        yield f"The cache serves {percent(cached[1])} of the input in {b.quoted}, {percent(cached[0])} in {a.quoted}."
    if a.summary.models.keys() != b.summary.models.keys():
        yield f"{b.quoted} runs on {listing(list(b.summary.models))}; {a.quoted} on {listing(list(a.summary.models))}."


def _spending(shift: Shift) -> str:
    direction = "more" if shift.difference > 0 else "fewer"
    return f"{number(abs(shift.difference))} {direction} tokens on {category_name(shift.name)}"


def _measure_rows(comparison: Comparison) -> Iterator[list[Cell]]:
    for key, (label, show) in _MEASURES.items():
        spreads = [side.measures[key] for side in comparison.sides]
        if key != "cost_usd" and not any(spread and spread.high for spread in spreads):
            continue
        difference = _signed(comparison.change(key)) if all(spreads) else ""
        yield [label, *(_shown(side, key) for side in comparison.sides), difference]
        ranges = [" to ".join(dict.fromkeys(map(show, (each.low, each.high)))) if each else "" for each in spreads]
        if key in _WITH_RANGE and any(" to " in each for each in ranges):
            yield ["  median", *(show(each.median) if each else "" for each in spreads), ""]
            yield ["  range", *ranges, ""]


def _shifts(
    title: str, remark: str, heads: list[str], shifts: list[Shift], largest: float, rows: int | None = None
) -> Section | None:
    lines: list[list[Cell]] = [
        [
            each.name,
            number(each.before),
            number(each.after),
            "+" * (each.difference > 0) + number(each.difference),
            Bar(abs(each.difference) / largest, "more" if each.difference > 0 else "fewer") if largest else "",
        ]
        for each in shifts
    ]
    table = Table(["", *heads, "Difference", ""], first_rows(lines, rows))
    return Section(title, [without_empty_columns(table)], remark) if lines else None


def _projection(heads: list[str], projections: Sequence[Projection]) -> Section | None:
    if not projections:
        return None
    a, b = projections
    rows = []
    for before, after in zip(a.outlooks, b.outlooks, strict=True):
        periods = {"a run": "per_run"} | (
            {} if a.runs_per_day is None else {"a day": "per_day", "a month": "per_month"}
        )
        for place, (period, field) in enumerate(periods.items()):
            x, y = getattr(before, field), getattr(after, field)
            difference = UNKNOWN if x is None or y is None else "+" * (y > x) + "-" * (y < x) + price(abs(y - x))
            rows.append(["" if place else before.model or "as recorded", period, price(x), price(y), difference])
    basis = "From the mean cost of a run." if a.runs > 1 or b.runs > 1 else "Each side counts as one run."
    table = Table(["", "", *heads, "Difference"], rows, (0, 1))
    return projection_section(table, a.runs_per_day, [*a.outlooks, *b.outlooks], basis)


def sampling_note(side: Side) -> Iterator[str]:
    if side.summary.is_sampled:
        yield (
            f"The tokens, cost and calls of {side.quoted} cover all its calls. Its time, context, tools and waste "
            f"come from the first {plural(len(side.summary.turns), 'call')}; --all takes every one."
        )


def _notes(comparison: Comparison) -> Iterator[str]:
    counts = [side.top_level_runs for side in comparison.sides]
    if not comparison.per_run and max(counts) > 1:
        yield f"These are totals over {counts[0]:,} and {counts[1]:,} top-level runs; --per run compares their means."
    for side in comparison.sides:
        yield from sampling_note(side)
    if any(side.summary.totals.estimated_calls for side in comparison.sides):
        yield "~ marks figures that hold estimates."
    if partly := [model for side in comparison.sides for model in side.summary.partly_priced_models]:
        yield f"> marks costs that are too low: a part of the bill for {listing(sorted(set(partly)))} has no price."
    if unpriced := [model for side in comparison.sides for model in side.summary.unpriced_models]:
        yield f"? marks unknown prices: there is none for {listing(list(dict.fromkeys(unpriced)))}. Give --prices FILE."
