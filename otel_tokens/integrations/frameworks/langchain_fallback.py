"""Counts a LangChain model that has no client of ours beneath it, from LangChain's messages and usage."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Iterator
from copy import copy
from functools import cached_property, partial
from types import MethodType
from typing import Any

from opentelemetry import context as otel_context

from otel_tokens import engine as engines
from otel_tokens.calls import driver
from otel_tokens.calls.exchange import Exchange
from otel_tokens.calls.response_body import close_inner
from otel_tokens.formats import langchain_messages
from otel_tokens.formats.values import as_text, count, mappings
from otel_tokens.integrations.frameworks.hooks import has_budget
from otel_tokens.integrations.frameworks.langchain_delegation import (
    ALWAYS,
    NEVER,
    PRESUMABLY,
    SOMETIMES,
    Habits,
    holds_model,
    reaches_client,
)
from otel_tokens.integrations.frameworks.langchain_requests import read_call
from otel_tokens.model import Endpoint, Json, Reply, Request
from otel_tokens.runtime import finalizers
from otel_tokens.runtime.guard import fault
from otel_tokens.scope.current import current
from otel_tokens.scope.frames import Frame
from otel_tokens.scope.lazy_streams import stepped

_CAP_FIELDS = (
    *("max_tokens", "max_output_tokens", "max_completion_tokens", "max_new_tokens", "max_tokens_to_sample"),
    *("max_gen_len", "num_predict", "n_predict", "tokens_to_generate"),
)
_BYTES_A_TOKEN = 3  # Few, so that a stream is ended early rather than late.
_TRIAL_POLL = 0.005


class FallbackCall(driver.Adapter):
    """One call of a model. It is withdrawn if a call that we count starts inside it."""

    is_tentative = True
    _exchange: Exchange | None = None
    _request: Request | None = None
    _has_waited = False
    _is_trusted = True  # Until it has run, it may pass for a wrapper.

    def __init__(self, method: Any, model: Any, args: Any, kwargs: Json, is_stream: bool) -> None:
        self._method, self._model, self._args, self._kwargs, self._is_stream = method, model, args, kwargs, is_stream
        self._habits = engines.active.state(Habits) if engines.active else Habits()
        self._name, self._created = "", time.monotonic()
        try:
            if engines.active:
                self._request, self._endpoint = read_call(model, is_stream, args, kwargs)
                self._name = self._request.model
        except Exception:
            fault("reading a request")

    @property
    def habit(self) -> str | None:
        """How often the model delegates. One that holds a model gets no trial, which its guard could answer."""
        return self._habits.of(type(self._model), self._name) or (PRESUMABLY if self._holds_model else None)

    def learn(self, delegates: bool) -> None:
        self._habits.learn(type(self._model), self._name, delegates)
        if delegates:
            self.end_trial()

    @cached_property
    def _holds_model(self) -> bool:
        return holds_model(self._model)

    @cached_property
    def _reaches_client(self) -> bool:
        return reaches_client(self._model)

    def _may_be_wrapper(self) -> bool:
        return self._name == type(self._model).__name__ or self._reaches_client

    def _must_wait(self, is_async: bool) -> bool:
        """A limit may not hold for a model that is taken for a wrapper, so one such guess is tried at a time."""
        try:
            if not (self._has_waited or (not self.habit and has_budget() and self._may_be_wrapper())):
                return False
            if self._habits.start_trial(self):
                if self.habit:
                    self.end_trial()
                return False
            self._has_waited = True
            self._is_trusted = self._habits.is_worth_waiting(self._created, is_async)
            return self._is_trusted
        except Exception:
            fault("reading a LangChain model")
            return False

    def start(self) -> Any:
        """Return the model's result or stream. The caller then has to `conclude`, and in any case to `end_trial`."""
        while self._must_wait(is_async=False):
            time.sleep(_TRIAL_POLL)
        return driver.send(self)

    def conclude(self, result: Any = None) -> None:
        """Raise BudgetExceeded, once, if the reply was cut short or a limit did not hold for it."""
        exchange, self._exchange = self._exchange, None
        try:
            if exchange:
                if exchange.lacks_price():
                    self._habits.learn_unpriced(type(self._model), self._name)
                if (self.may_be_unpriced or self._is_guess) and self.habit != PRESUMABLY:
                    exchange.raise_if_unchecked(result)
                exchange.raise_if_cut_short()
        finally:
            self.end_trial()

    def end_trial(self) -> None:
        self._habits.end_trial(self)

    def describe(self, match: object) -> Request | None:
        # A wrapper has no price of its own. The call inside it has, and is admitted in its turn.
        habit = self.habit or (None if self._is_trusted else NEVER)
        self.may_be_unpriced = habit in (ALWAYS, SOMETIMES, PRESUMABLY) if habit else self._may_be_wrapper()
        self.needs_admission = habit != ALWAYS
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

    def _prepare(self, exchange: Exchange) -> tuple[Callable[[], Any], "_ModelFrame"]:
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
        frame = _ModelFrame(exchange, model, self)
        frame.cap, frame.own_limit = cap, own_limit
        if self._is_guess and exchange.is_capped:
            frame.room = _BYTES_A_TOKEN * count(exchange.changes.get("max_tokens"))
        return partial(method, *self._args, **kwargs), frame


class AsyncFallbackCall(FallbackCall):
    async def start(self) -> Any:
        while self._must_wait(is_async=True):
            await asyncio.sleep(_TRIAL_POLL)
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


class _ModelFrame(Frame):
    """Current while the model's own code runs. It is the scope's `on_call`, and reports the reply."""

    __slots__ = ("model", "cap", "own_limit", "room", "_exchange", "_body", "_delegated", "_call")

    def __init__(self, exchange: Exchange, model: Any, call: FallbackCall) -> None:
        self.model, self._exchange, self._call = model, exchange, call
        self._body: Json = {}
        self._delegated = False
        self.cap = self.own_limit = 0
        self.room = math.inf  # The bytes of reply that a budget has room for, if the model cannot be told.
        super().__init__(current.get()._replace(on_call=self), otel_context.get_current())

    def __call__(self, request: Request | None = None) -> None:
        """Step aside. Our cap is not the app's own limit, so the call that starts is capped afresh by its budgets."""
        if request and self.cap and request.max_output == self.cap:
            request.max_output = self.own_limit
        self._delegated = True
        self._exchange.withdraw()
        self._call.learn(delegates=True)

    def read(self, start: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        finalizers.unfinished.add(self.close)
        for chunk in (chunks := start()):
            self._note(chunk)
            yield chunk
            if self._is_out_of_room():
                getattr(chunks, "close", bool)()
                break
        self._body["complete"] = True

    async def read_async(self, start: Callable[[], AsyncIterator[Any]]) -> AsyncIterator[Any]:
        finalizers.unfinished.add(self.close)
        async for chunk in (chunks := start()):
            self._note(chunk)
            yield chunk
            if self._is_out_of_room():
                await close_inner(chunks)
                break
        self._body["complete"] = True

    def _is_out_of_room(self) -> bool:
        if self.room > 0 or self._delegated:
            return False
        self._body.setdefault("metadata", {})["finish_reason"] = "length"
        return True

    def _note(self, chunk: Any) -> None:
        if self._delegated:
            return
        if not self._body:
            self._exchange.first_chunk()
        try:
            read = langchain_messages.protocol_answer if isinstance(chunk, dict) else langchain_messages.answer
            langchain_messages.fold(self._body, event := read(chunk))
            if self.room < math.inf:
                pieces = event["content"], *(call.get("args") for call in mappings(event["calls"]))
                self.room -= sum(len(as_text(piece).encode(errors="replace")) for piece in pieces if piece)
        except Exception:
            fault("reading a LangChain chunk")
        if isinstance(chunk, dict) and chunk.get("event") == "message-finish":  # Nothing is read past it.
            self._body["complete"] = True
            self.close()
            self._call.conclude()

    def end(self, error: BaseException | None, result: Any) -> None:
        finalizers.unfinished.discard(self.close)
        if self._delegated:
            return
        if isinstance(error, Exception) and not self._body:
            self._exchange.replied(None, error)
            return
        try:
            reply = langchain_messages.read_reply(self._body or langchain_messages.read_result(result))
            reply.final = result is not None or "complete" in self._body
        except Exception:
            fault("reading a LangChain reply")
            reply = Reply()
        habit, may_be_free = self._call.habit, not reply.usage and self.room > 0
        if reply.final and may_be_free and habit not in (None, NEVER, PRESUMABLY):
            self._exchange.withdraw()  # A wrapper that answered by itself this time, as a guard or a cache does.
            return
        is_telling = reply.final or (self._body and habit is None)  # An app may leave every stream early.
        if is_telling and not (may_be_free and habit == PRESUMABLY):
            self._call.learn(delegates=False)
        if reply.final:
            reply.finish_reasons = reply.finish_reasons or ("stop",)
        self._exchange.replied(reply, error)
