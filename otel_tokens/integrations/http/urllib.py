"""The standard library's urllib."""

from collections.abc import Mapping
from copy import copy
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request

from otel_tokens.calls.exchange import Exchange
from otel_tokens.integrations.http import files, outgoing


def send(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    return outgoing.send(_Request(wrapped, *args, **kwargs))


class _Request(outgoing.Outgoing):
    def __init__(self, wrapped: Any, fullurl: Any, data: Any = None, *more: Any, **kwargs: Any) -> None:
        self._request = request = Request(fullurl) if isinstance(fullurl, str) else fullurl
        if data is not None:
            request.data = data  # As urllib is about to.
        super().__init__(request.get_method(), request.full_url)
        self._wrapped, self._more, self._kwargs = wrapped, more, kwargs

    def headers(self) -> Mapping[str, str]:
        return outgoing.in_lower_case(self._request.header_items())

    def content(self) -> object:
        return self._request.data

    def set_content(self, content: Any) -> None:
        vars(self._request)["_data"] = content  # Setting `data` would remove the app's Content-Length.

    def transmit(self, content: bytes | None) -> Any:
        request = self._request
        if content is not None:
            request = copy(request)
            request.headers = self.headers_for_new_content(request.headers.items())
            request.unredirected_hdrs = self.headers_for_new_content(request.unredirected_hdrs.items())
            request.data = content
        return self._wrapped(request, None, *self._more, **self._kwargs)

    def send(self, exchange: Exchange | None) -> Any:
        try:
            return super().send(exchange)
        except HTTPError as error:
            if exchange:
                exchange.rejected(error.code)
            raise

    def observe(self, response: Any, exchange: Exchange) -> None:
        if response.status >= 300:
            exchange.rejected(response.status)
        else:
            files.watch(exchange, response.headers, response)
