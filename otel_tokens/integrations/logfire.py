"""Logfire suppresses all instrumentation under its own model span, which would silence ours."""

from contextlib import nullcontext
from types import ModuleType
from typing import Any

from opentelemetry.instrumentation.utils import suppress_http_instrumentation

from otel_tokens.integrations import other_instrumentation
from otel_tokens.runtime.patching import wrap


def patch(module: ModuleType) -> None:
    wrap(module, "maybe_suppress_instrumentation", _suppress_only_http)


def _suppress_only_http(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """Logfire means to silence HTTP spans. An app's own suppression still silences us."""
    other_instrumentation.warn_of_overlap(other_instrumentation.LOGFIRE)
    return suppress_http_instrumentation() if any((*args, *kwargs.values())) else nullcontext()
