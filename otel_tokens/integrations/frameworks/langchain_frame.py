"""Watches a LangChain model's own code run, and judges whether its reply is a bill of its own."""

import math
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from typing import Any

from msgspec.structs import replace
from opentelemetry import context as otel_context

from otel_tokens.calls import unchecked
from otel_tokens.calls.exchange import Exchange, enclosing_exchange
from otel_tokens.calls.in_flight import in_flight
from otel_tokens.calls.response_body import close_inner
from otel_tokens.formats import langchain_messages
from otel_tokens.formats.values import as_text, mappings
from otel_tokens.integrations.frameworks.langchain_delegation import (
    ALWAYS,
    CHECK,
    NEVER,
    PRESUMABLY,
    SOMETIMES,
    UNSEEN,
)
from otel_tokens.integrations.frameworks.langchain_own_requests import WATCHED, OwnRequests, is_caused_by
from otel_tokens.model import Json, Reply, Request
from otel_tokens.runtime import finalizers
from otel_tokens.runtime.guard import fault
from otel_tokens.scope.current import current
from otel_tokens.scope.frames import Frame

_ESTIMATE_ERROR = 0.2
_BESIDE = "requests that the LangChain model {} sends beside its counted calls"
_BY_ITSELF = "replies that the LangChain model {} gives by itself without usage, if anything is"


class ModelFrame(Frame):
    """Current while the model's own code runs. It is the scope's `on_call`, and reports the reply."""

    def __init__(self, exchange: Exchange, model: Any, requests: OwnRequests, conclude: Callable[[], None]) -> None:
        self.model, self._exchange, self._conclude = model, exchange, conclude
        self._requests, self._habit = requests, requests.habit
        self._body: Json = {}
        self._delegated = self._is_replay = self._has_ended = False
        self.cap = self.own_limit = 0
        self.room = math.inf  # The bytes of reply that a budget has room for, if the model cannot be told.
        super().__init__(replace(current.get(), on_call=self), otel_context.get_current())

    def __call__(self, request: Request | None = None) -> None:
        """Step aside. Our cap is not the app's own limit, so the call that starts is capped afresh by its budgets."""
        if request and self.cap and request.max_output == self.cap:
            request.max_output = self.own_limit
        self._delegated, self._requests.is_gated = True, False
        self._exchange.withdraw()
        self._habit.learn(ALWAYS)
        self._habit.learn_role(filter(self._requests.hosts.get, self._requests.routes()), CHECK)
        self._habit.end_trial()

    def claim(self, request: object) -> Exchange | None:
        return None if self._has_ended else self._requests.exchange_for(request, self._exchange.engine)

    def __enter__(self) -> None:
        super().__enter__()
        self._watching = in_flight.set(enclosing_exchange() or WATCHED)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        with suppress(ValueError):  # The garbage collector closed a coroutine, outside its task.
            in_flight.reset(self._watching)
        super().__exit__(kind, error, traceback)
        if (refusal := self._requests.refusal) and is_caused_by(error, refusal):
            raise refusal from None  # In place of the error that the model's SDK has made of it.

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
            self._is_replay = self._is_replay or self._habit.is_replay(chunk)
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
            self._conclude()

    def end(self, error: BaseException | None, result: Any) -> None:
        finalizers.unfinished.discard(self.close)
        if self._has_ended:
            return
        self._has_ended, self._requests.is_gated = True, False
        generation = next(iter(getattr(result, "generations", ())), None)
        if self._delegated:
            self._habit.note_passed_on(generation)
            if self._requests.hosts:
                self._warn(_BESIDE)
            return
        reply = Reply(final=False)
        if not isinstance(error, Exception) or self._body:
            reply = self._reply_in(result)
        elif not self._requests.routes():
            self._exchange.replied(None, error)
            return
        has_begun = reply.final or bool(self._body)  # An app may leave every stream early.
        if not self._habit.is_wrapper:
            if has_begun or any(self._requests.hosts.values()):  # It may fail to parse each reply that it pays for.
                self._habit.learn(NEVER)
        elif self._is_free(reply, generation, has_begun):
            self._exchange.withdraw()
            return
        self._exchange.replied(reply, error)

    def _reply_in(self, result: Any) -> Reply:
        try:
            reply = langchain_messages.read_reply(self._body or langchain_messages.read_result(result))
            reply.final = result is not None or "complete" in self._body
            if reply.final and not reply.finish_reasons and self.cap != self.own_limit:
                reply.truncated = self._has_filled_cap(reply)
        except Exception:
            fault("reading a LangChain reply")
            reply = Reply()
        if reply.final:
            reply.finish_reasons = reply.finish_reasons or ("length" if reply.truncated else "stop",)
        return reply

    def _has_filled_cap(self, reply: Reply) -> bool:
        """Many models do not say why a reply ended. Its length tells, within the error of an estimate."""
        sizer = self._exchange.engine.tracker.sizer("", self._habit.name, 0)
        sizes = [sizer.total(langchain_messages.message_parts(message)) for message in reply.output]
        if reply.usage and len(sizes) == 1:
            sizes = [reply.usage.output_tokens]
        return any(abs(size - self.cap) <= _ESTIMATE_ERROR * self.cap for size in sizes)

    def _is_free(self, reply: Reply, generation: Any, has_begun: bool) -> bool:
        """Judge a wrapper's own reply. A guard or a cache looks the same as a route on which we see no request."""
        habit, requests = self._habit, self._requests
        has_usage = reply.usage and not (self._is_replay or habit.is_replay(generation))
        requests.sources = requests.routes() or ([UNSEEN] if has_usage or self.room <= 0 else [])
        if has_begun and not requests.sources:
            self._warn(_BESIDE if requests.hosts else _BY_ITSELF)
        if requests.sources or requests.hosts:
            habit.learn(SOMETIMES)
            return False
        # One that has a name and has never delegated may be a model that keeps another in reserve.
        return reply.final and not (habit.delegates == PRESUMABLY and habit.has_name)

    def _warn(self, name: str) -> None:
        unchecked.warn_of(self._exchange.engine, self.scope, name.format(type(self.model).__name__))
