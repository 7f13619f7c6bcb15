"""Who spent what: the table of groups, and the dearest runs and conversations."""

from collections.abc import Iterator, Sequence
from itertools import islice

from otel_tokens.report.analysis.bill import BUILT_IN_KEYS, LABEL_PREFIX, Bill, Figures, Spender, Spread, labels_of
from otel_tokens.report.analysis.filtering import no_such_label
from otel_tokens.report.render.layout import Bar, Element, Gap, Line, Section, first_rows
from otel_tokens.report.render.tables import Money, Row, cost_of, table_of
from otel_tokens.report.wording import about, cost_mark, listing, percent, plural, price

NONE = "(none)"
_GROUPS_A_ROW = 8  # A table of groups is the answer that was asked for, so it may be so many times longer than others.
_LOOKED_AT = 20_000  # Calls, to learn which labels there are.


def groups(bill: Bill, rows: int | None, wide: bool = False) -> Section:
    """A terminal has room for less than a page, which is `wide`."""
    shown = first_rows(bill.groups, rows and rows * _GROUPS_A_ROW)
    ranks_units = "run" in bill.keys or "conversation" in bill.keys
    dearest, total = max((each.totals.known_cost for each in bill.groups), default=0), bill.totals.known_cost

    def row(each: Figures) -> Row:
        totals, cost = each.totals, each.totals.known_cost
        sizes = [f"{about(totals)}{count:,}" for count in (totals.usage.input_tokens, totals.usage.output_tokens)]
        figures: Row = [f"{totals.calls:,}", *(sizes if wide else ["", ""]), cost_of(totals)]
        share: Row = [percent(cost / total) if total else "", Bar(cost / dearest, "section") if wide and cost else ""]
        trace_id = each.trace_id if ranks_units else ""
        return [
            *(part or NONE for part in each.key),
            *figures,
            *share,
            trace_id,
            *([""] * 4 if ranks_units else _units(each, each.runs)),
        ]

    lines = [each if isinstance(each, Gap) else row(each) for each in shown]
    headers = [*bill.keys, "Calls", "In", "Out", "Cost", "Share", "", "Trace", "Runs", "Mean", "Median", "95%"]
    names = tuple(range(len(bill.keys)))
    elements: list[Element] = [table_of(headers, lines, names)]
    if not ranks_units:
        elements += _further_table(bill, shown, names)
    remark = (
        "the trace is that of the dearest call" if ranks_units else "with the cost of a run" * bool(bill.overall.runs)
    )
    return Section(f"By {listing(bill.keys, 10)}", [*elements, *_unknown_keys(bill)], remark)


def _units(figures: Figures, spread: Spread | None) -> Row:
    if not spread:
        return [""] * 4
    totals = figures.totals
    priced, mark = totals.unpriced_calls < totals.calls, cost_mark(totals)
    return [f"{spread.number:,}", *(Money(cost if priced else None, mark) for cost in spread[1:4])]


def _further_table(bill: Bill, shown: Sequence[Figures | Gap], names: tuple[int, ...]) -> Iterator[Element]:
    """The cost of a conversation and of a success, where the app records them."""
    overall = bill.overall
    if overall.conversations:
        lines = [
            each if isinstance(each, Gap) else [*(part or NONE for part in each.key), *_units(each, each.conversations)]
            for each in shown
        ]
        yield Line("")
        yield table_of([*bill.keys, "Conversations", "Mean", "Median", "95%"], lines, names)
    if overall.successes is not None:
        lines = [
            each if isinstance(each, Gap) else [*(part or NONE for part in each.key), *_successes(each)]
            for each in shown
        ]
        yield Line("")
        yield table_of([*bill.keys, "Successes", "Of the runs", "Cost of one"], lines, names)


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
        yield Line(f"{overall.successes:,} of the runs succeeded{each}.")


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
        [name, labels_text(each) if wide else "", f"{len(each.lines):,}", cost_of(each.totals), each.trace_id]
        for name, each in zip(names, spenders, strict=True)
    ]
    return Section(title, [table_of(["", "Labels", "Calls", "Cost", "Trace"], lines, (0, 1))])


def labels_text(spender: Spender) -> str:
    return ", ".join(f"{key}={value}" for key, value in sorted(spender.labels.items()))
