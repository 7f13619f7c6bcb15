"""Groups findings that one change would fix, so that a hundred unused tools read as one thing to do."""

import re
from collections.abc import Sequence

from otel_tokens.advice.findings import Finding
from otel_tokens.advice.wording import LOSS, saving_text
from otel_tokens.formats.mcp_names import server_of
from otel_tokens.report.analysis.summary import Summary, saved_dollars
from otel_tokens.report.render.layout import Item
from otel_tokens.report.wording import category_name, listing

_TITLES = {
    "long_lived": "{} output stays in the context",
    "duplicate": "Duplicate content from {}",
    "stale": "Outdated {} results are still sent",
    "refetch": "{} result dropped, then fetched again",
    "unused_tool": "{} is never called",
    "cache_break": "The prompt cache breaks at {}",
}


def groups_of(findings: Sequence[Finding]) -> list[list[Finding]]:
    """Largest saving first."""
    groups: dict[tuple[str, ...], list[Finding]] = {}
    for finding in findings:
        subject = server_of(finding.subject) if finding.kind == "unused_tool" else finding.subject
        groups.setdefault((finding.kind, finding.agent, subject, finding.cause), []).append(finding)
    priced = saved_dollars(findings) is not None
    return sorted(
        groups.values(),
        key=lambda group: (
            -sum(each.saving_cost or 0 for each in group) if priced else 0,
            -sum(each.saving_tokens for each in group),
        ),
    )


def saving_of(findings: Sequence[Finding]) -> str:
    return saving_text(sum(each.saving_tokens for each in findings), saved_dollars(findings))


def item_of(group: Sequence[Finding], summary: Summary) -> Item:
    first = group[0]
    title = _TITLES.get(first.kind, "{}").format(category_name(first.subject))
    detail, cut = first.detail, first.cut
    several_conversations = len(summary.conversations) > 1
    where = summary.conversations.get(first.conversation, first.agent) if several_conversations else ""
    if first.kind == "unused_tool":
        if len(group) > 1:
            server = server_of(first.subject)
            title = f"{len(group):,} tools{f' of {server}' if server else ''} are never called"
            detail = listing([each.subject for each in group])
            cut = "Leave them out of this agent's tools, or load them on demand."
    elif first.kind == "cache_break":
        title = "The prompt cache is missed" if first.cause == "unknown" else title
        where = first.agent if several_conversations else ""
        detail += f", on turn{'s' * (len(first.turns) > 1)} {listing([str(turn) for turn in first.turns])}"
    else:
        if first.kind != "refetch":
            detail += f" ({_turns(first.turns)})"
        if len(group) > 1:
            detail += f", and {len(group) - 1:,} more like it"
            cut = re.sub(r"^Replace it (.*) after turn \d+, which", r"Replace each \1 after the last turn that", cut)
    if (saved_dollars(group) or 0) < 0:
        cut += f" {LOSS}"
    detail = f"In {where}: {detail}." if where else f"{detail}."
    return Item(title, saving_of(group), detail, cut)


def _turns(turns: tuple[int, ...]) -> str:
    return f"turn {turns[0]}" if turns[0] == turns[-1] else f"turns {turns[0]}-{turns[-1]}"
