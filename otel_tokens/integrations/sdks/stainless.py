"""The SDKs that Stainless generates, such as openai, anthropic and groq, which share their design.

Their `request` sees each call once, outside the retry loop and with the body as a dict. The HTTP hook beneath reports
the response.
"""

from functools import lru_cache
from types import ModuleType
from typing import Any

from otel_tokens import engine as engines
from otel_tokens.calls import driver, routes
from otel_tokens.calls.endpoints import api_of, endpoint_at, provider_on
from otel_tokens.calls.exchange import Exchange
from otel_tokens.calls.hosts import PROVIDERS, provider_at
from otel_tokens.integrations import other_instrumentation
from otel_tokens.model import Endpoint, Json
from otel_tokens.runtime.patching import wrap

_MAX_ENDPOINTS = 256


class _Endpoints(dict[int, tuple[Any, Endpoint]]):
    """By the id of a client's base URL, which is slow to hash. Holding the URL keeps its id from being used again."""


class StainlessRequest(driver.Adapter):
    is_sdk = can_resend = True

    def __init__(self, wrapped: Any, client: Any, cast_to: Any, options: Any, *more: Any, **kwargs: Any) -> None:
        self.client, self.options = client, options
        self._wrapped, self._cast_to, self._more, self._kwargs = wrapped, cast_to, more, kwargs

    def provider(self) -> str:
        """Return the provider that the client's class stands for."""
        raise NotImplementedError

    def route(self) -> routes.Match | None:
        return route_of(self.options.method, self.options.url, self.api) or self._unknown_route()

    def _unknown_route(self) -> routes.Match | None:
        is_provider = provider_at(self.client.base_url.host)
        return routes.unknown(self.options.method.upper(), self.options.url.partition("?")[0]) if is_provider else None

    def endpoint(self, match: routes.Match | None) -> Endpoint:
        url, known = self.client.base_url, engines.active.state(_Endpoints) if engines.active else _Endpoints()
        if (found := known.get(id(url))) is None:
            other_instrumentation.warn_of_overlap(type(self.client))
            if len(known) >= _MAX_ENDPOINTS:
                known.clear()
            found = known[id(url)] = url, endpoint_at(str(url), self.provider())
        return found[1]

    def body(self) -> Json | None:
        """`extra_body` overrides the body, and is merged into it only later."""
        body, extra = self.options.json_data, self.options.extra_json
        if not isinstance(body, dict):
            return None
        body = {**body, **extra} if extra else body
        return self.with_uploads(body) if self.options.files else body

    def with_uploads(self, body: Json) -> Json:
        """Return the body with whatever stands for the files that go with it."""
        return body

    def send(self, exchange: Exchange | None) -> Any:
        options = self.options
        if exchange and exchange.changes:
            options = _changed(options, exchange)
        return self._wrapped(self._cast_to, options, *self._more, **self._kwargs)


class _AnyRequest(StainlessRequest):
    """From an SDK that we know nothing else of. It may have nothing to do with models, so the body must show that."""

    _api_of_route = ""

    def route(self) -> routes.Match | None:
        base, options = self.client.base_url, self.options
        self.api = api_of(base.host, {})
        path = base.path + options.url.partition("?")[0].lstrip("/")
        match = routes.find(options.method.upper(), path, self.api) or self._unknown_route()
        self._api_of_route = match.route.api if match else ""
        return match

    def provider(self) -> str:
        """An SDK is named after its provider. A subclass in the app is not."""
        packages = (kind.__module__.partition(".")[0] for kind in type(self.client).__mro__)
        return next((name for name in packages if name in PROVIDERS), provider_on(self._api_of_route, ""))


def send(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    return driver.send(_AnyRequest(wrapped, client, *args, **kwargs))


def send_async(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    return driver.send_async(_AnyRequest(wrapped, client, *args, **kwargs))


@lru_cache(256)
def route_of(method: str, url: str, api: str) -> routes.Match | None:
    """`client.post` also takes a path without the first slash, or a whole URL."""
    return routes.find(method.upper(), "/" + url.partition("?")[0].removeprefix("/"), api)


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

    wrap(module, "SyncAPIClient.request", request, light=True)
    wrap(module, "AsyncAPIClient.request", request_async)
