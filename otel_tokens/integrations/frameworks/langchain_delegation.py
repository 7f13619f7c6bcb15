"""Tells whether a LangChain model hands its work to something that we count anyway: a client, or another model."""

import inspect
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from itertools import islice
from threading import get_ident
from types import FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from otel_tokens.budgets.history import remember
from otel_tokens.runtime.guard import LOCK

_SDK_PACKAGES = ("langchain_openai", "langchain_anthropic")
_WORKING_METHODS = ("_generate", "_agenerate", "_stream", "_astream", "_call", "_acall")
_CLIENT_MODULES = {"requests", "httpx", "httpx2", "aiohttp", "urlopen", "boto3", "openai", "anthropic", "litellm"}
_CLIENT_NAMES = ("Client", "Session", "Resource", "Runnable")  # How the names of their base classes end.
_MODEL_NAMES = ("BaseLanguageModel", "RunnableBinding")  # The second is what `bind_tools` returns.
_RUN_IDS = ("lc_run-", "run-")  # LangChain gives a reply such an id once a model has returned it.
_MAX_FACTS = 512
_TRIAL_SECONDS = 60
TRIAL_POLL = 0.005

ALWAYS, SOMETIMES, NEVER = "always", "sometimes", "never"
PRESUMABLY = "presumably, since it holds another model"
# What a host is to a wrapper that sends it the prompt: a check before it delegates, or the source of its own replies.
CHECK, PRICED, UNPRICED = "check", "priced", "unpriced"
UNSEEN = ""  # In place of the host, for replies whose request we did not see.


class Habits:
    """What an engine has learnt of the models."""

    def __init__(self) -> None:
        # By class, and then by name: how often it delegates. By name and host: the host's role.
        self.seen: WeakKeyDictionary[type, dict[str | tuple[str, str], str]] = WeakKeyDictionary()
        self.passed_on: dict[str, bool] = {}  # The ids of the latest replies that wrappers got from other models.
        self.trial: tuple[int, int, int] | None = None  # The ids of its Habit, process and thread.


class Habit:
    """What is known of the model of one call, and that call's turn at a trial.

    A limit may not hold for a call that is a guess, so under a budget one such trial runs at a time.
    """

    def __init__(self, habits: Habits, model: Any, name: str) -> None:
        self._habits, self._model, self.name = habits, model, name
        self._seen = habits.seen.setdefault(type(model), {})

    @property
    def delegates(self) -> str | None:
        """None until the model has run. One that holds a model gets no trial, which its guard could answer."""
        return self._seen.get(self.name) or self._presumed

    @cached_property
    def _presumed(self) -> str | None:
        return PRESUMABLY if held_models(self._model) else None

    @property
    def is_wrapper(self) -> bool:
        return self.delegates not in (None, NEVER)

    @property
    def has_name(self) -> bool:
        return self.name != type(self._model).__name__

    def learn(self, delegates: str) -> None:
        if len(self._seen) >= _MAX_FACTS:
            self._seen.clear()
        if self._seen.setdefault(self.name, delegates) != delegates:
            self._seen[self.name] = SOMETIMES

    def role_of(self, host: str) -> str | None:
        return self._seen.get((self.name, host))

    def learn_role(self, hosts: Iterable[str], role: str) -> None:
        """The first call that uses a host shows whether it is a check."""
        for host in hosts:
            if self._seen.setdefault((self.name, host), role) == PRICED and role == UNPRICED:
                self._seen[self.name, host] = role

    def note_passed_on(self, generation: Any) -> None:
        if (reply_id := _id_of(generation)) and not reply_id.startswith(_RUN_IDS):
            remember(self._habits.passed_on, reply_id, True)

    def is_replay(self, generation: Any) -> bool:
        """Return whether a model has given this reply before, so that any usage on it is that of an earlier bill."""
        return (reply_id := _id_of(generation)).startswith(_RUN_IDS) or reply_id in self._habits.passed_on

    def start_trial(self) -> bool:
        habits = self._habits
        with LOCK:
            if habits.trial is None or habits.trial[1] != os.getpid():
                habits.trial = id(self), os.getpid(), get_ident()
            return habits.trial[0] == id(self)

    def is_worth_waiting(self, since: float, is_async: bool) -> bool:
        """A plain call would keep a trial of its own thread from ending."""
        trial = self._habits.trial
        return time.monotonic() < since + _TRIAL_SECONDS and (is_async or not trial or trial[2] != get_ident())

    def end_trial(self) -> None:
        if (trial := self._habits.trial) and trial[0] == id(self):
            self._habits.trial = None


def _id_of(generation: Any) -> str:
    return str(getattr(getattr(generation, "message", None), "id", None) or "")


def sits_on_sdk(model: Any) -> bool:
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if "langchain_google_genai" in packages:  # Its older releases sit on another library.
        return type(vars(model).get("client")).__module__.startswith("google.genai")
    return not packages.isdisjoint(_SDK_PACKAGES)


def held_models(model: Any) -> list[Any]:
    """Return those of its fields that are other LangChain models."""
    return [value for value in _fields(model) if any(kind.__name__ in _MODEL_NAMES for kind in type(value).__mro__)]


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
    kinds = (value if issubclass(type(value), type) else type(value)).__mro__  # A method may make its own instance.
    origin = value.__name__ if type(value) is ModuleType else value.__module__ if type(value) is FunctionType else ""
    packages = {str(name).partition(".")[0] for name in (origin, *(kind.__module__ for kind in kinds))}
    return bool(packages & _CLIENT_MODULES) or any(kind.__name__.endswith(_CLIENT_NAMES) for kind in kinds)
