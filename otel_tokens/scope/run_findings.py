"""What the analysis of a run's calls adds to its span."""

from otel_tokens.advice.analysis import Analysis, growth
from otel_tokens.advice.wording import finding_line, summary_line
from otel_tokens.model import Totals
from otel_tokens.telemetry import agents
from otel_tokens.telemetry.spans import Attributes

# A run with more of either takes over a millisecond to analyse.
QUICK_CALLS, QUICK_BLOCKS = 25, 400


def is_partial(analysis: Analysis, totals: Totals) -> bool:
    return len(analysis.turns) < totals.calls or any(turn.delta and turn.delta.partial for turn in analysis.turns)


def analysis_attributes(run_id: str, analysis: Analysis, totals: Totals) -> Attributes:
    findings = analysis.findings
    attributes = agents.run_summary(summary_line(totals, findings))
    if grown := growth([turn for turn in analysis.turns if turn.run_id == run_id] or analysis.turns):
        agents.add_growth(
            attributes,
            grown.input_growth,
            grown.output_ratio,
            grown.peak_context,
            grown.peak_utilization,
            grown.turns_left,
        )
    agents.add_findings(
        attributes,
        [finding_line(finding) for finding in findings[: agents.TOP_FINDINGS]],
        len(findings),
        analysis.waste_tokens if findings else 0,
        analysis.waste_cost if findings and not totals.unpriced_calls else None,
        is_partial(analysis, totals),
    )
    return attributes
