"""The openai SDK, and every server that it can be pointed at."""

from collections.abc import AsyncIterator, Iterator
from types import ModuleType
from typing import Any

from otel_tokens.call import Call
from otel_tokens.engine import Engine
from otel_tokens.formats import openai_chat, openai_completions, openai_embeddings, openai_responses
from otel_tokens.guard import fault
from otel_tokens.integrations import background
from otel_tokens.integrations.endpoints import endpoint_of
from otel_tokens.integrations.stainless import Exchange, body_of, change_body, patch_clients
from otel_tokens.model import Format, Reply

ROUTES: dict[str, Format] = {
    "/chat/completions": openai_chat,
    "/responses": openai_responses,
    "/responses/compact": openai_responses,
    "/completions": openai_completions,
    "/embeddings": openai_embeddings,
}
_CLOUD_CLIENTS = {"Azure": "azure.ai.openai", "Bedrock": "aws.bedrock"}
_SENDS_USAGE_UNASKED = frozenset(
    ("cerebras", "deepseek", "fireworks", "groq", "huggingface", "mistral_ai", "openrouter", "perplexity", "together")
)
_RAW_HEADER = "X-Stainless-Raw-Response"
_MAX_HOSTS = 1000

_accepts_usage_option: dict[tuple[str, int], bool] = {("api.openai.com", 443): True}
_providers: dict[type, str] = {}


def patch(module: ModuleType) -> None:
    patch_clients(module, _begin)


def _begin(engine: Engine, client: Any, options: Any) -> Exchange | None:
    path = options.url.partition("?")[0]
    wire_format = ROUTES.get(path)
    if wire_format is None or options.method != "post":
        if path.startswith("/responses/"):
            background.watch_poll(options, path.split("/")[2])
        return None
    if (body := body_of(options)) is None:
        return None
    request = wire_format.read_request(body)
    call = Call(engine, request, endpoint_of(client.base_url, _provider(type(client))))
    if wire_format is openai_responses:
        return _ResponsesExchange(call, options)
    if request.stream and engine.settings.stream_usage and _should_ask_for_usage(call, options):
        return _AskingExchange(call, options)
    return Exchange(call, options)


def _provider(client_type: type) -> str:
    if client_type not in _providers:
        lineage = " ".join(base.__name__ for base in client_type.__mro__)
        _providers[client_type] = next((name for key, name in _CLOUD_CLIENTS.items() if key in lineage), "openai")
    return _providers[client_type]


def _should_ask_for_usage(call: Call, options: Any) -> bool:
    given = call.request.body.get("stream_options") or {}
    return (
        isinstance(given, dict)
        and "include_usage" not in given
        and not (options.headers and _RAW_HEADER in options.headers)
        and call.endpoint.provider not in _SENDS_USAGE_UNASKED
        and _accepts_usage_option.get(call.endpoint[1:3], True)
    )


class _ResponsesExchange(Exchange):
    def finish(self, call: Call, reply: Reply, error: BaseException | None) -> None:
        call.finish(reply, error)
        if reply.pending:
            background.expect(reply.id, call)


class _AskingExchange(Exchange):
    """Asks for a stream's usage on the app's behalf, and hides the chunk that this adds."""

    def prepare(self, options: Any) -> None:
        super().prepare(options)
        self._unchanged, self._asking = options.extra_json, True
        given = self.call.request.body.get("stream_options") or {}
        change_body(options, {"stream_options": {**given, "include_usage": True}})

    def should_resend(self, error: Exception, options: Any) -> bool:
        refused = getattr(error, "status_code", None) in (400, 422)
        if not (refused and self._asking) or self.call.endpoint[1:3] in _accepts_usage_option:
            return False
        vars(options)["extra_json"], self._asking = self._unchanged, False
        return True

    def received(self, response: Any) -> None:
        # Only a success tells: a request that also fails unchanged was refused for another reason.
        if len(_accepts_usage_option) < _MAX_HOSTS:
            _accepts_usage_option[self.call.endpoint[1:3]] = self._asking
        super().received(response)

    def __call__(self, stream: Any) -> Any:
        try:
            if self._asking:
                chunks = stream._iterator
                stream._iterator = (
                    _without_usage_async(chunks) if hasattr(chunks, "__anext__") else _without_usage(chunks)
                )
        except Exception:
            fault("hiding a usage chunk")
        return super().__call__(stream)


def _is_usage_only(chunk: Any) -> bool:
    return bool(getattr(chunk, "usage", None)) and not chunk.choices


def _without_usage(chunks: Any) -> Iterator[Any]:
    for chunk in chunks:
        if not _is_usage_only(chunk):
            yield chunk


async def _without_usage_async(chunks: Any) -> AsyncIterator[Any]:
    try:
        async for chunk in chunks:
            if not _is_usage_only(chunk):
                yield chunk
    finally:
        await chunks.aclose()
