"""What the HTTP clients' hooks share: telling whose request it is, and passing it to the driver or on to the client."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from otel_tokens.calls import driver, routes
from otel_tokens.calls.endpoints import api_of, endpoint_at, provider_on
from otel_tokens.calls.exchange import Exchange, enclosing_exchange
from otel_tokens.formats.parsing import parse_object
from otel_tokens.integrations import other_instrumentation
from otel_tokens.model import Endpoint, Json
from otel_tokens.runtime.guard import fault


class Outgoing(driver.Adapter):
    """A request in one HTTP client. A subclass gives its parts, sends it and reports the response."""

    is_beneath_sdk = False  # An SDK's hook has admitted and changed it.
    _body: Json | None = None

    def __init__(self, method: str, path: str) -> None:
        self.method, self.path = method, path

    def address(self) -> str:
        """Return the URL."""
        raise NotImplementedError

    def headers(self) -> Mapping[str, str]:
        """Return the headers, by their names in lower case."""
        raise NotImplementedError

    def content(self) -> object:
        """Return the body as the client has it. One that would be used up by reading it must not be read."""
        raise NotImplementedError

    def transmit(self, content: bytes | None) -> Any:
        """Send the request, with this content if there is any."""
        raise NotImplementedError

    def observe(self, response: Any, exchange: Exchange) -> Any:
        """Report the response to the exchange. An async client returns an awaitable."""
        raise NotImplementedError

    def route(self) -> routes.Match | None:
        headers = self.headers()
        self.api = api_of(self.address(), headers)
        self.can_change_body = not headers.get("authorization", "").startswith("AWS4-")  # The body is signed.
        return routes.find(self.method, self.path, self.api)

    def endpoint(self, match: routes.Match | None) -> Endpoint:
        other_instrumentation.warn_of_overlap(type(self))
        url = self.address().partition("?")[0]
        return endpoint_at(url, provider_on(match.route.api if match else self.api, url))

    def body(self) -> Json | None:
        content = self.content()
        if isinstance(content, bytes | str) and content[:64].lstrip()[:1] in ("{", b"{"):
            content = parse_object(content)
        self._body = content if content and isinstance(content, dict) else None
        return self._body

    def send(self, exchange: Exchange | None) -> Any:
        response = self.transmit(self.changed_content(exchange))
        try:
            if exchange:
                self.observe(response, exchange)
        except Exception:
            fault("reading a response")
        return response

    def changed_content(self, exchange: Exchange | None) -> bytes | None:
        """Return the body with the exchange's changes, unless there are none or an SDK above has made them."""
        if not (exchange and exchange.changes and self._body):
            return None
        return json.dumps(self._body | exchange.changes).encode()

    def belongs_to(self, exchange: Exchange) -> bool:
        """Return whether this is the request that an SDK is sending, and not, say, the refresh of its token."""
        return exchange.awaits_http and bool(
            routes.candidates(self.method, self.path) or self.address().rstrip("/") == exchange.url.rstrip("/")
        )


class AsyncOutgoing(Outgoing):
    async def send(self, exchange: Exchange | None) -> Any:
        response = await self.transmit(self.changed_content(exchange))
        try:
            if exchange:
                await self.observe(response, exchange)
        except Exception:
            fault("reading a response")
        return response


def is_of_interest(method: str, path: str) -> bool:
    """The quick test that every request of the app pays for."""
    return bool(routes.candidates(method, path) or enclosing_exchange())


def send(outgoing: Outgoing) -> Any:
    if (exchange := enclosing_exchange()) is None:
        return driver.send(outgoing)
    if not outgoing.belongs_to(exchange):
        return outgoing.send(None)
    outgoing.is_beneath_sdk, exchange.awaits_http = True, False  # A client beneath this one has nothing to add.
    try:
        return outgoing.send(exchange)
    finally:
        exchange.awaits_http = True


async def send_async(outgoing: AsyncOutgoing) -> Any:
    if (exchange := enclosing_exchange()) is None:
        return await driver.send_async(outgoing)
    if not outgoing.belongs_to(exchange):
        return await outgoing.send(None)
    outgoing.is_beneath_sdk, exchange.awaits_http = True, False
    try:
        return await outgoing.send(exchange)
    finally:
        exchange.awaits_http = True


def keep_content(response: Callable[[], Any], data: bytes) -> None:
    """Leave a response of httpx or requests as if it had been read whole."""
    if (kept := response()) is not None:
        kept._content = data
