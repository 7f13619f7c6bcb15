"""Prices and facts about models that the user gives, in code or in a TOML file."""

import io
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Set
from decimal import Decimal
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from otel_tokens.pricing import keys
from otel_tokens.pricing.keys import KEYS, Entry
from otel_tokens.pricing.names import undated
from otel_tokens.runtime.errors import ConfigurationError

__all__ = ["MAX_FILE_BYTES", "Entry", "load_prices", "match"]

MAX_FILE_BYTES = 5_000_000
MAX_NUMBER = 10**12
_QUOTED_NUMBER = re.compile(r" *[0-9]+(\.[0-9]+)? *")
_COMPETING = frozenset(("input", "same_as", "context_window"))
_LIFETIME = r"[1-9][0-9]{0,5}[mh]"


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
    entry = {key: _value(f"{where}: key {key!r}", key, value) for key, value in _known(where, given, KEYS).items()}
    if not entry or not entry.keys().isdisjoint(("input", "output")):
        for key in ("input", "output"):
            if key not in entry:
                raise ConfigurationError(f"{where}: key {key!r} is missing (dollars per million tokens; 0 if free)")
    if "web_search" in entry:
        entry["fees"] = {"web_search": entry.pop("web_search")} | entry.get("fees", {})
    return entry


def _known(where: str, given: Mapping[str, Any], allowed: tuple[str, ...]) -> Mapping[str, Any]:
    for key in given:
        if key not in allowed:
            raise ConfigurationError(f"{where}: unknown key {key!r}. There are: {', '.join(allowed)}")
    return given


def _value(where: str, key: str, value: Any) -> Any:
    def expect(is_right: object, what: str) -> None:
        if not is_right:
            raise ConfigurationError(f"{where} must be {what}, not {value!r:.80}")

    items = value if isinstance(value, list | tuple) else [value]
    if key in keys.FLAGS:
        expect(isinstance(value, bool), "true or false")
        return value
    if key == "same_as":
        expect(isinstance(value, str) and value.strip(), "the name of a model")
        return value.strip().lower()
    if key in keys.NAME_LISTS:
        expect(all(isinstance(item, str) for item in items), "a list of names")
        names = [item.strip().lower() for item in items]
        expect(key != "cache_lifetimes" or all(re.fullmatch(_LIFETIME, name) for name in names), 'like ["5m", "1h"]')
        return names
    if key in keys.TABLES:
        expect(isinstance(value, Mapping), "a table of names and numbers, such as { name = 2 }")
        return {str(name).strip().lower(): _number(f"{where}: {name!r}", each) for name, each in value.items()}
    if key == "cache_hits":
        shares = [_number(where, item) for item in items]
        expect(len(shares) == 3 and max(shares) <= 1, "three shares from 0 to 1")
        return shares
    if key == "long_context":
        expect(
            all(isinstance(item, Mapping) and "above" in item for item in items), "like { above = 200000, input = 6 }"
        )
        steps = [_known(where, item, ("above", *keys.TOKEN_PRICES)) for item in items]
        numbers = [{name: _number(f"{where}: {name!r}", each) for name, each in step.items()} for step in steps]
        return sorted(numbers, key=lambda step: step["above"])
    number = _number(where, value)
    expect(key not in keys.WHOLE_NUMBERS or number == int(number), "a whole number")
    return number


def _number(where: str, value: Any) -> Decimal:
    is_number = type(value) in (int, float, Decimal) or (isinstance(value, str) and _QUOTED_NUMBER.fullmatch(value))
    number = Decimal(str(value)) if is_number else Decimal("NaN")
    if not number.is_finite() or number < 0:
        raise ConfigurationError(f"{where} must be a number, zero or more, not {value!r}")
    if number > MAX_NUMBER:
        raise ConfigurationError(f"{where} must be at most {MAX_NUMBER:,}")
    return number


def match(entries: Mapping[str, Entry], names: Iterable[str], sellers: Set[str] | None = None) -> Entry:
    """Return the entry with one of these names, with or without a snapshot date, or else the first pattern that fits.

    Entries that only adjust a price or state a fact do not compete: all that fit apply.
    """
    spellings = [spelling for name in names if name for spelling in (name.lower(), undated(name.lower()))]
    wild = (key for key in entries if "*" in key or "?" in key or "[" in key)  # Matching compiles each pattern.
    patterns = [key for key in wild if any(fnmatchcase(name, key) for name in spellings)]
    found: Entry = {}
    for key in (*filter(entries.__contains__, spellings), *patterns):
        entry = entries[key]
        is_for_seller = sellers is None or sellers & {*entry.get("sellers", sellers)}
        if is_for_seller and (_COMPETING.isdisjoint(entry) or _COMPETING.isdisjoint(found)):
            found = keys.merged(entry, found)
    return found
