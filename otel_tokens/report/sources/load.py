"""Reads any mix of sources into one recording."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from otel_tokens.model import Endpoint
from otel_tokens.pricing import Prices
from otel_tokens.pricing.custom import Entry, load_prices, match
from otel_tokens.report.recording import Recording, SourceError
from otel_tokens.report.sources import spans, transcripts
from otel_tokens.report.sources.assembly import SpanAssembler
from otel_tokens.report.sources.files import Progress, name_of, read_values, too_deep
from otel_tokens.telemetry import reading


def load(
    sources: Sequence[str],
    prices: str | Mapping[str, Any] | None = None,
    model: str = "",
    progress: Progress | None = None,
) -> Recording:
    """A source is a path, "-" or a URL. `prices` overrides recorded costs; `model` is for unnamed transcripts."""
    own_prices = load_prices(prices) if prices else {}
    price_list = Prices(own_prices)
    assembly, replay = SpanAssembler(), transcripts.Transcripts(price_list, model)
    notes: list[str] = []
    for source in dict.fromkeys(map(str, sources)):
        name, values = name_of(source), read_values(source, notes, progress)
        first = next(values, None)
        if first is None:
            raise SourceError(f"{name}: empty; nothing was saved to it")
        try:
            if spans.recognises(first[1]):
                _add_spans(assembly, chain([first], values), name)
            elif transcripts.recognises(first[1]):
                replay.add(chain([first], values), name)
            else:
                raise SourceError(f"{name}, line {first[0]}: JSON, but not OTLP spans, a Jaeger trace or a transcript")
        except RecursionError:
            raise too_deep(name) from None
    recording, replayed = assembly.finish(price_list), replay.finish()
    recording.turns += replayed.turns
    recording.runs |= replayed.runs
    recording.incomplete = bool(notes or recording.notes or replayed.incomplete)
    recording.notes = [*notes, *recording.notes, *replayed.notes]
    recording.turns.sort(key=lambda turn: turn.start)
    if own_prices:
        _apply_prices(recording, own_prices, price_list)
    return recording


def _add_spans(assembly: SpanAssembler, values: Iterable[tuple[int, Any]], name: str) -> None:
    for line, value in values:
        span = None
        try:
            for span in spans.read(value):
                assembly.add(span)
                span = None
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError) as error:
            what = f"span {span.name[:60]!r}" if span else "a span"
            cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
            cause = (span and reading.bad_number(span.attributes)) or cause
            raise SourceError(f"{name}, line {line}: cannot read {what}: {cause}") from None


def _apply_prices(recording: Recording, own_prices: Mapping[str, Entry], prices: Prices) -> None:
    entries = {model: match(own_prices, [model]) for model in {turn.model for turn in recording.turns}}
    for turn in recording.turns:
        if entry := entries[turn.model]:
            tariff = prices.tariff(Endpoint(turn.provider), turn.model, turn.start)
            if "input" in entry:
                turn.cost = tariff.cost(turn.usage)
            if "context_window" in entry:
                turn.window = tariff.window
