"""curl_cffi's sessions and aiosonic. Both take a request as arguments, and give a body whole or from a generator."""

import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from inspect import isasyncgen, signature
from typing import Any
from urllib.parse import urljoin

from otel_tokens.calls import response_body, routes
from otel_tokens.calls.exchange import Exchange
from otel_tokens.calls.response_body import ResponseBody
from otel_tokens.integrations.http import lengths, outgoing, taps
from otel_tokens.model import Reply
from otel_tokens.runtime.patching import Wrapper

_BODIES = ("json", "content", "data")  # The first that is given is sent.
_LOST_BY_CURL = (18, 28, 52, 56)  # Cut off or timed out. Newer releases say whether the request was sent.
_LOST_BY_AIOSONIC = ("RequestTimeout", "ConnectionDisconnected")


def _sender(kind: "type[_Request]", send: Callable[[Any], Any]) -> Wrapper:
    def hook(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
        try:
            request = kind(wrapped, client, args, kwargs)
        except (KeyError, TypeError, ValueError):  # The library is about to say what is wrong with the arguments.
            return wrapped(*args, **kwargs)
        return send(request)

    return hook


class _Request(outgoing.Outgoing):
    def __init__(self, wrapped: Any, client: Any, args: Any, kwargs: Any) -> None:
        self._wrapped, self._client = wrapped, client
        names = [
            name for name, each in signature(wrapped).parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD
        ]
        self._given = given = dict(zip(names[: len(args)], args, strict=True), **kwargs)
        self._body_name = next((name for name in _BODIES if given.get(name) is not None), "data")
        address = urljoin(getattr(client, "base_url", None) or "", given["url"])
        super().__init__(given.get("method", "GET").upper(), address)

    def _own_headers(self) -> list[Any]:
        headers = self._given.get("headers") or ()
        pairs = headers.items() if hasattr(headers, "items") else headers
        return [tuple(map(str.strip, each.split(":", 1))) if isinstance(each, str) else each for each in pairs]

    def headers(self) -> Mapping[str, str]:
        with suppress(TypeError, ValueError):  # The library is about to say what is wrong with them.
            return outgoing.in_lower_case([*getattr(self._client, "headers", {}).items(), *self._own_headers()])
        return {}

    def content(self) -> object:
        content = self._given.get(self._body_name)
        return None if self._body_name == "data" and isinstance(content, Mapping | list | tuple) else content  # A form.

    def is_upload(self) -> bool:
        return False  # These clients treat each kind of file in a way of its own, so none is read ahead.

    def transmit(self, content: bytes | None) -> Any:
        given = self._given
        if content is not None:
            headers = self.headers_for_new_content(self._own_headers())
            if "content-type" not in self.headers():
                headers["Content-Type"] = "application/json"
            given = given | {self._body_name: None, "data": content, "headers": headers}
        return self._wrapped(**given)


class _CurlRequest(_Request):
    _chunks: list[bytes] | None = None  # What the app's callback has been given.

    def route(self) -> routes.Match | None:
        match = super().route()
        self.can_resend = not self._given.get("stream")
        if match and match.formats and (callback := self._given.get("content_callback")):
            # It gets the body before we know the status, so it could not be kept from a rejection of our change.
            self._chunks, self.can_change_body, self.can_resend = [], False, False
            self._given["content_callback"] = partial(_copy_chunk, self._chunks, callback)
        return match

    def send(self, exchange: Exchange | None) -> Any:
        try:
            return super().send(exchange)
        except Exception as error:
            self._failed(error, exchange)
            raise

    def _failed(self, error: Exception, exchange: Exchange | None) -> None:
        if exchange and (response := getattr(error, "response", None)) is not None:
            if response.status_code >= 300:
                exchange.rejected(response.status_code)
            elif getattr(response, "request_size", getattr(error, "code", 0) in _LOST_BY_CURL):
                exchange.answered().replied(Reply(final=False), error)

    def observe(self, response: Any, exchange: Exchange) -> Any:
        if response.status_code >= 300:
            exchange.rejected(response.status_code)
        elif self._chunks is not None:
            response_body.read_whole(exchange, response.headers, b"".join(self._chunks))
        elif self._given.get("stream"):
            _watch(response, exchange, ("iter_content", "aiter_content", "close", "aclose"))
        else:
            response.content = response_body.read_whole(exchange, response.headers, response.content)
            lengths.correct(exchange, response.headers, response.content)


class _AsyncCurlRequest(_CurlRequest, outgoing.AsyncOutgoing):
    async def send(self, exchange: Exchange | None) -> Any:
        try:
            return await outgoing.AsyncOutgoing.send(self, exchange)
        except Exception as error:
            self._failed(error, exchange)
            raise

    async def observe(self, response: Any, exchange: Exchange) -> None:
        super().observe(response, exchange)


class _SonicRequest(_Request, outgoing.AsyncOutgoing):
    can_resend = False  # Once we had read a body, the app could not read it in chunks.

    async def send(self, exchange: Exchange | None) -> Any:
        try:
            return await super().send(exchange)
        except Exception as error:
            if exchange and type(error).__name__ in _LOST_BY_AIOSONIC:
                exchange.answered().replied(Reply(final=False), error)
            raise

    async def observe(self, response: Any, exchange: Exchange) -> None:
        if response.status_code >= 300:
            exchange.rejected(response.status_code)
        elif response.body:
            response.body = response_body.read_whole(exchange, response.headers, response.body)
            lengths.correct(exchange, response.headers, response.body)
        else:
            _watch(response, exchange, ("read_chunks", "aclose"))


send_by_curl = _sender(_CurlRequest, outgoing.send)
send_by_curl_async = _sender(_AsyncCurlRequest, outgoing.send_async)
send_by_aiosonic = _sender(_SonicRequest, outgoing.send_async)


def _copy_chunk(chunks: list[bytes], callback: Callable[[bytes], Any], chunk: bytes) -> Any:
    chunks.append(chunk)
    return callback(chunk)


def _watch(response: Any, exchange: Exchange, methods: tuple[str, ...]) -> None:
    if body := response_body.watch(exchange, response.headers, response):
        taps.attach(response, _Tap(body), methods)
        lengths.correct(exchange, response.headers)


class _Tap:
    _source: Callable[[], Any] | None = None  # The generator that reads the body, held weakly.

    def __init__(self, body: ResponseBody) -> None:
        self._body = body

    def __call__(self, name: str, original: Any, response: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name.endswith("close"):
            source = self._source and self._source()
            # The library closes the response from inside a read, before the end or the error reaches us.
            if not (getattr(source, "gi_running", False) or getattr(source, "ag_running", False)):
                self._body.end()
            return original(response)
        chunks = original(response, *args, **kwargs)
        self._source = weakref.ref(chunks)
        return self._body.pass_through_async(chunks) if isasyncgen(chunks) else self._body.pass_through(chunks)
