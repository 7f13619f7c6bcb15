"""Responses over WebSocket, which never reach `request`. Watching the socket itself covers every way to use it."""

import json
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from otel_tokens.budgets.errors import BudgetExceeded
from otel_tokens.calls import driver
from otel_tokens.calls.endpoints import endpoint_at
from otel_tokens.calls.exchange import Exchange
from otel_tokens.formats import openai_responses
from otel_tokens.formats.parsing import parse_object
from otel_tokens.formats.values import mapping, text
from otel_tokens.model import Endpoint, Json, Reply, Request
from otel_tokens.runtime import finalizers
from otel_tokens.runtime.guard import LOCK, fault
from otel_tokens.runtime.patching import wrap

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_MAX_IDLE_LANES = 100


class WebSocketError(Exception):
    """Names on the span a request that the server turned down. The app gets an event, not an exception."""


def patch(module: ModuleType) -> None:
    if module.__name__.startswith("agents."):
        if hasattr(module, "OpenAIResponsesWSModel"):
            wrap(module, "OpenAIResponsesWSModel._open_websocket_connection", _connect_async)
            wrap(module, "OpenAIResponsesWSModel._force_abort_websocket_connection", _abort, optional=True)
    elif (manager := getattr(module, "ResponsesConnectionManager", None)) and not hasattr(manager, "_connect_ws"):
        for method in ("__enter__", "enter"):  # Early releases never reconnect, and open the socket here.
            wrap(module, f"ResponsesConnectionManager.{method}", _enter)
        for method in ("__aenter__", "enter"):
            wrap(module, f"AsyncResponsesConnectionManager.{method}", _enter_async)
    elif manager:
        wrap(module, "ResponsesConnectionManager._connect_ws", _connect)
        wrap(module, "AsyncResponsesConnectionManager._connect_ws", _connect_async)
        wrap(module, "ResponsesConnection._flush_send_queue", _flush, optional=True)
        wrap(module, "AsyncResponsesConnection._flush_send_queue", _flush_async, optional=True)


def _connect(wrapped: Any, owner: Any, args: Any, kwargs: Any) -> Any:
    return _watched(_SyncSocket, wrapped(*args, **kwargs), owner, args)


async def _connect_async(wrapped: Any, owner: Any, args: Any, kwargs: Any) -> Any:
    return _watched(_AsyncSocket, await wrapped(*args, **kwargs), owner, args)


def _enter(wrapped: Any, owner: Any, args: Any, kwargs: Any) -> Any:
    connection = wrapped(*args, **kwargs)
    _watched(_SyncSocket, getattr(connection, "_connection", None), owner, args)
    return connection


async def _enter_async(wrapped: Any, owner: Any, args: Any, kwargs: Any) -> Any:
    connection = await wrapped(*args, **kwargs)
    _watched(_AsyncSocket, getattr(connection, "_connection", None), owner, args)
    return connection


def _watched(watcher: Callable[[Any, str], object], socket: Any, owner: Any, args: Any) -> Any:
    try:
        watcher(socket, str(owner._prepare_url()) if hasattr(owner, "_prepare_url") else args[0])
    except Exception:
        fault("watching a WebSocket")
    return socket


def _abort(wrapped: Any, model: Any, args: Any, kwargs: Any) -> Any:
    if args and (watcher := getattr(args[0], "otel_tokens", None)):
        watcher.end()
    return wrapped(*args, **kwargs)


def _flush(wrapped: Any, connection: Any, args: Any, kwargs: Any) -> None:
    """The SDK only logs a failure to send what was queued, and the app would wait for its reply for ever."""
    _take_refusal(connection)
    wrapped(*args, **kwargs)
    if refusal := _take_refusal(connection):
        raise refusal


async def _flush_async(wrapped: Any, connection: Any, args: Any, kwargs: Any) -> None:
    _take_refusal(connection)
    await wrapped(*args, **kwargs)
    if refusal := _take_refusal(connection):
        raise refusal


def _take_refusal(connection: Any) -> BudgetExceeded | None:
    watcher = getattr(connection._connection, "otel_tokens", None)
    return watcher.refusals.pop() if watcher and watcher.refusals else None


def _event_of(message: Any) -> Json:
    return parse_object(message) if isinstance(message, str | bytes) else {}


@dataclass(slots=True)
class _Lane:
    """Requests with one `stream_id` are answered in order."""

    waiting: deque[Exchange] = field(default_factory=deque)
    exchange: Exchange | None = None  # The one that is being answered, or was last.
    body: Json | None = None  # Its reply so far.
    response_id: str = ""
    is_unasked: bool = False  # The server has just started that response by itself.

    def finish(self, error: BaseException | None = None) -> None:
        body, self.body = self.body, None
        if self.exchange and body is not None:
            self.exchange.replied(openai_responses.read_reply(body), error)


class _Message(driver.Adapter):
    def __init__(self, socket: "_Socket", send: Callable[[Any], Any], message: Any) -> None:
        self._socket, self._send, self._message = socket, send, message
        self._event = _event_of(message)

    def steered(self) -> Exchange | None:
        """Return the exchange whose response this message steers, which makes the server start a further one."""
        is_steering = self._event.get("type") == "response.steer"
        return self._socket.exchange_of(text(self._event.get("previous_response_id"))) if is_steering else None

    def endpoint(self, match: object) -> Endpoint:
        return self._socket.endpoint

    def describe(self, match: object) -> Request | None:
        if self._event.get("type") != "response.create":
            return None
        request = openai_responses.read_request(self._event)
        request.stream = request.stored = True  # The connection holds the last response even if it is not stored.
        return request

    def send(self, exchange: Exchange | None) -> Any:
        if exchange is None:
            return self._send(self._message)
        self._socket.expect(text(self._event.get("stream_id")), exchange.answered())
        return self._send(json.dumps(self._event | exchange.changes) if exchange.changes else self._message)


class _Socket:
    def __init__(self, socket: Any, url: str) -> None:
        self.refusals: deque[BudgetExceeded] = deque(maxlen=1)
        self.endpoint = endpoint_at(url.replace("ws", "http", 1), "openai")
        self._lanes: dict[str, _Lane] = {}
        self._methods = type(socket)
        self._socket = weakref.ref(socket, lambda _: finalizers.run_safely(self.end))
        finalizers.watch()
        finalizers.unfinished.add(self.end)
        vars(socket).update({name: getattr(self, name) for name in ("send", "recv", "close")}, otel_tokens=self)

    def expect(self, lane_name: str, exchange: Exchange) -> None:
        with LOCK:
            lane = self._lanes.setdefault(lane_name, _Lane())
            lane.waiting.append(exchange)
        if lane.body and "error" in lane.body:
            lane.finish()

    def exchange_of(self, response_id: str) -> Exchange | None:
        return next((lane.exchange for lane in list(self._lanes.values()) if lane.response_id == response_id), None)

    @contextmanager
    def _sending(self, message: Any, args: Any, kwargs: Any) -> Iterator[_Message]:
        try:
            yield _Message(self, lambda text: self._methods.send(self._socket(), text, *args, **kwargs), message)
        except BudgetExceeded as refusal:
            self.refusals.append(refusal)
            raise

    def _take(self, message: Any) -> Exchange | None:
        """Return the exchange of a response that the server starts by itself with this message."""
        try:
            event = _event_of(message)
            name = text(event.get("stream_id"))
            lane = self._lanes.get(name)
            ended = self._advance(lane, event) if lane else None
            if ended and len(self._lanes) > _MAX_IDLE_LANES:
                with LOCK:
                    if not self._lanes[name].waiting:
                        del self._lanes[name]
        except Exception:
            fault("reading a stream")
            return None
        if ended:
            ended.raise_if_cut_short(event.get("response"))
        if not (lane and lane.is_unasked):
            return None
        lane.is_unasked = False
        return lane.exchange

    def _advance(self, lane: _Lane, event: Json) -> Exchange | None:
        """Return the exchange that this event ends, if any."""
        kind, response = event.get("type"), mapping(event.get("response"))
        if response and (lane.body is None or lane.body.get("id") != response.get("id")):
            lane.finish()
            if lane.waiting:
                lane.exchange = lane.waiting.popleft()
            elif lane.exchange:  # Steering makes the server start a further response by itself.
                lane.exchange, lane.is_unasked = lane.exchange.answered(), True
            else:
                return None
            lane.body, lane.response_id = {}, text(response.get("id"))
            lane.exchange.first_chunk()
        if lane.body is not None:
            openai_responses.fold(lane.body, event)
        elif kind == "error" and lane.waiting:
            lane.waiting.popleft().replied(None, WebSocketError())
        if kind not in _ENDINGS:
            return None
        lane.finish()
        return lane.exchange

    def _close_at_once(self) -> Any:
        """Nothing else stops the server. Its answer is not awaited, as it would come behind unread messages."""
        socket: Any = self._socket()
        socket.close_timeout = 0
        return socket.close()

    def _failed(self, error: Exception) -> None:
        """A timeout or a cancelled read loses nothing: the reply can still be read."""
        if any(base.__name__ == "ConnectionClosed" for base in type(error).__mro__):
            self.end(error)

    def end(self, error: BaseException | None = None) -> None:
        finalizers.unfinished.discard(self.end)
        lanes, self._lanes = self._lanes, {}
        for lane in lanes.values():
            lane.finish(error)
            for exchange in lane.waiting:
                exchange.replied(Reply(final=False), error)


class _SyncSocket(_Socket):
    def send(self, message: Any, *args: Any, **kwargs: Any) -> Any:
        with self._sending(message, args, kwargs) as outgoing:
            if (steered := outgoing.steered()) and (check := steered.spent_check()):
                check.reserve("")
            return driver.send(outgoing)

    def recv(self, *args: Any, **kwargs: Any) -> Any:
        try:
            message = self._methods.recv(self._socket(), *args, **kwargs)
        except Exception as error:
            self._failed(error)
            raise
        if (unasked := self._take(message)) and (check := unasked.spent_check()):
            try:
                check.reserve("")
            except BudgetExceeded:
                self._close_at_once()
                raise
        return message

    def close(self, *args: Any, **kwargs: Any) -> Any:
        self.end()
        return self._methods.close(self._socket(), *args, **kwargs)


class _AsyncSocket(_Socket):
    async def send(self, message: Any, *args: Any, **kwargs: Any) -> Any:
        with self._sending(message, args, kwargs) as outgoing:
            if (steered := outgoing.steered()) and (check := steered.spent_check()):
                await check.reserve_async("")
            return await driver.send_async(outgoing)

    async def recv(self, *args: Any, **kwargs: Any) -> Any:
        try:
            message = await self._methods.recv(self._socket(), *args, **kwargs)
        except Exception as error:
            self._failed(error)
            raise
        if (unasked := self._take(message)) and (check := unasked.spent_check()):
            try:
                await check.reserve_async("")
            except BudgetExceeded:
                await self._close_at_once()
                raise
        return message

    async def close(self, *args: Any, **kwargs: Any) -> Any:
        self.end()
        return await self._methods.close(self._socket(), *args, **kwargs)
