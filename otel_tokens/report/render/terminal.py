"""Draws a document as text. Nothing in it is read as markup."""

import sys
from collections.abc import Iterator, Sequence
from typing import IO

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from otel_tokens.report.analysis.summary import Summary
from otel_tokens.report.recording import Recording
from otel_tokens.report.render.contents import report_document
from otel_tokens.report.render.layout import Bar, Cell, Code, Document, Gap, Item, Line, Section, Table, Trend
from otel_tokens.report.wording import printable

ROWS = 5
WIDTH = 80  # In a pipe or a file.
_WIDEST = 100
_INDENT = _GUTTER = "  "
_BAR_WIDTH, _NARROWEST = 36, 8
_TONES = {"": "", "good": "green", "bad": "red", "quiet": "dim"}
_BAR_COLOURS = {"more": "red", "fewer": "green"}
_EIGHTHS, _LEVELS = " ▏▎▍▌▋▊▉", "▁▂▃▄▅▆▇█"
_ASCII = str.maketrans("█▏▎▍▌▋▊▉▁▂▃▄▅▆▇…└×·→", "#|||||||_..--==~-x->")


def print_report(recording: Recording, file: IO[str] | None = None, plain: bool = False) -> None:
    print_document(report_document(Summary(recording), ROWS), file, plain)


def print_document(document: Document, file: IO[str] | None = None, plain: bool = False) -> None:
    """Print it. `plain` gives the same text whatever the environment says about colour and width."""
    console = Console(file=file or sys.stdout, force_jupyter=False, color_system=None if plain else "auto")
    if console.no_color:
        console = Console(file=console.file, force_jupyter=False, color_system=None)  # NO_COLOR alone keeps bold.
    console.width = min(console.width, _WIDEST) if console.file.isatty() and not plain else WIDTH
    with console.capture() as capture:
        for line in _Drawing(console).document(document):
            line.rstrip()
            console.print(line, soft_wrap=True)
    text = capture.get() if console.encoding.startswith("utf") else capture.get().translate(_ASCII)
    console.file.write(text.encode(console.encoding, "replace").decode(console.encoding))
    console.file.flush()


class _Drawing:
    def __init__(self, console: Console) -> None:
        self.console, self.width = console, console.width

    def document(self, document: Document) -> Iterator[Text]:
        if document.subject:
            yield from self._wrap(document.subject, "dim")
        yield from self._wrap(document.headline, "bold")
        for line in document.lead:
            yield from self._wrap(line.text, _TONES[line.tone])
        for section in document.sections:
            yield Text()
            yield from self._section(section)

    def _section(self, section: Section) -> Iterator[Text]:
        remark = f"  {section.remark}" if section.remark else ""
        yield from Text.assemble((section.title, "bold"), (printable(remark), "dim")).wrap(self.console, self.width)
        items = sum(isinstance(element, Item) for element in section.elements)
        place = 0
        for element in section.elements:
            if isinstance(element, Table):
                yield from self._table(element)
            elif isinstance(element, Item):
                place += 1
                yield from self._item(element, f"{_INDENT}{place:>{len(str(items))}}. ")
            elif isinstance(element, Line):
                yield from self._wrap(element.text, _TONES[element.tone], _INDENT)
            elif isinstance(element, Code):
                yield from (Text(_INDENT * 4 + printable(line), "cyan") for line in element.text.split("\n"))
            elif isinstance(element, Trend):
                yield self._trend(element)

    def _wrap(self, text: str, style: str = "", indent: str = "", first: str = "") -> Iterator[Text]:
        lines = Text(printable(text), style).wrap(self.console, max(_NARROWEST, self.width - len(indent)))
        for number, line in enumerate(lines):
            yield Text.assemble(first if first and not number else indent, line)

    def _item(self, item: Item, label: str) -> Iterator[Text]:
        indent, title = " " * len(label), printable(item.title)
        room = self.width - len(label) - len(item.figure) - len(_GUTTER)
        if cell_len(title) <= room:
            yield Text.assemble(label, (set_cell_size(title, room), "bold"), _GUTTER, (item.figure, "green"))
        else:
            yield from self._wrap(title, "bold", indent, label)
            if item.figure:
                yield Text(item.figure.rjust(self.width), "green")
        yield from self._wrap(item.detail, "dim", indent)
        yield from self._wrap(item.action, "", indent + "  ", indent + "→ ")

    def _trend(self, trend: Trend) -> Text:
        values, peak = trend.values, max(trend.values)
        ending = f"{_GUTTER}peak {peak:,}"
        columns = max(1, min(len(values), self.width - len(_INDENT + trend.label + _GUTTER + ending)))
        tops = (max(values[n * len(values) // columns : (n + 1) * len(values) // columns]) for n in range(columns))
        line = "".join(_LEVELS[top * (len(_LEVELS) - 1) // (peak or 1)] for top in tops)
        return Text.assemble(_INDENT, (trend.label, "dim"), _GUTTER, (line, "cyan"), (ending, "dim"))

    def _table(self, table: Table) -> Iterator[Text]:
        widths = self._widths(table)
        if any(table.headers):
            header = _row(table.headers, widths, table.names)
            header.stylize("dim")
            yield header
        for row in table.rows:
            yield Text(f"{_INDENT}… {row.text}", "dim") if isinstance(row, Gap) else _row(row, widths, table.names)

    def _widths(self, table: Table) -> list[int]:
        """Fit the columns to the width. Names and bars give way; a number is never shortened."""
        columns = list(zip(table.headers, *(row for row in table.rows if not isinstance(row, Gap)), strict=True))
        widths = [
            max(_BAR_WIDTH if isinstance(cell, Bar) else min(self.width, cell_len(printable(cell))) for cell in column)
            for column in columns
        ]
        elastic = [n for n, column in enumerate(columns) if n in table.names or isinstance(column[-1], Bar)]
        while elastic and sum(widths) + len(_GUTTER) * len(widths) > self.width:
            widest = max(elastic, key=widths.__getitem__)
            if widths[widest] <= table.narrowest:
                break
            widths[widest] -= 1
        return widths


def _row(cells: Sequence[Cell], widths: list[int], names: tuple[int, ...]) -> Text:
    line = Text()
    for index, (cell, width) in enumerate(zip(cells, widths, strict=True)):
        line.append(_GUTTER)
        if isinstance(cell, Bar):
            whole, part = divmod(max(cell.share > 0, round(cell.share * width * 8)), 8)
            line.append(("█" * whole + _EIGHTHS[part].strip()).ljust(width), _BAR_COLOURS.get(cell.category, "cyan"))
        else:
            text = _shorten(printable(cell), width)
            padding = " " * (width - cell_len(text))
            line.append(text + padding if index in names else padding + text)
    return line


def _shorten(text: str, width: int) -> str:
    """Shorten text in the middle, since names of tools and models often differ only at the end."""
    if cell_len(text) <= width:
        return text
    tail = text[-width:]
    while cell_len(tail) > width // 2:
        tail = tail[1:]
    return f"{set_cell_size(text, width - 1 - cell_len(tail))}…{tail}"
