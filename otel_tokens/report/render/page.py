"""Draws a document as one HTML page that has no script and loads nothing."""

from importlib.resources import files

from otel_tokens.report.analysis.summary import Summary
from otel_tokens.report.recording import Recording
from otel_tokens.report.render import page_contents
from otel_tokens.report.render.contents import report_document
from otel_tokens.report.render.layout import Bar, Cell, Chart, Code, Document, Element, Gap, Item, Line, Section, Table
from otel_tokens.report.wording import as_html
from otel_tokens.runtime.version import __version__

ROWS = 12


def report_page(recording: Recording) -> str:
    """Return the page that `otel-tokens report --html` writes for a recording."""
    summary = Summary(recording)
    return page_of(report_document(summary, ROWS, extras=page_contents.extras(summary, ROWS)))


def page_of(document: Document) -> str:
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{as_html(document.subject or document.headline)} · otel-tokens</title>
<style>
{style}</style>
</head>
<body>
<header>
<p class="quiet">{as_html(document.subject)}</p>
<h1>{as_html(document.headline)}</h1>
{"".join(map(_element, document.lead))}
</header>
<main>
{"".join(map(_section, document.sections))}</main>
<footer class="quiet">otel-tokens {__version__}</footer>
</body>
</html>
"""


def _section(section: Section) -> str:
    heading = f"<h2>{as_html(section.title)} <small>{as_html(section.remark)}</small></h2>"
    return f"<section>{heading}\n{''.join(map(_element, section.elements))}</section>\n"


def _element(element: Element) -> str:
    if isinstance(element, Line):
        return f'<p class="{element.tone}">{as_html(element.text)}</p>\n'
    if isinstance(element, Item):
        title, figure, detail, action = map(as_html, element)
        return (
            f'<article><h3>{title}</h3><b class="good">{figure}</b>'
            f'<p class="quiet">{detail}</p><p class="action">{action}</p></article>\n'
        )
    if isinstance(element, Code):
        return '<pre class="wide">' + "\n".join(map(as_html, element.text.split("\n"))) + "</pre>\n"
    if isinstance(element, Table):
        return f'<div class="wide"><table>{_rows(element)}</table></div>\n'
    return f"{element.markup}\n" if isinstance(element, Chart) else ""  # Charts outdo a trend.


def _rows(table: Table) -> str:
    lines = []
    if any(table.headers):
        lines.append("".join(_cell("th", text, index in table.names) for index, text in enumerate(table.headers)))
    for row in table.rows:
        if isinstance(row, Gap):
            lines.append(f'<td colspan="{len(table.headers)}" class="name quiet">… {as_html(row.text)}</td>')
        else:
            lines.append("".join(_cell("td", cell, index in table.names) for index, cell in enumerate(row)))
    return "".join(f"<tr>{line}</tr>\n" for line in lines)


def _cell(tag: str, cell: Cell, is_name: bool) -> str:
    if isinstance(cell, Bar):
        bar = f'<i class="{as_html(cell.category)}" style="width:{cell.share:.1%}"></i>' if cell.share else ""
        return f'<td class="bar">{bar}</td>'
    return f'<{tag} class="name">{as_html(cell)}</{tag}>' if is_name else f"<{tag}>{as_html(cell)}</{tag}>"
