"""Counts a LangChain model that has no client of ours beneath it, from LangChain's messages and usage."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from copy import copy
from functools import cached_property, partial
from types import MethodType
from typing import Any, Self

from otel_tokens import engine as engines
from otel_tokens.calls import driver
from otel_tokens.calls.exchange import Exchange
from otel_tokens.formats.values import count
from otel_tokens.integrations.frameworks.hooks import has_budget
from otel_tokens.integrations.frameworks.langchain_delegation import (
    ALWAYS,
    NEVER,
    PRICED,
    TRIAL_POLL,
    UNPRICED,
    UNSEEN,
    Habit,
    Habits,
    reaches_client,
)
from otel_tokens.integrations.frameworks.langchain_frame import ModelFrame
from otel_tokens.integrations.frameworks.langchain_own_requests import OwnRequests
from otel_tokens.integrations.frameworks.langchain_requests import read_call
from otel_tokens.model import Endpoint, Json, Request
from otel_tokens.runtime.guard import fault
from otel_tokens.scope.lazy_streams import stepped

_CAP_FIELDS = (
    *("max_tokens", "max_output_tokens", "max_completion_tokens", "max_new_tokens", "max_tokens_to_sample"),
    *("max_gen_len", "num_predict", "n_predict", "tokens_to_generate"),
)
_LOOPS = ("LLM._generate", "LLM._agenerate")  # LangChain's own, which call the model once for each prompt.
_BYTES_A_TOKEN = 3  # Few, so that a stream is ended early rather than late.


def _joined(results: list[Any]) -> Any:
    return type(results[0])(generations=[result.generations[0] for result in results])


class FallbackCall(driver.Adapter):
    """One call of a model. It is withdrawn if a call that we count starts inside it."""

    is_tentative = True
    _exchange: Exchange | None = None
    _request: Request | None = None
    _has_waited = False
    _is_trusted = True  # Until it has run, it may pass for a wrapper.

    def __init__(self, method: Any, model: Any, args: Any, kwargs: Json, is_stream: bool) -> None:
        self._method, self._model, self._args, self._kwargs, self._is_stream = method, model, args, kwargs, is_stream
        self._created = time.monotonic()
        try:
            if engines.active:
                self._request, self._endpoint = read_call(model, is_stream, args, kwargs)
        except Exception:
            fault("reading a request")
        habits = engines.active.state(Habits) if engines.active else Habits()
        self.habit = Habit(habits, model, self._request.model if self._request else "")
        self._own = OwnRequests(self.habit, self._request.messages if self._request else ())

    @cached_property
    def _reaches_client(self) -> bool:
        return reaches_client(self._model)

    def _may_be_wrapper(self) -> bool:
        return not self.habit.has_name or self._reaches_client

    def _must_wait(self, is_async: bool) -> bool:
        """A limit may not hold for a model that is taken for a wrapper, so one such guess is tried at a time."""
        try:
            if not (self._has_waited or (not self.habit.delegates and has_budget() and self._may_be_wrapper())):
                return False
            if self.habit.start_trial():
                if self.habit.delegates:
                    self.habit.end_trial()
                return False
            self._has_waited = True
            self._is_trusted = self.habit.is_worth_waiting(self._created, is_async)
            return self._is_trusted
        except Exception:
            fault("reading a LangChain model")
            return False

    def _is_several(self) -> bool:
        name = getattr(self._method, "__qualname__", "")
        is_loop = name in _LOOPS and self._method.__module__.startswith("langchain_core.")
        return is_loop and bool(self._args) and len(self._args[0]) > 1

    def _split(self) -> Iterator[Self]:
        prompts, *rest = self._args
        return (type(self)(self._method, self._model, ([each], *rest), self._kwargs, False) for each in prompts)

    def start(self) -> Any:
        """Return the model's result or stream. The caller then has to `conclude`, and in any case to `close`."""
        if self._is_several():
            results = []
            for call in self._split():
                with closing(call):
                    results.append(call.start())
                    call.conclude(results[-1])
            return _joined(results)
        while self._must_wait(is_async=False):
            time.sleep(TRIAL_POLL)
        return driver.send(self)

    def conclude(self, result: Any = None) -> None:
        """Raise BudgetExceeded, once, if the reply was cut short or a limit did not hold for it."""
        try:
            if exchange := self._exchange:
                if (self.may_be_unpriced or self._is_guess) and (self._own.sources or not self.habit.is_wrapper):
                    exchange.raise_if_unchecked(result)
                exchange.raise_if_cut_short()
        finally:
            self.close()

    def close(self) -> None:
        """Note whether a wrapper's own reply had a price, before the next trial starts."""
        exchange, self._exchange = self._exchange, None
        if exchange:
            self.habit.learn_role(self._own.sources, UNPRICED if exchange.lacks_price() else PRICED)
        self.habit.end_trial()

    def describe(self, match: object) -> Request | None:
        # A wrapper has no price of its own. The call inside it has, and is admitted in its turn.
        habit = self.habit.delegates or (None if self._is_trusted else NEVER)
        is_unpriced = self.habit.role_of(UNSEEN) == UNPRICED
        self.may_be_unpriced = habit != NEVER and not is_unpriced if habit else self._may_be_wrapper()
        self.needs_admission = self._own.is_admitted = habit != ALWAYS
        self._own.is_gated = habit not in (None, NEVER)
        self._cap_field = next((name for name in _CAP_FIELDS if name in vars(self._model)), "")
        # A wrapper's client can cap the call, so it holds what a capped call would. If the guess is wrong, that
        # still keeps a second reply from passing the limit.
        self._is_guess = not self._cap_field and (habit != NEVER if habit else self._reaches_client)
        self.can_change_body = bool(self._cap_field) or self._is_guess
        return self._request

    def endpoint(self, match: object) -> Endpoint:
        return self._endpoint

    def send(self, exchange: Exchange | None) -> Any:
        if exchange is None:
            return self._method(*self._args, **self._kwargs)
        work, frame = self._prepare(exchange)
        return stepped(frame.read(work), lambda: frame) if self._is_stream else frame.call(work, (), {})

    def _prepare(self, exchange: Exchange) -> tuple[Callable[[], Any], ModelFrame]:
        """Not every model takes a cap as an option, so it is set on a copy of the model."""
        self._exchange = exchange.answered()
        method, model, kwargs, field = self._method, self._model, self._kwargs, self._cap_field
        cap = own_limit = 0
        try:
            if field and (cap := exchange.changes.get("max_tokens", 0)):
                own_limit = count(kwargs.get(field) or vars(model)[field])
                cap = min(cap, own_limit or cap)
                if field in kwargs:
                    kwargs = kwargs | {field: cap}
                else:
                    model = copy(model)
                    vars(model)[field] = cap
                    method = MethodType(method.__func__, model)
        except Exception:
            fault("capping a request")
        frame = ModelFrame(exchange, model, self._own, self.conclude)
        frame.cap, frame.own_limit = cap, own_limit
        if self._is_guess and exchange.is_capped:
            frame.room = _BYTES_A_TOKEN * count(exchange.changes.get("max_tokens"))
        return partial(method, *self._args, **kwargs), frame


class AsyncFallbackCall(FallbackCall):
    async def start(self) -> Any:
        if self._is_several():
            results = []
            for call in self._split():
                with closing(call):
                    results.append(await call.start())
                    call.conclude(results[-1])
            return _joined(results)
        while self._must_wait(is_async=True):
            await asyncio.sleep(TRIAL_POLL)
        return await driver.send_async(self)

    async def send(self, exchange: Exchange | None) -> Any:
        if exchange is None:
            result = self._method(*self._args, **self._kwargs)
            return result if self._is_stream else await result
        work, frame = self._prepare(exchange)
        return (
            stepped(frame.read_async(work), lambda: frame) if self._is_stream else await frame.call_async(work, (), {})
        )

    async def settled(self) -> None:
        if self._exchange:
            await self._exchange.settled()
