"""Accounts for a LangChain model that has no instrumented SDK beneath it, from LangChain's messages and usage."""

from collections.abc import AsyncIterator, Callable, Iterator
from copy import copy
from types import MethodType
from typing import Any
from weakref import WeakKeyDictionary

from otel_tokens import finalizers
from otel_tokens.call import Call
from otel_tokens.engine import Engine
from otel_tokens.formats import langchain_messages, openai_completions
from otel_tokens.formats.values import count, mapping, sequence, text
from otel_tokens.guard import fault, warn_once
from otel_tokens.integrations.delegation import seems_to_delegate
from otel_tokens.model import Endpoint, Json, Reply, Request, Usage
from otel_tokens.scope import Frame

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

# By class and model name: True once it has been seen to delegate, False while it has only ever worked alone.
_delegates: WeakKeyDictionary[type, dict[str, bool]] = WeakKeyDictionary()


class StandIn(Frame):
    """One call of a model. It steps aside if a call that we count starts inside it, so its span starts late."""

    __slots__ = ("model", "model_call", "_body", "_delegated", "_history")

    def __init__(self, engine: Engine, model: Any, is_chat: bool, stream: bool, args: Any, kwargs: Json) -> None:
        self.model = model
        self.model_call = call = Call(engine, *_read(model, is_chat, stream, args, kwargs))
        self._body: Json = {}
        self._delegated = False
        self._history = _delegates.setdefault(type(model), {})
        super().__init__(call.scope._replace(on_call=self), call.context)

    def needs_admission(self) -> bool:
        """A wrapper has no price of its own, so a dollar budget would refuse it. The call inside it is admitted."""
        call = self.model_call
        if not call.has_budgets:
            return False
        if (known := self._history.get(call.request.model)) is not None:
            return not known
        tariff = call.engine.prices.tariff(call.endpoint, call.request.model, call.started / 1e9)
        return tariff.cost(Usage(1)) is not None or not seems_to_delegate(self.model)

    def capped(self, method: Any, kwargs: Json) -> tuple[Any, Json]:
        """The method and options to call under a strict budget.

        Not every model takes a cap as an option, so it is set on a copy of the model.
        """
        if not (cap := self.model_call.capped_fields.get("max_tokens")):
            return method, kwargs
        try:
            if field := next((name for name in _CAP_FIELDS if name in vars(self.model)), None):
                cap = min(cap, count(kwargs.get(field) or vars(self.model)[field]) or cap)
                if field in kwargs:
                    return method, kwargs | {field: cap}
                twin = copy(self.model)
                vars(twin)[field] = cap
                method, self.model = MethodType(method.__func__, twin), twin
                return method, kwargs
            warn_once(f"{type(self.model).__name__} has no max_tokens, so a strict budget cannot cap its replies.")
        except Exception:
            fault("capping a request")
        self.model_call.capped_fields.clear()
        return method, kwargs

    def __call__(self) -> None:
        self._delegated = True
        self._learn(True)
        self.model_call.cancel()

    def _learn(self, delegates: bool) -> None:
        name = self.model_call.request.model
        if len(self._history) >= _MAX_MODELS:
            self._history.clear()
        self._history[name] = delegates or self._history.get(name, False)

    def read(self, start: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        finalizers.unfinished.add(self._drop)
        for chunk in start():
            self._note(chunk)
            yield chunk
        self._body["complete"] = True

    async def read_async(self, start: Callable[[], AsyncIterator[Any]]) -> AsyncIterator[Any]:
        finalizers.unfinished.add(self._drop)
        async for chunk in start():
            self._note(chunk)
            yield chunk
        self._body["complete"] = True

    def _drop(self) -> None:
        self.close()

    def _note(self, chunk: Any) -> None:
        if self._delegated:
            return
        if not self._body:
            self.model_call.note_first_chunk()
        try:
            read = langchain_messages.protocol_answer if isinstance(chunk, dict) else langchain_messages.answer
            langchain_messages.fold(self._body, read(chunk))
        except Exception:
            fault("reading a LangChain chunk")
        if isinstance(chunk, dict) and chunk.get("event") == "message-finish":  # Nothing is read past it.
            self._body["complete"] = True
            self.close()
            self.model_call.raise_if_cut_short(None)

    def end(self, error: BaseException | None, result: Any) -> None:
        finalizers.unfinished.discard(self._drop)
        if self._delegated:
            return
        call = self.model_call
        if isinstance(error, Exception) and not self._body:
            call.finish(None, error)
            return
        try:
            reply = langchain_messages.read_reply(self._body or langchain_messages.read_result(result))
            reply.final = result is not None or "complete" in self._body
        except Exception:
            fault("reading a LangChain reply")
            reply = Reply()
        if reply.final:
            if self._history.get(call.request.model) and not reply.usage:
                call.cancel()  # A wrapper that answered by itself this time, as a guard or a cache does.
                return
            self._learn(False)
            reply.finish_reasons = reply.finish_reasons or ("stop",)
        call.finish(reply, error)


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
