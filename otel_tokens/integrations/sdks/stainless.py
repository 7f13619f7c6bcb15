"""The SDKs that Stainless generates, such as openai and anthropic, which share their design.

Their `request` sees each call once, outside the retry loop and with the body as a dict. The HTTP hook beneath reports
the response.
"""

from functools import partial
from types import ModuleType
from typing import Any

from otel_tokens.calls import driver, routes
from otel_tokens.calls.endpoints import endpoint_of
from otel_tokens.calls.exchange import Exchange
from otel_tokens.integrations import other_instrumentation
from otel_tokens.model import Endpoint, Json
from otel_tokens.runtime.patching import wrap


class StainlessRequest(driver.Adapter):
    is_sdk = True

    def __init__(self, wrapped: Any, client: Any, cast_to: Any, options: Any, *more: Any, **kwargs: Any) -> None:
        self.client, self.options = client, options
        self._request = partial(wrapped, cast_to)
        self._more, self._kwargs = more, kwargs

    def provider(self) -> str:
        """Return the provider that the client's class stands for."""
        raise NotImplementedError

    def route(self) -> routes.Match | None:
        return route_of(self.options, self.api)

    def endpoint(self, match: routes.Match | None) -> Endpoint:
        other_instrumentation.warn_of_overlap(type(self.client))
        return endpoint_of(self.client.base_url, self.provider())

    def body(self) -> Json | None:
        """`extra_body` overrides the body, and is merged into it only later."""
        body, extra = self.options.json_data, self.options.extra_json
        if not isinstance(body, dict):
            return None
        return {**body, **extra} if extra else body

    def send(self, exchange: Exchange | None) -> Any:
        options = self.options
        if exchange and exchange.changes:
            options = _changed(options, exchange)
        return self._request(options, *self._more, **self._kwargs)


def route_of(options: Any, api: str) -> routes.Match | None:
    """`client.post` also takes a path without the first slash, or a whole URL."""
    return routes.find(options.method.upper(), "/" + options.url.partition("?")[0].removeprefix("/"), api)


def _changed(options: Any, exchange: Exchange) -> Any:
    changes, fields = exchange.changes, {"json_data": options.json_data | exchange.changes}
    if extra := options.extra_json:
        fields["extra_json"] = {key: changes.get(key, value) for key, value in extra.items()}
    if exchange.is_capped and callable(post_parser := options.post_parser):
        # Half a reply fits no schema, and the driver is about to say why.
        fields["post_parser"] = lambda parsed: parsed if exchange.is_cut_short() else post_parser(parsed)
    return options.model_copy(update=fields)


def patch_clients(module: ModuleType, adapter: type[StainlessRequest]) -> None:
    def request(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
        return driver.send(adapter(wrapped, client, *args, **kwargs))

    def request_async(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
        return driver.send_async(adapter(wrapped, client, *args, **kwargs))

    wrap(module, "SyncAPIClient.request", request)
    wrap(module, "AsyncAPIClient.request", request_async)
