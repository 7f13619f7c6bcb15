"""The standard library's http.client, where the app or a library such as httplib2 uses it directly.

It sends in one method and receives in another. A model call does both in the first, so that it can be sent again, and
the second gives its response or its error.
"""

from typing import Any

from otel_tokens.calls.exchange import Exchange
from otel_tokens.integrations.http import files, outgoing
from otel_tokens.model import EMPTY


def send(wrapped: Any, connection: Any, args: Any, kwargs: Any) -> None:
    request = _Request(wrapped, connection, *args, **kwargs)
    try:
        response = outgoing.send(request)
    except Exception as error:
        if error is not request.failure:
            raise
        _keep_for_getresponse(connection, error)
    else:
        if response is not None:
            _keep_for_getresponse(connection, response)


def address_on(connection: Any, target: str) -> str:
    host, port = connection.host, connection.port
    if connection._tunnel_host:
        host, port = connection._tunnel_host, connection._tunnel_port
    return outgoing.address_of("https" if connection.default_port == 443 else "http", host, port, target)


def _keep_for_getresponse(connection: Any, outcome: Any) -> None:
    def forget() -> None:
        del connection.getresponse, connection.close

    def getresponse(*_: object, **__: object) -> Any:
        forget()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def close() -> None:
        forget()
        connection.close()

    connection.getresponse, connection.close = getresponse, close


class _Request(outgoing.LooseRequest):
    failure: Exception | None = None  # What `getresponse` raised.

    def __init__(
        self, wrapped: Any, connection: Any, method: str, url: str, body: Any = None, headers: Any = EMPTY, **more: Any
    ) -> None:
        super().__init__(method, address_on(connection, url))
        self._target, self._content, self._headers = url, body, headers
        self._wrapped, self._connection, self._options = wrapped, connection, more

    def send(self, exchange: Exchange | None) -> Any:
        return super().send(exchange) if exchange else self._request(None)

    def transmit(self, content: bytes | None) -> Any:
        self._request(content)
        try:
            return self._connection.getresponse()
        except Exception as error:
            self.failure = error
            raise

    def _request(self, content: bytes | None) -> None:
        if content is None:
            self._wrapped(self.method, self._target, self._content, self._headers, **self._options)
        else:
            self._wrapped(self.method, self._target, content, self.headers_for_new_content(self._headers.items()))

    def discard(self, response: Any) -> None:
        response.close()
        self._connection.close()  # The next request opens it again.

    def observe(self, response: Any, exchange: Exchange) -> None:
        if response.status >= 300:
            exchange.rejected(response.status)
        else:
            files.watch(exchange, response.headers, response)
