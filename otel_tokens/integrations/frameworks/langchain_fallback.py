"""Counts a LangChain model that has no client of ours beneath it, from LangChain's messages and usage."""

from collections.abc import AsyncIterator, Callable, Iterator
from copy import copy
from functools import partial
from types import MethodType
from typing import Any
from weakref import WeakKeyDictionary

from opentelemetry import context as otel_context

from otel_tokens import engine as engines
from otel_tokens.calls import driver
from otel_tokens.calls.exchange import Exchange
from otel_tokens.formats import langchain_messages, openai_completions
from otel_tokens.formats.values import count, mapping, sequence, text
from otel_tokens.integrations.frameworks.langchain_delegation import holds_client_or_model
from otel_tokens.model import Endpoint, Json, Reply, Request
from otel_tokens.runtime import finalizers
from otel_tokens.runtime.guard import fault, warn_once
from otel_tokens.scope.current import current
from otel_tokens.scope.frames import Frame
from otel_tokens.scope.lazy_streams import stepped

_PROVIDERS = {  # LangChain's names, where the conventions have another.
    "amazon_bedrock": "aws.bedrock",
    "anthropic-bedrock": "aws.bedrock",
    "azure": "azure.ai.inference",
    "google_genai": "gcp.gemini",
    "google_vertexai": "gcp.vertex_ai",
    "ibm": "ibm.watsonx.ai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
_CAP_FIELDS = ("max_tokens", "max_output_tokens", "max_completion_tokens", "max_new_tokens", "num_predict")
_MAX_MODELS = 256


class _Delegating(WeakKeyDictionary[type, dict[str, bool]]):
    """By class and model name: True once it has been seen to delegate, False while it has only ever worked alone."""


class FallbackCall(driver.Adapter):
    """One call of a model. It is withdrawn if a call that we count starts inside it."""

    is_tentative = True
    _exchange: Exchange | None = None

    def __init__(self, method: Any, model: Any, args: Any, kwargs: Json, is_stream: bool) -> None:
        self._method, self._model, self._args, self._kwargs, self._is_stream = method, model, args, kwargs, is_stream

    def describe(self, match: object) -> Request:
        model = self._model
        request, self._endpoint = _read(
            model, hasattr(model, "_generate_with_cache"), self._is_stream, self._args, self._kwargs
        )
        self._history = engines.active.state(_Delegating).setdefault(type(model), {}) if engines.active else {}
        self._name = request.model
        # A wrapper has no price of its own. The call inside it has, and is admitted in its turn.
        delegates = self._history.get(self._name)
        is_nameless = self._name == type(model).__name__
        self.may_be_unpriced = is_nameless or holds_client_or_model(model) if delegates is None else delegates
        self.needs_admission = not delegates
        self._cap_field = next((name for name in _CAP_FIELDS if name in vars(model)), "")
        # A wrapper's client can cap the call, so it holds what a capped call would. If the guess is wrong, that
        # still keeps a second reply from passing the limit.
        self._is_guess = delegates is None and not self._cap_field and holds_client_or_model(model)
        self.can_change_body = bool(self._cap_field) or self._is_guess
        return request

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
        frame = _ModelFrame(exchange, model, self._history, self._name)
        frame.cap, frame.own_limit, frame.is_unchecked = cap, own_limit, self._is_guess and exchange.is_capped
        return partial(method, *self._args, **kwargs), frame

    def raise_if_cut_short(self) -> None:
        if self._exchange:
            self._exchange.raise_if_cut_short()


class AsyncFallbackCall(FallbackCall):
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

    __slots__ = ("model", "cap", "own_limit", "is_unchecked", "_exchange", "_body", "_delegated", "_history", "_name")

    def __init__(self, exchange: Exchange, model: Any, history: dict[str, bool], name: str) -> None:
        self.model, self._exchange, self._history, self._name = model, exchange, history, name
        self._body: Json = {}
        self._delegated = self.is_unchecked = False
        self.cap = self.own_limit = 0
        super().__init__(current.get()._replace(on_call=self), otel_context.get_current())

    def __call__(self, request: Request | None = None) -> None:
        """Step aside. Our cap is not the app's own limit, so the call that starts is capped afresh by its budgets."""
        if request and self.cap and request.max_output == self.cap:
            request.max_output = self.own_limit
        self._delegated = True
        self._learn(True)
        self._exchange.withdraw()

    def _learn(self, delegates: bool) -> None:
        if len(self._history) >= _MAX_MODELS:
            self._history.clear()
        self._history[self._name] = delegates or self._history.get(self._name, False)

    def read(self, start: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        finalizers.unfinished.add(self.close)
        for chunk in start():
            self._note(chunk)
            yield chunk
        self._body["complete"] = True

    async def read_async(self, start: Callable[[], AsyncIterator[Any]]) -> AsyncIterator[Any]:
        finalizers.unfinished.add(self.close)
        async for chunk in start():
            self._note(chunk)
            yield chunk
        self._body["complete"] = True

    def _note(self, chunk: Any) -> None:
        if self._delegated:
            return
        if not self._body:
            self._exchange.first_chunk()
        try:
            read = langchain_messages.protocol_answer if isinstance(chunk, dict) else langchain_messages.answer
            langchain_messages.fold(self._body, read(chunk))
        except Exception:
            fault("reading a LangChain chunk")
        if isinstance(chunk, dict) and chunk.get("event") == "message-finish":  # Nothing is read past it.
            self._body["complete"] = True
            self.close()
            self._exchange.raise_if_cut_short()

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
        if reply.final:
            if self._history.get(self._name) and not reply.usage:
                self._exchange.withdraw()  # A wrapper that answered by itself this time, as a guard or a cache does.
                return
            self._learn(False)
            if self.is_unchecked:
                warn_once(f"{self._name} looked like a wrapper, so a budget did not bound its first reply.")
            reply.finish_reasons = reply.finish_reasons or ("stop",)
        self._exchange.replied(reply, error)


def _read(model: Any, is_chat: bool, stream: bool, args: Any, kwargs: Json) -> tuple[Request, Endpoint]:
    given = args[0] if args else kwargs.get("messages") or kwargs.get("prompts") or kwargs.get("prompt")
    options = {
        key: value for key, value in kwargs.items() if key not in ("messages", "prompts", "prompt", "run_manager")
    }
    try:
        described = mapping(model._get_ls_params(**options))
    except Exception:  # The model's own code, which LangChain calls with other options.
        described = {}
    body = {
        **options,
        "model": text(described.get("ls_model_name")) or text(vars(model).get("model_id")) or type(model).__name__,
        "temperature": described.get("ls_temperature"),
        "max_tokens": described.get("ls_max_tokens"),
        "stream": stream,
    }
    if is_chat:
        body["messages"] = [langchain_messages.plain(message) for message in given or ()]
        body["tools"] = [_definition(tool) for tool in sequence(options.get("tools"))]
        request = langchain_messages.read_request(body)
    else:
        request = openai_completions.read_request(body | {"prompt": given})
    provider = text(described.get("ls_provider")) or type(model).__name__.lower()
    return request, Endpoint(_PROVIDERS.get(provider, provider))


def _definition(tool: Any) -> Any:
    """A model may be bound to tool objects, and convert them itself."""
    if isinstance(tool, dict):
        return tool
    from langchain_core.utils.function_calling import convert_to_openai_tool

    try:
        return convert_to_openai_tool(tool)
    except Exception:  # A provider's own kind of tool.
        return {"name": type(tool).__name__, "description": str(tool)}
