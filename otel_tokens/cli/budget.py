"""`otel-tokens budget`."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from otel_tokens.budgets import ledger_ids, operations, periods
from otel_tokens.budgets.budget import exact_amounts, shown
from otel_tokens.budgets.ledger import UNITS, USD, Amounts, StoreError
from otel_tokens.budgets.operations import Entry, Selection
from otel_tokens.budgets.stores.remote import RemoteStore
from otel_tokens.budgets.stores.sqlite_store import SqliteStore
from otel_tokens.budgets.stores.urls import open_store
from otel_tokens.cli.reporting import BadInput
from otel_tokens.report.wording import printable
from otel_tokens.runtime.errors import ConfigurationError
from otel_tokens.settings import PREFIX

_COLUMNS = ("tokens", "usd", "calls")  # The other units get a column where they have a limit.


@click.group()
def budget() -> None:
    """List, change and reset the shared budgets in a store. A running app obeys at its next call.

    \b
    otel-tokens budget list --store redis://localhost --name tenant
    otel-tokens budget set --store redis://localhost --name tenant --key acme --usd 50
    otel-tokens budget reset --store redis://localhost --name tenant --key acme
    """


def _selecting(needs_name: bool) -> Callable[[Callable[..., None]], Callable[..., None]]:
    options = (
        click.option(
            "--store",
            required=True,
            metavar="URL",
            envvar=f"{PREFIX}BUDGET_STORE",
            show_envvar=True,
            help="A redis:// or sqlite:/// URL.",
        ),
        click.option("--name", required=needs_name, help="The budget's name."),
        click.option("--key", help="Its key, such as a tenant's id."),
        click.option("--per", type=click.Choice(periods.KINDS), help="Its kind of period."),
        click.option("--json", "as_json", is_flag=True, help="Print JSON."),
    )

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _limit_options(command: Callable[..., None]) -> Callable[..., None]:
    for unit in reversed(UNITS):
        option = click.option(
            f"--{unit.replace('_', '-')}", metavar="X" if unit == "usd" else "N", help="The new limit."
        )
        command = option(command)
    return command


@budget.command("list")
@_selecting(needs_name=False)
@click.option("--current", is_flag=True, help="Leave out the periods that have ended.")
def list_budgets(store: str, name: str | None, key: str | None, per: str | None, as_json: bool, current: bool) -> None:
    """Show what each budget has used, with the periods of the last 35 days."""
    with _opened(store) as opened:
        found = operations.entries(opened, Selection(name, key, per))
    _print([entry for entry in found if entry.is_current or not current], as_json)


@budget.command("set")
@_selecting(needs_name=True)
@_limit_options
@click.option("--clear", is_flag=True, help="Go back to the limits in the code.")
def set_limits(
    store: str, name: str, key: str | None, per: str | None, as_json: bool, clear: bool, **given: Any
) -> None:
    """Set limits in place of the code's, for this period and later ones."""
    with _opened(store) as opened:
        limits = exact_amounts(tuple(given[unit] for unit in UNITS))
        if clear == bool(limits):
            raise click.UsageError("Give either a limit, such as --usd 50, or --clear.")
        selection, found = _one_budget(opened, name, key, per)
        opened.override(ledger_ids.series(name, key or "", selection.per or ""), None if clear else limits)
        if not found:
            click.echo(
                "No call has used this budget yet. If that is a surprise, check --name, --key and --per.", err=True
            )
        _print([entry for entry in operations.entries(opened, selection) if entry.is_current], as_json)


@budget.command()
@_selecting(needs_name=True)
def reset(store: str, name: str, key: str | None, per: str | None, as_json: bool) -> None:
    """Set what a budget has used in this period to zero."""
    with _opened(store) as opened:
        selection, found = _one_budget(opened, name, key, per)
        if not found:
            raise BadInput("There is no such budget. `otel-tokens budget list` shows their names, keys and periods.")
        for entry in found:
            if entry.is_current:
                opened.reset(operations.current_id(entry.series))
        _print([entry for entry in operations.entries(opened, selection) if entry.is_current], as_json)


@contextmanager
def _opened(url: str) -> Iterator[RemoteStore]:
    try:
        store = open_store(url.strip())
        if not isinstance(store, RemoteStore):
            raise BadInput("A budget in memory can be reached only from its own process. Give it a store.")
        if isinstance(store, SqliteStore) and not os.path.isfile(store.path):
            raise BadInput(f"{printable(store.path)} does not exist.")
        yield store
    except (ConfigurationError, StoreError) as error:
        raise BadInput(printable(str(error))) from None


def _one_budget(store: RemoteStore, name: str, key: str | None, per: str | None) -> tuple[Selection, list[Entry]]:
    """Without `per`, it is the one that the store has under this name and key."""
    found = operations.entries(store, Selection(name, key or "", per))
    kinds = {entry.per for entry in found}
    if len(kinds) > 1 and "" not in kinds:
        raise BadInput(f"This name and key have several budgets. Choose one with --per {' or '.join(sorted(kinds))}.")
    per = per or min(kinds, default="")
    return Selection(name, key or "", per), [entry for entry in found if entry.per == per]


def _print(found: Sequence[Entry], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps([_as_json(entry) for entry in found], indent=2))
        return
    units = [unit for unit, name in enumerate(UNITS) if name in _COLUMNS or any(unit in e.limits for e in found)]
    rows = [["name", "key", "per", "period", *(UNITS[unit] for unit in units)]]
    rows += [[*map(printable, entry[:4]), *(_cell(entry, unit) for unit in units)] for entry in found]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows if found else [["No budgets."]]:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=False)).rstrip())
    if any(entry.overridden for entry in found):
        click.echo("* Set with this command, in place of the code's limit.")


def _cell(entry: Entry, unit: int) -> str:
    def figure(amount: int) -> str:
        return f"${shown(unit, amount):,.{2 if amount % 10**10 == 0 else 4}f}" if unit == USD else f"{amount:,}"

    text = "damaged" if entry.used is None else figure(entry.used[unit])
    if unit in entry.limits:
        text += f" of {figure(entry.limits[unit])}{'*' if unit in entry.overridden else ''}"
    return text


def _as_json(entry: Entry) -> dict[str, Any]:
    def by_name(amounts: Amounts | None) -> dict[str, Any]:
        return {name: None if amounts is None else shown(unit, amounts[unit]) for unit, name in enumerate(UNITS)}

    limits = entry.limits
    return {
        "name": entry.name,
        "key": entry.key or None,
        "per": entry.per or None,
        "period": entry.period or None,
        "current": entry.is_current,
        "used": by_name(entry.used),
        "held": by_name(entry.held),
        "limit": {name: shown(unit, limits[unit]) if unit in limits else None for unit, name in enumerate(UNITS)},
        "set_by_operator": [UNITS[unit] for unit in sorted(entry.overridden)],
    }
