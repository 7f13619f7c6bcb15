"""requests."""

import weakref
from collections.abc import Mapping
from functools import partial
from typing import Any

from otel_tokens.calls import response_body
from otel_tokens.calls.exchange import Exchange
from otel_tokens.integrations.http import files, lengths, outgoing


def send(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    return outgoing.send(Request(wrapped, *args, **kwargs))


class Request(outgoing.Outgoing):
    def __init__(self, wrapped: Any, request: Any, **options: Any) -> None:
        super().__init__(request.method, request.url)
        self._request, self._wrapped, self._options = request, wrapped, options

    def headers(self) -> Mapping[str, str]:
        return self._request.headers  # type: ignore[no-any-return]

    def content(self) -> object:
        return self._request.body

    def set_content(self, content: Any) -> None:
        self._request.body = content

    def transmit(self, content: bytes | None) -> Any:
        request = self._request
        if content is not None:
            request = request.copy()
            request.headers.pop("Transfer-Encoding", None)
            request.headers.update(self.new_headers)
            request._body_position = None  # A redirect would try to rewind the file that it no longer has.
            request.body, request.headers["Content-Length"] = content, str(len(content))
        return self._wrapped(request, **self._options)

    def read(self, response: Any) -> None:
        response.content  # noqa: B018

    def observe(self, response: Any, exchange: Exchange) -> None:
        if response.status_code >= 300:
            exchange.rejected(response.status_code)
        elif isinstance(response._content, bytes):
            response._content = response_body.read_whole(exchange, response.headers, response._content)
            lengths.correct(exchange, response.headers, response._content)
        elif body := files.watch(exchange, response.headers, response.raw):  # Every way of reading ends there.
            body.on_cut_short = partial(outgoing.keep_content, weakref.ref(response))
            lengths.correct(exchange, getattr(response.raw, "headers", {}))
