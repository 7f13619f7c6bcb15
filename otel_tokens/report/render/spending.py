"""Who spent what: the table of groups, and the dearest runs and conversations."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from otel_tokens.report.analysis.bill import Bill, Figures, Spender, labels_of
from otel_tokens.report.analysis.filtering import no_such_label
from otel_tokens.report.analysis.keys import BUILT_IN_KEYS, LABEL_PREFIX
from otel_tokens.report.analysis.spreads import Spread
from otel_tokens.report.render.layout import Bar, Element, Gap, Line, Section, Table, first_rows
from otel_tokens.report.render.tables import Money, Row, cost_of, table_of
from otel_tokens.report.wording import about, cost_mark, listing, percent, plural, price

NONE = "(none)"
_GROUPS_A_ROW = 8  # A table of groups is the answer that was asked for, so it may be so many times longer than others.
_LOOKED_AT = 20_000  # Calls, to learn which labels there are.
_WHOLE_ID = 36  # A UUID is of no use once it is shortened.

_Columns = tuple[list[str], Callable[[Figures], Row]]


def groups(bill: Bill, rows: int | None, wide: bool = False) -> Section:
    """Lay out the groups. A page is `wide`, and has room for more columns than a terminal."""
    shown, overall = first_rows(bill.groups, rows and rows * _GROUPS_A_ROW), bill.overall
    dearest, total = max((each.totals.known_cost for each in bill.groups), default=0), bill.totals.known_cost

    def spent(each: Figures) -> Row:
        totals, cost = each.totals, each.totals.known_cost
        tokens = f"{about(totals)}{totals.usage.total_tokens:,}" if wide or bill.totals.unpriced_calls else ""
        bar = Bar(cost / dearest, "section") if wide and cost else ""
        return [f"{totals.calls:,}", tokens, cost_of(totals), percent(cost / total) if total else "", bar]

    def table(*parts: _Columns) -> Table:
        lines: list[Row | Gap] = []
        for each in shown:
            if isinstance(each, Gap):
                lines.append(each)
            elif any(cells := [cell for _, read in parts for cell in read(each)]):
                lines.append([*(part or NONE for part in each.key), *cells])
        headers = [*bill.keys, *(header for headers, _ in parts for header in headers)]
        return table_of(headers, lines, tuple(range(len(bill.keys))))._replace(narrowest=_WHOLE_ID)

    first: list[_Columns] = [(["Calls", "Tokens", "Cost", "Share", ""], spent)]
    further: list[_Columns] = []
    if "run" in bill.keys or "conversation" in bill.keys:
        first.append((["Trace"], lambda each: [each.trace_id]))
        remark = "the trace is that of the dearest call"
    else:
        first.append((["Runs", "Mean", "Median", "95%"], lambda each: _units(each, each.runs)))
        if overall.conversations:
            further.append((["Conversations", "Mean", "Median", "95%"], lambda each: _units(each, each.conversations)))
        if overall.successes is not None:
            further.append((["Successes", "Of the runs", "Cost of one"], _successes))
        remark = "with what a run costs" if overall.runs and total else ""
    elements: list[Element] = [table(*first)]
    for parts in [further] if wide and further else [[each] for each in further]:
        elements += Line(""), table(*parts)
    return Section(f"By {listing(bill.keys, 10)}", [*elements, *_unknown_keys(bill)], remark)


def _units(figures: Figures, spread: Spread | None) -> Row:
    if not spread:
        return [""] * 4
    totals = figures.totals
    priced, mark = totals.unpriced_calls < totals.calls, cost_mark(totals)
    return [f"{spread.number:,}", *(Money(cost if priced else None, mark) for cost in spread[1:4])]


def _successes(figures: Figures) -> Row:
    if figures.successes is None or not figures.runs:
        return [""] * 3
    cost = Money(figures.cost_per_success, cost_mark(figures.totals)) if figures.successes else ""
    return [f"{figures.successes:,}", percent(figures.successes / figures.runs.number), cost]


def _unknown_keys(bill: Bill) -> Iterator[Line]:
    for place, key in enumerate(bill.keys):
        if key not in BUILT_IN_KEYS and bill.groups and not any(each.key[place] for each in bill.groups):
            text = no_such_label(key.removeprefix(LABEL_PREFIX), labels_seen(bill))
            yield Line(f"{text[0].upper()}{text[1:]}.", "bad")


def labels_seen(bill: Bill) -> dict[str, set[str]]:
    """Return each label's values among the first calls."""
    seen: dict[str, set[str]] = {}
    for entry in islice(bill, _LOOKED_AT):
        for key, value in labels_of(*entry).items():
            seen.setdefault(key, set()).add(value)
    return seen


def typical_costs(bill: Bill) -> Iterator[Line]:
    overall = bill.overall
    if not overall.totals.known_cost:
        return
    mark = cost_mark(overall.totals)
    for noun, spread in (("run", overall.runs), ("conversation", overall.conversations)):
        if spread and spread.number > 1:
            mean, median, tail, most = (mark + price(cost) for cost in spread[1:])
            yield Line(
                f"{plural(spread.number, noun)}: mean {mean}, median {median}, 95% within {tail}, dearest {most}."
            )
    if overall.successes is not None and overall.runs and overall.runs.number > 1:
        each = f", at {mark}{price(overall.cost_per_success)} for each success" if overall.cost_per_success else ""
        yield Line(f"{overall.successes:,} of {plural(overall.runs.number, 'run')} succeeded{each}.")


def dearest(bill: Bill, rows: int | None, wide: bool = False) -> Iterator[Section]:
    overall = bill.overall
    several = [bool(spread and spread.number > 1) for spread in (overall.runs, overall.conversations)]
    runs, conversations = bill.dearest(rows) if any(several) else ([], [])
    if several[1]:
        yield _ranking("Dearest conversations", [each.id for each in conversations], conversations, wide)
    if several[0]:
        names = [" ".join(filter(None, (each.agent, each.lines[0].conversation_id))) or each.id for each in runs]
        yield _ranking("Dearest runs", names, runs, wide)


def _ranking(title: str, names: Sequence[str], spenders: Sequence[Spender], wide: bool) -> Section:
    lines: list[Row] = [
        [
            name,
            " · ".join(value for _, value in sorted(each.labels.items())) if wide else "",
            f"{len(each.lines):,}",
            cost_of(each.totals),
            each.trace_id,
        ]
        for name, each in zip(names, spenders, strict=True)
    ]
    return Section(
        title, [table_of(["", "Labels", "Calls", "Cost", "Trace"], lines, (0, 1))._replace(narrowest=_WHOLE_ID)]
    )


def labels_text(spender: Spender) -> str:
    return ", ".join(f"{key}={value}" for key, value in sorted(spender.labels.items()))
