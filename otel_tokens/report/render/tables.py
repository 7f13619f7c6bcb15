"""The tables of a report. `rows` is about how long each may be; None shows everything."""

import heapq
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from otel_tokens.advice.analysis import ToolUse
from otel_tokens.model import PICO, REPORTED, BudgetEvent, Totals, dollars
from otel_tokens.report.analysis.gates import GateResult
from otel_tokens.report.analysis.summary import Server, Summary, categories_of
from otel_tokens.report.render.layout import (
    Bar,
    Cell,
    Element,
    Gap,
    Line,
    Section,
    Table,
    Trend,
    first_rows,
    without_empty_columns,
)
from otel_tokens.report.wording import (
    UNCLASSIFIED,
    UNKNOWN,
    about,
    block_name,
    category_name,
    cost_mark,
    number,
    percent,
    plural,
    price,
)

_UNCHECKED = {"unpriced": "a model had no price", "store_unavailable": "its store did not answer"}
_TREND_FROM = 8  # Calls. Fewer are easy to read as numbers.


class Money(NamedTuple):
    amount: float | None
    mark: str = ""


Row = Sequence[Cell | Money]


def table_of(headers: list[str], rows: Sequence[Row | Gap], names: tuple[int, ...] = (0,)) -> Table:
    """Make a table whose costs line up by their decimals. A column of only unknown costs is left out."""
    columns = zip(*(row for row in rows if not isinstance(row, Gap)), strict=True)
    costs = ([cell.amount for cell in column if isinstance(cell, Money)] for column in columns)
    peaks: list[float | None] = []
    for _, neighbours in groupby(costs, bool):
        block = list(neighbours)
        peaks += [max((cost for column in block for cost in column if cost is not None), default=None)] * len(block)

    def written(cell: Cell | Money, largest: float | None) -> Cell:
        if not isinstance(cell, Money):
            return cell
        decimals = 2 if (largest or 0) >= 5 else 4 if (largest or 0) >= 0.002 else 6
        if cell.amount is None:
            return "" if largest is None else UNKNOWN
        if cell.amount and not round(cell.amount, decimals):
            return f"{cell.mark}${cell.amount:.6f}" if cell.mark == ">" else f"<${10**-decimals:.{decimals}f}"
        return f"{cell.mark}${cell.amount:,.{decimals}f}"

    lines = [row if isinstance(row, Gap) else list(map(written, row, peaks)) for row in rows]
    return without_empty_columns(Table(headers, lines, names))


def _section(
    title: str, headers: list[str], rows: Sequence[Row | Gap], remark: str = "", names: tuple[int, ...] = (0,)
) -> Section | None:
    return Section(title, [table_of(headers, rows, names)], remark) if rows else None


def _count(tokens: int) -> str:
    return f"{tokens:,}" if tokens else ""


def cost_of(totals: Totals) -> Money:
    return Money(totals.known_cost / PICO if totals.unpriced_calls < totals.calls else None, cost_mark(totals))


def _spent(totals: Totals) -> Row:
    usage = totals.usage
    counts = (f"{about(totals)}{count:,}" for count in (usage.input_tokens, usage.output_tokens))
    return [f"{totals.calls:,}", *counts, cost_of(totals)]


def categories(summary: Summary) -> Section | None:
    found, sent = summary.categories, summary.totals.usage.input_tokens
    if found.keys() <= {UNCLASSIFIED}:
        return None
    longest = max(found.values())
    rows: list[list[Cell]] = [
        [category_name(name), Bar(tokens / longest, name), f"{tokens:,}", percent(tokens / (sent or 1))]
        for name, tokens in found.items()
    ]
    return _section("Where the input went", [""] * 4, rows)


def sections(summary: Summary, rows: int | None) -> Section | None:
    found, sent = summary.sections, summary.analysed.usage.input_tokens
    longest = max(found.values(), default=0) or 1
    lines: list[list[Cell]] = [
        [name, Bar(tokens / longest, "section"), f"{tokens:,}", percent(tokens / (sent or 1))]
        for name, tokens in found.items()
    ]
    return _section("Sections", [""] * 4, first_rows(lines, rows and 2 * rows), "the parts that the app named")


def agents(summary: Summary, rows: int | None) -> Section | None:
    if len(summary.agents) < 2:
        return None
    lines: list[Row] = []
    for agent in summary.agents:
        depth, totals = len(agent.path) - 1, agent.totals
        name = ("  " * (depth - 1) + "└ " * (depth > 0) + (agent.path[-1] or "unnamed")) if agent.path else "(no run)"
        name += f" ×{agent.runs:,}" if agent.runs > 1 else ""
        largest = next(iter(categories_of(totals)), UNCLASSIFIED)
        mostly = "" if largest == UNCLASSIFIED else category_name(largest)
        lines.append([name, *_spent(totals), f"{agent.peak_context:,}", mostly] if totals.calls else [name] + [""] * 6)
    headers = ["", "Calls", "In", "Out", "Cost", "Peak", "Mostly"]
    remark = "each without its sub-agents; peak is its largest context"
    return _section("Agents", headers, first_rows(lines, rows and 2 * rows), remark, (0, 6))


def models(summary: Summary, rows: int | None) -> Section | None:
    if len(summary.models) < 2:
        return None
    lines = [[name or "unnamed", *_spent(totals)] for name, totals in summary.models.items()]
    return _section("Models", ["", "Calls", "In", "Out", "Cost"], first_rows(lines, rows))


def consumers(summary: Summary, rows: int | None) -> Section | None:
    several = len(summary.conversations) > 1
    lines: list[Row] = [
        [
            block_name(each.category, each.tool),
            each.conversation if several else "",
            *(f"{count:,}" for count in (each.first_turn, each.size, each.sends, each.tokens)),
            Money(each.cost),
        ]
        for each in summary.consumers[:rows]
    ]
    headers = ["", "Where", "Turn", "Size", "Sends", "Lifetime", "Cost"]
    return _section("Largest consumers", headers, lines, "lifetime tokens are size × sends", (0, 1))


def _tool_figures(each: ToolUse | Server) -> Row:
    sizes = _count(each.definition_tokens), _count(each.result_tokens)
    return [f"{each.calls:,}", *sizes, f"{each.lifetime_tokens:,}", Money(each.cost)]


def servers(summary: Summary, rows: int | None) -> Section | None:
    lines = [
        [each.name, f"{each.tools - each.unused_tools}/{each.tools}", *_tool_figures(each)] for each in summary.servers
    ]
    headers = ["", "Tools used", "Calls", "Definitions", "Results", "Lifetime", "Cost"]
    return _section("MCP servers", headers, first_rows(lines, rows and 2 * rows))


def tools(summary: Summary, rows: int | None) -> Section | None:
    lines = [[each.name, *_tool_figures(each)] for each in summary.analysis.tools]
    return _section("Tools", ["", "Calls", "Definition", "Results", "Lifetime", "Cost"], first_rows(lines, rows))


def _trip(event: BudgetEvent) -> str:
    show = price if event.unit == "usd" else number
    limit = price(event.limit) if event.unit == "usd" else plural(event.limit, event.unit.replace("_", " ")[:-1])
    used = f"{show(event.used)} of {limit}{f' per {event.per}' if event.per else ''} used"
    outcome = "went ahead" if event.action == "warn" else "was refused"
    if event.reason == "uncounted":
        return "it does not cover the cost of uncounted calls"
    if event.reason in _UNCHECKED:
        return f"{_UNCHECKED[event.reason]}, and a call {outcome}"
    if event.reason == "cut_short":
        return f"{used}; a reply was cut short to fit"
    if event.unit == "call_input_tokens":
        return f"a call with {number(event.needed)} input tokens, over the limit of {number(event.limit)}, {outcome}"
    if event.kind != "exceeded":
        return f"{used} when it warned"
    return f"{used}; a call that needed {show(event.needed)} {outcome}" if event.needed else f"{used}, over the limit"


def budgets(summary: Summary, rows: int | None) -> Section | None:
    lines = []
    for event, times in summary.budgets:
        name = f"{event.name} for {event.key}" if event.key else event.name
        repeats = f" ({times:,} times)" if times > 1 else ""
        lines.append(Line(f"{name}: {_trip(event)}{repeats}.", "bad" if event.kind == "exceeded" else ""))
    if rows is not None and len(lines) > rows + 1:
        lines[rows:] = [Line(f"And {len(lines) - rows:,} more.", "quiet")]
    return Section("Budgets", lines)


def turns(summary: Summary, rows: int | None) -> Section:
    calls, several = summary.turns, len(summary.conversations) > 1
    shown = _telling_calls(summary, rows)
    lines: list[Row | Gap] = []
    for before, index in zip([-1, *shown], shown, strict=False):
        if index - before > 1:
            lines.append(Gap(plural(index - before - 1, "call")))
        turn, (where, place, resent) = calls[index], summary.places[index]
        usage, mark = turn.usage, "" if turn.source == REPORTED else "~"
        if turn.operation == "embeddings":
            where = "embeddings"
        elif not several and len(summary.agents) < 2:
            where = ""
        lines.append(
            [
                where,
                f"{place:,}" if place else "" if summary.conversations else f"{index + 1:,}",
                f"{mark}{usage.input_tokens:,}",
                _count(resent),
                _count(usage.cache_read_tokens),
                f"{mark}{usage.output_tokens:,}",
                _count(usage.reasoning_tokens),
                Money(
                    dollars(turn.cost.total if turn.cost else None), ">" if turn.cost and turn.cost.partial else mark
                ),
                percent(turn.context_size / turn.window) if turn.window else "",
                "failed" if turn.error else "",
            ]
        )
    headers = ["", "Turn", "In", "Resent", "Cached", "Out", "Reasoning", "Cost", "Window", ""]
    elements: list[Element] = [table_of(headers, lines)]
    if len(calls) >= _TREND_FROM:
        elements.insert(0, Trend("Input", [turn.usage.input_tokens for turn in calls]))
    remark = "" if len(shown) == len(calls) else "first, last, dearest and largest jumps; --all lists every one"
    return Section("Turns", elements, remark)


def _telling_calls(summary: Summary, rows: int | None) -> list[int]:
    calls = summary.turns
    every = range(len(calls))
    if rows is None or len(calls) <= 3 * rows:
        return list(every)
    latest: dict[str, int] = {}
    jumps = []
    for turn, (where, _, _) in zip(calls, summary.places, strict=True):
        jumps.append(turn.context_size - latest.get(where, turn.context_size))
        latest[where] = turn.context_size
    few = rows // 2
    dearest = heapq.nlargest(few, every, key=lambda n: (getattr(calls[n].cost, "total", 0), calls[n].context_size))
    largest = heapq.nlargest(rows - 1, every, key=jumps.__getitem__)
    shown = {*every[: few + 1], *every[-few:], *dearest, *largest}
    return sorted(shown | {index + 1 for index in shown if index + 2 in shown})  # A gap of one saves no room.


def gates_section(gate_results: list[GateResult]) -> Section:
    lines = [
        Line(f"pass  {each.message}", "good") if each.passed else Line(f"FAIL  {each.message}", "bad")
        for each in gate_results
    ]
    return Section("Gates", lines)
