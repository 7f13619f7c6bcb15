"""Reports as JSON. `docs/reports.md` describes the format; a field that is renamed or removed needs a new VERSION."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import Any

from msgspec.structs import asdict
from pydantic_core import to_json

from otel_tokens.model import Json, Totals, Usage, dollars
from otel_tokens.pricing import list_date
from otel_tokens.report.analysis.bill import Figures, Spender
from otel_tokens.report.analysis.compare import Comparison, Shift, Side
from otel_tokens.report.analysis.gates import GateResult
from otel_tokens.report.analysis.spreads import Spread
from otel_tokens.report.analysis.summary import Summary, categories_of, totals_of
from otel_tokens.report.render.contents import Projection
from otel_tokens.report.render.diff_contents import headline, reasons, sampling_note

VERSION = 1
SPREADS = ("cost_per_run", "cost_per_conversation")
MAX_DEAREST = 50
_RENAMED = {"cost": "cost_usd", "saving_cost": "saving_usd"}


def lines(report: Json) -> Iterator[str]:
    """Yield a line for each field and each item of a list, so that a million turns are never all in memory."""
    opening = "{"
    for key, value in report.items():
        yield f'{opening}\n  "{key}": '
        opening = ","
        if isinstance(value, list | Iterator):
            before = "["
            for item in value:
                yield f"{before}\n    {_encode(item)}"
                before = ","
            yield "[]" if before == "[" else "\n  ]"
        else:
            yield _encode(value)
    yield "\n}\n"


def _encode(value: Any) -> str:
    """Encode in ASCII, which any terminal can take. The faster encoder does not escape."""
    try:
        if (data := to_json(value)).isascii():
            return data.decode()
    except ValueError:
        pass  # A lone surrogate.
    return json.dumps(value, separators=(",", ":"))


def grouped_json(summary: Summary, projection: Projection | None, gate_results: Sequence[GateResult]) -> Json:
    """Return the bill alone, split by its keys."""
    bill = summary.bill
    groups = ({"key": dict(zip(bill.keys, each.key, strict=True)), **figures_json(each)} for each in bill.groups)
    return _bill_json(summary, projection, gate_results, {"groups": groups})


def _bill_json(summary: Summary, projection: Projection | None, gate_results: Sequence[GateResult], more: Json) -> Json:
    since, until, labels = summary.recording.selection
    return {
        "format": "otel-tokens/report",
        "version": VERSION,
        "totals": figures_json(summary.bill.overall),
        "selection": {"since": _finite(since), "until": _finite(until), "labels": dict(labels)},
        "models": [{"name": name, **_totals(totals)} for name, totals in summary.models.items()],
        "agents": [
            {"path": each.path, "runs": each.runs, "peak_context": each.peak_context, **_totals(each.totals)}
            for each in summary.agents
        ],
        "budgets": [{"run_id": run_id, **event._asdict()} for run_id, event in summary.recording.budget_events],
        **more,
        "projection": _projection(projection),
        "gates": [result._asdict() for result in gate_results],
        "incomplete": summary.recording.incomplete or bool(summary.uncounted),
        "uncounted": _uncounted(summary),
        "price_list_date": str(list_date() or "") or None,
        "notes": summary.recording.notes,
    }


def _finite(moment: float) -> float | None:
    return moment if math.isfinite(moment) else None


def figures_json(figures: Figures) -> Json:
    def costs(spread: Spread | None) -> Json | None:
        known = spread and figures.totals.cost is not None
        return dict(zip(Spread._fields[1:], spread[1:], strict=True)) if spread and known else None

    return _totals(figures.totals) | {
        "runs": figures.runs.number if figures.runs else 0,
        "cost_per_run": costs(figures.runs),
        "conversations": figures.conversations.number if figures.conversations else 0,
        "cost_per_conversation": costs(figures.conversations),
        "successes": figures.successes,
        "cost_per_success": figures.cost_per_success,
        "trace_id": figures.trace_id or None,
    }


def _spender(each: Spender) -> Json:
    known = {"id": each.id, "agent": each.agent, "labels": each.labels, "trace_id": each.trace_id or None}
    return known | _totals(each.totals)


def report_json(summary: Summary, projection: Projection | None, gate_results: Sequence[GateResult]) -> Json:
    grown = summary.growth
    runs, conversations = summary.bill.dearest(MAX_DEAREST)
    analysis = {
        "context": grown and asdict(grown) | {"input_growth": grown.input_growth},
        "waste": {"tokens": summary.waste_tokens, "cost_usd": summary.waste_cost, "share": summary.waste_share},
        "findings": [
            _fields(each) | {"conversation": summary.conversations.get(each.conversation, "")}
            for each in summary.analysis.findings
        ],
        "openings": [each._asdict() for each in summary.analysis.openings],
        "sections": [{"name": name, "tokens": tokens} for name, tokens in summary.sections.items()],
        "consumers": [_fields(each) for each in summary.consumers],
        "tools": [_fields(each) for each in summary.analysis.tools],
        "servers": [_fields(each) for each in summary.servers],
        "dearest_conversations": list(map(_spender, conversations)),
        "dearest_runs": list(map(_spender, runs)),
        "runs": (
            {
                "id": run.id,
                "name": run.name,
                "labels": run.labels,
                "seconds": each.duration,
                "outcome": run.outcome or None,
            }
            | _totals(totals_of(each.turns))
            for each in summary.samples
            if (run := each.run)
        ),
        "turns": (
            {
                "conversation": where,
                "conversation_id": turn.conversation_id or None,
                "turn": place or None,
                "run_id": turn.run_id,
                "trace_id": turn.trace_id or None,
                "service": turn.service or None,
                "labels": dict(turn.labels),
                "agent": turn.agent,
                "operation": turn.operation,
                "provider": turn.provider,
                "model": turn.model,
                "start": turn.start,
                "seconds": turn.duration,
                **_usage(turn.usage),
                "source": turn.source,
                "cost_usd": dollars(turn.cost.total if turn.cost else None),
                "cost_partial": bool(turn.cost and turn.cost.partial),
                "context_tokens": turn.context_size,
                "resent_tokens": resent,
                "window": turn.window or None,
                "categories": turn.categories,
                "error": turn.error,
            }
            for turn, (where, place, resent) in zip(summary.turns, summary.places, strict=True)
        ),
        "partial": summary.analysis.partial,
    }
    return _bill_json(summary, projection, gate_results, analysis)


def _uncounted(summary: Summary) -> list[Json]:
    return [{"name": name, "calls": calls} for name, calls in summary.uncounted.items()]


def diff_json(comparison: Comparison, projections: Sequence[Projection], gate_results: Sequence[GateResult]) -> Json:
    a, b = comparison.sides
    return {
        "format": "otel-tokens/diff",
        "version": VERSION,
        "headline": headline(comparison),
        "per": "run" if comparison.per_run else "total",
        "baseline": _side(a, projections[0] if projections else None),
        "candidate": _side(b, projections[1] if projections else None),
        "change": {key: comparison.change(key) for key in a.measures},
        "noise": _noise(comparison),
        "total_change": comparison.total_change and comparison.total_change._asdict(),
        "categories": _shifts(comparison.parts),
        "tools": _shifts(comparison.tools),
        "waste": _shifts(comparison.waste),
        "explanation": list(reasons(comparison)),
        "gates": [result._asdict() for result in gate_results],
    }


def _noise(comparison: Comparison) -> Json | None:
    found = comparison.interval
    return found and {"measure": comparison.measure, **found._asdict(), "beyond_noise": found.beyond_noise}


def _fields(value: Any) -> Json:
    return {_RENAMED.get(field.name, field.name): getattr(value, field.name) for field in fields(value)}


def _usage(usage: Usage) -> Json:
    return {
        "total_tokens": usage.total_tokens,
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cache_read_tokens": usage.cache_read_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
        "reasoning_tokens": usage.reasoning_tokens,
    }


def _totals(totals: Totals) -> Json:
    return {
        "calls": totals.calls,
        "estimated_calls": totals.estimated_calls,
        "unpriced_calls": totals.unpriced_calls,
        "partial_calls": totals.partial_calls,
        **_usage(totals.usage),
        "cost_usd": totals.cost,
        "known_cost_usd": dollars(totals.known_cost),
        "categories": categories_of(totals),
    }


def _projection(projection: Projection | None) -> Json | None:
    return projection and {
        "runs_per_day": projection.runs_per_day,
        "runs": projection.runs,
        "costs_usd": [each._asdict() | {"model": each.model or None} for each in projection.outlooks],
    }


def _side(side: Side, projection: Projection | None) -> Json:
    return {
        "name": side.name,
        "runs": side.runs,
        "totals": figures_json(side.summary.bill.overall),
        "measures": {key: spread and spread._asdict() for key, spread in side.measures.items()},
        "projection": _projection(projection),
        "uncounted": _uncounted(side.summary),
        "notes": [*side.summary.recording.notes, *sampling_note(side)],
    }


def _shifts(shifts: Sequence[Shift]) -> list[Json]:
    return [
        {"name": each.name, "baseline": each.before, "candidate": each.after, "difference": each.difference}
        for each in shifts
    ]
