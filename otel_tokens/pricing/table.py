"""Reads `table.json`, which holds what genai-prices lacks. It is JSON because a process's first call waits for it."""

import json
import os
from decimal import Decimal
from functools import cache
from typing import Any

from otel_tokens.pricing.names import makers_name, undated

Entry = dict[str, Any]  # A row's values, under the keys of a price file.

_ABOUT_A_ROW = ("models", "sellers", "source", "date")


@cache
def load() -> dict[str, Any]:
    with open(os.path.join(os.path.dirname(__file__), "table.json"), "rb") as file:
        table: dict[str, Any] = json.load(file, parse_float=Decimal)
    return table


def look_up(seller: str, model: str) -> Entry:
    """Merge the rows that fit a model. A later row wins, and a name that ends in * fits all that start with it."""
    name = makers_name(model)
    spellings = {name, undated(name)}
    entry: Entry = {}
    for row in load()["rows"]:
        if seller in row.get("sellers", (seller,)) and any(
            pattern in spellings or (pattern[-1] == "*" and name.startswith(pattern[:-1])) for pattern in row["models"]
        ):
            entry = merged(entry, {key: value for key, value in row.items() if key not in _ABOUT_A_ROW})
    return entry


def merged(under: Entry, over: Entry) -> Entry:
    """Put one entry over another. Tables inside them, such as `tiers`, are merged too."""
    return under | {key: under.get(key, {}) | value if type(value) is dict else value for key, value in over.items()}
