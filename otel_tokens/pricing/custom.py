"""Prices and context windows that the user gives, in code or in a TOML file."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from otel_tokens.settings import ConfigurationError

Entry = dict[str, Decimal]

KEYS = (
    "input",
    "output",
    "cache_read",
    "cache_write",
    "cache_write_1h",
    "cache_write_12h",
    "web_search",
    "context_window",
)
MAX_FILE_BYTES = 5_000_000
_SNAPSHOT_DATE = re.compile(r"-\d{4}-?\d\d-?\d\d$")


def load_prices(source: str | os.PathLike[str] | Mapping[str, Any]) -> dict[str, Entry]:
    where = "prices" if isinstance(source, Mapping) else str(source)
    table = source if isinstance(source, Mapping) else _read(Path(source).expanduser())
    return {model.lower(): _entry(f"{where}: model {model!r}", entry) for model, entry in _models(where, table, "")}


def _read(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"a price file may be at most {MAX_FILE_BYTES:,} bytes")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigurationError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigurationError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise ConfigurationError(f"{path}: {error}") from None


def _models(where: str, table: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """TOML reads an unquoted [gpt-4.1] as table 1 inside table gpt-4, so nested names are joined again."""
    for name, entry in table.items():
        if not isinstance(entry, Mapping):
            raise ConfigurationError(f'{where}: key {name!r} must be inside a table for a model, such as ["my-model"]')
        nested = {key: value for key, value in entry.items() if isinstance(value, Mapping) and key not in KEYS}
        if len(nested) < len(entry) or not entry:
            yield f"{prefix}{name}", {key: value for key, value in entry.items() if key not in nested}
        yield from _models(where, nested, f"{prefix}{name}.")


def _entry(where: str, given: dict[str, Any]) -> Entry:
    entry = {}
    for key, value in given.items():
        if key not in KEYS:
            raise ConfigurationError(f"{where}: unknown key {key!r}. There are: {', '.join(KEYS)}")
        number = Decimal(str(value)) if type(value) in (int, float, Decimal) else Decimal("NaN")
        if not number.is_finite() or number < 0:
            raise ConfigurationError(f"{where}: key {key!r} must be a number, zero or more, not {value!r}")
        if key == "context_window" and number != int(number):
            raise ConfigurationError(f"{where}: key {key!r} must be a whole number of tokens, not {value!r}")
        entry[key] = number
    if entry.keys() != {"context_window"}:
        for key in ("input", "output"):
            if key not in entry:
                raise ConfigurationError(f"{where}: key {key!r} is missing (dollars per million tokens; 0 if free)")
    return entry


def match(entries: Mapping[str, Entry], names: Iterable[str]) -> Entry:
    """The entry with one of these names, with or without a snapshot date, or else the first pattern that fits."""
    spellings = [spelling for name in names for spelling in (name.lower(), _SNAPSHOT_DATE.sub("", name.lower()))]
    for name in spellings:
        if name in entries:
            return entries[name]
    return next((entries[key] for key in entries if any(name and fnmatchcase(name, key) for name in spellings)), {})
