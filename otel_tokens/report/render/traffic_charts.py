"""The charts of many runs: cost over time, and the dearest conversations."""

import math
import time
from collections import Counter, defaultdict
from operator import add

from otel_tokens.model import PICO
from otel_tokens.report.analysis.bill import Bill, Spender
from otel_tokens.report.analysis.groups import weight_of
from otel_tokens.report.analysis.keys import key_column
from otel_tokens.report.analysis.summary import Summary
from otel_tokens.report.render import charts, drawing
from otel_tokens.report.render.drawing import Column, Slice
from otel_tokens.report.render.layout import Chart, Section
from otel_tokens.report.render.spending import NONE, labels_text
from otel_tokens.report.selection import clock_time
from otel_tokens.report.wording import as_html, cost_mark, number, plural, price
from otel_tokens.telemetry.bill_lines import COST, INPUT, OUTPUT, from_record

MAX_PERIODS, MAX_SERIES, MAX_SPENDERS = 100, 7, 6
_SECOND, _MINUTE, _HOUR, _DAY = 1000, 60_000, 3_600_000, 86_400_000  # In milliseconds, as are all periods here.
_PERIODS = {
    20: "20 ms",
    100: "100 ms",
    _SECOND: "a second",
    10 * _SECOND: "10 seconds",
    _MINUTE: "a minute",
    5 * _MINUTE: "5 minutes",
    15 * _MINUTE: "15 minutes",
    _HOUR: "an hour",
    3 * _HOUR: "3 hours",
    6 * _HOUR: "6 hours",
    _DAY: "a day",
}
_TICK_STEPS = [
    *(count * unit for unit in (_SECOND, _MINUTE) for count in (1, 2, 5, 15, 30)),
    *(count * _HOUR for count in (1, 3, 6, 12)),
    *(count * _DAY for count in (1, 2, 7, 14, 28)),
]
_MOST_TICKS = 5


def over_time(bill: Bill, key: str) -> Section | None:
    """Draw the cost of each period, stacked by one key. Without prices it draws tokens."""
    if not bill.sums.first < bill.sums.last:
        return None
    first, last = bill.sums.first * _SECOND, bill.sums.last * _SECOND
    longer = math.ceil((last - first) / MAX_PERIODS / _DAY) * _DAY
    period = next((each for each in _PERIODS if (last - first) / each <= MAX_PERIODS), longer)
    origin, priced = int(first // period), bool(bill.totals.known_cost)
    spent: defaultdict[str, Counter[int]] = defaultdict(Counter)
    for lines, positions in bill.batches():
        amounts = lines.amounts[COST] if priced else map(add, lines.amounts[INPUT], lines.amounts[OUTPUT])
        for name, start, amount in zip(key_column(key, lines, positions), lines.start, amounts, strict=True):
            if start:
                spent[name or NONE][int(start * _SECOND // period) - origin] += amount
    ranked = sorted(spent, key=lambda name: -spent[name].total())
    series = [(f"series{place}", name, spent[name]) for place, name in enumerate(ranked[:MAX_SERIES])]
    if rest := ranked[MAX_SERIES:]:
        others = Counter[int]()
        for name in rest:
            others.update(spent[name])
        series.append(("unclassified", plural(len(rest), "other"), others))
    slots, unit, show = int(last // period) - origin + 1, PICO if priced else 1, price if priced else number
    found = []
    for slot in range(slots):
        when = clock_time((origin + slot) * period / _SECOND)
        slices = [
            Slice(colour, amounts[slot] / unit, f"{when}, {name}: {show(amounts[slot] / unit)}")
            for colour, name, amounts in series
            if amounts[slot]
        ]
        found.append(Column(slot, 1, slices))
    peak = max(sum(each.amount for each in column.slices) for column in found) or 1
    title = "Cost over time" if priced else "Tokens over time"
    chart = drawing.columns(
        title, found, slots, _ticks(origin, slots, period), drawing.dollar_ticks(peak) if priced else number
    )
    legend = drawing.legend((colour, name) for colour, name, _ in series)
    length = _PERIODS.get(period) or f"{period // _DAY:,} days"
    return Section(
        title, [Chart(chart + legend)], f"by {key}, from {clock_time(first / _SECOND)} UTC; a bar is {length}"
    )


def _ticks(origin: int, slots: int, period: int) -> list[tuple[int, str]]:
    fitting = (step for step in _TICK_STEPS if step % period == 0 and max(slots, 10) * period / step <= _MOST_TICKS)
    step = next(fitting, period * math.ceil(slots / _MOST_TICKS))
    within_a_day = "%H:%M" if step >= _MINUTE else "%H:%M:%S"
    ticks = []
    for slot in [slot for slot in range(slots) if (origin + slot) * period % step == 0] or [0]:
        moment = (origin + slot) * period
        pattern = "%Y-%m" if step > 56 * _DAY else within_a_day if moment % _DAY else "%d %b"
        ticks.append((slot, time.strftime(pattern, time.gmtime(moment // _SECOND))))
    return ticks


def dearest(summary: Summary, rows: int | None) -> Section | None:
    """Draw the app's own conversations, or else its runs, or else the conversations that their prompts show."""
    runs, conversations = summary.bill.dearest(rows)
    noun, spenders = ("conversations", conversations) if conversations else ("runs", runs)
    if len(spenders) < 2:
        noun, spenders = "conversations", _followed(summary)
    cards = []
    for each in spenders[:MAX_SPENDERS]:
        totals = each.totals
        cost = f"{cost_mark(totals)}{price(totals.known_cost / PICO)}" if totals.known_cost else ""
        facts = filter(None, (plural(totals.calls, "call"), each.agent, labels_text(each)))
        trace = f"<br>trace <code>{as_html(each.trace_id)}</code>" if each.trace_id else ""
        cards.append(
            f"<figure><h3><span>{as_html(each.id)}</span> <b>{as_html(cost)}</b></h3>"
            f'<p class="quiet">{as_html(" · ".join(facts))}{trace}</p>{charts.context_chart(each.lines, 90)}</figure>'
        )
    chart = Chart(f'<div class="cards">{"".join(cards)}</div>{charts.category_legend(summary)}')
    return Section(f"Inside the dearest {noun}", [chart], "input tokens of each call") if cards else None


def _followed(summary: Summary) -> list[Spender]:
    found = [
        Spender(summary.conversations[history.id], "", {}, list(map(from_record, history.turns)))
        for history in summary.analysis.histories
    ]
    return sorted(found, key=lambda each: -sum(weight_of(line.amounts) for line in each.lines))
