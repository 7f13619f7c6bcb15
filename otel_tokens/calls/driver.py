"""Sends every request that may be billed: admits it, changes it, sends it, observes the response, and finishes."""

from typing import Any

from otel_tokens import engine as engines
from otel_tokens.calls import caches, follow_ups, routes
from otel_tokens.calls.admission import Leeway
from otel_tokens.calls.call import Call
from otel_tokens.calls.counted import CountedExchange
from otel_tokens.calls.exchange import Exchange
from otel_tokens.calls.hosts import provider_at
from otel_tokens.calls.uncounted import Uncounted, claimed, looks_billed
from otel_tokens.formats.hosted_agents import only_stops_work
from otel_tokens.model import Endpoint, Json, Request
from otel_tokens.runtime.guard import fault


class Adapter:
    """One request on its way through a library. A subclass says what it is, and sends it."""

    api = ""  # The provider's API that the client or the host is known to speak.
    is_sdk = False  # The client makes only model calls on a model's routes, and an HTTP hook beneath sees the response.
    url = ""  # Where it goes, for an SDK whose URL may not show the route.
    can_change_body = True
    can_resend = False  # It obeys `Exchange.needs_whole_reply`, and can be sent again after a success.
    is_soft = False  # A budget may refuse it, but neither caps it nor makes it wait.
    is_traced_elsewhere = False  # Another library makes the span.
    is_tentative = False  # A call inside it may turn out to be the real one.
    may_be_unpriced = False  # A dollar budget admits it without a price, since the call inside it will have one.
    needs_admission = True  # False: the call inside it is known to come, and is admitted in its place.

    def route(self) -> routes.Match | None:
        return None

    def endpoint(self, match: routes.Match | None) -> Endpoint:
        raise NotImplementedError

    def body(self) -> Json | None:
        """Return the body, or None if it is not JSON. It is asked for only on a model's route."""
        return None

    def describe(self, match: routes.Match | None) -> Request | str | None:
        """Return the model call, the name of a billed request that cannot be counted, or None for any other."""
        if match is None:
            return None
        route = match.route
        if not match.formats and (route.uncounted or route.follow_up):
            return route.uncounted if route.uncounted and not only_stops_work(self.body()) else None
        body, is_known_api = self.body(), route.api == self.api != ""
        if body is not None:
            for wire_format in match.formats:
                # An SDK's own route needs no check, unless it also takes bodies that we cannot count.
                if (is_known_api and not route.uncounted) or wire_format.recognises(body):
                    request = wire_format.read_request(body)
                    request.format = wire_format
                    if match.model or route.streams:  # The path says what the body does not.
                        request.model, request.stream = request.model or match.model, request.stream or route.streams
                    return request
        host = self.endpoint(match).host
        if is_known_api or (provider_at(host) and (looks_billed(body) if body else route.format)):
            return route.uncounted or f"{match.name} requests to {host} that we cannot read".lstrip()
        return None

    def leeway(self) -> Leeway:
        return Leeway(self.can_change_body, self.can_resend, self.is_soft, self.may_be_unpriced)

    def send(self, exchange: Exchange | None) -> Any:
        """Send the request with `exchange.changes` over its body, and report the response. None: send it untouched."""
        raise NotImplementedError

    @staticmethod
    def reply_object(result: Any, body: Json | None) -> Any:
        """Return what `BudgetExceeded.reply` holds when a cap cut the reply short."""
        return result


def send(adapter: Adapter) -> Any:
    """Return or raise what the library does. The only exception of ours is BudgetExceeded."""
    if (exchange := _open(adapter)) is None:
        return adapter.send(None)
    if not exchange.needs_preparing:
        with exchange:
            return adapter.send(exchange)
    if adapter.needs_admission:
        exchange.admit(adapter.leeway())
    with exchange:
        while True:
            try:
                result = adapter.send(exchange)
            except Exception:
                if not exchange.should_resend():
                    raise
            else:
                if not exchange.should_resend():
                    break
            exchange.readmit()
    return exchange.hand_over(result)


async def send_async(adapter: Adapter) -> Any:
    """The same, for an adapter whose `send` returns an awaitable."""
    if (exchange := _open(adapter)) is None:
        return await adapter.send(None)
    if not exchange.needs_preparing:
        with exchange:
            return await adapter.send(exchange)
    if adapter.needs_admission:
        await exchange.admit_async(adapter.leeway())
    with exchange:
        while True:
            try:
                result = await adapter.send(exchange)
            except Exception:
                if not exchange.should_resend():
                    raise
            else:
                if not exchange.should_resend():
                    break
            await exchange.readmit_async()
    await exchange.settled()
    return exchange.hand_over(result)


def _open(adapter: Adapter) -> Exchange | None:
    if (engine := engines.active) is None:
        return None
    try:
        match = adapter.route()
        found = adapter.describe(match)
        while found is None and match and match.otherwise:
            found = adapter.describe(match := match.otherwise)
        exchange: Exchange
        if isinstance(found, Request):
            if found.cache_id:
                caches.add_cached_content(engine, found)
            call = Call(engine, found, adapter.endpoint(match), not adapter.is_traced_elsewhere)
            exchange = CountedExchange(call, adapter.reply_object, adapter.is_tentative)
        elif match and match.route.follow_up:
            exchange = follow_ups.exchange_for(engine, match, found or "", adapter.endpoint(match), adapter.body)
        elif found:
            exchange = Uncounted(engine, found)
        else:
            return claimed(adapter)
        exchange.awaits_http, exchange.url = adapter.is_sdk, adapter.url
    except Exception:
        fault("reading a request")
        return None
    return exchange
