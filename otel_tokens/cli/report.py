"""`otel-tokens report`."""

import sys
from typing import Any

import click

from otel_tokens.cli.reporting import Amount, Options, shared_options, working


@click.command()
@click.argument("sources", nargs=-1, metavar="SOURCE...")
@click.option("--label", "labels", metavar="KEY=VALUE", multiple=True, help="Only the runs that have this label.")
@shared_options
@click.option("--max-tokens", type=Amount("N"), help="Fail above this many tokens, input and output together.")
@click.option("--max-cost", type=Amount("USD", "$"), help="Fail above this cost, or if a price is unknown.")
@click.option("--max-context", type=Amount("N"), help="Fail if any call's context is larger.")
@click.option("--max-window", type=Amount("PERCENT", "%"), help="Fail if any call fills more of its model's window.")
@click.option("--max-waste", type=Amount("PERCENT", "%"), help="Fail if more of the input could be cut.")
@working()
def report(sources: tuple[str, ...], labels: tuple[str, ...], **given: Any) -> None:
    """Show where the tokens went, and what to cut.

    A SOURCE is a file from `otel-tokens run --save` or a Collector, a Jaeger download or trace URL, a transcript, or -
    for standard input. Exits with 1 when a --max limit is exceeded, and with 2 for bad input.
    """
    from otel_tokens.report.analysis import gates, samples
    from otel_tokens.report.analysis.summary import Summary
    from otel_tokens.report.render import charts, json_output
    from otel_tokens.report.render.contents import Projection, report_document

    if not sources and (sys.stdin is None or sys.stdin.isatty()):
        raise click.UsageError("Name a SOURCE, such as a file from `otel-tokens run --save FILE`.")
    if any("=" not in label for label in labels):
        raise click.BadParameter("write it as KEY=VALUE", param_hint="--label")
    limits = gates.Limits(*(given.pop(f"max_{name}") for name in gates.Limits._fields))
    options = Options(**given)
    projector, recording = options.projector(), options.load(sources or ["-"])
    for label in labels:
        recording = samples.labelled(recording, *label.split("=", 1))
    summary, projection = Summary(recording), None
    if projector and summary.turns:
        per_run = options.per == "run" if options.per else samples.are_repeats(summary.samples)
        runs = len(summary.samples) if per_run else 1
        projection = Projection(options.runs_per_day, runs, projector.project(summary.turns, runs))
    gate_results = gates.check(summary, limits)
    options.deliver(
        lambda rows, drawn: report_document(
            summary, rows, projection, gate_results, charts.sections(summary) if drawn else ()
        ),
        lambda: json_output.report_json(summary, projection, gate_results),
        gate_results,
    )
