"""urllib3, where the app uses it directly."""

from typing import Any

from otel_tokens.calls import response_body
from otel_tokens.calls.exchange import Exchange
from otel_tokens.integrations.http import files, lengths, outgoing


def send(wrapped: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    return outgoing.send(_Request(wrapped, pool, *args, **kwargs))


class _Request(outgoing.LooseRequest):
    def __init__(
        self,
        wrapped: Any,
        pool: Any,
        method: str,
        url: str,
        body: Any = None,
        headers: Any = None,
        *more: Any,
        **kw: Any,
    ) -> None:
        super().__init__(method, outgoing.address_of(pool.scheme, pool.host, pool.port, url))
        self._target, self._content, self._headers = url, body, pool.headers if headers is None else headers
        self._wrapped, self._more, self._options = wrapped, more, kw

    def transmit(self, content: bytes | None) -> Any:
        sent = (self._content, self._headers)
        if content is not None:
            sent = (content, self.headers_for_new_content(self._headers.items()))
        return self._wrapped(self.method, self._target, *sent, *self._more, **self._options)

    def discard(self, response: Any) -> None:
        response.close()
        response.release_conn()

    def observe(self, response: Any, exchange: Exchange) -> None:
        if response.status >= 300:
            exchange.rejected(response.status)
        elif isinstance(response._body, bytes):
            response._body = response_body.read_whole(exchange, response.headers, response._body)
            lengths.correct(exchange, response.headers, response._body)
        else:
            files.watch(exchange, response.headers, response)
