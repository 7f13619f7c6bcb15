"""`otel-tokens diff`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from otel_tokens.cli.reporting import Amount, BadInput, Options, shared_options, working

if TYPE_CHECKING:
    from otel_tokens.report.recording import Recording


@click.command()
@click.argument("arguments", nargs=-1, metavar="A B | SOURCE --label KEY [A B]")
@click.option("--label", metavar="KEY", help="Compare two values of this run label, in one source.")
@shared_options
@click.option("--max-increase", type=Amount("PERCENT", "%", signed=True), help="Fail if B is this much above A.")
@click.option(
    "--on",
    type=click.Choice(["both", "tokens", "cost"]),
    default="both",
    help="What --max-increase limits. By default, tokens and cost.",
)
@working()
def diff(arguments: tuple[str, ...], label: str | None, max_increase: float | None, on: str, **given: Any) -> None:
    """Compare B with the baseline A, and say what explains the difference.

    \b
    otel-tokens diff before.jsonl after.jsonl
    otel-tokens diff runs.jsonl --label design prompt tools

    Exits with 1 when --max-increase is exceeded, and with 2 for bad input.
    """
    from otel_tokens.report.analysis.compare import Comparison
    from otel_tokens.report.render import json_output
    from otel_tokens.report.render.contents import Projection
    from otel_tokens.report.render.diff_contents import diff_document

    if len(arguments) not in ((1, 3) if label else (2,)):
        raise click.UsageError("Give two sources, or one source and --label KEY with two of its values.")
    options = Options(**given)
    projector = options.projector()
    a, b = _by_label(options, label, *arguments) if label else _by_source(options, arguments)
    comparison = Comparison(a, b, options.per == "run" if options.per else True if label else None)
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


def _by_source(options: Options, sources: tuple[str, ...]) -> "list[tuple[str, Recording]]":
    """Each under the shortest name that tells the two apart."""
    from otel_tokens.report.sources.files import name_of

    paths = [Path(name_of(source)) for source in sources]
    choices = ([path.name.split(".")[0] for path in paths], [path.name for path in paths], list(map(name_of, sources)))
    names = next((names for names in choices if all(names) and names[0] != names[1]), ["A", "B"])
    return [(name, options.load([source])) for name, source in zip(names, sources, strict=True)]


def _by_label(options: Options, key: str, source: str, *values: str) -> "list[tuple[str, Recording]]":
    from otel_tokens.report.analysis import samples
    from otel_tokens.report.wording import listing, printable

    recording = options.load([source])
    chosen = list(values) or samples.label_values(recording, key)
    if len(chosen) != 2:
        raise BadInput(
            printable(f"name two values of {key} to compare, the baseline first; it has {listing(chosen, 10)}")
        )
    return [(value, samples.labelled(recording, key, value)) for value in chosen]
