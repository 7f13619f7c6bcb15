"""Tells whether a LangChain model hands its work to something that we count anyway: a client, or another model."""

import inspect
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from threading import get_ident
from types import FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from otel_tokens.runtime.guard import LOCK

_SDK_PACKAGES = ("langchain_openai", "langchain_anthropic")
_WORKING_METHODS = ("_generate", "_agenerate", "_stream", "_astream", "_call", "_acall")
_CLIENT_MODULES = {"requests", "httpx", "httpx2", "aiohttp", "urlopen", "boto3", "openai", "anthropic", "litellm"}
_CLIENT_NAMES = ("Client", "Session", "Resource", "Runnable")  # How the names of their base classes end.
_MODEL_NAMES = ("BaseLanguageModel", "RunnableBinding")  # The second is what `bind_tools` returns.
_MAX_MODELS = 256
_TRIAL_SECONDS = 60

ALWAYS, SOMETIMES, NEVER = "always", "sometimes", "never"
PRESUMABLY = "presumably, since it holds another model"
SOMETIMES_UNPRICED = "sometimes, and its own replies have no price"


class Habits:
    """How often each model has been seen to delegate, by class and name. A model that has not run yet is on trial.

    Under a budget, one trial runs at a time. A wrapper's ends as soon as the call inside it starts.
    """

    def __init__(self) -> None:
        self._seen: WeakKeyDictionary[type, dict[str, str]] = WeakKeyDictionary()
        self._trial: tuple[int, int, int] | None = None  # The ids of its call, process and thread.

    def of(self, kind: type, name: str) -> str | None:
        return self._seen.get(kind, {}).get(name)

    def learn(self, kind: type, name: str, delegates: bool) -> None:
        seen = self._seen.setdefault(kind, {})
        if len(seen) >= _MAX_MODELS:
            seen.clear()
        habit = ALWAYS if delegates else NEVER
        if seen.setdefault(name, habit) not in (habit, SOMETIMES_UNPRICED):
            seen[name] = SOMETIMES

    def learn_unpriced(self, kind: type, name: str) -> None:
        if self.of(kind, name) == SOMETIMES:
            self._seen[kind][name] = SOMETIMES_UNPRICED

    def start_trial(self, call: object) -> bool:
        with LOCK:
            if self._trial is None or self._trial[1] != os.getpid():
                self._trial = id(call), os.getpid(), get_ident()
            return self._trial[0] == id(call)

    def is_worth_waiting(self, since: float, is_async: bool) -> bool:
        """A plain call would keep a trial of its own thread from ending."""
        trial = self._trial
        return time.monotonic() < since + _TRIAL_SECONDS and (is_async or not trial or trial[2] != get_ident())

    def end_trial(self, call: object) -> None:
        if (trial := self._trial) and trial[0] == id(call):
            self._trial = None


def sits_on_sdk(model: Any) -> bool:
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if "langchain_google_genai" in packages:  # Its older releases sit on another library.
        return type(vars(model).get("client")).__module__.startswith("google.genai")
    return not packages.isdisjoint(_SDK_PACKAGES)


def holds_model(model: Any) -> bool:
    """Return whether one of its fields is another LangChain model."""
    return any(kind.__name__ in _MODEL_NAMES for value in _fields(model) for kind in type(value).__mro__)


def reaches_client(model: Any) -> bool:
    """Guess, before the model has ever run, from the types of what it and its methods can reach."""
    held = _fields(model)
    for name in _WORKING_METHODS:
        if isinstance(method := inspect.unwrap(getattr(type(model), name, len)), FunctionType):
            if not _CLIENT_MODULES.isdisjoint(method.__code__.co_names):
                return True
            held += _with_items(map(method.__globals__.get, method.__code__.co_names))
            with suppress(ValueError):  # A cell that is still empty.
                held += _with_items(cell.cell_contents for cell in method.__closure__ or ())
    return any(map(_is_client, held))


def _fields(model: Any) -> list[Any]:
    return _with_items([*vars(model).values(), *(getattr(model, "__pydantic_private__", None) or {}).values()])


def _with_items(values: Iterable[Any]) -> list[Any]:
    """Return the values, and the first item of each that is a list, a tuple or a dict."""
    found = list(values)
    for value in found.copy():
        if type(value) in (list, tuple, dict):
            found += islice(value.values() if type(value) is dict else value, 1)
    return found


def _is_client(value: Any) -> bool:
    """It goes by types, since the value may be a lazy proxy that any question would set to work."""
    kinds = type(value).__mro__
    origin = value.__name__ if type(value) is ModuleType else value.__module__ if FunctionType in kinds else ""
    packages = {str(name).partition(".")[0] for name in (origin, *(kind.__module__ for kind in kinds))}
    return bool(packages & _CLIENT_MODULES) or any(kind.__name__.endswith(_CLIENT_NAMES) for kind in kinds)
