"""The google-genai SDK. The HTTP hooks read all of its responses, and count its Interactions by themselves.

Its `_request` is hooked for what only the SDK knows: the route behind a gateway's URL, and which attempts are one call.
"""

import json
from copy import copy
from importlib import import_module
from types import ModuleType
from typing import Any

from otel_tokens.calls import driver, routes
from otel_tokens.calls.endpoints import endpoint_at
from otel_tokens.calls.exchange import Exchange
from otel_tokens.formats.batch_requests import UPLOAD
from otel_tokens.integrations import other_instrumentation
from otel_tokens.model import Endpoint, Json
from otel_tokens.runtime.guard import fault
from otel_tokens.runtime.patching import wrap

_UPLOAD_ROUTE = routes.Match(routes.Route(routes.GOOGLE, "", follow_up=routes.BATCH_FILE), "files")


def patch(module: ModuleType) -> None:
    wrap(module, "BaseApiClient._build_request", _note_path)
    wrap(module, "BaseApiClient._request", lambda *call: driver.send(_Request(*call)))
    wrap(module, "BaseApiClient._async_request", lambda *call: driver.send_async(_Request(*call)))
    wrap(module, "BaseApiClient.upload_file", lambda *call: driver.send(_Upload(*call)))
    wrap(module, "BaseApiClient.async_upload_file", lambda *call: driver.send_async(_AsyncUpload(*call)))


def _note_path(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    http_request = wrapped(*args, **kwargs)
    http_request.otel_tokens_path = "/" + (args[1] if len(args) > 1 else kwargs.get("path", "")).partition("?")[0]
    return http_request


class _Request(driver.Adapter):
    api, is_sdk, can_resend = routes.GOOGLE, True, True

    def __init__(self, wrapped: Any, client: Any, args: Any, kwargs: Any) -> None:
        self._wrapped, self._client, self._more, self._kwargs = wrapped, client, args[1:], dict(kwargs)
        self._request = args[0] if args else self._kwargs.pop("http_request")
        self.url = self._request.url

    def route(self) -> routes.Match | None:
        return routes.find(self._request.method.upper(), getattr(self._request, "otel_tokens_path", ""), self.api)

    def endpoint(self, match: routes.Match | None) -> Endpoint:
        other_instrumentation.warn_of_overlap(type(self._client))
        return endpoint_at(self.url, "gcp.vertex_ai" if self._client.vertexai else "gcp.gemini")

    def body(self) -> Json | None:
        return self._request.data if isinstance(self._request.data, dict) else None

    def send(self, exchange: Exchange | None) -> Any:
        request = self._request
        if exchange and exchange.changes:
            request = copy(request)
            request.data = request.data | exchange.changes
        return self._wrapped(request, *self._more, **self._kwargs)

    @staticmethod
    def reply_object(result: Any, body: Json | None) -> Any:
        """Build the SDK's reply from the body. The SDK has had no chance to parse it."""
        return import_module("google.genai.types").GenerateContentResponse._from_response(response=body, kwargs={})


class _Upload(driver.Adapter):
    """A file goes up in pieces, to an address that the server makes up, so only the SDK sees it whole."""

    def __init__(self, wrapped: Any, client: Any, args: Any, kwargs: Any) -> None:
        self._wrapped, self._client, self._args, self._kwargs = wrapped, client, args, kwargs

    def route(self) -> routes.Match:
        return _UPLOAD_ROUTE

    def endpoint(self, match: routes.Match | None) -> Endpoint:
        return endpoint_at(self._client._http_options.base_url or "", "gcp.gemini")

    def body(self) -> Json:
        return {UPLOAD: self._args[0] if self._args else self._kwargs.get("file_path")}

    def send(self, exchange: Exchange | None) -> Any:
        return self._reported(self._wrapped(*self._args, **self._kwargs), exchange)

    def _reported(self, response: Any, exchange: Exchange | None) -> Any:
        try:
            if exchange and (reader := exchange.reader({})):
                reader.finish(json.dumps(response.json).encode())
        except Exception:
            fault("reading a response")
        return response


class _AsyncUpload(_Upload):
    async def send(self, exchange: Exchange | None) -> Any:
        return self._reported(await self._wrapped(*self._args, **self._kwargs), exchange)
