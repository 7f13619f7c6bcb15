"""The exchange that is being sent in this context. It has a module to itself because the light hooks read it."""

from contextvars import ContextVar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

in_flight: "ContextVar[Any]" = ContextVar("otel_tokens.in_flight", default=None)
