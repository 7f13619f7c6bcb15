"""Amazon Bedrock through botocore and aiobotocore, and so through boto3 and aioboto3.

`_make_api_call` sees each call once, outside the retry loop and before the body is signed. The hook of the
HTTP client beneath reports the response.
"""

import json
import re
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from otel_tokens.calls import driver, response_body, routes
from otel_tokens.calls.endpoints import endpoint_at
from otel_tokens.calls.exchange import Exchange
from otel_tokens.calls.reply_reader import ReplyReader
from otel_tokens.formats.parsing import parse_object
from otel_tokens.formats.values import mapping, text
from otel_tokens.integrations import other_instrumentation
from otel_tokens.integrations.http import files
from otel_tokens.model import Endpoint, Json, Reply
from otel_tokens.runtime.guard import fault


def send(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    return driver.send(_Request(wrapped, client, *args, **kwargs))


def send_async(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    return driver.send_async(_AsyncRequest(wrapped, client, *args, **kwargs))


class _Request(driver.Adapter):
    api, is_sdk, can_resend = routes.AWS, True, True
    _invoked: Json | None = None  # InvokeModel's body, which boto3 takes as JSON text.

    def __init__(self, wrapped: Any, client: Any, operation_name: str, api_params: Json) -> None:
        self._wrapped, self._client, self._operation, self._params = wrapped, client, operation_name, api_params

    def route(self) -> routes.Match | None:
        http = self._client.meta.service_model.operation_model(self._operation).http
        return routes.find(http["method"], _path(http["requestUri"], text(self._params.get("modelId"))), self.api)

    def endpoint(self, match: routes.Match | None) -> Endpoint:
        other_instrumentation.warn_of_overlap(self.api)
        return _endpoint(self._client.meta.endpoint_url, self._client.meta.region_name)

    def body(self) -> Json | None:
        if not self._operation.startswith("InvokeModel"):
            return self._params
        content: Any = self._params.get("body")
        if hasattr(content, "seekable") and content.seekable():
            file, at = content, content.tell()
            content = file.read()
            file.seek(at)
        self._invoked = parse_object(content) if isinstance(content, bytes | bytearray | str) else None
        return self._invoked

    def send(self, exchange: Exchange | None) -> Any:
        try:
            result = self._wrapped(self._operation, self._changed(exchange))
        except Exception as error:
            _note_rejection(error, exchange)
            raise
        try:
            if exchange and not exchange.is_answered:
                _observe(result, exchange)
        except Exception:
            fault("reading a response")
        return result

    def _changed(self, exchange: Exchange | None) -> Json:
        if not (exchange and exchange.changes):
            return self._params
        if self._invoked is None:
            return self._params | exchange.changes
        return self._params | {"body": json.dumps(self._invoked | exchange.changes)}

    @staticmethod
    def reply_object(result: Any, body: Json | None) -> Any:
        """Return the parsed reply. A stream, or InvokeModel's file, has been used up by then."""
        return result if isinstance(result, dict) and "output" in result else body


class _AsyncRequest(_Request):
    async def send(self, exchange: Exchange | None) -> Any:
        try:
            return await self._wrapped(self._operation, self._changed(exchange))
        except Exception as error:
            _note_rejection(error, exchange)
            raise


@lru_cache(maxsize=256)
def _path(template: str, model: str) -> str:
    return re.sub(r"\{(\w+)\+?\}", lambda name: model if name[1] == "modelId" else "id", template.partition("?")[0])


@lru_cache(maxsize=256)
def _endpoint(url: str, region: str) -> Endpoint:
    """Prices differ by region, which the host of a gateway does not show."""
    endpoint = endpoint_at(url, "aws.bedrock")
    return endpoint if f".{region}." in endpoint.host else replace(endpoint, url=f"{endpoint.url}?region={region}")


def _note_rejection(error: Exception, exchange: Exchange | None) -> None:
    response = mapping(getattr(error, "response", None))
    if exchange and (status := mapping(response.get("ResponseMetadata")).get("HTTPStatusCode")):
        exchange.rejected(status)


def _observe(result: Json, exchange: Exchange) -> None:
    """Read a result that no HTTP client saw, since a stub or a handler of the app's answered in its place."""
    headers = mapping(mapping(result.get("ResponseMetadata")).get("HTTPHeaders"))
    stream = result.get("stream") or result.get("body")
    if hasattr(file := getattr(stream, "_raw_stream", None), "__dict__"):
        if exchange.is_streamed:
            headers = headers | {"content-type": response_body.AWS_EVENT_STREAM}
        files.watch(exchange, headers, file)
    elif isinstance(reader := (exchange := exchange.answered()).reader(headers), ReplyReader):
        exchange.replied(reader.read(result) if stream is None else Reply())
