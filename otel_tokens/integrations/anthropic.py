"""The anthropic SDK and its cloud clients."""

from functools import lru_cache
from types import ModuleType
from typing import Any

from opentelemetry import trace

from otel_tokens.call import Call
from otel_tokens.engine import Engine
from otel_tokens.formats import anthropic_messages
from otel_tokens.integrations import neighbours, uncounted
from otel_tokens.integrations.batches import Results
from otel_tokens.integrations.endpoints import endpoint_of
from otel_tokens.integrations.listening import listen
from otel_tokens.integrations.patching import wrap
from otel_tokens.integrations.stainless import Exchange, body_of, patch_clients, route_of
from otel_tokens.model import Endpoint

_CLOUD_CLIENTS = {"Bedrock": "aws.bedrock", "Vertex": "gcp.vertex_ai"}
_uncounted_route = uncounted.by_path(
    {
        "Anthropic batches, until their results are read": "/v1/messages/batches",
        "Anthropic hosted agents": "/v1/(?:sessions(?:/{id}/events)?|deployments(?:/{id}/(?:run|unpause))?|dreams)",
        "Anthropic text completions": "/v1/complete",
    }
)


def patch(module: ModuleType) -> None:
    patch_clients(module, _begin, _describe, _needs_preparing)
    wrap(module, "SyncAPIClient._copy_and_prepare", _prepare_once, optional=True)
    wrap(module, "AsyncAPIClient._copy_and_prepare", _prepare_once_async, optional=True)
    wrap(module, "start_api_call_span", _lend_span, optional=True)


def _describe(options: Any) -> str | None:
    name = _uncounted_route(options.url)
    return None if name and uncounted.only_stops_work(options) else name


def _is_billed(client: Any, options: Any) -> bool:
    return options.method == "post" and route_of(client, options) == "/v1/messages"


def _needs_preparing(client: Any, options: Any) -> bool:
    """In recent releases the body reaches `request` raw, with generators and model objects in it."""
    return _is_billed(client, options) and hasattr(client, "_copy_and_prepare")


def _prepare_once(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    """Preparing walks the whole history, which is worth doing only once."""
    return args[0] if args and isinstance(args[0].post_parser, Exchange) else wrapped(*args, **kwargs)


async def _prepare_once_async(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    return args[0] if args and isinstance(args[0].post_parser, Exchange) else await wrapped(*args, **kwargs)


def _begin(engine: Engine, client: Any, options: Any) -> Exchange | None:
    if not _is_billed(client, options):
        batch, _, ending = options.url.partition("?")[0].partition("/messages/batches/")[2].partition("/")
        if ending == "results":
            listen(options, Results(engine, _endpoint(client), batch).watch)
        return None
    if (body := body_of(options)) is None:
        return None
    call = Call(engine, anthropic_messages.read_request(body), _endpoint(client))
    call.muted = engine.settings.keep_anthropic_span and getattr(client, "_tracer", None) is not None
    return Exchange(call, options)


def _endpoint(client: Any) -> Endpoint:
    return endpoint_of(client.base_url, _provider(type(client).__name__, getattr(client, "_gen_ai_provider_name", "")))


@lru_cache
def _provider(class_name: str, declared: str) -> str:
    neighbours.warn_of_overlap()
    return declared or next((provider for key, provider in _CLOUD_CLIENTS.items() if key in class_name), "anthropic")


def _lend_span(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """In place of a second usage-bearing span, the SDK gets a handle on ours, and sends its trace headers."""
    exchange = getattr(args[2], "post_parser", None) if len(args) > 2 else None
    if not isinstance(exchange, Exchange) or exchange.call.muted:
        return wrapped(*args, **kwargs)
    ours = exchange.call.span.get_span_context()
    return trace.NonRecordingSpan(ours) if ours.is_valid else None
