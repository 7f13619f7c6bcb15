"""The attributes of agent, workflow, tool and retrieval spans."""

from collections.abc import Mapping, Sequence
from operator import itemgetter

from otel_tokens.model import PICO, Totals
from otel_tokens.telemetry import names
from otel_tokens.telemetry.spans import Attributes

TOP_FINDINGS = 5
# All that `run_summary`, `add_growth` and `add_findings` may write.
ANALYSIS_KEYS = frozenset(
    names.RUN + key
    for key in (
        *"summary input_growth output_ratio peak_context peak_utilization turns_left".split(),
        *"findings waste_tokens waste_usd partial".split(),
        *(f"finding.{place}" for place in range(1, TOP_FINDINGS + 1)),
    )
)
_TOP_CATEGORIES = 4
_tokens_in = itemgetter(1)
_RUN_CATEGORY = {category: f"{names.RUN}tokens.{category}" for category in names.CATEGORY}


def run_opening(
    name: str, workflow: bool, run_id: str, parent_id: str, conversation_id: str, labels: Mapping[str, str]
) -> tuple[str, Attributes]:
    operation = "invoke_workflow" if workflow else "invoke_agent"
    attributes: Attributes = {names.OPERATION: operation, names.RUN_ID: run_id}
    if name:
        attributes[names.WORKFLOW_NAME if workflow else names.AGENT_NAME] = name
    if parent_id:
        attributes[names.RUN_PARENT_ID] = parent_id
    if conversation_id:
        attributes[names.CONVERSATION_ID] = conversation_id
    add_labels(attributes, labels)
    return f"{operation} {name}".rstrip(), attributes


def add_labels(attributes: Attributes, labels: Mapping[str, str]) -> None:
    for key, value in labels.items():
        attributes[names.RUN_LABEL + key] = value


def add_outcome(attributes: Attributes, outcome: str | None, open_streams: int) -> None:
    if outcome:
        attributes["otel_tokens.run.outcome"] = outcome
    if open_streams:
        attributes["otel_tokens.run.open_streams"] = open_streams


def run_summary(summary: str) -> Attributes:
    return {"otel_tokens.run.summary": summary}


def run_totals(totals: Totals, own: Totals) -> Attributes:
    usage = totals.usage
    attributes: Attributes = {
        "otel_tokens.run.calls": totals.calls,
        "otel_tokens.run.input_tokens": usage.input_tokens,
        "otel_tokens.run.output_tokens": usage.output_tokens,
    }
    if usage.cache_read_tokens:
        attributes["otel_tokens.run.cache_read_tokens"] = usage.cache_read_tokens
    if usage.cache_write_tokens:
        attributes["otel_tokens.run.cache_write_tokens"] = usage.cache_write_tokens
    if usage.reasoning_tokens:
        attributes["otel_tokens.run.reasoning_tokens"] = usage.reasoning_tokens
    if totals.estimated_calls:
        attributes["otel_tokens.run.estimated_calls"] = totals.estimated_calls
    if totals.unpriced_calls:
        attributes["otel_tokens.run.unpriced_calls"] = totals.unpriced_calls
    else:
        attributes["otel_tokens.run.cost_usd"] = totals.known_cost / PICO
    for category, tokens in totals.categories.items():
        if tokens:
            attributes[_RUN_CATEGORY[category]] = tokens
    if totals.categories and usage.input_tokens:
        attributes["otel_tokens.run.breakdown"] = _breakdown(totals)
    if own.calls != totals.calls:
        for key, mine, whole in (
            ("calls", own.calls, totals.calls),
            ("input_tokens", own.usage.input_tokens, usage.input_tokens),
            ("output_tokens", own.usage.output_tokens, usage.output_tokens),
        ):
            attributes[f"{names.RUN}own.{key}"] = mine
            attributes[f"{names.RUN}subagents.{key}"] = whole - mine
        if not totals.unpriced_calls:
            attributes["otel_tokens.run.own.cost_usd"] = own.known_cost / PICO
            attributes["otel_tokens.run.subagents.cost_usd"] = (totals.known_cost - own.known_cost) / PICO
    return attributes


def _breakdown(totals: Totals) -> str:
    """What ate the input, as a small table. Jaeger sorts tags by name and shows about ten, so this one comes first."""
    sent = totals.usage.input_tokens
    total, about = f"{sent:,}", "~" if totals.estimated_calls else ""
    lines = [f"{about}{total} tokens in, {about}{totals.usage.output_tokens:,} out. The input was:"]
    rows = sorted(totals.categories.items(), key=_tokens_in, reverse=True)[:_TOP_CATEGORIES]
    for name, tokens in (*rows, ("the rest", sent - sum(map(_tokens_in, rows)))):
        if tokens > 0:
            lines.append(f"{f'{tokens:,}'.rjust(len(total))} {round(100 * tokens / sent):3}%  {name}")
    return "\n".join(lines)


def add_growth(
    attributes: Attributes, growth: float, output_ratio: float, peak: int, fullest: float | None, turns_left: int | None
) -> None:
    attributes["otel_tokens.run.input_growth"] = round(growth * 100) / 100
    attributes["otel_tokens.run.output_ratio"] = round(output_ratio * 10_000) / 10_000
    attributes["otel_tokens.run.peak_context"] = peak
    if fullest is not None:
        attributes["otel_tokens.run.peak_utilization"] = round(fullest * 10_000) / 10_000
    if turns_left is not None:
        attributes["otel_tokens.run.turns_left"] = turns_left


def add_findings(
    attributes: Attributes, lines: Sequence[str], count: int, waste: int, cost: float | None, partial: bool
) -> None:
    attributes["otel_tokens.run.findings"] = count
    if count:
        attributes["otel_tokens.run.waste_tokens"] = waste
        if cost is not None:
            attributes["otel_tokens.run.waste_usd"] = round(cost, 6)
    for place, line in enumerate(lines, 1):
        attributes[f"{names.RUN}finding.{place}"] = line
    if partial:
        attributes["otel_tokens.run.partial"] = True


def tool_opening(name: str, call_id: str, agent: str, conversation_id: str, kind: str) -> tuple[str, Attributes]:
    attributes: Attributes = {names.OPERATION: "execute_tool", names.TOOL_NAME: name, "gen_ai.tool.type": kind}
    if call_id:
        attributes["gen_ai.tool.call.id"] = call_id
    if agent:
        attributes[names.AGENT_NAME] = agent
    if conversation_id:
        attributes[names.CONVERSATION_ID] = conversation_id
    return f"execute_tool {name}", attributes


def retrieval_opening(source: str) -> tuple[str, Attributes]:
    return f"retrieval {source}", {names.OPERATION: "retrieval", "gen_ai.data_source.id": source}
