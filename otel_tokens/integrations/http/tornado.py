"""Tornado's HTTP client, which gives a body whole or hands its chunks to a callback."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from functools import partial
from importlib import import_module
from io import BytesIO
from typing import Any

from otel_tokens.calls import response_body
from otel_tokens.calls.exchange import Exchange
from otel_tokens.calls.response_body import ResponseBody
from otel_tokens.integrations.http import lengths, outgoing
from otel_tokens.model import Reply

_client, _util = import_module("tornado.httpclient"), import_module("tornado.httputil")
_LOST_REPLIES = ("Timeout during request", "Stream closed")


def send(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    with suppress(TypeError, ValueError):  # Tornado is about to say what is wrong with the arguments.
        return asyncio.ensure_future(_fetch(_Request(wrapped, *args, **kwargs)))
    return wrapped(*args, **kwargs)


async def _fetch(request: "_Request") -> Any:
    try:
        return await outgoing.send_async(request)
    finally:
        if request.callbacks:
            request.callbacks.release()


class _Request(outgoing.AsyncOutgoing):
    callbacks: "_Callbacks | None" = None  # Of the last attempt, if the app takes the body in chunks.

    def __init__(self, wrapped: Any, request: Any, raise_error: bool = True, **options: Any) -> None:
        if options or isinstance(request, str):
            request = _client.HTTPRequest(request, **options)
        super().__init__(request.method, request.url)
        self._request, self._wrapped = request, partial(wrapped, raise_error=raise_error)
        self.can_resend = not request.streaming_callback

    def headers(self) -> Mapping[str, str]:
        return outgoing.in_lower_case(self._request.headers.items())

    def content(self) -> object:
        return self._request.body_producer or self._request.body

    def transmit(self, content: bytes | None) -> Any:
        request = self._request if content is None and not self.callbacks else copy(self._request)
        if content is not None:
            request.body, request.headers = content, self.headers_for_new_content(request.headers.items())
        if callbacks := self.callbacks:
            request.header_callback, request.streaming_callback = callbacks.on_header, callbacks.on_chunk
        return self._wrapped(request)

    async def send(self, exchange: Exchange | None) -> Any:
        if exchange and self._request.streaming_callback:
            self.callbacks = _Callbacks(self._request, exchange)
        try:
            return await super().send(exchange)
        except BaseException as error:
            if self.callbacks and self.callbacks.body:
                self.callbacks.body.end(error)
            elif exchange and isinstance(error, _client.HTTPClientError):
                if error.response:
                    exchange.rejected(error.code)
                elif error.message in _LOST_REPLIES:
                    exchange.answered().replied(Reply(final=False), error)
            raise

    async def discard(self, response: Any) -> None:
        """Do nothing, since Tornado has read the response and freed its connection."""

    async def observe(self, response: Any, exchange: Exchange) -> None:
        if response.code >= 300:
            exchange.rejected(response.code)
        elif self.callbacks:
            self.callbacks.complete()
            lengths.correct(exchange, response.headers)
        else:
            response._body = response_body.read_whole(exchange, response.headers, response.body)
            response.buffer = BytesIO(response._body)
            lengths.correct(exchange, response.headers, response._body)


class _Callbacks:
    """Stands before the app's callbacks. It keeps an error from them until it is known not to be sent again."""

    body: ResponseBody | None = None

    def __init__(self, request: Any, exchange: Exchange) -> None:
        self._request, self._exchange = request, exchange
        self._lines: list[str] = []
        self._withheld: list[Callable[[], object]] = []
        self._is_success = False

    def on_header(self, line: str) -> None:
        if line.strip():
            self._lines.append(line)
            return
        lines, self._lines = self._lines, []
        self._is_success = lines[0].split()[1].startswith("2")
        if self._is_success:
            headers = _util.HTTPHeaders.parse("".join(lines[1:]))
            self.body = response_body.watch(self._exchange, headers, self)
            if lengths.is_stale(self._exchange, headers):
                lines = [each for each in lines if not each.lower().startswith("content-length:")]
        if callback := self._request.header_callback:
            self._withheld += [partial(callback, each) for each in (*lines, line)]
        if self._is_success:
            self.release()

    def on_chunk(self, chunk: bytes) -> Any:
        if not self._is_success:
            self._withheld.append(partial(self._request.streaming_callback, chunk))
        elif chunk := self.body.take(chunk) if self.body else chunk:
            return self._request.streaming_callback(chunk)
        return None

    def complete(self) -> None:
        if self.body and (rest := self.body.complete()):
            self._withheld.append(partial(self._request.streaming_callback, rest))

    def release(self) -> None:
        withheld, self._withheld = self._withheld, []
        for callback in withheld:
            callback()
