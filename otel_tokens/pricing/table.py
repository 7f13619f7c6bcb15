"""Reads `table.json`, which holds what genai-prices lacks. It is JSON because a process's first call waits for it."""

import json
import os
from collections.abc import Set
from decimal import Decimal
from functools import cache
from typing import Any

from otel_tokens.pricing.keys import Entry, merged
from otel_tokens.pricing.names import makers_name, undated

_ABOUT_A_ROW = ("models", "sellers", "source", "date")


@cache
def load() -> dict[str, Any]:
    with open(os.path.join(os.path.dirname(__file__), "table.json"), "rb") as file:
        table: dict[str, Any] = json.load(file, parse_float=Decimal)
    for row in table["rows"]:
        row["models"] = set(row["models"]), tuple(name[:-1] for name in row["models"] if name.endswith("*"))
    return table


def look_up(sellers: Set[str], spellings: list[str]) -> Entry:
    """Merge the rows that fit a model. A later row wins, and a name that ends in * fits all that start with it."""
    name = makers_name(spellings[0])
    names = {*spellings, name, undated(name)}
    entry: Entry = {}
    for row in load()["rows"]:
        exact, starts = row["models"]
        if (name.startswith(starts) or names & exact) and not sellers.isdisjoint(row.get("sellers", sellers)):
            entry = merged(entry, {key: value for key, value in row.items() if key not in _ABOUT_A_ROW})
    return entry
