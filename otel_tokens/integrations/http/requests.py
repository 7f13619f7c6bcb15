"""requests."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

from otel_tokens.calls import response_body
from otel_tokens.calls.exchange import Exchange
from otel_tokens.calls.response_body import ResponseBody
from otel_tokens.integrations.http import outgoing
from otel_tokens.runtime.patching import wrap


def patch(module: ModuleType) -> None:
    wrap(module, "Session.send", _send)


def _send(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    request = args[0] if args else kwargs.get("request")
    url = getattr(request, "url", None)
    if isinstance(url, str) and outgoing.is_of_interest(request.method, path := url.partition("?")[0]):
        return outgoing.send(_Request(path, request, wrapped, kwargs))
    return wrapped(*args, **kwargs)


class _Request(outgoing.Outgoing):
    def __init__(self, url: str, request: Any, wrapped: Any, kwargs: Any) -> None:
        super().__init__(request.method, "/" + url.partition("://")[2].partition("/")[2])
        self._request, self._wrapped = request, wrapped
        self._options = {name: value for name, value in kwargs.items() if name != "request"}

    def address(self) -> str:
        return str(self._request.url)

    def headers(self) -> Mapping[str, str]:
        return self._request.headers  # type: ignore[no-any-return]

    def content(self) -> object:
        return self._request.body

    def transmit(self, content: bytes | None) -> Any:
        request = self._request
        if content:
            request = request.copy()
            request.body, request.headers["Content-Length"] = content, str(len(content))
        return self._wrapped(request, **self._options)

    def observe(self, response: Any, exchange: Exchange) -> None:
        if response.status_code >= 300:
            complaint = ""
            if exchange.changes:
                with suppress(Exception):  # The app meets the same error when it reads the body.
                    complaint = response.text
            exchange.rejected(response.status_code, complaint)
        elif isinstance(response._content, bytes):
            response._content = response_body.read_whole(exchange, response.headers, response.content)
        elif body := response_body.watch(exchange, response.headers, response):
            _Tap(response, body)


class _Tap:
    """`content`, `text`, `json` and `iter_lines` all read through `iter_content`."""

    def __init__(self, response: Any, body: ResponseBody) -> None:
        self._body, self._methods = body, type(response)
        body.on_cut_short = partial(outgoing.keep_content, body.owner)
        vars(response).update(iter_content=self._iter_content, close=self._close)

    def _iter_content(self, chunk_size: int | None = 1, decode_unicode: bool = False) -> Any:
        response: Any = self._body.owner()
        if response._content_consumed:
            return self._methods.iter_content(response, chunk_size, decode_unicode)
        chunks = self._body.pass_through(self._methods.iter_content(response, chunk_size))
        return (
            sys.modules["requests.utils"].stream_decode_response_unicode(chunks, response) if decode_unicode else chunks
        )

    def _close(self) -> None:
        self._body.end()
        if (response := self._body.owner()) is not None:
            self._methods.close(response)
