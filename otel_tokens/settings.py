"""The options of `instrument()`, each of which can also come from an `OTEL_TOKENS_*` variable."""

import os
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from otel_tokens.model import RESULTS

PREFIX = "OTEL_TOKENS_"
CAPTURE_MODES = ("NO_CONTENT", "SPAN_ONLY", "EVENT_ONLY", "SPAN_AND_EVENT")
STANDARD_CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


class ConfigurationError(ValueError):
    """An option, a variable or a price file cannot be used. The message names it."""


def _flag(value: Any) -> bool:
    spellings = {"true": True, "1": True, "false": False, "0": False}
    if str(value).lower() not in spellings:
        raise ValueError("expected true or false")
    return spellings[str(value).lower()]


def _capture_mode(value: Any) -> str:
    if str(value).upper() not in CAPTURE_MODES:
        raise ValueError(f"expected one of {', '.join(CAPTURE_MODES)}")
    return str(value).upper()


def _function(value: Any) -> Any:
    function = pkgutil.resolve_name(value) if isinstance(value, str) else value
    if not callable(function):
        raise ValueError("expected a function, or its name as module:function")
    return function


def pairs(value: Any) -> dict[str, Any]:
    """A mapping, or one spelt `a=1,b=2`."""
    if not isinstance(value, str):
        return dict(value)
    split = [item.partition("=") for item in value.split(",") if item.strip()]
    if not all(equals for _, equals, _ in split):
        raise ValueError("expected name=value pairs, separated by commas")
    return {name.strip(): item.strip() for name, _, item in split}


def _tool_categories(value: Any) -> dict[str, str]:
    categories = pairs(value)
    if not RESULTS.issuperset(categories.values()):
        raise ValueError(f"a tool's category is one of {', '.join(sorted(RESULTS))}")
    return categories


def _option(default: Any, parse: Callable[[Any], Any] = lambda value: value) -> Any:
    return field(default=default, metadata={"parse": parse})


@dataclass(frozen=True)
class Settings:
    prices: str | os.PathLike[str] | Mapping[str, Mapping[str, Any]] | None = _option(None)
    tokenizer: Callable[[str], Any] | None = _option(None, _function)
    tool_categories: Mapping[str, str] | None = _option(None, _tool_categories)
    capture_content: str = _option("NO_CONTENT", _capture_mode)
    stream_usage: bool = _option(True, _flag)
    keep_anthropic_span: bool = _option(False, _flag)
    save: str | os.PathLike[str] | None = _option(None)
    live: bool = _option(False, _flag)

    @classmethod
    def load(cls, options: Mapping[str, Any]) -> "Settings":
        """Options given in code win over variables."""
        parsers = {option.name: option.metadata["parse"] for option in fields(cls)}
        given: dict[str, tuple[str, Any]] = {}
        # Other instrumentations read the standard variable too and accept other values, so those mean "off" here.
        if (mode := os.environ.get(STANDARD_CAPTURE_VARIABLE, "").upper()) in CAPTURE_MODES:
            given["capture_content"] = (STANDARD_CAPTURE_VARIABLE, mode)
        for variable, text in os.environ.items():
            if variable.startswith(PREFIX) and text.strip():
                given[variable.removeprefix(PREFIX).lower()] = (variable, text.strip())
        given |= {name: (name, value) for name, value in options.items() if value is not None}

        values = {}
        for name, (spelling, value) in given.items():
            if name not in parsers:
                known = parsers if spelling == name else (PREFIX + option.upper() for option in parsers)
                raise ConfigurationError(f"{spelling} is not an otel-tokens setting. There are: {', '.join(known)}")
            try:
                values[name] = parsers[name](value)
            except (ValueError, TypeError, ImportError, AttributeError) as error:
                raise ConfigurationError(f"{spelling}: {error}") from None
        return cls(**values)
