"""What `report` and `diff` share: options, loading with a progress bar, output and exit codes."""

import gc
import math
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Any

import click

from otel_tokens.cli.times import parse_time
from otel_tokens.runtime import outputs

if TYPE_CHECKING:
    from otel_tokens.report.analysis.gates import GateResult
    from otel_tokens.report.analysis.projection import Projector
    from otel_tokens.report.recording import Recording
    from otel_tokens.report.render.layout import Document
    from otel_tokens.report.selection import Selection
    from otel_tokens.report.sources.files import Progress

GATE_FAILED = 1
# The calls that are analysed. Following a million contexts would take minutes and gigabytes. Sources over LARGE bytes
# hold more calls than either figure, so they get the smaller.
DETAIL, DETAIL_IF_LARGE, LARGE = 100_000, 20_000, 10**9
MAX_BLOCKS = 1_000_000
_PROGRESS_FROM = 5_000_000  # Bytes. Less is read before a bar could be.


class BadInput(click.ClickException):
    exit_code = 2


class Amount(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """A number as people type it: 50000, 50,000 or 50k, with or without its unit."""

    def __init__(self, name: str, unit: str = "", signed: bool = False) -> None:
        self.name, self.unit, self.signed = name, unit, signed

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip().strip(self.unit).lower()
        # Commas only between thousands: 0,5 could be a half or five.
        found = re.fullmatch(r"([+-]?(?:[1-9]\d{0,2}(?:[,_]\d{3})+|\d*)(?:\.\d+)?)(?<=\d)([km]?)", text)
        amount = float(re.sub("[,_]", "", found[1])) * {"": 1, "k": 1e3, "m": 1e6}[found[2]] if found else math.nan
        if not abs(amount) < 1e18 or (amount < 0 and not self.signed):
            self.fail(f"{value!r} is not a number{'' if self.signed else ', zero or more,'} such as 0.5, 20,000 or 20k")
        return amount


class Moment(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    name = "TIME"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            return parse_time(str(value), time.time())
        except ValueError as error:
            self.fail(str(error))


def label_filter(typed: Sequence[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for key, sign, value in (each.partition("=") for each in typed):
        if not sign:
            raise click.BadParameter("write it as KEY=VALUE", param_hint="--label")
        if labels.setdefault(key, value) != value:
            raise click.BadParameter(f"a call has one value of {key!r}; --by shows several", param_hint="--label")
    return labels


@contextmanager
def written(path: str, encoding: str) -> Iterator[IO[str]]:
    """Open a file for output. What was there stays until the new one is whole."""
    try:
        with (
            outputs.replacing(os.path.expanduser(path)) as draft,
            open(draft, "w", encoding=encoding, newline="") as file,
        ):
            yield file
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    click.echo(f"Wrote {path}", err=True)


def file_name(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    """Refuse a file name that looks like an option, as when the name was left out."""
    if value and value.startswith("-"):
        raise click.BadParameter(f"expected the name of a file, not {value!r}")
    return value


_OPTIONS = (
    click.option("--since", type=Moment(), help="Only calls from this time on: yesterday, 24h, a date. In UTC."),
    click.option("--until", type=Moment(), help="Only calls before this time."),
    click.option("--json", "as_json", is_flag=True, help="Print JSON in place of text."),
    click.option("--html", metavar="FILE", callback=file_name, help="Also write a self-contained page with charts."),
    click.option("--all", "everything", is_flag=True, help="List every row and finding."),
    click.option("--runs-per-day", type=Amount("N"), help="Project the cost per day and month."),
    click.option("--price-as", metavar="MODEL", multiple=True, help="Price the same tokens on another model."),
    click.option(
        "--per",
        type=click.Choice(["run", "total"]),
        help="Take each top-level run by itself, or all as one. By default, runs of one name are repeats.",
    ),
    click.option("--prices", metavar="FILE", envvar="OTEL_TOKENS_PRICES", help="Your own prices, in TOML."),
    click.option("--model", default="", metavar="MODEL", help="The model of a message array that names none."),
)


detail_option = click.option("--detail", type=Amount("CALLS"), help="How many calls of a large source to analyse.")


def shared_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@dataclass
class Options:
    as_json: bool
    html: str | None
    everything: bool
    runs_per_day: float | None
    price_as: Sequence[str]
    per: str | None
    prices: str | None
    model: str
    since: float | None = None
    until: float | None = None

    def projector(self) -> "Projector | None":
        from otel_tokens.pricing import Prices
        from otel_tokens.report.analysis.projection import Projector

        if self.runs_per_day is None and not self.price_as:
            return None
        return Projector(self.runs_per_day, self.price_as, Prices(self.prices))

    def checked_page(self) -> str | None:
        return self.html and outputs.checked_path(self.html, outputs.REPORT_PAGE, "--html")

    def selection(self, labels: Mapping[str, str] | None = None) -> "Selection":
        from otel_tokens.report.selection import EVERYTHING, Selection

        since, until = -math.inf if self.since is None else self.since, math.inf if self.until is None else self.until
        if since >= until:
            raise click.BadParameter(
                "it must be after --since; a date means the start of that day", param_hint="--until"
            )
        return Selection(since, until, labels or EVERYTHING.labels)

    def read(self, sources: Sequence[str], selection: "Selection", detail: float | None) -> "Recording":
        """Load a selection, and condense the calls past `detail`. None stands for what some seconds can analyse."""
        from otel_tokens.report.analysis.filtering import selected
        from otel_tokens.report.selection import Detail
        from otel_tokens.report.sources.folders import size_of
        from otel_tokens.report.sources.load import load

        self.checked_page()
        if detail is None:
            limit = Detail(DETAIL_IF_LARGE if size_of(sources) > LARGE else DETAIL, MAX_BLOCKS)
        else:
            limit = Detail(detail)
        with _progress_bar() as progress:
            return selected(load(sources, self.prices, self.model, progress, detail=limit, wanted=selection), selection)

    def deliver(
        self,
        document: "Callable[[int | None, bool], Document]",
        as_json: Callable[[], dict[str, Any]],
        gate_results: "Sequence[GateResult]",
    ) -> None:
        """Write the output, and exit if a gate failed. `document` takes the tables' length, and if it is a page."""
        from otel_tokens.report.render import json_output, page, terminal

        if self.html:
            text = page.page_of(document(None if self.everything else page.ROWS, True))
            with written(self.html, "utf-8") as file:
                file.write(text)
        try:
            if self.as_json:
                sys.stdout.writelines(json_output.lines(as_json()))
            else:
                terminal.print_document(document(None if self.everything else terminal.ROWS, False))
            sys.stdout.flush()
        except (OSError, SystemExit) as error:  # rich exits on a broken pipe, with the status of a failed gate.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if not isinstance(error, (BrokenPipeError, SystemExit)):
                raise BadInput(f"standard output: {error.strerror}") from None
        if not all(result.passed for result in gate_results):
            raise click.exceptions.Exit(GATE_FAILED)


@contextmanager
def working() -> Iterator[None]:
    """Decorates a command, to turn bad input into exit code 2.

    The garbage collector rests until the command's turns are freed, since it would walk them all again and again.
    """
    from otel_tokens.report.recording import SourceError
    from otel_tokens.report.wording import printable
    from otel_tokens.runtime.errors import ConfigurationError

    gc.disable()
    try:
        yield
    except (SourceError, ConfigurationError) as error:
        raise BadInput(printable(str(error))) from None
    finally:
        gc.enable()


@contextmanager
def _progress_bar() -> "Iterator[Progress | None]":
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    from otel_tokens.report.wording import printable

    name = progress.TextColumn("Reading {task.description}", markup=False)
    columns = name, progress.BarColumn(), progress.DownloadColumn(), progress.TimeRemainingColumn()
    bar = progress.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4)
    task = bar.add_task("")

    def update(source: str, done: int, size: int | None) -> None:
        if (size or done) >= _PROGRESS_FROM:
            bar.tasks[0].total = size  # None, for a pipe, is not a value that update() sets.
            bar.update(task, description=printable(source), completed=done)
            bar.start()

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()
