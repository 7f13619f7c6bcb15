"""The charts of single calls and conversations, and the flame graph."""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from otel_tokens.advice.lifetimes import BlockLifetime, ConversationHistory
from otel_tokens.model import CATEGORIES, PICO, STATIC, TOOL_DEFINITIONS
from otel_tokens.report.analysis import flame
from otel_tokens.report.analysis.flame import FlameNode
from otel_tokens.report.analysis.summary import Summary, categories_of
from otel_tokens.report.render import drawing
from otel_tokens.report.render.drawing import Column, Slice
from otel_tokens.report.render.layout import Chart, Line, Section
from otel_tokens.report.wording import UNCLASSIFIED, as_html, block_name, category_name, number, percent, plural, price
from otel_tokens.telemetry.bill_lines import INPUT, BillLine, from_record, totals_from

MAX_COLUMNS, MAX_BLOCKS, MAX_CONVERSATIONS = 150, 20, 3
STACK = sorted((*CATEGORIES, UNCLASSIFIED), key=lambda name: name not in STATIC)  # What never moves is the floor.
_NARROWEST_FRAME = 0.004  # Of the whole.


def _buckets(count: int) -> list[range]:
    size = math.ceil(count / MAX_COLUMNS)
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


def context_chart(lines: Sequence[BillLine], height: int, name_of: Callable[[int], str] = lambda index: "") -> str:
    """Draw each call's input by category. Where calls share a column, it shows the largest."""
    found = []
    for bucket in _buckets(len(lines)):
        index = max(bucket, key=lambda index: lines[index].amounts[INPUT])
        parts, sent = categories_of(totals_from(lines[index].amounts)), lines[index].amounts[INPUT]
        call = f"Call {index + 1:,}{name_of(index)}"
        slices = [
            Slice(name, parts[name], f"{call}: {parts[name]:,} of {sent:,} tokens, {category_name(name)}")
            for name in STACK
            if name in parts
        ]
        found.append(Column(bucket[0], len(bucket), slices))
    ticks = drawing.numbered_ticks(len(lines))
    return drawing.columns("Input tokens of each call, by category", found, len(lines), ticks, number, height)


def category_legend(summary: Summary) -> str:
    return drawing.legend((name, category_name(name)) for name in STACK if name in summary.categories)


def context(summary: Summary) -> Section:
    def name_of(index: int) -> str:
        where, place, _ = summary.places[index]
        return f" ({where}, turn {place:,})" if place and place != index + 1 else ""

    chart, shared = (
        context_chart(list(map(from_record, summary.turns)), 240, name_of),
        len(_buckets(len(summary.turns))[0]),
    )
    remark = "input tokens" + (f"; each bar is the largest of {shared:,} calls" if shared > 1 else "")
    return Section("Context, call by call", [Chart(chart + category_legend(summary))], remark)


def lifespans(summary: Summary, most: int = MAX_CONVERSATIONS) -> list[Section]:
    histories = [history for history in summary.analysis.histories if len(history.turns) > 1 and history.lifetimes]
    largest = heapq.nlargest(most, histories, key=lambda each: sum(turn.usage.input_tokens for turn in each.turns))
    found = []
    for history in largest:
        name = history.turns[0].conversation_id or summary.conversations[history.id]
        found.append(
            _lifespans(history, "How long each block stayed" + f" in {name}" * (len(summary.conversations) > 1))
        )
    if len(histories) > len(largest):
        rest = Line(f"Not drawn: {plural(len(histories) - len(largest), 'smaller conversation')}.", "quiet")
        found[-1] = found[-1]._replace(elements=[*found[-1].elements, rest])
    return found


def _rows(history: ConversationHistory) -> list[tuple[str, BlockLifetime, int]]:
    """List each stay with its name and lifetime tokens. Tool definitions that come and go together make one row."""
    rows, definitions = [], dict[tuple[int, int], list[BlockLifetime]]()
    for lifetime in history.lifetimes:
        if lifetime.block.category == TOOL_DEFINITIONS:
            definitions.setdefault((lifetime.first, lifetime.end), []).append(lifetime)
        else:
            rows.append((block_name(lifetime.block.category, lifetime.block.tool), lifetime, lifetime.tokens))
    for lifetimes in definitions.values():
        tools = {lifetime.block.tool for lifetime in lifetimes} - {""}
        name = plural(len(tools), "tool definition") if len(tools) > 1 else block_name(TOOL_DEFINITIONS, "".join(tools))
        rows.append((name, lifetimes[0], sum(lifetime.tokens for lifetime in lifetimes)))
    return [row for row in rows if row[2] > 0]


def _lifespans(history: ConversationHistory, title: str) -> Section:
    rows, count = _rows(history), len(history.turns)
    shown = heapq.nlargest(MAX_BLOCKS, rows, key=lambda row: row[2])
    shown.sort(key=lambda row: (row[1].first, row[1].block.category not in STATIC, row[1].block.id))
    largest, cells = max((tokens / lifetime.sends for _, lifetime, tokens in shown), default=1), list[str]()
    for name, lifetime, tokens in shown:
        size = round(tokens / lifetime.sends)
        fate = "still there at the end" if lifetime.end == count else f"gone on turn {lifetime.end + 1:,}"
        tip = f"{name}: {size:,} tokens from turn {lifetime.first + 1:,}, {fate}; {tokens:,} tokens in all"
        place = f"margin-left:{lifetime.first / count:.2%};width:{lifetime.sends / count:.2%}"
        place += f";height:{max(2, 18 * size / largest):.0f}px"
        cells += (
            f'<span>{as_html(name)}</span><div title="{as_html(tip)}">',
            f'<i class="{as_html(lifetime.block.category)}" style="{place}"></i></div>',
            f"<small>{size:,} × {lifetime.sends:,}</small>",
        )
    cells.append(f"<span></span><p><small>turn 1</small><small>{count:,}</small></p>")
    some = f"; the {len(shown)} largest of {len(rows):,}" if len(rows) > len(shown) else ""
    chart = Chart(f'<div class="stays">{"".join(cells)}</div>')
    return Section(title, [chart], f"a bar's area is its tokens: size × sends{some}")


def cumulative_cost(summary: Summary) -> Section | None:
    turns = summary.turns
    if len(turns) < 2 or not summary.analysed.known_cost:
        return None
    spent = [total / PICO for total in accumulate(turn.cost.total if turn.cost else 0 for turn in turns)]
    found = [
        Column(
            each[0],
            len(each),
            [Slice("section", spent[each[-1]], f"{price(spent[each[-1]])} after call {each.stop:,}")],
        )
        for each in _buckets(len(turns))
    ]
    ticks, show = drawing.numbered_ticks(len(turns)), drawing.dollar_ticks(spent[-1])
    remark = "of the calls that have a price" if summary.totals.unpriced_calls else "after each call"
    return Section(
        "Cumulative cost", [Chart(drawing.columns("Cumulative cost", found, len(turns), ticks, show, 130))], remark
    )


def flame_graphs(summary: Summary) -> Iterator[Section]:
    if not summary.analysed.known_cost:
        return
    some = f"; the first {len(summary.turns):,} calls" if summary.is_sampled else ""
    root = flame.by_category(summary)
    yield Section("Where the dollars went", [Chart(_flame(root, True))], f"by agent, category and tool{some}")
    if summary.sections:
        yield Section(
            "The dollars of each section", [Chart(_flame(flame.by_section(summary), False))], f"by agent{some}"
        )


def _flame(root: FlameNode, has_categories: bool) -> str:
    def parts(frame: FlameNode, depth: int, colour: str, path: str) -> str:
        whole, boxes = max(frame.dollars, sum(each.dollars for each in frame.parts.values())), []
        for key, part in sorted(frame.parts.items(), key=lambda pair: -pair[1].dollars):
            if part.dollars < _NARROWEST_FRAME * root.dollars:
                break
            is_category = has_categories and depth == 1
            name = category_name(key) if is_category else key or "no agent"
            own = key if is_category else "section" if depth == 1 else colour
            tip = f"{path}{name}: {price(part.dollars)}, {percent(part.dollars / root.dollars)}"
            boxes.append(
                f'<div style="width:{part.dollars / whole:.2%}"><p class="{as_html(own)}" title="{as_html(tip)}">'
                f"{as_html(name)} <small>{price(part.dollars)}</small></p>"
                f"{parts(part, depth + 1, own, f'{path}{name} / ')}</div>"
            )
        return f'<div class="parts">{"".join(boxes)}</div>' if boxes else ""

    return f'<div class="flame">{parts(root, 0, "unclassified", "")}</div>'
