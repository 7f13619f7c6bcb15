"""Caches that the server holds. Their descriptions tell their size, which the calls that name them do not."""

from otel_tokens.calls.exchange import Headers
from otel_tokens.calls.reply_reader import Reader, WholeBody
from otel_tokens.calls.routes import Match
from otel_tokens.calls.uncounted import Uncounted
from otel_tokens.engine import Engine
from otel_tokens.formats.gemini import read_cache
from otel_tokens.model import SERVER, Endpoint, Fixed, Json, Part, Request
from otel_tokens.runtime.guard import LOCK

_MAX_CACHES = 1000


class CacheSizes(dict[str, int]):
    """Tokens, by the id of a cache that this process created or looked up."""


def add_cached_content(engine: Engine, request: Request) -> None:
    if tokens := engine.state(CacheSizes).get(request.cache_id):
        request.preamble = [Part(SERVER, call_id=request.cache_id, detail=Fixed(tokens)), *request.preamble]


class Description(Uncounted):
    def __init__(self, engine: Engine, match: Match, endpoint: Endpoint) -> None:
        super().__init__(engine, match.route.uncounted)

    def reader(self, headers: Headers) -> Reader:
        return WholeBody(self._note)

    def _note(self, body: Json) -> None:
        (cache_id, tokens), sizes = read_cache(body), self.engine.state(CacheSizes)
        if tokens:
            with LOCK:
                sizes[cache_id] = tokens
                if len(sizes) > _MAX_CACHES:
                    del sizes[next(iter(sizes))]
