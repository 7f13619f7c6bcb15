"""Reads any mix of sources into one recording."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from otel_tokens.pricing import Prices
from otel_tokens.report.recording import Recording, SourceError
from otel_tokens.report.selection import EVERY_CALL, EVERYTHING, Detail, Selection
from otel_tokens.report.sources import folders, spans, transcripts
from otel_tokens.report.sources.assembly import SpanAssembler
from otel_tokens.report.sources.condensing import feed
from otel_tokens.report.sources.files import Progress, name_of, parts_of, read_values, too_deep
from otel_tokens.report.sources.repricing import OwnPrices
from otel_tokens.report.wording import listing, plural


class _Unrecognised(SourceError):
    """A source that is empty, or is JSON of another kind."""


def load(
    sources: Sequence[str],
    prices: str | Mapping[str, Any] | None = None,
    model: str = "",
    progress: Progress | None = None,
    *,
    detail: Detail = EVERY_CALL,
    wanted: Selection = EVERYTHING,
) -> Recording:
    """Read sources, each a file, a folder, a pattern, "-" or a URL.

    `prices` overrides recorded costs, and `model` is for transcripts that name none. Of the calls that may be `wanted`,
    only the first become turns, as `detail` says. The rest are condensed, and so still count in the bill.
    """
    own_prices = OwnPrices(prices) if prices else None
    price_list = own_prices.prices if own_prices else Prices()
    assembler, replay = SpanAssembler(detail, wanted, own_prices), transcripts.Transcripts(price_list, model)
    gaps: list[str] = []
    skipped: list[str] = []

    def read(source: str) -> None:
        name, values = name_of(source), read_values(source, gaps, progress, assembler.read_line)
        if (first := next(values, None)) is None:
            raise _Unrecognised(f"{name}: empty; nothing was saved to it")
        try:
            if spans.recognises(first[1]):
                if detail != EVERY_CALL and (parts := parts_of(source)):
                    from otel_tokens.report.sources.large_files import read_parts

                    read_parts(parts, assembler, gaps, progress)
                else:
                    feed(chain([first], values), name, assembler.add)
            elif transcripts.recognises(first[1]):
                replay.add(chain([first], values), name)
            else:
                raise _Unrecognised(
                    f"{name}, line {first[0]}: JSON, but not OTLP spans, a Jaeger trace or a transcript"
                )
        except RecursionError:
            raise too_deep(name) from None

    for source in dict.fromkeys(map(str, sources)):
        files, before = folders.expand(source), len(skipped)
        for file in files or [source]:
            try:
                read(file)
            except SourceError as error:
                if not files:
                    raise
                skipped.append(file)
                if not isinstance(error, _Unrecognised):  # One damaged log among thousands should not hide the rest.
                    gaps.append(f"Not read to its end: {error}.")
        if files and len(skipped) - before == len(files):
            raise SourceError(f"{source}: no file there holds spans or a session{f'. {gaps[-1]}' if gaps else ''}")

    recording, replayed = assembler.finish(price_list), replay.finish()
    recording.turns += replayed.turns
    recording.runs |= replayed.runs
    recording.prices = price_list
    recording.incomplete = bool(gaps or recording.notes or replayed.incomplete)
    recording.notes = [*gaps, *recording.notes, *replayed.notes]
    if skipped:
        recording.notes.append(f"Skipped {plural(len(skipped), 'file')}: {listing(skipped)}.")
    recording.turns.sort(key=lambda turn: turn.start)
    if own_prices:
        for turn in recording.turns:
            own_prices.apply(turn)
    recording.inherit_labels()
    return recording
