"""The options of `instrument()`, each of which can also come from an `OTEL_TOKENS_*` variable."""

import inspect
import os
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from decimal import Decimal, InvalidOperation
from typing import Any

from otel_tokens.model import RESULTS
from otel_tokens.runtime.errors import ConfigurationError

PREFIX = "OTEL_TOKENS_"
CAPTURE_MODES = ("NO_CONTENT", "SPAN_ONLY", "EVENT_ONLY", "SPAN_AND_EVENT")
STANDARD_CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
MAX_NAME_LENGTH = 256
MAX_LABEL_KEYS = 16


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


def _names(value: Any) -> tuple[str, ...]:
    """A list, or one spelt `a,b`."""
    names = [name.strip() for name in (value.split(",") if isinstance(value, str) else value)]
    return tuple(filter(None, names))


def _labels(value: Any) -> dict[str, str]:
    labels = {_name(key): _key(text) for key, text in pairs(value).items()}
    _label_keys(labels)
    "".join((*labels, *labels.values())).encode()  # A lone surrogate would fail the export of every span.
    return labels


def _label_keys(value: Any) -> tuple[str, ...]:
    if len(keys := tuple(dict.fromkeys(_names(value)))) > MAX_LABEL_KEYS:
        raise ValueError(f"expected at most {MAX_LABEL_KEYS} labels")
    return keys


def _tool_categories(value: Any) -> dict[str, str]:
    categories = pairs(value)
    if not RESULTS.issuperset(categories.values()):
        raise ValueError(f"a tool's category is one of {', '.join(sorted(RESULTS))}")
    return categories


def _number(value: Any, most: int) -> Decimal:
    try:
        number = Decimal(str(value))
        if 0 <= number <= most:
            return number
    except InvalidOperation:
        pass
    raise ValueError(f"expected a plain number from 0 to {most:,}, not {value!r}")


def _count(value: Any, least: int = 0, most: int = 10**15) -> int:
    number = _number(value, most)
    if number < least:
        raise ValueError(f"expected at least {least}, not {value!r}")
    if number != int(number):
        raise ValueError(f"expected a whole number, not {value!r}")
    return int(number)


def _share(value: Any) -> Decimal:
    if not (share := _number(value, 1)):
        raise ValueError("expected a share of the limit, above 0 and at most 1")
    return share


def _key(value: Any) -> str:
    if (text := str(value)) == object.__repr__(value):
        raise ValueError("expected text or an id; this object is known only by its address")
    if len(text) > MAX_NAME_LENGTH:
        raise ValueError(f"expected at most {MAX_NAME_LENGTH} characters")
    return text


def _name(value: Any) -> str:
    if not (isinstance(value, str) and value.strip()):
        raise ValueError("expected some text")
    return _key(value)


def _one_of(*choices: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if str(value).lower() not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}, not {value!r}")
        return str(value).lower()

    return parse


def _url(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("expected a URL, such as redis://localhost:6379/0")
    return value.strip()


def _callback(value: Any) -> Any:
    if inspect.iscoroutinefunction(function := _function(value)):
        raise ValueError("expected a plain function; an async one would never be awaited")
    return function


def _option(default: Any, parse: Callable[[Any], Any] = lambda value: value) -> Any:
    return field(default=default, metadata={"parse": parse})


@dataclass(frozen=True)
class Settings:
    prices: str | os.PathLike[str] | Mapping[str, Mapping[str, Any]] | None = _option(None)
    tokenizer: Callable[[str], Any] | None = _option(None, _function)
    tool_categories: Mapping[str, str] | None = _option(None, _tool_categories)
    capture_content: str = _option("NO_CONTENT", _capture_mode)
    app_packages: tuple[str, ...] = _option((), _names)
    stream_usage: bool = _option(True, _flag)
    keep_anthropic_span: bool = _option(False, _flag)
    save: str | os.PathLike[str] | None = _option(None)
    live: bool = _option(False, _flag)
    labels: Mapping[str, str] | None = _option(None, _labels)
    baggage_labels: tuple[str, ...] = _option((), _label_keys)
    metric_labels: tuple[str, ...] = _option((), _label_keys)
    budget_scope: str = _option("process", _one_of("process", "run"))
    # The options of `budget()`, which checks its own arguments with the same parsers.
    budget_tokens: int | None = _option(None, _count)
    budget_input_tokens: int | None = _option(None, _count)
    budget_output_tokens: int | None = _option(None, _count)
    budget_usd: Decimal | None = _option(None, lambda value: _number(value, 10**9))
    budget_calls: int | None = _option(None, _count)
    budget_call_input_tokens: int | None = _option(None, _count)
    budget_name: str | None = _option(None, _name)
    budget_key: str | None = _option(None, _key)
    budget_per: str | None = _option(None, _one_of("minute", "hour", "day", "week", "month"))
    budget_store: str | None = field(default=None, repr=False, metadata={"parse": _url})  # It may hold a password.
    budget_warn_at: Decimal | None = _option(None, _share)
    budget_action: str | None = _option(None, _one_of("block", "warn"))
    budget_strict: bool | None = _option(None, _flag)
    budget_wait: Decimal | None = _option(None, lambda value: _number(value, 86_400))
    budget_repeats: int | None = _option(None, lambda value: _count(value, least=2))
    budget_ttl: int | None = _option(None, lambda value: _count(value, least=1, most=10**9))
    budget_on_store_error: str | None = _option(None, _one_of("block", "allow"))
    budget_on_event: Callable[[Any], object] | None = _option(None, _callback)

    @property
    def budget_options(self) -> dict[str, Any]:
        """The arguments for the budget of the process, or of each run. Empty when there is none."""
        given = {name: getattr(self, f"budget_{name}") for name in _BUDGET_PARSERS}
        return {name: value for name, value in given.items() if value is not None}

    @classmethod
    def load(cls, options: Mapping[str, Any], environ: Mapping[str, str] = os.environ) -> "Settings":
        """Options given in code win over variables."""
        parsers = {option.name: option.metadata["parse"] for option in fields(cls)}
        given: dict[str, tuple[str, Any]] = {}
        # Other instrumentations read the standard variable too and accept other values, so those mean "off" here.
        if (mode := environ.get(STANDARD_CAPTURE_VARIABLE, "").upper()) in CAPTURE_MODES:
            given["capture_content"] = (STANDARD_CAPTURE_VARIABLE, mode)
        for variable, text in environ.items():
            if variable.startswith(PREFIX) and text.strip():
                given[variable.removeprefix(PREFIX).lower()] = (variable, text.strip())
        given |= {name: (name, value) for name, value in options.items() if value is not None}

        values = {}
        for name, (spelling, value) in given.items():
            if name not in parsers:
                known = parsers if spelling == name else (PREFIX + option.upper() for option in parsers)
                raise ConfigurationError(f"not an otel-tokens setting. There are: {', '.join(known)}", spelling)
            values[name] = _parse(parsers[name], spelling, value)
        return cls(**values)


_BUDGET_PARSERS = {
    option.name.removeprefix("budget_"): option.metadata["parse"]
    for option in fields(Settings)
    if option.name.startswith("budget_") and option.name != "budget_scope"
}


def budget_option(name: str, value: Any) -> Any:
    return None if value is None else _parse(_BUDGET_PARSERS[name], f"budget({name}=...)", value)


def _parse(parser: Callable[[Any], Any], spelling: str, value: Any) -> Any:
    try:
        return parser(value)
    except Exception as error:  # Importing a function runs the code of its module.
        raise ConfigurationError(str(error), spelling) from None
