"""The shapes of the page's charts. Widths are in percent and text is not scaled, so they read on a phone too.

They take their colours from the style sheet, and their tooltips are titles.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from otel_tokens.report.wording import as_html

_FEWEST_SLOTS = 10  # Fewer columns leave room to the right, and do not grow wider.


class Slice(NamedTuple):
    colour: str  # A class in the style sheet.
    amount: float
    tip: str


class Column(NamedTuple):
    first: int  # The first slot that it covers.
    slots: int
    slices: Sequence[Slice]  # From the bottom.


def round_step(span: float, most: int) -> float:
    """Return a round distance between ticks."""
    power = 10.0 ** math.floor(math.log10(span / most))
    return next(power * factor for factor in (1, 2, 5, 10, 20) if span / (power * factor) <= most)


def numbered_ticks(count: int) -> list[tuple[int, str]]:
    step = max(1, round(round_step(count, 10 if count < 100 else 5)))
    return [(tick - 1, f"{tick:,}") for tick in sorted({1, *range(step, count + 1, step)})]


def dollar_ticks(peak: float) -> Callable[[float], str]:
    decimals = max(0, -math.floor(math.log10(round_step(peak, 4))))
    return f"${{:,.{2 if decimals == 1 else decimals}f}}".format


def columns(
    label: str,
    found: Sequence[Column],
    slots: int,
    ticks: Iterable[tuple[int, str]],
    show: Callable[[float], str],
    height: int = 200,
) -> str:
    """Draw stacked columns. `ticks` name slots, and `show` writes an amount on the other axis."""
    peak = max(sum(each.amount for each in column.slices) for column in found) or 1
    step, width = round_step(peak, 4), 100 / max(slots, _FEWEST_SLOTS)
    lines = math.ceil(peak / step)
    scale, shapes = height / (lines * step), []
    for line in range(lines + 1):
        y = f"{height - line * step * scale:.1f}"
        shapes.append(f'<line x2="100%" y1="{y}" y2="{y}"/><text x="-8" y="{y}" class="y">{show(line * step)}</text>')
    for column in found:
        top, across = float(height), column.slots * width
        place = f'x="{column.first * width + across * 0.08:.2f}%" width="{across * 0.84:.2f}%"'
        for colour, amount, tip in column.slices:
            top -= amount * scale
            size = f'y="{top:.1f}" height="{amount * scale:.1f}"'
            shapes.append(f'<rect {place} {size} class="{as_html(colour)}"><title>{as_html(tip)}</title></rect>')
    shapes += (
        f'<text x="{(slot + 0.5) * width:.2f}%" y="{height + 18}">{as_html(text)}</text>' for slot, text in ticks
    )
    margin = 12 + 7 * len(show(lines * step))
    return (
        f'<div class="plot" style="padding-left:{margin}px">'
        f'<svg height="{height + 24}" role="img" aria-label="{as_html(label)}">{"".join(shapes)}</svg></div>'
    )


def legend(entries: Iterable[tuple[str, str]]) -> str:
    """Draw a legend, whose entries are each a colour and its meaning."""
    keys = "".join(f'<li><i class="{as_html(colour)}"></i>{as_html(name)}</li>' for colour, name in entries)
    return f'<ul class="legend">{keys}</ul>'
