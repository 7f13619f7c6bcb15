"""aiohttp's client."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from io import IOBase
from typing import Any

from aiohttp import BytesPayload, ClientResponseError, StreamReader
from multidict import CIMultiDict, CIMultiDictProxy

from otel_tokens.calls import response_body
from otel_tokens.calls.exchange import Exchange
from otel_tokens.calls.response_body import ResponseBody
from otel_tokens.integrations.http import lengths, outgoing, uploads


def send(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
    with suppress(TypeError, ValueError, AssertionError):  # aiohttp is about to say what is wrong with the URL.
        return outgoing.send_async(_Request(wrapped, session, *args, **kwargs))
    return wrapped(*args, **kwargs)


class _Request(outgoing.AsyncOutgoing):
    def __init__(self, wrapped: Any, session: Any, method: str, url: Any, /, **kwargs: Any) -> None:
        super().__init__(method.upper(), str(session._build_url(url)))
        self._session, self._wrapped, self._args, self._kwargs = session, wrapped, (method, url), kwargs

    def headers(self) -> Mapping[str, str]:
        headers: CIMultiDict[str] = CIMultiDict(self._session.headers)
        headers.update(self._kwargs.get("headers") or {})
        return headers

    def content(self) -> object:
        data = self._kwargs.get("data")
        if isinstance(data, BytesPayload):
            return data._value
        # A mapping or a list in `data` is a form.
        return self._kwargs.get("json") if isinstance(data, Mapping | list | tuple | None) else data

    async def read_upload(self) -> uploads.Upload | uploads.AsyncUpload:
        data = self._kwargs["data"]
        if isinstance(data, IOBase):
            (file := uploads.Upload(data)).read_ahead()
            return file
        upload = uploads.AsyncUpload(data.iter_any() if isinstance(data, StreamReader) else data)
        await upload.read_ahead()
        return upload

    def set_content(self, content: Any) -> None:
        self._kwargs["data"] = content

    def transmit(self, content: bytes | None) -> Any:
        options = self._kwargs
        if content is not None:
            headers: CIMultiDict[str] = CIMultiDict(options.get("headers") or {})
            headers.popall("content-length", None)
            headers.update(self.new_headers)
            headers["Content-Type"] = self.headers().get("content-type", "application/json")
            options = options | {"data": content, "json": None, "headers": headers}
        return self._wrapped(*self._args, **options)

    async def send(self, exchange: Exchange | None) -> Any:
        try:
            return await super().send(exchange)
        except ClientResponseError as error:  # With `raise_for_status`.
            if exchange:
                exchange.rejected(error.status)
            raise

    async def discard(self, response: Any) -> None:
        response.close()

    async def observe(self, response: Any, exchange: Exchange) -> None:
        if response.status >= 300:
            exchange.rejected(response.status)
        elif response._body is not None:  # A middleware has read it.
            response._body = response_body.read_whole(exchange, response.headers, response._body)
            _correct_length(response, exchange)
        elif body := response_body.watch(exchange, response.headers, response):
            response.content = _WatchedContent(response.content, body, self.is_beneath_sdk)
            _correct_length(response, exchange)
            if not (exchange.is_streamed or self.method == "GET"):  # So that it is counted even if nobody reads it.
                await _read_ahead(response)


def _correct_length(response: Any, exchange: Exchange) -> None:
    if lengths.is_stale(exchange, response.headers):
        lengths.correct(exchange, headers := CIMultiDict(response.headers), response._body)
        response._headers = CIMultiDictProxy(headers)
        response._raw_headers = tuple(pair for pair in response.raw_headers if pair[0].lower() != b"content-length")
        for name in ("headers", "raw_headers"):
            response._cache.pop(name, None)


async def _read_ahead(response: Any) -> None:
    """Read the body, and leave it for the app to read in any way. An error is left for the app too."""
    source = response.content
    content = _Content(source)
    try:
        content.feed_data(await source.read())
        content.feed_eof()
    except Exception as error:
        content.set_exception(error)
    except BaseException:
        response.close()
        raise
    response.content = content


class _NoFlowControl:
    """Our readers take only what the app asks for, so the connection's own reader does the pausing."""

    _reading_paused, connected = False, True

    def pause_reading(self) -> None:
        pass

    def resume_reading(self, *_: object, **__: object) -> None:
        pass


class _Content(StreamReader):
    def __init__(self, source: Any) -> None:
        protocol: Any = _NoFlowControl()
        super().__init__(protocol, source.get_read_buffer_limits()[0], loop=asyncio.get_running_loop())


class _WatchedContent(_Content):
    """Whenever it would wait for the connection, it takes from the connection's own reader."""

    def __init__(self, source: Any, body: ResponseBody, is_beneath_sdk: bool) -> None:
        super().__init__(source)
        self._source, self._watched, self._is_beneath_sdk = source, body, is_beneath_sdk

    async def _wait(self, func_name: str) -> None:
        self._watched.interruption = None
        try:
            chunk = await self._source.readany()
        except Exception as error:
            self._watched.end(error)
            raise
        except BaseException as cancellation:
            self._watched.interruption = type(cancellation)()  # The app may read on, as after `wait_for`.
            if self._is_beneath_sdk:  # An SDK reads in a generator, which this has ended.
                self._watched.end()
            raise
        if chunk:
            self.feed_data(self._watched.take(chunk))
            return
        self._watched.reach_end()
        await self._watched.exchange.settled()
        self.feed_data(self._watched.complete())
        self.feed_eof()

    def set_exception(self, *args: Any, **kwargs: Any) -> None:
        """End the call. This is how a response tells its reader that it was closed or released."""
        self._watched.end()
        self._source.set_exception(*args, **kwargs)
        super().set_exception(*args, **kwargs)
