"""The page's charts, as SVG. They take their colours from the style sheet, and their tooltips are <title>s."""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from otel_tokens.advice.lifetimes import BlockLifetime, ConversationHistory
from otel_tokens.model import CATEGORIES, PICO, STATIC, TOOL_DEFINITIONS
from otel_tokens.report.analysis.summary import Summary, categories_of, totals_of
from otel_tokens.report.render.layout import Chart, Line, Section
from otel_tokens.report.wording import UNCLASSIFIED, as_html, block_name, category_name, number, plural, price

MAX_COLUMNS, MAX_BLOCKS, MAX_CONVERSATIONS = 150, 20, 3
_WIDTH, _LEFT, _RIGHT, _TOP, _AXIS = 900, 64, 12, 10, 26
_ROW, _LABELS, _FIGURES, _LONGEST_LABEL = 22, 220, 110, 30
_STACK = sorted((*CATEGORIES, UNCLASSIFIED), key=lambda name: name not in STATIC)  # What never moves is the floor.


def sections(summary: Summary) -> list[Section]:
    if not summary.turns:
        return []
    found = [_context(summary)]
    histories = [history for history in summary.analysis.histories if len(history.turns) > 1 and history.lifetimes]
    largest = heapq.nlargest(MAX_CONVERSATIONS, histories, key=lambda t: sum(u.usage.input_tokens for u in t.turns))
    for history in largest:
        name = f" in {summary.conversations[history.id]}" if len(summary.conversations) > 1 else ""
        found.append(_lifespans(history, f"How long each block stayed{name}"))
    if len(histories) > len(largest):
        rest = Line(f"Not drawn: {plural(len(histories) - len(largest), 'smaller conversation')}.", "quiet")
        found[-1] = found[-1]._replace(elements=[*found[-1].elements, rest])
    if len(summary.turns) > 1 and summary.totals.known_cost:
        found.append(_cost(summary))
    return found


def _step(span: float, most: int) -> float:
    """A round distance between ticks."""
    power = 10.0 ** math.floor(math.log10(span / most))
    return next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= most)


def _svg(height: float, label: str, shapes: Sequence[str]) -> str:
    return f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{as_html(label)}">{"".join(shapes)}</svg>'


def _text(x: float, y: float, text: str, anchor: str, kind: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" class="{kind}">{as_html(text)}</text>'


def _rect(x: float, y: float, width: float, height: float, category: str, tip: str) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect {place} class="{as_html(category)}"><title>{as_html(tip)}</title></rect>'


def _y_axis(peak: float, height: int, show: Callable[[float], str]) -> tuple[float, list[str]]:
    """The height of one unit, and the grid."""
    step = _step(peak, 5)
    ticks = math.ceil(peak / step)
    scale, shapes = height / (ticks * step), []
    for tick in range(ticks + 1):
        y = _TOP + height - tick * step * scale
        shapes.append(f'<path d="M{_LEFT} {y:.1f}H{_WIDTH - _RIGHT}" class="grid"/>')
        shapes.append(_text(_LEFT - 8, y + 4, show(tick * step), "end"))
    return scale, shapes


def _x_axis(count: int, left: float, width: float, y: float, noun: str) -> Iterator[str]:
    step = max(1, round(_step(count, 14)))
    yield _text(left - 20, y, noun, "end")
    for tick in sorted({1, *range(step, count + 1, step)}):
        yield _text(left + (tick - 0.5) * width / count, y, f"{tick:,}", "middle")


def _buckets(count: int) -> list[range]:
    size = math.ceil(count / MAX_COLUMNS)
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


def _context(summary: Summary) -> Section:
    turns, height = summary.turns, 240
    buckets, slot = _buckets(len(turns)), min(90, (_WIDTH - _LEFT - _RIGHT) / len(turns))
    scale, shapes = _y_axis(max(5, *(turn.usage.input_tokens for turn in turns)), height, number)
    for bucket in buckets:
        index = max(bucket, key=lambda index: turns[index].usage.input_tokens)
        parts, width, y = categories_of(totals_of([turns[index]])), slot * len(bucket), float(_TOP + height)
        where, place, _ = summary.places[index]
        call = f"Call {index + 1:,}" + (f" ({where}, turn {place:,})" if place and place != index + 1 else "")
        for name in filter(parts.__contains__, _STACK):
            y -= parts[name] * scale
            tip = f"{call}: {parts[name]:,} of {turns[index].usage.input_tokens:,} tokens, {category_name(name)}"
            shapes.append(
                _rect(_LEFT + bucket[0] * slot + width * 0.08, y, width * 0.84, parts[name] * scale, name, tip)
            )
    shapes += _x_axis(len(turns), _LEFT, slot * len(turns), _TOP + height + 20, "call")
    keys = "".join(
        f'<li><i class="{name}"></i>{category_name(name)}</li>' for name in _STACK if name in summary.categories
    )
    chart = _svg(_TOP + height + _AXIS, "Input tokens of each call, by category", shapes)
    remark = "input tokens" + (f"; each bar is the largest of {len(buckets[0]):,} calls" if len(buckets[0]) > 1 else "")
    return Section("Context, call by call", [Chart(f'{chart}<ul class="legend">{keys}</ul>')], remark)


def _rows(history: ConversationHistory) -> list[tuple[str, BlockLifetime, int]]:
    """A name, a stay and its lifetime tokens. Tool definitions that come and go together make one row."""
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
    return [row for row in rows if row[2]]


def _lifespans(history: ConversationHistory, title: str) -> Section:
    rows, count = _rows(history), len(history.turns)
    shown = heapq.nlargest(MAX_BLOCKS, rows, key=lambda row: row[2])
    shown.sort(key=lambda row: (row[1].first, row[1].block.category not in STATIC, row[1].block.id))
    width, shapes = _WIDTH - _LABELS - _FIGURES, list[str]()
    largest = max((tokens / lifetime.sends for _, lifetime, tokens in shown), default=1)
    for place, (name, lifetime, tokens) in enumerate(shown):
        y, size = _TOP + (place + 0.5) * _ROW, round(tokens / lifetime.sends)
        thickness = max(2, (_ROW - 4) * size / largest)
        fate = "still there at the end" if lifetime.end == count else f"gone on turn {lifetime.end + 1:,}"
        tip = f"{name}: {size:,} tokens from turn {lifetime.first + 1:,}, {fate}; {tokens:,} tokens in all"
        label = name if len(name) <= _LONGEST_LABEL else "…" + name[1 - _LONGEST_LABEL :]
        x, length = _LABELS + lifetime.first * width / count, max(2, lifetime.sends * width / count)
        shapes += (
            f'<path d="M{_LABELS} {y}h{width}" class="grid"/>',
            _text(_LABELS - 8, y + 4, label, "end", "name"),
            _rect(x, y - thickness / 2, length, thickness, lifetime.block.category, tip),
            _text(_WIDTH - _RIGHT, y + 4, f"{size:,} × {lifetime.sends:,}", "end"),
        )
    bottom = _TOP + len(shown) * _ROW
    shapes += _x_axis(count, _LABELS, width, bottom + 18, "turn")
    some = f"; the {len(shown)} largest of {len(rows):,}" if len(rows) > len(shown) else ""
    return Section(
        title, [Chart(_svg(bottom + _AXIS, title, shapes))], f"a bar's area is its tokens: size × sends{some}"
    )


def _cost(summary: Summary) -> Section:
    turns, height, width = summary.turns, 150, _WIDTH - _LEFT - _RIGHT
    spent = [total / PICO for total in accumulate(turn.cost.total if turn.cost else 0 for turn in turns)]
    decimals = max(0, -math.floor(math.log10(_step(spent[-1], 5))))
    scale, shapes = _y_axis(spent[-1], height, f"${{:,.{2 if decimals == 1 else decimals}f}}".format)
    ends = sorted({0, *(bucket[-1] for bucket in _buckets(len(turns)))})
    points = [(_LEFT + (index + 0.5) * width / len(turns), _TOP + height - spent[index] * scale) for index in ends]
    line = "L".join(f"{x:.1f} {y:.1f}" for x, y in points)
    shapes.append(
        f'<path d="M{line}V{_TOP + height}H{points[0][0]:.1f}Z" class="area"/><path d="M{line}" class="line"/>'
    )
    for index, (x, y) in zip(ends, points, strict=True):
        tip = f"<title>{price(spent[index])} after call {index + 1:,}</title>"
        shapes.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" class="{"dot" * (len(ends) <= 40)}">{tip}</circle>')
    shapes += _x_axis(len(turns), _LEFT, width, _TOP + height + 20, "call")
    remark = "of the calls that have a price" if summary.totals.unpriced_calls else ""
    return Section("Cumulative cost", [Chart(_svg(_TOP + height + _AXIS, "Cumulative cost", shapes))], remark)
