"""Clients whose responses we cannot follow: those in native code, and http.client used header by header.

A model call through them is reported as uncounted, and a spent budget refuses it.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from otel_tokens.calls import routes
from otel_tokens.calls.exchange import Exchange
from otel_tokens.integrations import curl_options
from otel_tokens.integrations.http import http_client, outgoing
from otel_tokens.model import EMPTY, Request

_RESPONSE_CODE, _REQUEST_SIZE = 0x200002, 0x20000C  # libcurl's numbers.


def put_request(wrapped: Any, connection: Any, args: Any, kwargs: Any) -> Any:
    given = dict(zip(("method", "url"), args, strict=False)) | kwargs
    address = http_client.address_on(connection, given["url"])
    return outgoing.send(_Request(partial(wrapped, *args, **kwargs), given["method"], address, None))


def perform(wrapped: Any, curl: Any, args: Any, kwargs: Any) -> Any:
    return outgoing.send(_Transfer(partial(wrapped, *args, **kwargs), curl))


def add_handle(wrapped: Any, multi: Any, args: Any, kwargs: Any) -> Any:
    curl = (*args, *kwargs.values())[0]
    return outgoing.send(_Request(partial(wrapped, *args, **kwargs), *curl_options.request_of(curl)))


def send_by_pyreqwest(wrapped: Any, request: Any, args: Any, kwargs: Any) -> Any:
    return outgoing.send(_Request(partial(wrapped, *args, **kwargs), *_parts_of(request)))


def send_by_pyreqwest_async(wrapped: Any, request: Any, args: Any, kwargs: Any) -> Any:
    return outgoing.send_async(_AsyncRequest(partial(wrapped, *args, **kwargs), *_parts_of(request)))


def _parts_of(request: Any) -> tuple[str, str, bytes | None]:
    content = request.body.copy_bytes() if request.body else None
    return request.method, str(request.url), None if content is None else bytes(content)


def send_by_crt(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    request = args[0] if args else kwargs["request"]
    begin = partial(wrapped, *args, **kwargs)
    return outgoing.send_async(_AsyncRequest(begin, request.method, request.destination.build(), None))


def _report_status(response: Any, exchange: Exchange | None) -> Any:
    if exchange and (status := getattr(response, "status", 0)) >= 300:
        exchange.rejected(status)
    return response


class _Request(outgoing.LooseRequest):
    _headers = EMPTY

    def __init__(self, begin: Callable[[], Any], method: str, address: str, content: object) -> None:
        super().__init__(method, address)
        self._begin, self._content = begin, content

    def is_opaque(self) -> bool:
        return self._content is None

    def describe(self, match: routes.Match | None) -> str | None:
        found = super().describe(match)
        return self.unread_name(match) if isinstance(found, Request) else found

    def send(self, exchange: Exchange | None) -> Any:
        return _report_status(self._begin(), exchange)


class _AsyncRequest(_Request, outgoing.AsyncOutgoing):
    async def send(self, exchange: Exchange | None) -> Any:
        return _report_status(await self._begin(), exchange)


class _Transfer(_Request):
    """It has ended when the library returns, so we can tell whether it was billed."""

    def __init__(self, begin: Callable[[], Any], curl: Any) -> None:
        super().__init__(begin, *curl_options.request_of(curl))
        self._curl = curl

    def send(self, exchange: Exchange | None) -> Any:
        try:
            return self._begin()
        finally:
            with suppress(Exception):  # A handle that is closed has sent nothing.
                if exchange and (status := self._curl.getinfo(_RESPONSE_CODE)) >= 300:
                    exchange.rejected(status)
                elif exchange and self._curl.getinfo(_REQUEST_SIZE):
                    exchange.answered()
