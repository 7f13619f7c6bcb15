"""The groups of a bill as CSV, with the names that they have in JSON."""

import csv
import re
from typing import IO, Any

from otel_tokens.model import Json
from otel_tokens.report.analysis.bill import Bill
from otel_tokens.report.analysis.keys import LABEL_PREFIX
from otel_tokens.report.analysis.spreads import Spread
from otel_tokens.report.render.json_output import SPREADS, figures_json
from otel_tokens.report.wording import printable

# Where a cell may start, also for a spreadsheet that splits at semicolons, and what it would take for a formula.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def write(bill: Bill, file: IO[str]) -> None:
    columns = list(_flat(figures_json(bill.overall)))
    writer = csv.writer(file)
    writer.writerow([*(_cell(LABEL_PREFIX + key if key in columns else key) for key in bill.keys), *columns])
    for group in bill.groups:
        writer.writerow(map(_cell, (*group.key, *_flat(figures_json(group)).values())))


def _flat(figures: Json) -> Json:
    flat: Json = {}
    for name, value in figures.items():
        if name in SPREADS:
            flat |= {f"{name}.{part}": value and value[part] for part in Spread._fields[1:]}
        elif name != "categories":
            flat[name] = value
    return flat


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.12f}".rstrip("0").rstrip(".")  # Without an exponent.
    return _FORMULA.sub(r"\1'", printable(value)) if isinstance(value, str) else value
