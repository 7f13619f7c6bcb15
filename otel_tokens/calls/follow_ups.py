"""Picks the exchange for a request that is no model call, but tells about other calls or about its own cost."""

from collections.abc import Callable

from otel_tokens.calls import background, batch_files, batches, caches, metered, routes, submissions
from otel_tokens.calls.exchange import Exchange
from otel_tokens.engine import Engine
from otel_tokens.model import Endpoint, Json

_LISTENERS: dict[str, Callable[[Engine, routes.Match, Endpoint], Exchange]] = {
    routes.POLL: background.Poll,
    routes.BATCH_RESULTS: batches.Download,
    routes.BATCH_STATUS: batches.Status,
    routes.CACHE: caches.Description,
}


def exchange_for(
    engine: Engine, match: routes.Match, uncounted: str, endpoint: Endpoint, body: Callable[[], Json | None]
) -> Exchange:
    """`uncounted` is the request's name if it is billed."""
    if (kind := match.route.follow_up) == routes.BATCH:
        return submissions.Submission(engine, match, endpoint, body)
    if kind == routes.BATCH_FILE:
        return batch_files.Upload(engine, endpoint, body() or {})
    if kind == routes.METERED:
        return metered.Metered(engine, uncounted, endpoint, body)
    return _LISTENERS[kind](engine, match, endpoint)
