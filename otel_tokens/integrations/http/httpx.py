"""httpx and httpx2.

The hook is one step below `send`, because openai reads its responses differently when it finds `send` patched.
"""

import weakref
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from otel_tokens.calls import response_body
from otel_tokens.calls.exchange import Exchange
from otel_tokens.calls.response_body import ResponseBody
from otel_tokens.integrations.http import outgoing, taps
from otel_tokens.model import Reply

# These call an app in this process, whose own model calls are the ones to count.
_IN_PROCESS = ("ASGITransport", "WSGITransport", "_TestClientTransport")


def send(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    return outgoing.send(_Request(wrapped, *args, **kwargs)) if _is_remote(client) else wrapped(*args, **kwargs)


def send_async(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    if _is_remote(client):
        return outgoing.send_async(_AsyncRequest(wrapped, *args, **kwargs))
    return wrapped(*args, **kwargs)


def _is_remote(client: Any) -> bool:
    return type(getattr(client, "_transport", None)).__name__ not in _IN_PROCESS


class _Request(outgoing.Outgoing):
    def __init__(self, wrapped: Any, request: Any, *more: Any, **kwargs: Any) -> None:
        url = request.url
        self.method, self.host, self.path = request.method, url.host, url.path
        self._request, self._wrapped, self._more, self._kwargs = request, wrapped, more, kwargs

    @property
    def address(self) -> str:  # type: ignore[override]  # Beneath an SDK it is not needed.
        return str(self._request.url)

    def headers(self) -> Mapping[str, str]:
        return self._request.headers  # type: ignore[no-any-return]

    def content(self) -> object:
        return getattr(self._request, "_content", self._request.stream)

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
            exchange.once_sent(partial(_observe_body, response, exchange))  # By then an SDK has read it, as a rule.
        else:
            _observe_body(response, exchange)


class _AsyncRequest(_Request, outgoing.AsyncOutgoing):
    def read(self, response: Any) -> Any:
        return response.aread()

    async def observe(self, response: Any, exchange: Exchange) -> None:
        super().observe(response, exchange)


def _observe_body(response: Any, exchange: Exchange) -> None:
    if hasattr(response, "_content"):
        response._content = response_body.read_whole(exchange, response.headers, response.content)
    elif response.is_closed:  # Reading it failed.
        exchange.answered().replied(Reply(final=False))
    elif body := response_body.watch(exchange, response.headers, response):
        _Tap(response, body)


class _Tap:
    """Every way of reading goes through `iter_bytes` or `iter_raw`, so the response stays the app's own object."""

    def __init__(self, response: Any, body: ResponseBody) -> None:
        self._body, self._methods = body, type(response)
        body.on_cut_short = partial(outgoing.keep_content, body.owner)
        self._source: Callable[[], Any] | None = None  # The generator that reads the body, held weakly.
        taps.attach(response, self._iterate, ("iter_bytes", "aiter_bytes", "iter_raw", "aiter_raw"))
        # The collector clears weak references before an SDK's clean-up runs, and that must still free the connection.
        stream = response.stream
        vars(response).update(close=partial(self._close, stream), aclose=partial(self._aclose, stream))

    def _iterate(self, name: str, original: Any, response: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        chunks = original(response, *args, **kwargs)
        if self._source:  # `iter_bytes` is calling `iter_raw`.
            return chunks
        self._source = weakref.ref(chunks)
        return self._body.pass_through_async(chunks) if name.startswith("a") else self._body.pass_through(chunks)

    def _closing(self) -> Any:
        """Return the response, as it was before the tap."""
        response, source = self._body.owner(), self._source and self._source()
        # httpx closes the response from inside a read, before the last bytes or the error reach us.
        if not (getattr(source, "gi_running", False) or getattr(source, "ag_running", False)):
            self._body.end()
        if response is not None:
            taps.detach(response)
        return response

    def _close(self, stream: Any) -> None:
        if (response := self._closing()) is None:
            stream.close()
        else:
            self._methods.close(response)

    async def _aclose(self, stream: Any) -> None:
        response = self._closing()
        await (stream.aclose() if response is None else self._methods.aclose(response))
