"""`otel-tokens report`."""

import math
import sys
from typing import Any

import click

from otel_tokens.cli.reporting import (
    Amount,
    Options,
    detail_option,
    file_name,
    label_filter,
    shared_options,
    working,
    written,
)
from otel_tokens.runtime import outputs


@click.command()
@click.argument("sources", nargs=-1, metavar="SOURCE...")
@click.option(
    "--by",
    "keys",
    metavar="KEY",
    multiple=True,
    help="Split the bill by a label, or by day, hour, model, agent, service, conversation or run.",
)
@click.option("--label", "labels", metavar="KEY=VALUE", multiple=True, help="Only the calls that have this label.")
@shared_options
@click.option("--csv", metavar="FILE", callback=file_name, help="Also write the groups as CSV; without --by, the days.")
@detail_option
@click.option("--max-tokens", type=Amount("N"), help="Fail above this many tokens, input and output together.")
@click.option("--max-cost", type=Amount("USD", "$"), help="Fail above this cost, or if a part of it is unknown.")
@click.option("--max-context", type=Amount("N"), help="Fail if any call's context is larger.")
@click.option("--max-window", type=Amount("PERCENT", "%"), help="Fail if any call fills more of its model's window.")
@click.option("--max-waste", type=Amount("PERCENT", "%"), help="Fail if more than this could be saved without risk.")
@working()
def report(
    sources: tuple[str, ...],
    keys: tuple[str, ...],
    labels: tuple[str, ...],
    csv: str | None,
    detail: float | None,
    **given: Any,
) -> None:
    """Show where the tokens went, who spent them, and what to cut.

    A SOURCE is a file from `otel-tokens run --save` or a Collector, a Jaeger download or trace URL, a transcript, a
    folder or a pattern of those, or - for standard input. Exits with 1 when a --max limit is exceeded, and with 2 for
    bad input.
    """
    from otel_tokens.report.analysis import gates
    from otel_tokens.report.analysis.summary import Summary
    from otel_tokens.report.render import csv_output, json_output, page_contents
    from otel_tokens.report.render.contents import Projection, grouped_document, report_document
    from otel_tokens.report.render.layout import Document

    if not sources and (sys.stdin is None or sys.stdin.isatty()):
        raise click.UsageError("Name a SOURCE, such as a file from `otel-tokens run --save FILE`.")
    keys = tuple(dict.fromkeys(filter(None, (key.strip() for each in keys for key in each.split(",")))))
    limits = gates.Limits(*(given.pop(f"max_{name}") for name in gates.Limits._fields))
    options = Options(**given)
    if csv and outputs.checked_path(csv, outputs.REPORT_CSV, "--csv") == options.checked_page():
        raise click.BadParameter("it names the same file as --html", param_hint="--csv")
    projector = options.projector()
    if projector or limits.need_every_call or (not keys and (options.as_json or options.everything)):
        detail = math.inf
    elif detail is None and keys and not options.html:
        detail = 0
    recording = options.read(sources or ["-"], options.selection(label_filter(labels)), detail)
    summary, projection = Summary(recording, keys), None
    if projector and summary.turns:
        per_run = options.per == "run" if options.per else summary.repeats_one_job
        runs = len(summary.samples) if per_run else 1
        projection = Projection(options.runs_per_day, runs, projector.project(summary.turns, runs))
    gate_results = gates.check(summary, limits)
    if csv:
        with written(csv, "utf-8-sig") as file:  # Without the mark, Excel misreads all but ASCII.
            csv_output.write(summary.bill if keys else summary.bill.by("day"), file)

    def document(rows: int | None, for_page: bool) -> Document:
        if for_page:
            return report_document(summary, rows, projection, gate_results, page_contents.extras(summary, rows))
        return (grouped_document if keys else report_document)(summary, rows, projection, gate_results)

    as_json = json_output.grouped_json if keys else json_output.report_json
    options.deliver(document, lambda: as_json(summary, projection, gate_results), gate_results)
