"""The openai SDK, and every server that it can be pointed at."""

import inspect
import sys
from collections.abc import AsyncIterator, Iterator
from functools import partial
from itertools import count
from types import ModuleType
from typing import Any

from otel_tokens.call import Call
from otel_tokens.engine import Engine
from otel_tokens.formats import (
    openai_chat,
    openai_completions,
    openai_decisions,
    openai_embeddings,
    openai_images,
    openai_responses,
    openai_transcriptions,
)
from otel_tokens.guard import fault
from otel_tokens.integrations import background, neighbours, uncounted
from otel_tokens.integrations.batches import Results
from otel_tokens.integrations.endpoints import endpoint_of
from otel_tokens.integrations.listening import listen
from otel_tokens.integrations.patching import reach_past_subclasses
from otel_tokens.integrations.stainless import Exchange, body_of, change_body, patch_clients, route_of
from otel_tokens.integrations.tap import close_inner
from otel_tokens.model import Endpoint, Format, Reply

ROUTES: dict[str, Format] = {
    "/chat/completions": openai_chat,
    "/responses": openai_responses,
    "/responses/compact": openai_responses,
    "/completions": openai_completions,
    "/embeddings": openai_embeddings,
    "/decisions": openai_decisions,
    "/images/generations": openai_images,
    "/images/edits": openai_images,
    "/audio/transcriptions": openai_transcriptions,
}
_WITHOUT_USAGE: dict[Format, str] = {
    openai_images: "OpenAI images from a model that reports no usage",
    openai_transcriptions: "OpenAI transcriptions in a format that has no usage (text, srt, vtt)",
}
_uncounted_route = uncounted.by_path(
    {
        "OpenAI speech": "/audio/speech",
        "OpenAI audio translation": "/audio/translations",
        "OpenAI image variations": "/images/variations",
        "OpenAI video generation": "/videos(?:/edits|/extensions|/{id}/remix)?",
        "OpenAI batches, until their output files are read": "/batches",
        "OpenAI assistants runs": "/threads/runs|/threads/{id}/runs(?:/{id}/submit_tool_outputs)?",
        "OpenAI hosted agents": "/agents/(?:sessions(?:/{id}/events)?|automations(?:/{id}/(?:invocations|resume))?)",
        "OpenAI ChatKit sessions": "/chatkit/sessions",
        "OpenAI realtime and live sessions": (
            "/realtime/(?:calls(?:/{id}/accept)?|(?:translations/)?client_secrets|(?:transcription_)?sessions)"
            "|/live/sessions(?:/{id}/(?:accept|fork))?"
        ),
        "OpenAI fine-tuning": "/fine_tuning/(?:jobs(?:/{id}/resume)?|alpha/graders/run)",
        "OpenAI eval runs": "/evals/{id}/runs",
        "OpenAI containers": "/containers",
    }
)
_CLOUD_CLIENTS = {"Azure": "azure.ai.openai", "Bedrock": "aws.bedrock"}
_SENDS_USAGE_UNASKED = frozenset(
    ("cerebras", "deepseek", "fireworks", "groq", "huggingface", "mistral_ai", "openrouter", "perplexity", "together")
)
_RAW_HEADER = "X-Stainless-Raw-Response"
_MAX_HOSTS = 1000

_accepts_usage_option: dict[tuple[str, int], bool] = {("api.openai.com", 443): True}
_providers: dict[type, str] = {}
_uploads = count()


def patch(module: ModuleType) -> None:
    patch_clients(module, _begin, _describe)
    _reach_past_openinference(module)


def _reach_past_openinference(module: ModuleType) -> None:
    """It wraps `request` on the public clients, and saves what it found, to put back when it is switched off."""
    kind = getattr(sys.modules.get("openinference.instrumentation.openai"), "OpenAIInstrumentor", None)
    instrumentor = getattr(kind, "_instance", None)
    for name, saved in (("SyncAPIClient", "_original_request"), ("AsyncAPIClient", "_original_async_request")):
        base: Any = getattr(module, name, object)
        reach_past_subclasses(base, "request")
        if hasattr(instrumentor, saved) and getattr(instrumentor, saved) is inspect.unwrap(base.request):
            setattr(instrumentor, saved, vars(base)["request"])


def _describe(options: Any) -> str | None:
    wire_format = ROUTES.get(options.url)
    if wire_format is None:
        return None if uncounted.only_stops_work(options) else _uncounted_route(options.url)
    return _WITHOUT_USAGE[wire_format] if _reports_no_usage(wire_format, options) else None


def _reports_no_usage(wire_format: Format, options: Any) -> bool:
    if wire_format is openai_images:
        return str((body_of(options) or {}).get("model")).startswith("dall-e")
    if wire_format is openai_transcriptions:
        return (body_of(options) or {}).get("response_format") in ("text", "srt", "vtt")
    return False


def _begin(engine: Engine, client: Any, options: Any) -> Exchange | None:
    path = route_of(client, options)
    wire_format = ROUTES.get(path)
    if wire_format is None or options.method != "post":
        if path.startswith("/responses/"):
            listen(options, partial(background.read_poll, path.split("/")[2]))
        elif path.startswith("/files/") and path.endswith("/content"):
            listen(options, Results(engine, _endpoint(client), path).watch)
        return None
    if (body := body_of(options)) is None or _reports_no_usage(wire_format, options):
        return None
    if wire_format is openai_images and options.files:
        # Uploads are never read, so each counts as an image that has not been seen before.
        body = body | {"images": [{"file_id": f"upload-{next(_uploads)}"} for _ in options.files]}
    request = wire_format.read_request(body)
    call = Call(engine, request, _endpoint(client))
    if wire_format is openai_responses:
        return _ResponsesExchange(call, options)
    if wire_format in _WITHOUT_USAGE:
        return Exchange(call, options)
    if request.stream and engine.settings.stream_usage and _should_ask_for_usage(call, options):
        return _AskingExchange(call, options)
    return Exchange(call, options)


def _endpoint(client: Any) -> Endpoint:
    return endpoint_of(client.base_url, _provider(type(client)))


def _provider(client_type: type) -> str:
    if client_type not in _providers:
        neighbours.warn_of_overlap()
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


def _without_usage(chunks: Any) -> Iterator[Any]:
    for chunk in chunks:
        if getattr(chunk, "choices", True) or not getattr(chunk, "usage", None):
            yield chunk


async def _without_usage_async(chunks: Any) -> AsyncIterator[Any]:
    try:
        async for chunk in chunks:
            if getattr(chunk, "choices", True) or not getattr(chunk, "usage", None):
                yield chunk
    finally:
        await close_inner(chunks)
