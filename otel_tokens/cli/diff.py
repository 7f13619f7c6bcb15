"""`otel-tokens diff`."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from otel_tokens.cli.reporting import Amount, BadInput, Moment, Options, label_filter, shared_options, working

if TYPE_CHECKING:
    from otel_tokens.report.recording import Recording
    from otel_tokens.report.selection import Selection

Sides = list[tuple[str, "Recording"]]
Reader = Callable[["Selection", bool], "Recording"]  # It is also told whether the calls will be analysed.

_READ_ONCE_UP_TO = 700_000_000  # Bytes, or some 150,000 calls.


@click.command()
@click.argument("arguments", nargs=-1, metavar="A B | SOURCE --label KEY [A B] | SOURCE --at TIME")
@click.option(
    "--label",
    "labels",
    metavar="KEY[=VALUE]",
    multiple=True,
    help="KEY compares two values of a label in one source. KEY=VALUE keeps only the calls that have it.",
)
@click.option("--at", type=Moment(), help="Compare the runs from this time on with those before it, in one source.")
@shared_options
@click.option("--max-increase", type=Amount("PERCENT", "%", signed=True), help="Fail if B is this much above A.")
@click.option(
    "--on",
    type=click.Choice(["both", "tokens", "cost"]),
    default="both",
    help="What --max-increase limits. By default, tokens and cost.",
)
@working()
def diff(
    arguments: tuple[str, ...],
    labels: tuple[str, ...],
    at: float | None,
    max_increase: float | None,
    on: str,
    **given: Any,
) -> None:
    """Compare B with the baseline A, say whether the difference is beyond the noise, and what explains it.

    \b
    otel-tokens diff before.jsonl after.jsonl
    otel-tokens diff runs.jsonl --label design prompt tools
    otel-tokens diff spans/ --label release 41 42 --label feature=chat --since 7d
    otel-tokens diff spans/ --at "tuesday 14:00"

    Exits with 1 when --max-increase is exceeded, and with 2 for bad input.
    """
    from otel_tokens.report.analysis.compare import Comparison
    from otel_tokens.report.render import json_output
    from otel_tokens.report.render.contents import Projection
    from otel_tokens.report.render.diff_contents import diff_document

    keys, required = (
        [each for each in labels if "=" not in each],
        label_filter([each for each in labels if "=" in each]),
    )
    if len(keys) + (at is not None) > 1 or len(arguments) not in ((1, 3) if keys else (2,) if at is None else (1,)):
        raise click.UsageError("Give two sources, or one source and either --label KEY with two values or --at TIME.")
    options = Options(**given)
    projector = options.projector()
    selection = options.selection(required)
    detail = math.inf if projector or options.everything else None
    if not keys and at is None:
        a, b = [
            (name, options.read([source], selection, detail))
            for name, source in zip(_names(arguments), arguments, strict=True)
        ]
    else:
        read = _reader(options, arguments[0], detail)
        a, b = _by_time(read, selection, at) if at is not None else _by_label(read, selection, keys[0], arguments[1:])
    one_source = bool(keys) or at is not None
    comparison = Comparison(a, b, options.per == "run" if options.per else one_source or None)
    projections = [
        Projection(options.runs_per_day, side.runs, projector.project(side.summary.turns, side.runs))
        for side in comparison.sides
        if projector
    ]
    gate_results = [] if max_increase is None else comparison.check(max_increase, on)
    options.deliver(
        lambda rows, _: diff_document(comparison, rows, projections, gate_results),
        lambda: json_output.diff_json(comparison, projections, gate_results),
        gate_results,
    )


def _names(sources: tuple[str, ...]) -> list[str]:
    """Return the shortest names that tell the two apart."""
    from otel_tokens.report.sources.files import name_of

    paths = [Path(name_of(source)) for source in sources]
    choices = ([path.name.split(".")[0] for path in paths], [path.name for path in paths], list(map(name_of, sources)))
    return next((names for names in choices if all(names) and names[0] != names[1]), ["A", "B"])


def _reader(options: Options, source: str, detail: float | None) -> Reader:
    """Return what reads a selection of one source. A large one is read anew each time, so each side has its detail."""
    from otel_tokens.report.analysis.filtering import selected
    from otel_tokens.report.selection import EVERYTHING
    from otel_tokens.report.sources.folders import size_of

    if detail is None and size_of([source]) > _READ_ONCE_UP_TO:
        return lambda selection, analysed: options.read([source], selection, None if analysed else 0)
    whole = options.read([source], EVERYTHING, math.inf)
    return lambda selection, _: selected(whole, selection)


def _by_label(read: Reader, selection: "Selection", key: str, values: tuple[str, ...]) -> Sides:
    from otel_tokens.report.analysis.filtering import label_values
    from otel_tokens.report.wording import listing, printable

    chosen = values or label_values(read(selection, False), key)
    if len(chosen) != 2:
        raise BadInput(
            printable(f"name two values of {key} to compare, the baseline first; it has {listing(chosen, 10)}")
        )
    return [(value, read(selection._replace(labels={**selection.labels, key: value}), True)) for value in chosen]


def _by_time(read: Reader, selection: "Selection", at: float) -> Sides:
    return [
        ("before", read(selection._replace(until=min(at, selection.until)), True)),
        ("after", read(selection._replace(since=max(at, selection.since)), True)),
    ]
