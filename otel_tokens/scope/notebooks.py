"""How a run and its report appear as the value of a notebook's cell."""

import html
from typing import Any


class ReportText(str):
    """Text that a notebook shows as it would be printed, rather than in quotes on one line."""

    __slots__ = ()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return f'<pre style="white-space:pre;overflow-x:auto">{html.escape(self)}</pre>'

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def embedded(line: str, page: str | None) -> str:
    """Return the page inside an iframe.

    The frame keeps the page's styles from the notebook's. A viewer that strips frames still shows the line.
    """
    frame = page and (
        f'<iframe sandbox title="otel-tokens report" srcdoc="{html.escape(page)}" '
        'style="width:100%;height:40rem;border:1px solid #8884;resize:vertical"></iframe>'
    )
    return f"<p>{html.escape(line)}</p>{frame or ''}"
