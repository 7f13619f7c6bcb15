"""Short accounts of a run and of a finding, for places that have no room for a report."""

from collections.abc import Sequence

from otel_tokens.advice.findings import Finding
from otel_tokens.model import PICO, Totals

LOSS = "Under the prompt cache this costs more than it saves."


def money(amount: float) -> str:
    """Enough digits that a small amount does not read as nothing."""
    return f"${amount:,.2f}" if amount >= 1 or not amount else f"${amount:.4f}" if amount >= 0.001 else f"${amount:.6f}"


def saving_text(tokens: int, cost: float | None) -> str:
    parts = [f"{tokens:,} token{'s' * (tokens != 1)}"] if tokens else []
    if cost:
        parts.append(money(cost) if cost > 0 else f"costing {money(-cost)} more")
    return ", ".join(parts)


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
    if findings and (saving := sum(finding.saving_tokens for finding in findings)):
        line += f"; {saving:,} tokens could be cut"
    return line


def finding_line(finding: Finding) -> str:
    """What it is and what the cut saves; the evidence; the cut. Jaeger wraps mid-word, so each sentence has a line."""
    saving = saving_text(finding.saving_tokens, finding.saving_cost)
    saves = f": save {saving}" if saving else ""
    subject = "" if finding.subject == "unknown" else f" {finding.subject}"
    cut = f"{finding.cut} {LOSS}" if (finding.saving_cost or 0) < 0 else finding.cut
    return f"{finding.kind}{subject}{saves}\n{finding.detail}.\n" + cut.replace(". ", ".\n")
