"""What the report of one recording says, and in which order: the answer first, then the evidence."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from otel_tokens.model import PICO
from otel_tokens.pricing import list_date
from otel_tokens.report.analysis import gates
from otel_tokens.report.analysis.projection import DAYS_A_MONTH, Outlook
from otel_tokens.report.analysis.summary import Summary
from otel_tokens.report.render import advice, spending, tables
from otel_tokens.report.render.layout import Document, Line, Section, Table, without_empty_columns
from otel_tokens.report.wording import (
    UNCLASSIFIED,
    about,
    category_name,
    cost_mark,
    listing,
    number,
    percent,
    plural,
    price,
)

_WINDOW_WORRY = 0.5  # From here on, the lead says how full the window got.


class Projection(NamedTuple):
    runs_per_day: float | None
    runs: int  # How many runs the recording is taken to hold.
    outlooks: Sequence[Outlook]


class Extras(NamedTuple):
    """What the page adds to the text."""

    leading: Sequence[Section | None] = ()
    following: Sequence[Section | None] = ()  # After the advice.
    wide: bool = False


def report_document(
    summary: Summary,
    rows: int | None,
    projection: Projection | None = None,
    gate_results: Sequence[gates.GateResult] = (),
    extras: Extras = Extras(),  # noqa: B008
) -> Document:
    """Lay out the full report. `rows` is about how long a table may be; None shows everything."""
    sections = [tables.budgets(summary, rows)]
    if summary.totals.calls:
        sections = [
            *extras.leading,
            tables.categories(summary),
            tables.sections(summary, rows),
            *advice.sections(summary, rows),
            *sections,
            _projection(projection),
            *extras.following,
            *spending.dearest(summary.bill, rows, extras.wide),
            tables.agents(summary, rows),
            tables.models(summary, rows),
            tables.consumers(summary, rows),
            tables.servers(summary, rows),
            tables.tools(summary, rows),
            tables.turns(summary, rows) if summary.turns else None,
        ]
    return _document(
        summary,
        [*_lead(summary), *_context_lead(summary)],
        sections,
        _notes(summary) + _analysis_notes(summary),
        gate_results,
    )


def grouped_document(
    summary: Summary, rows: int | None, projection: Projection | None, gate_results: Sequence[gates.GateResult]
) -> Document:
    """Lay out the bill alone, split by its keys."""
    sections = [spending.groups(summary.bill, rows) if summary.totals.calls else None, _projection(projection)]
    return _document(summary, _lead(summary), [*sections, tables.budgets(summary, rows)], _notes(summary), gate_results)


def _document(
    summary: Summary,
    lead: list[Line],
    sections: Sequence[Section | None],
    notes: list[str],
    gate_results: Sequence[gates.GateResult],
) -> Document:
    if exceeded := list(dict.fromkeys(event.name for event, _ in summary.budgets if event.kind == "exceeded")):
        lead = [*lead, Line(f"Budget exceeded: {listing(exceeded)}.", "bad")]
    closing = Section("Notes", [Line(note, "quiet") for note in notes]), tables.gates_section(list(gate_results))
    shown = [section for section in (*sections, *closing) if section and section.elements]
    return Document(_subject(summary), _headline(summary), lead + warnings(summary), shown)


def _subject(summary: Summary) -> str:
    selection, counted = summary.recording.selection, summary.bill.overall.runs
    parts = [listing(list(filter(None, summary.bill.top_level_agents)))]
    if counted and counted.number > 1:
        parts.append(plural(counted.number, "run"))
    shared = dict(selection.labels)
    if not summary.is_sampled and (runs := [sample.run for sample in summary.samples if sample.run]):
        shared |= [pair for pair in runs[0].labels.items() if all(pair in run.labels.items() for run in runs)]
    parts.append(listing([f"{key}={value}" for key, value in sorted(shared.items())]))
    parts += listing([model for model in summary.models if model], 2), selection.period
    return " · ".join(filter(None, parts))


def _headline(summary: Summary) -> str:
    totals = summary.totals
    if not totals.calls:
        return "No model calls were counted" if summary.uncounted else "No model calls"
    spent = f"{about(totals)}{plural(totals.usage.total_tokens, 'token')} in {plural(totals.calls, 'call')}"
    if totals.unpriced_calls == totals.calls:
        return f"{spent}, cost unknown"
    return f"{'>' if summary.uncounted else cost_mark(totals)}{price(totals.known_cost / PICO)} for {spent}"


def _lead(summary: Summary) -> list[Line]:
    totals, usage = summary.totals, summary.totals.usage
    lines = []
    if totals.calls:
        cache = [f"{percent(usage.cache_read_tokens / usage.input_tokens)} cached"] if _cached(summary) else []
        if usage.cache_write_tokens:
            cache.append(f"{usage.cache_write_tokens:,} written to cache")
        sent = f"{usage.input_tokens:,} in" + (f" ({', '.join(cache)})" if cache else "")
        reasoning = f" ({usage.reasoning_tokens:,} reasoning)" if usage.reasoning_tokens else ""
        lines.append(Line(f"{sent}, {usage.output_tokens:,} out{reasoning}."))
    return [*lines, *spending.typical_costs(summary.bill)]


def _context_lead(summary: Summary) -> list[Line]:
    lines = []
    if (largest := next(iter(summary.categories), UNCLASSIFIED)) != UNCLASSIFIED:
        share = percent(summary.categories[largest] / (summary.totals.usage.input_tokens or 1))
        lines.append(Line(f"The largest part of the input is {category_name(largest)}, at {share}."))
    if summary.is_sampled:
        cost = f", which cost {price(summary.analysed.known_cost / PICO)}" if summary.analysed.known_cost else ""
        lines.append(
            Line(f"Savings, tools and turns are those of the first {plural(len(summary.turns), 'call')}{cost}:")
        )
    lines += advice.lead(summary)
    if (grown := summary.growth) and (grown.peak_utilization or 0) >= _WINDOW_WORRY:
        left = "" if grown.turns_left is None else f"; at its last pace, full in {plural(grown.turns_left, 'turn')}"
        lines.append(Line(f"The context reached {percent(grown.peak_utilization)} of the window{left}.", "bad"))
    return lines


def warnings(summary: Summary) -> list[Line]:
    """Say what the totals leave out."""
    lines = [Line(note, "bad") for note in summary.recording.notes]
    if summary.uncounted:
        kinds = listing([name if count == 1 else f"{name} ×{count:,}" for name, count in summary.uncounted.items()])
        calls = plural(len(summary.recording.uncounted), "uncounted call")
        lines.insert(0, Line(f"The bill is higher by {calls}, whose usage cannot be read: {kinds}.", "bad"))
    return lines


def _cached(summary: Summary) -> bool:
    return bool(summary.totals.usage.cache_read_tokens and summary.totals.usage.input_tokens)


def _projection(projection: Projection | None) -> Section | None:
    if projection is None:
        return None
    base = projection.outlooks[0].per_run
    rows = []
    for each in projection.outlooks:
        change = f"{each.per_run / base - 1:+,.0%}" if each.model and base and each.per_run is not None else ""
        scaled = [price(each.per_day), price(each.per_month)] if projection.runs_per_day is not None else ["", ""]
        rows.append([each.model or "as recorded", price(each.per_run), *scaled, change])
    table = without_empty_columns(Table(["", "A run", "A day", "A month", "Change"], rows))
    basis = f"The mean of {projection.runs:,} runs." if projection.runs > 1 else "Everything here counts as one run."
    return projection_section(table, projection.runs_per_day, projection.outlooks, basis)


def projection_section(table: Table, runs_per_day: float | None, outlooks: Sequence[Outlook], basis: str) -> Section:
    if any(each.model for each in outlooks):
        basis += " Other models are priced on the same token counts and cache hits; their own would differ."
    too_long = dict.fromkeys(each.model for each in outlooks if each.calls_over_window)
    cautions = [Line(f"Some calls would not fit in the window of {model}.", "bad") for model in too_long]
    remark = "" if runs_per_day is None else f"{number(runs_per_day)} runs a day, {DAYS_A_MONTH} days a month"
    return Section("Projection", [table, *cautions, Line(basis, "quiet")], remark)


def _notes(summary: Summary) -> list[str]:
    totals, notes = summary.totals, []
    if totals.estimated_calls:
        notes.append(
            f"~ marks estimates: {totals.estimated_calls:,} of {plural(totals.calls, 'call')} had no full count."
        )
    if totals.unpriced_calls:
        unpriced = listing(summary.unpriced_models)
        floor = (
            f" The other calls cost {price(totals.known_cost / PICO)}." if totals.unpriced_calls < totals.calls else ""
        )
        remedy = "Give prices with --prices FILE" if any(summary.models) else "Name it with --model"
        notes.append(f"? marks unknown prices: there is none for {unpriced}.{floor} {remedy}.")
    if totals.partial_calls:
        notes.append(
            f"> marks costs that are too low: a part of the bill of {plural(totals.partial_calls, 'call')} to "
            f"{listing(summary.partly_priced_models)} has no price."
        )
    if totals.calls and (listed := list_date()):
        age = plural(max(0, (datetime.now(UTC).date() - listed).days), "day")
        notes.append(f"The installed price list is from {listed}, {age} ago.")
    return notes


def _analysis_notes(summary: Summary) -> list[str]:
    notes = []
    if summary.is_sampled:
        notes.append(
            "The bill covers every call. --since or --label chooses which are analysed, and --detail how many."
        )
    if unseen := sum(not turn.categories and turn.operation != "embeddings" for turn in summary.turns):
        notes.append(f"There are no categories or findings for {plural(unseen, 'call')} recorded with counts alone.")
    if summary.analysis.partial:
        notes.append("Part of a conversation is missing or passed a size cap, so the findings may be incomplete.")
    return notes
