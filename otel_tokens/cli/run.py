"""`otel-tokens run`."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from decimal import Decimal
from pathlib import Path
from typing import BinaryIO

import click

from otel_tokens.bootstrap._otel_tokens_uncounted import LIMITED_VARIABLE
from otel_tokens.cli.endpoint import endpoint_option, protocol_option, set_variables
from otel_tokens.cli.limited import check_reach, has_refusal
from otel_tokens.cli.process import exit_like, supervise
from otel_tokens.cli.reporting import Amount, file_name
from otel_tokens.runtime.errors import ConfigurationError
from otel_tokens.runtime.outputs import replacing
from otel_tokens.settings import PREFIX
from otel_tokens.startup import checks, enclosing
from otel_tokens.telemetry import names
from otel_tokens.telemetry.export.destinations import TYPED_ENDPOINT
from otel_tokens.telemetry.export.save import BILL_VARIABLE, SAVES_VARIABLE, bill_files, writable

BOOTSTRAP = Path(__file__).parents[1] / "bootstrap"
_NOT_FOUND, _NOT_RUNNABLE = 127, 126  # As a shell has them.
_REFUSED = 3


class _Refusal(click.ClickException):
    exit_code = 2


@click.command(context_settings={"allow_interspersed_args": False})
@endpoint_option
@protocol_option
@click.option(
    "--save", metavar="FILE", callback=file_name, help="Write the spans to this file, for `report` and `diff`."
)
@click.option("--append", is_flag=True, help="Add to the file of --save in place of replacing it.")
@click.option("--live", is_flag=True, help="Print a line after each model call.")
@click.option("--budget-tokens", type=Amount("N"), help="Refuse calls past this many tokens.")
@click.option("--budget-usd", type=Amount("X", "$"), help="Refuse calls past this many dollars.")
@click.option("--budget-calls", type=Amount("N"), help="Refuse calls past this many.")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(
    command: tuple[str, ...],
    endpoint: str | None,
    protocol: str | None,
    save: str | None,
    append: bool,
    live: bool,
    **limits: float | None,
) -> None:
    """Run COMMAND with its model calls counted, and print the bill to stderr.

    Its child processes share the bill and the budget. Nothing is exported unless an endpoint is given, here or in
    OTEL_EXPORTER_OTLP_ENDPOINT. The exit status is the command's, or 3 if it ended with 0 although a budget
    refused a call.

    \b
    otel-tokens run --budget-usd 0.50 --save run.jsonl -- python agent.py
    """
    if not shutil.which(command[0]):
        exists = os.sep in command[0] and os.path.exists(command[0])
        hint = f" Did you mean `python {command[0]}`?" if command[0].endswith(".py") else ""
        click.echo(f"otel-tokens: {command[0]}: {'not executable' if exists else 'command not found'}.{hint}", err=True)
        sys.exit(_NOT_RUNNABLE if exists else _NOT_FOUND)
    with tempfile.TemporaryDirectory(prefix="otel-tokens-", ignore_cleanup_errors=True) as folder:
        bill = Path(folder, "bill.jsonl")
        try:
            set_variables(endpoint, protocol)
            if endpoint:
                os.environ[TYPED_ENDPOINT] = os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"]
            _set_limits(limits)
            _prepend(BILL_VARIABLE, bill)
            live = _check_settings(save, _store_beside(bill)) or live
            if LIMITED_VARIABLE in os.environ:
                check_reach(command)
        except ConfigurationError as error:
            raise _Refusal(_in_terms_of_flags(error, {**limits, "endpoint": endpoint})) from None
        _prepend("PYTHONPATH", BOOTSTRAP)
        try:
            with _saving(save is not None and not append) as draft, bill.open("x+b") as lines:
                if saved := os.environ.get(f"{PREFIX}SAVE"):
                    _prepend(SAVES_VARIABLE, saved, "\n")
                status = supervise(command, os.environ, _follow(lines) if live else None)
                if status and draft and not _has_billed_call(bill):
                    os.remove(draft)
            is_hidden = status == 0 and has_refusal(bill)
        except OSError as error:
            click.echo(f"otel-tokens: {error.filename or command[0]}: {error.strerror}.", err=True)
            sys.exit(_NOT_RUNNABLE)
        _print_bill(bill)
    if is_hidden:
        with suppress(OSError):
            click.echo(f"otel-tokens: a budget refused a call, so the exit status is {_REFUSED}.", err=True)
    exit_like(_REFUSED if is_hidden else status)


@contextmanager
def _saving(replaces: bool) -> Iterator[str | None]:
    """Yield the file that the command saves to while an earlier run is being kept, or None if there is none to keep."""
    if not replaces:
        yield None
        return
    with replacing(path := os.environ[f"{PREFIX}SAVE"]) as draft:
        os.environ[f"{PREFIX}SAVE"] = draft
        yield None if draft == path else draft


def _has_billed_call(bill: Path) -> bool:
    with bill.open("rb") as lines:
        return any(f'"{names.RECORD}"'.encode() in line for line in lines)


def _prepend(variable: str, path: Path | str, separator: str = os.pathsep) -> None:
    os.environ[variable] = separator.join(filter(None, (str(path), os.environ.get(variable))))


def _store_beside(bill: Path | str) -> str:
    return f"sqlite:///{Path(bill).with_name('budget.sqlite').as_posix().lstrip('/')}"


def _set_limits(limits: dict[str, float | None]) -> None:
    for name, limit in limits.items():
        if limit is not None:
            os.environ[PREFIX + name.upper()] = f"{Decimal(f'{limit:.15g}'):f}"
    # Inside another run, limits of its own count from zero, so they do not go in that run's temporary store.
    has_own_limits = any(limit is not None for limit in limits.values()) or enclosing.has_new_budget()
    if has_own_limits and os.environ.get(f"{PREFIX}BUDGET_STORE", "") in map(_store_beside, bill_files()):
        del os.environ[f"{PREFIX}BUDGET_STORE"]


def _check_settings(save: str | None, store: str) -> bool:
    """Check what the command will read, and return whether live lines are wanted, which we print for it."""
    if save is not None:
        os.environ[f"{PREFIX}SAVE"] = writable(save, "--save")
    setup = checks.check_from_outside()
    for name in ("save", "prices"):  # A child may change its directory.
        if path := getattr(setup.settings, name):
            os.environ[PREFIX + name.upper()] = os.path.abspath(os.path.expanduser(path))
    if setup.settings.budget_options and not setup.settings.budget_store:
        os.environ[f"{PREFIX}BUDGET_STORE"] = store
    if setup.settings.budget_options and setup.settings.budget_scope == "process":
        enclosing.add_budget()
    if setup.settings.budget_options and setup.settings.budget_action != "warn":
        os.environ[LIMITED_VARIABLE] = "1"
    os.environ.pop(f"{PREFIX}LIVE", None)
    return setup.settings.live


def _in_terms_of_flags(error: ConfigurationError, flags: Mapping[str, object]) -> str:
    for name, value in flags.items():
        variable = "OTEL_EXPORTER_OTLP_ENDPOINT" if name == "endpoint" else PREFIX + name.upper()
        if value is not None and error.setting == variable:
            return f"--{name.replace('_', '-')}: {error.problem}"
    return str(error)


def _follow(lines: BinaryIO) -> Callable[[], None]:
    """Live lines come from the bill's file, so that the session's cost covers every process."""
    from otel_tokens.report.sources import spans
    from otel_tokens.telemetry.export.live import LivePrinter

    ticker = LivePrinter()

    def catch_up() -> None:
        while (line := lines.readline()).endswith(b"\n"):
            try:
                for span in spans.read(json.loads(line)):
                    ticker.show(span.attributes)
            except ValueError:
                continue  # Cut off by a full disk, which the bill will say.
        lines.seek(-len(line), os.SEEK_CUR)  # The rest of it is still being written.

    return catch_up


def _print_bill(bill: Path) -> None:
    """Whatever happens here, the command's exit status stands."""
    try:
        if not bill.stat().st_size:
            click.echo("otel-tokens: no model calls were seen.", err=True)
            return
        from otel_tokens.report.render.terminal import print_report
        from otel_tokens.report.sources.load import load

        print_report(load([str(bill)]), file=sys.stderr)
    except Exception as error:
        with suppress(OSError):  # The pipe or the terminal may be what is gone.
            click.echo(f"otel-tokens: there is no bill: {error}", err=True)
