"""What a report says about savings. Sure ones lead it; bets are listed apart, with the evidence against them."""

from collections.abc import Sequence

from otel_tokens.advice.finding_builder import WORTH_A_CHANGE
from otel_tokens.advice.findings import HANDFUL, Finding
from otel_tokens.advice.policy import SURE
from otel_tokens.advice.wording import evidence, saving_text
from otel_tokens.advice.workload import MAX_CALLS, has_silent_cache
from otel_tokens.model import PICO
from otel_tokens.report.analysis.summary import Summary
from otel_tokens.report.render.layout import Element, Item, Line, Section, Table, first_rows
from otel_tokens.report.wording import category_name, listing, percent, plural, price

_TITLES = {
    "uncached": "The prompt is not cached",
    "prefix_order": "What varies comes before what does not",
    "cache_break": "The prompt cache breaks at {}",
    "cache_overhead": "The cache setting costs more than it saves",
    "duplicate": "Duplicate content from {}",
    "loop": "{} is called in a loop",
    "long_lived": "Old content from {} stays in the context",
    "long_context": "The history grows very long",
    "large_arguments": "Old arguments of {} stay in the context",
    "carried_reasoning": "Old reasoning stays in the context",
    "stale": "Outdated {} results are still sent",
    "overlap": "Content from {} overlaps with the context",
    "rewritten": "The model repeats itself in {}",
    "refetch": "{} results are dropped, then fetched again",
    "unused_tool": "Some tools are never called",
}
_CAUSE_TITLES = {
    "expired": "The prompt cache expires in pauses",
    "unknown": "The prompt cache is missed",
    "history_edited": "Trimming the history breaks the prompt cache",
}


def lead(summary: Summary) -> list[Line]:
    """Return the verdict, which counts only what is sure."""
    analysis = summary.analysis
    if not analysis.histories:
        return []
    lines, cost, tokens = [], analysis.waste_cost, analysis.waste_tokens
    if cost or tokens:
        whole = summary.analysed.known_cost / PICO
        saving = f"{price(cost)} ({percent(cost / whole)})" if cost and whole else plural(tokens, "token")
        lines.append(Line(f"You could save {saving} with no change to what the model is told.", "good"))
    elif cost is None:
        lines.append(Line("The prompt cache could serve more; without a price, we cannot say what that saves."))
    else:
        seen = sum(len(history.turns) for history in analysis.histories)
        where = "" if seen == len(summary.turns) else f" of the {plural(seen, 'call')} whose context is known"
        text = f"No sure saving of {percent(WORTH_A_CHANGE)} or more was found in the caching or the repeats{where}."
        lines.append(Line(text))
    bets = [finding for finding in analysis.findings if finding.risk != SURE]
    if best := max((finding.saving_cost or 0 for finding in bets), default=0):
        lines.append(Line(f"Showing it less could save {price(best)}, at a risk to its work."))
    if has_silent_cache(analysis.histories, analysis.prices):
        lines.append(Line("A host reported no cache reads, so we cannot judge its caching.", "quiet"))
    return lines


def sections(summary: Summary, rows: int | None) -> list[Section]:
    findings = summary.analysis.findings
    sure = _items([finding for finding in findings if finding.risk == SURE], summary, rows)
    bets = _items([finding for finding in findings if finding.risk != SURE], summary, rows)
    if bets:
        bets.append(Line("Savings here overlap, so do not add them. `otel-tokens whatif` compares them.", "quiet"))
    if findings and summary.analysis.is_sampled:
        (sure or bets).append(Line(f"The figures come from a sample of about {MAX_CALLS:,} calls.", "quiet"))
    return [
        Section("What to change", sure, "the model gets the same information"),
        Section("Worth a test", bets, "the model would see less"),
        _openings(summary, rows),
    ]


def _items(findings: Sequence[Finding], summary: Summary, rows: int | None) -> list[Element]:
    shown = findings if rows is None else findings[:HANDFUL]
    elements: list[Element] = [_item(finding, summary) for finding in shown]
    if rest := findings[len(shown) :]:
        saving = saving_text(sum(each.saving_tokens for each in rest), sum(each.saving_cost or 0 for each in rest))
        elements.append(Line(f"{plural(len(rest), 'smaller finding')}{saving and f' would save {saving}'}.", "quiet"))
    return elements


def _item(finding: Finding, summary: Summary) -> Item:
    title = _CAUSE_TITLES.get(finding.cause) or _TITLES[finding.kind].format(category_name(finding.subject))
    detail = finding.detail
    if finding.conversations > 1:
        detail += f", in {finding.conversations:,} conversations"
    elif finding.kind == "cache_break":
        detail += f", on turn{'s' * (len(finding.turns) > 1)} {listing([str(turn) for turn in finding.turns])}"
    if finding.agent and any(history.agent != finding.agent for history in summary.analysis.histories):
        title = f"{finding.agent}: {title}"
    figure = saving_text(finding.saving_tokens, finding.saving_cost)
    if not figure and finding.cost:
        detail += f"; they cost {price(finding.cost)}"
    flags = f" (whatif {finding.policy})" if finding.policy else ""
    return Item(title, figure, f"{detail}. {evidence(finding.needed_later)}".rstrip(), finding.cut + flags)


def _openings(summary: Summary, rows: int | None) -> Section:
    lines = [[each.agent or "-", *(f"{number:,}" for number in each[1:])] for each in summary.analysis.openings]
    table = Table(["Agent", "Conversations", "Fixed", "Varying", "Fixed, and first"], first_rows(lines, rows))
    return Section("How conversations open", [table] if lines else [], "tokens of a typical first prompt")
