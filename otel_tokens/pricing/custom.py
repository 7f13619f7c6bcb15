"""Prices and context windows that the user gives, in code or in a TOML file."""

import io
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from otel_tokens.runtime.errors import ConfigurationError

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
MAX_NUMBER = 10**12
_QUOTED_NUMBER = re.compile(r" *[0-9]+(\.[0-9]+)? *")
_SNAPSHOT_DATE = re.compile(r"-\d{4}-?\d\d-?\d\d$")


def load_prices(source: str | os.PathLike[str] | Mapping[str, Any]) -> dict[str, Entry]:
    if not isinstance(source, str | os.PathLike | Mapping):
        raise ConfigurationError("prices: expected a mapping of models, or the path of a TOML file")
    where = "prices" if isinstance(source, Mapping) else str(source)
    try:
        table = source if isinstance(source, Mapping) else _read(Path(os.path.expanduser(source)))
        models = _models(where, table, "")
        return {model.strip().lower(): _entry(f"{where}: model {model!r}", entry) for model, entry in models}
    except RecursionError:
        raise ConfigurationError(f"{where}: nested too deeply") from None


def _read(path: Path) -> dict[str, Any]:
    import gzip
    import tomllib

    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if data.startswith(b"\x1f\x8b"):
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise ValueError(f"a price file may be at most {MAX_FILE_BYTES:,} bytes")
        lines = data.decode("utf-8-sig").splitlines()
        if table := tomllib.loads("\n".join(lines) + "\n"):
            return table
        raise ValueError('names no model; start with a table such as ["my-model"]')
    except (OSError, EOFError, zlib.error) as error:
        raise ConfigurationError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    except UnicodeDecodeError as error:
        number = data.count(b"\n", 0, error.start) + 1
        raise ConfigurationError(f"{path}, line {number}: not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        # Quoting the line shows what the eye misses, such as a no-break space.
        quoted = f": {lines[int(found[1]) - 1][:80]!r}" if (found := re.search(r"at line (\d+)", str(error))) else ""
        raise ConfigurationError(f"{path}: not TOML: {error}{quoted}") from None
    except ValueError as error:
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
        is_number = type(value) in (int, float, Decimal) or (isinstance(value, str) and _QUOTED_NUMBER.fullmatch(value))
        number = Decimal(str(value)) if is_number else Decimal("NaN")
        if not number.is_finite() or number < 0:
            raise ConfigurationError(f"{where}: key {key!r} must be a number, zero or more, not {value!r}")
        if number > MAX_NUMBER:
            raise ConfigurationError(f"{where}: key {key!r} must be at most {MAX_NUMBER:,}")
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
