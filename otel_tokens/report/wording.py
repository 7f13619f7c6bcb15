"""How numbers, categories and users' own names are written, in the terminal and on the page."""

import html
from collections.abc import Sequence

from otel_tokens import model
from otel_tokens.advice.wording import money
from otel_tokens.model import Totals

UNKNOWN = "?"
OUTPUT, UNCLASSIFIED = "output", "unclassified"
CATEGORY_NAMES = {
    model.SYSTEM: "system prompt",
    model.TOOL_DEFINITIONS: "tool definitions",
    model.OUTPUT_SCHEMA: "output schema",
    model.USER: "user messages",
    model.ASSISTANT: "earlier replies",
    model.REASONING: "earlier reasoning",
    model.TOOL_CALLS: "tool calls",
    model.TOOL_RESULTS: "tool results",
    model.FILE_READS: "file reads",
    model.COMMAND_OUTPUT: "command output",
    model.MEDIA: "media",
    model.SERVER: "held by the server",
    model.OVERHEAD: "message framing",
    UNCLASSIFIED: "not broken down",
    OUTPUT: "output",
}
_BLOCK_NAMES = {
    model.USER: "user message",
    model.ASSISTANT: "reply",
    model.REASONING: "reasoning",
    model.TOOL_DEFINITIONS: "definition",
    model.TOOL_CALLS: "call",
    **dict.fromkeys(model.RESULTS, "result"),
}
_JOINERS = "\u200c\u200d"  # Unprintable, yet part of ordinary Persian, Indic scripts and emoji.


def printable(text: str) -> str:
    """Spell out control characters, escape sequences and direction overrides, so that none is obeyed."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char in _JOINERS else ascii(char)[1:-1] for char in text)


def as_html(text: str) -> str:
    return html.escape(printable(text))


def plural(count: float, noun: str) -> str:
    return f"{number(count)} {noun}{'' if count == 1 else 's'}"


def number(count: float) -> str:
    """Write a count. A median or a mean can fall between two small ones."""
    return f"{count:,.0f}" if count == int(count) or abs(count) >= 100 else f"{count:.1f}"


def percent(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    return "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:,.0%}"


def price(amount: float | None) -> str:
    return UNKNOWN if amount is None else money(amount)


def seconds(duration: float) -> str:
    if duration < 120:
        return f"{duration * 1000:.0f} ms" if duration < 1 else f"{duration:.1f} s"
    return f"{duration / 60:.1f} min" if duration < 7200 else f"{duration / 3600:,.1f} h"


def about(totals: Totals) -> str:
    return "~" if totals.estimated_calls else ""


def cost_mark(totals: Totals) -> str:
    """Return the mark before a cost. Where a call or a part of one has no price, what the rest costs is a floor."""
    return ">" if totals.unpriced_calls or totals.partial_calls else about(totals)


def category_name(category: str) -> str:
    return CATEGORY_NAMES.get(category, category)


def block_name(category: str, tool: str) -> str:
    kind = _BLOCK_NAMES.get(category) or category_name(category)
    return f"{tool} {kind}" if tool else {"result": "tool result", "definition": "tool preamble"}.get(kind, kind)


def listing(names: Sequence[str], most: int = 3) -> str:
    shown = [*names[:most], f"{len(names) - most:,} more"] if len(names) > most + 1 else list(names)
    return f"{', '.join(shown[:-1])} and {shown[-1]}" if len(shown) > 1 else "".join(shown)
