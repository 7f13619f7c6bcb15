"""The async session of niquests. Its plain one is counted by the hook on urllib3, which it shares."""

from collections.abc import AsyncIterator
from typing import Any

from otel_tokens.calls import response_body
from otel_tokens.calls.exchange import Exchange
from otel_tokens.calls.response_body import ResponseBody
from otel_tokens.integrations.http import lengths, outgoing, requests, taps


def send_async(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    return outgoing.send_async(_Request(wrapped, *args, **kwargs))


class _Request(requests.Request, outgoing.AsyncOutgoing):
    async def read(self, response: Any) -> None:  # type: ignore[override]
        if _is_streamed(response):
            await response.content

    async def discard(self, response: Any) -> None:
        if _is_streamed(response):
            await response.close()

    async def observe(self, response: Any, exchange: Exchange) -> None:  # type: ignore[override]
        if response.lazy:  # A multiplexed session has not received it yet, so the call is estimated.
            return
        if response.status_code >= 300 or isinstance(response._content, bytes):
            super().observe(response, exchange)
        elif body := response_body.watch(exchange, response.headers, response.raw):
            taps.attach(response.raw, _Tap(body), ("read", "stream", "close"))
            lengths.correct(exchange, response.headers)


def _is_streamed(response: Any) -> bool:
    return hasattr(response, "__aiter__")


class _Tap:
    _is_reading = False  # The library's methods call each other, and must then get past us.

    def __init__(self, body: ResponseBody) -> None:
        self._body = body

    def __call__(self, name: str, original: Any, file: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._is_reading:
            return original(file, *args, **kwargs)
        if name == "close":
            self._body.end()
            return original(file)
        if name == "stream":
            return self._body.pass_through_async(self._past_us(original(file, *args, **kwargs)))
        return self._read(lambda: original(file, *args, **kwargs), is_whole=(*args, kwargs.get("amt"))[0] is None)

    async def _read(self, read: Any, is_whole: bool) -> bytes:
        body = self._body
        while True:
            try:
                chunk = await self._step(read())
            except BaseException as error:
                body.end(error)
                raise
            data = body.take(chunk) if chunk else b""
            if is_whole or not chunk:
                return data + body.complete()
            if data:
                return data

    async def _past_us(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        while (chunk := await self._step(anext(chunks, None))) is not None:
            yield chunk

    async def _step(self, reading: Any) -> Any:
        self._is_reading = True
        try:
            return await reading
        finally:
            self._is_reading = False
