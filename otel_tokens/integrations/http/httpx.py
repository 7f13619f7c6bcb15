"""httpx and httpx2.

The hook is one step below `send`, because openai reads its responses differently when it finds `send` patched.
"""

import weakref
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from otel_tokens.calls import response_body
from otel_tokens.calls.exchange import Exchange
from otel_tokens.calls.in_flight import in_flight
from otel_tokens.calls.response_body import ResponseBody
from otel_tokens.integrations.http import lengths, outgoing, taps, uploads
from otel_tokens.model import Reply

# These call an app in this process, whose own model calls are the ones to count.
_IN_PROCESS = ("ASGITransport", "WSGITransport", "_TestClientTransport")
_TAPPED = ("iter_bytes", "aiter_bytes", "iter_raw", "aiter_raw", "close", "aclose")


def send(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    return outgoing.send(_Request(wrapped, args, kwargs)) if _is_remote(client) else wrapped(*args, **kwargs)


def send_async(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    if _is_remote(client):
        return outgoing.send_async(_AsyncRequest(wrapped, args, kwargs))
    return wrapped(*args, **kwargs)


def parse(wrapped: Any, response: Any, args: Any, kwargs: Any) -> Any:
    """An SDK is parsing its reply. We read that at once, which saves a second parse, and before anyone can edit it."""
    parsed = wrapped(*args, **kwargs)
    in_flight.get().read_unread(None if kwargs else parsed)
    return parsed


def _is_remote(client: Any) -> bool:
    return type(getattr(client, "_transport", None)).__name__ not in _IN_PROCESS


class _Request(outgoing.Outgoing):
    def __init__(self, wrapped: Any, args: Any, kwargs: Any) -> None:
        request = args[0] if args else kwargs.pop("request")
        self.method, self.path = request.method, request.url.path
        self._request, self._wrapped, self._more, self._kwargs = request, wrapped, args[1:], kwargs

    @property
    def host(self) -> str:  # type: ignore[override]  # Beneath an SDK it is not needed.
        return self._request.url.host  # type: ignore[no-any-return]

    @property
    def address(self) -> str:  # type: ignore[override]
        return str(self._request.url)

    def headers(self) -> Mapping[str, str]:
        return self._request.headers  # type: ignore[no-any-return]

    def content(self) -> object:
        return getattr(self._request, "_content", self._request.stream)

    def set_content(self, content: Any) -> None:
        request = self._request
        if isinstance(content, uploads.Upload | uploads.AsyncUpload):
            content = type(request)(request.method, request.url, content=content).stream
        if not hasattr(request, "_content"):  # Else an auth flow has read it, and httpx has a stream of its own.
            request.stream = content

    def transmit(self, content: bytes | None) -> Any:
        request = self._request
        if content is not None:
            headers = request.headers.copy()
            for name in outgoing.LENGTH_HEADERS:
                headers.pop(name, None)
            headers.update(self.new_headers)
            request = type(request)(
                request.method, request.url, headers=headers, content=content, extensions=request.extensions
            )
        return self._wrapped(request, *self._more, **self._kwargs)

    def read(self, response: Any) -> Any:
        response.read()

    def observe(self, response: Any, exchange: Exchange) -> Any:
        if response.status_code >= 300:
            exchange.rejected(response.status_code)
        elif self.is_beneath_sdk and not (exchange.is_streamed or exchange.needs_whole_reply):
            exchange.leave_unread(response, _observe_body)
        else:
            _observe_body(response, exchange)


class _AsyncRequest(_Request, outgoing.AsyncOutgoing):
    def read(self, response: Any) -> Any:
        return response.aread()

    async def observe(self, response: Any, exchange: Exchange) -> None:
        super().observe(response, exchange)


def _observe_body(response: Any, exchange: Exchange, parsed: object = None) -> None:
    if hasattr(response, "_content"):
        response._content = response_body.read_whole(exchange, response.headers, response._content, parsed)
        if exchange.hides_usage:
            lengths.correct(exchange, response.headers, response._content)
    elif response.is_closed:  # Reading it failed.
        exchange.answered().replied(Reply(final=False))
    elif body := response_body.watch(exchange, response.headers, response):
        body.on_cut_short = partial(outgoing.keep_content, body.owner)
        taps.attach(response, _Tap(body, lengths.is_stale(exchange, response.headers)), _TAPPED)
        lengths.correct(exchange, response.headers)


class _Tap:
    """Every way of reading goes through `iter_bytes` or `iter_raw`, so the response stays the app's own object."""

    def __init__(self, body: ResponseBody, is_sized: bool) -> None:
        self._body, self._is_sized = body, is_sized
        self._source: Callable[[], Any] | None = None  # The generator that reads the body, held weakly.

    def __call__(self, name: str, original: Any, response: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name.endswith("close"):
            self._close(response)
            return original(response)
        chunks = original(response, *args, **kwargs)
        if self._source:  # `iter_bytes` is calling `iter_raw`.
            return chunks
        self._source = weakref.ref(chunks)
        if name.startswith("a"):
            chunks = self._body.pass_through_async(chunks)
            return lengths.stated_at_end_async(chunks, response.headers) if self._is_sized else chunks
        chunks = self._body.pass_through(chunks)
        return lengths.stated_at_end(chunks, response.headers) if self._is_sized else chunks

    def _close(self, response: Any) -> None:
        source = self._source and self._source()
        # httpx closes the response from inside a read, before the last bytes or the error reach us.
        if not (getattr(source, "gi_running", False) or getattr(source, "ag_running", False)):
            self._body.end()
        taps.detach(response)
