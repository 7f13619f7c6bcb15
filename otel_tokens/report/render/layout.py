"""What a report says, apart from how it looks. The terminal and the page both draw these. All text is plain."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

_Row = TypeVar("_Row")


class Bar(NamedTuple):
    share: float  # Of the longest bar.
    category: str  # Or "more" or "fewer", in a comparison.


class Gap(NamedTuple):
    """Stands for the rows that are left out."""

    text: str


Cell = str | Bar


class Table(NamedTuple):
    headers: Sequence[str]  # All empty for a table that needs none.
    rows: Sequence[Sequence[Cell] | Gap]
    names: tuple[int, ...] = (0,)  # The columns of text, which may be shortened. The others hold numbers.
    narrowest: int = 8  # No name is shortened to fewer characters.


class Item(NamedTuple):
    """One entry in a numbered list."""

    title: str
    figure: str
    detail: str
    action: str


class Line(NamedTuple):
    text: str
    tone: str = ""  # good, bad or quiet


class Code(NamedTuple):
    """Lines to copy, which are never wrapped."""

    text: str


class Trend(NamedTuple):
    """A small chart of one number over the calls."""

    label: str
    values: Sequence[int]


class Chart(NamedTuple):
    """For the page alone. Whoever draws it has escaped its text."""

    markup: str


Element = Table | Item | Line | Code | Trend | Chart


class Section(NamedTuple):
    title: str
    elements: Sequence[Element]
    remark: str = ""


@dataclass
class Document:
    subject: str
    headline: str
    lead: list[Line] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)


def first_rows(rows: Sequence[_Row], most: int | None) -> list[_Row | Gap]:
    return list(rows) if most is None or len(rows) <= most + 1 else [*rows[:most], Gap(f"{len(rows) - most:,} more")]


def without_empty_columns(table: Table) -> Table:
    rows = [row for row in table.rows if not isinstance(row, Gap)]
    used = [index for index in range(len(table.headers)) if any(row[index] for row in rows)]
    return Table(
        [table.headers[index] for index in used],
        [row if isinstance(row, Gap) else [row[index] for index in used] for row in table.rows],
        tuple(place for place, index in enumerate(used) if index in table.names),
    )
