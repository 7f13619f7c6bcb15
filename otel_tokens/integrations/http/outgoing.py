"""What the HTTP clients' hooks share: telling whose request it is, and passing it to the driver or on to the client."""

import gzip
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from otel_tokens.calls import driver, routes
from otel_tokens.calls.endpoints import api_of, endpoint_at, provider_on
from otel_tokens.calls.exchange import Exchange, enclosing_exchange
from otel_tokens.calls.hosts import host_and_path, provider_at
from otel_tokens.calls.in_flight import in_flight
from otel_tokens.calls.response_body import inflated
from otel_tokens.formats.parsing import parse_object
from otel_tokens.integrations import other_instrumentation
from otel_tokens.integrations.clients import JUDGED
from otel_tokens.integrations.http import aws_signatures, uploads
from otel_tokens.model import EMPTY, Endpoint, Json, Request
from otel_tokens.runtime.guard import fault, warn_once

LENGTH_HEADERS = ("content-length", "transfer-encoding")


class Outgoing(driver.Adapter):
    """A request in one HTTP client. A subclass gives its parts, sends it and reports the response."""

    can_resend = True
    is_beneath_sdk = False  # An SDK's hook has admitted and changed it.
    new_headers: Mapping[str, str] = EMPTY  # To send with changed content.
    _body: Json | None = None
    _buffered: bytes | None = None  # The content of a body that came as a file or in pieces.
    _is_compressed = _was_read_ahead = False
    _response: Any = None  # To the last attempt, which the driver may replace with another.

    def __init__(self, method: str, address: str) -> None:
        self.method, self.address = method, address
        self.host, self.path = host_and_path(address)

    def headers(self) -> Mapping[str, str]:
        """Return the headers, by their names in lower case."""
        raise NotImplementedError

    def content(self) -> object:
        """Return the body as the client has it, without reading it."""
        raise NotImplementedError

    def set_content(self, content: Any) -> None:
        """Give the client another iterable for the body, and change no header."""
        raise NotImplementedError

    def transmit(self, content: bytes | None) -> Any:
        """Send the request, with this content if there is any."""
        raise NotImplementedError

    def discard(self, response: Any) -> Any:
        """Free the connection of a response that the app will never get. An async client returns an awaitable."""
        response.close()

    def read(self, response: Any) -> Any:
        """Read the whole body and leave it readable, unless `observe` does. An async client returns an awaitable."""

    def observe(self, response: Any, exchange: Exchange) -> Any:
        """Report the response to the exchange. An async client returns an awaitable."""
        raise NotImplementedError

    def route(self) -> routes.Match | None:
        headers = self.headers()
        self.api = api_of(self.host, headers)
        self.can_change_body = not aws_signatures.is_signed(headers) or aws_signatures.can_sign_again(headers)
        match = routes.find(self.method, self.path, self.api)
        return routes.unknown(self.method, self.path) if match is None and provider_at(self.host) else match

    def endpoint(self, match: routes.Match | None) -> Endpoint:
        other_instrumentation.warn_of_overlap(type(self))
        url = self.address.partition("?")[0]
        return endpoint_at(url, provider_on(match.route.api if match else self.api, url))

    def body(self) -> Json | None:
        content = self._buffered or self.content()
        if isinstance(content, bytes | bytearray | memoryview):
            sent = bytes(content)
            content = inflated(sent)
            self._is_compressed = content is not sent
        if isinstance(content, bytes | str) and content[:64].lstrip()[:1] in ("{", b"{"):
            content = parse_object(content)
        self._body = content if content and isinstance(content, dict) else None
        return self._body

    def is_opaque(self) -> bool:
        """Return whether it has a body that we could not look into."""
        content = self.content()
        return not (self._was_read_ahead or isinstance(content, bytes | bytearray | memoryview | str | dict | None))

    def describe(self, match: routes.Match | None) -> Request | str | None:
        found = super().describe(match)
        if found is None and match and match.formats and routes.is_only_for_models(self.path) and self.is_opaque():
            return self.unread_name(match)
        return found

    def unread_name(self, match: routes.Match | None) -> str:
        return f"{match.name if match else 'model'} requests to {self.endpoint(match).host} that we cannot read"

    def is_upload(self) -> bool:
        """Return whether the body is a file or an iterator that may hold a model call's JSON."""
        if not uploads.is_streamed(self.content(), isinstance(self, AsyncOutgoing)):
            return False
        match = routes.find(self.method, self.path)
        return bool(match and match.formats) and "json" in str(self.headers().get("content-type", "json"))

    @contextmanager
    def replaying(self, upload: uploads.Upload | uploads.AsyncUpload) -> Iterator[None]:
        """Have the client send an upload that we have read from, in place of the app's object."""
        own, self._buffered, self._was_read_ahead = self.content(), upload.content, True
        if upload.is_used:
            self.set_content(upload)
        try:
            yield
        finally:
            self.set_content(own)

    def send(self, exchange: Exchange | None) -> Any:
        if self._response is not None:
            self.discard(self._response)
        response = self._response = self.transmit(
            self.changed_content(exchange) if exchange and exchange.changes else None
        )
        if exchange and exchange.needs_whole_reply:
            self.read(response)
        try:
            if exchange:
                self.observe(response, exchange)
        except Exception:
            fault("reading a response")
        return response

    def changed_content(self, exchange: Exchange) -> bytes | None:
        """Return the body with the exchange's changes, unless an SDK above has made them."""
        try:
            return self._changed_content(exchange)
        except Exception:
            fault("changing a request")
            return self._buffered

    def _changed_content(self, exchange: Exchange) -> bytes | None:
        if exchange.is_retry:
            self.body()
        if not self._body:
            return self._buffered
        content = json.dumps(self._body | exchange.changes).encode()
        content = gzip.compress(content, 1) if self._is_compressed else content
        if aws_signatures.is_signed(headers := self.headers()):
            old: Any = self._buffered or self.content()
            if not (authorization := aws_signatures.authorization_for(content, old, self.address, headers)):
                warn_once(f"a budget could not cap a signed request to {self.host}.")
                return self._buffered
            self.new_headers = {"Authorization": authorization}
        return content

    def headers_for_new_content(self, headers: Iterable[tuple[str, str]]) -> dict[str, str]:
        """Return the headers without the length, which the client works out, and with `new_headers`."""
        stale = (*LENGTH_HEADERS, *map(str.lower, self.new_headers))
        return {name: value for name, value in headers if name.lower() not in stale} | dict(self.new_headers)

    def belongs_to(self, exchange: Exchange) -> bool:
        """Return whether this is the request that an SDK is sending, and not, say, the refresh of its token."""
        return exchange.awaits_http and (
            routes.is_listed(self.method, self.path) or self.address.rstrip("/") == exchange.url.rstrip("/")
        )


class LooseRequest(Outgoing):
    """A request that its client takes as separate arguments, with no object of its own."""

    _content: Any
    _headers: Any

    def headers(self) -> Mapping[str, str]:
        return in_lower_case(self._headers.items())

    def content(self) -> object:
        return self._content

    def set_content(self, content: Any) -> None:
        self._content = content


class AsyncOutgoing(Outgoing):
    async def discard(self, response: Any) -> None:
        await response.aclose()

    async def read_upload(self) -> uploads.Upload | uploads.AsyncUpload:
        upload = uploads.AsyncUpload(self.content())
        await upload.read_ahead()
        return upload

    async def send(self, exchange: Exchange | None) -> Any:
        if self._response is not None:
            await self.discard(self._response)
        response = self._response = await self.transmit(
            self.changed_content(exchange) if exchange and exchange.changes else None
        )
        if exchange and exchange.needs_whole_reply and (reading := self.read(response)):
            await reading
        try:
            if exchange:
                await self.observe(response, exchange)
        except Exception:
            fault("reading a response")
        return response


def send(outgoing: Outgoing) -> Any:
    if (exchange := enclosing_exchange()) is None:
        token = in_flight.set(JUDGED)
        try:
            return _send_own(outgoing)
        finally:
            in_flight.reset(token)
    if not outgoing.belongs_to(exchange):
        return outgoing.send(None)
    exchange.readmit()
    outgoing.is_beneath_sdk, exchange.awaits_http = True, False  # A client beneath this one has nothing to add.
    try:
        return outgoing.send(exchange)
    except BaseException as error:
        exchange.attempt_failed(error)
        raise
    finally:
        exchange.awaits_http = True


def _send_own(outgoing: Outgoing) -> Any:
    if not outgoing.is_upload():
        return driver.send(outgoing)
    upload = uploads.Upload(outgoing.content())
    upload.read_ahead()
    with outgoing.replaying(upload):
        return driver.send(outgoing)


async def send_async(outgoing: AsyncOutgoing) -> Any:
    if (exchange := enclosing_exchange()) is None:
        if not outgoing.is_upload():
            return await driver.send_async(outgoing)
        with outgoing.replaying(await outgoing.read_upload()):
            return await driver.send_async(outgoing)
    if not outgoing.belongs_to(exchange):
        return await outgoing.send(None)
    await exchange.readmit_async()
    outgoing.is_beneath_sdk, exchange.awaits_http = True, False
    try:
        return await outgoing.send(exchange)
    except BaseException as error:
        exchange.attempt_failed(error)
        raise
    finally:
        exchange.awaits_http = True


def address_of(scheme: str, host: str, port: int | None, target: str) -> str:
    if not target.startswith("/"):  # A proxy gets the whole URL.
        return target
    host = f"[{host}]" if ":" in host and not host.startswith("[") else host
    return f"{scheme}://{host}:{port}{target}" if port else f"{scheme}://{host}{target}"


def in_lower_case(headers: Iterable[tuple[Any, Any]]) -> dict[str, str]:
    return {_as_text(name).lower(): _as_text(value) for name, value in headers}


def _as_text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def keep_content(response: Callable[[], Any], data: bytes) -> None:
    """Leave a response of httpx or requests as if it had been read whole."""
    if (kept := response()) is not None:
        kept._content = data
