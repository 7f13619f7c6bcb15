"""Short accounts of a run and of a finding, for places that have no room for a report."""

from collections.abc import Sequence

from otel_tokens.advice.finding import Finding
from otel_tokens.advice.policy import BET, SURE, Policy
from otel_tokens.model import PICO, Totals

_CACHE = {
    "on": "Cache the prompt.",
    "1h": "Cache the prompt for an hour.",
    "prefix": "Cache only the text that is the same on every call.",
    "off": "Do not cache the prompt.",
}
_OLD = {
    "results": "Replace large tool results with a short note",
    "arguments": "Replace the arguments of large tool calls with a short note",
    "reasoning": "Drop reasoning",
    "messages": "Replace large user messages, but for the first, with a short note",
}


def counted(number: float, noun: str) -> str:
    return f"{round(number):,} {noun}{'s' * (round(number) != 1)}"


def span_of_time(seconds: float) -> str:
    return counted(seconds / 3600, "hour") if seconds >= 7200 else counted(seconds / 60, "minute")


def describe(policy: Policy) -> str:
    """Return a policy as instructions, a sentence for each part."""
    when = f", in one step every {policy.every} turns" if policy.every > 1 else ""
    parts = [_CACHE[policy.cache]] if policy.cache else []
    if policy.mended:
        parts.append("Put what varies between calls after what does not.")
    if policy.trim_every is not None:
        how_often = f"only every {policy.trim_every} turns" if policy.trim_every else "no more"
        parts.append(f"Edit the history {how_often}.")
    if policy.keep_results is not None:
        parts.append(
            f"Replace all but the latest {counted(policy.keep_results, 'tool result')} with a short note{when}."
        )
    if policy.clear_old:
        parts.append(f"{_OLD[policy.clear_old]} after {counted(policy.after, 'turn')}{when}.")
    if policy.truncate_results is not None:
        parts.append(f"Cut each tool result to {counted(policy.truncate_results, 'token')}.")
    if policy.compact_at:
        parts.append(f"Summarise the history when the prompt passes {policy.compact_at:,} tokens.")
    if policy.tools_on_demand:
        parts.append("Load each tool's definition when it is first needed.")
    return " ".join(parts)


def evidence(needed_later: float | None) -> str:
    return "" if needed_later is None else f"Later replies quoted {needed_later:.0%} of what this removes."


def money(amount: float) -> str:
    """Write dollars with enough digits that a small amount does not read as nothing."""
    return f"${amount:,.2f}" if amount >= 1 or not amount else f"${amount:.4f}" if amount >= 0.001 else f"${amount:.6f}"


def saving_text(tokens: int, cost: float | None) -> str:
    return ", ".join(filter(None, (money(cost) if cost else "", counted(tokens, "token") if tokens else "")))


def summary_line(totals: Totals, findings: Sequence[Finding]) -> str:
    if not totals.calls:
        return "No model calls"
    usage, about = totals.usage, "~" if totals.estimated_calls else ""
    cost = "cost unknown" if totals.unpriced_calls else about + money(totals.known_cost / PICO)
    calls = "1 call" if totals.calls == 1 else f"{totals.calls:,} calls"
    line = f"{calls}, {about}{usage.input_tokens:,} in / {about}{usage.output_tokens:,} out, {cost}"
    if totals.categories and usage.input_tokens:
        largest = max(totals.categories, key=totals.categories.__getitem__)
        line += f"; {totals.categories[largest] / usage.input_tokens:.0%} of input is {largest}"
    return f"{line}; could save {saving}" if findings and (saving := _sure_saving(findings)) else line


def _sure_saving(findings: Sequence[Finding]) -> str:
    sure = [finding for finding in findings if finding.risk == SURE]
    return saving_text(sum(each.saving_tokens for each in sure), sum(each.saving_cost or 0 for each in sure))


def finding_line(finding: Finding) -> str:
    """Write a finding for a span. Jaeger wraps in the middle of a word, so each sentence has a line."""
    saving = saving_text(finding.saving_tokens, finding.saving_cost)
    saves = f": {'a bet on' if finding.risk == BET else 'save'} {saving}" if saving else ""
    subject = "" if finding.subject == "unknown" else f" {finding.subject}"
    sentences = (f"{finding.detail}.", finding.cut.replace(". ", ".\n"), evidence(finding.needed_later))
    return "\n".join(filter(None, (f"{finding.kind}{subject}{saves}", *sentences)))
