"""The anthropic SDK and its cloud clients."""

from types import ModuleType
from typing import Any

from opentelemetry import trace

from otel_tokens import engine as engines
from otel_tokens.budgets.errors import BudgetExceeded
from otel_tokens.calls import driver, routes
from otel_tokens.calls.exchange import enclosing_exchange
from otel_tokens.integrations.sdks.stainless import StainlessRequest, route_of
from otel_tokens.runtime.patching import wrap

_CLOUD_CLIENTS = {"Bedrock": "aws.bedrock", "Vertex": "gcp.vertex_ai"}
_PREPARED = "otel_tokens_prepared"


def patch(module: ModuleType) -> None:
    wrap(module, "SyncAPIClient.request", _request)
    wrap(module, "AsyncAPIClient.request", _request_async)
    wrap(module, "SyncAPIClient._copy_and_prepare", _prepare_once, optional=True)
    wrap(module, "AsyncAPIClient._copy_and_prepare", _prepare_once_async, optional=True)
    wrap(module, "BaseClient._make_connection_error", _keep_refusal, optional=True)
    wrap(module, "start_api_call_span", _lend_span, optional=True)


class _Request(StainlessRequest):
    api = routes.ANTHROPIC

    @property
    def is_traced_elsewhere(self) -> bool:  # type: ignore[override]
        return _keeps_own_span() and getattr(self.client, "_tracer", None) is not None

    def provider(self) -> str:
        name, declared = type(self.client).__name__, getattr(self.client, "_gen_ai_provider_name", "")
        return declared or next((provider for key, provider in _CLOUD_CLIENTS.items() if key in name), "anthropic")

    def needs_preparing(self) -> bool:
        """In recent releases the body reaches `request` raw, with generators and model objects in it."""
        match = hasattr(self.client, "_copy_and_prepare") and route_of(self.options.method, self.options.url, self.api)
        return bool(match and (match.route.format or match.route.follow_up == routes.BATCH))

    def take_prepared(self, options: Any) -> None:
        vars(options)[_PREPARED], self.options = True, options


def _is_model_call(options: Any) -> bool:
    return bool((match := route_of(options.method, options.url, routes.ANTHROPIC)) and match.route.format)


def _keeps_own_span() -> bool:
    return engines.active is None or engines.active.settings.keep_anthropic_span


def _request(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    request = _Request(wrapped, client, *args, **kwargs)
    if request.needs_preparing():
        request.take_prepared(client._copy_and_prepare(request.options))
    return driver.send(request)


async def _request_async(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    request = _Request(wrapped, client, *args, **kwargs)
    if request.needs_preparing():
        request.take_prepared(await client._copy_and_prepare(request.options))
    return await driver.send_async(request)


def _prepare_once(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    """Preparing walks the whole history, which is worth doing only once."""
    return args[0] if args and vars(args[0]).pop(_PREPARED, False) else wrapped(*args, **kwargs)


async def _prepare_once_async(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    return args[0] if args and vars(args[0]).pop(_PREPARED, False) else await wrapped(*args, **kwargs)


def _keep_refusal(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """A refusal from the HTTP hook, for a request that went round `request`, would be retried as a lost connection."""
    if args and isinstance(args[-1], BudgetExceeded):
        raise args[-1]
    return wrapped(*args, **kwargs)


def _lend_span(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """In place of a second usage-bearing span, the SDK gets a handle on ours, and sends its trace headers."""
    if _keeps_own_span() or not (len(args) > 2 and _is_model_call(args[2])):
        return wrapped(*args, **kwargs)
    ours = trace.get_current_span().get_span_context()
    return trace.NonRecordingSpan(ours) if ours.is_valid and enclosing_exchange() else None
