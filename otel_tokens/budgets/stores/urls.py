"""Finds the store that a URL names."""

from functools import cache

from otel_tokens.budgets.stores.memory import MEMORY
from otel_tokens.budgets.stores.protocol import BudgetStore
from otel_tokens.runtime.errors import ConfigurationError


@cache
def open_store(url: str) -> BudgetStore:
    """Return the store at a URL. Nothing is connected to until the first call."""
    scheme, _, rest = url.partition("://")
    if url == "memory":
        return MEMORY
    if scheme == "sqlite" and rest.startswith("/") and rest.strip("/"):
        from otel_tokens.budgets.stores.sqlite_store import SqliteStore

        return SqliteStore("/" + rest.lstrip("/"))
    if scheme in ("redis", "rediss", "unix"):
        try:
            from otel_tokens.budgets.stores.redis_store import RedisStore
        except ImportError:
            raise ConfigurationError("a budget in Redis needs redis-py: pip install redis") from None
        return RedisStore(url)
    raise ConfigurationError(
        "a budget's store is memory, redis://HOST, rediss://HOST, unix:///SOCKET or sqlite:///ABSOLUTE/PATH"
    )
