"""lm15, the client with sockets of its own that DSPy calls models through."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from otel_tokens.calls import response_body
from otel_tokens.calls.exchange import Exchange
from otel_tokens.integrations.http import lengths, outgoing


def send(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    return outgoing.send(_Request(wrapped, *args, **kwargs))


def send_async(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    return outgoing.send_async(_AsyncRequest(wrapped, *args, **kwargs))


class _Request(outgoing.Outgoing):
    can_resend = False

    def __init__(self, wrapped: Any, request: Any) -> None:
        super().__init__(request.method, request.url)
        self._wrapped, self._request = wrapped, request

    def headers(self) -> Mapping[str, str]:
        return outgoing.in_lower_case(self._request.headers)

    def content(self) -> object:
        return self._request.body

    def transmit(self, content: bytes | None) -> Any:
        request = self._request
        if content is not None:
            request = replace(request, body=content, headers=[*self.headers_for_new_content(request.headers).items()])
        return self._wrapped(request)

    def observe(self, response: Any, exchange: Exchange) -> Any:
        if body := _watch(response, exchange):
            response._chunks = body.pass_through(response._chunks)


class _AsyncRequest(_Request, outgoing.AsyncOutgoing):
    async def observe(self, response: Any, exchange: Exchange) -> None:
        if body := _watch(response, exchange):
            response._chunks = body.pass_through_async(response._chunks)


def _watch(response: Any, exchange: Exchange) -> response_body.ResponseBody | None:
    if response.status >= 300:
        exchange.rejected(response.status)
        return None
    if body := response_body.watch(exchange, headers := outgoing.in_lower_case(response.headers), response):
        if lengths.is_stale(exchange, headers):
            response.headers = [header for header in response.headers if header[0].lower() != "content-length"]
        release = response._release

        def end_and_release(is_consumed: bool) -> Any:
            body.end()
            return release(is_consumed)

        response._release = end_and_release
    return body
