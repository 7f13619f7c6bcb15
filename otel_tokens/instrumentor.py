"""The class that `opentelemetry-instrument` finds through its entry point."""

from collections.abc import Collection
from typing import Any

from opentelemetry.instrumentation.instrumentor import BaseInstrumentor

from otel_tokens.startup import lifecycle

_LOADER_OPTIONS = {"skip_dep_check", "raise_exception_on_conflict"}


class TokensInstrumentor(BaseInstrumentor):
    """The same switch as `otel_tokens.instrument()` and `uninstrument()`, with the same options."""

    def instrumentation_dependencies(self) -> Collection[str]:
        return ()  # Every library is optional, and each is patched when the app imports it.

    @property
    def is_instrumented_by_opentelemetry(self) -> bool:
        return lifecycle.is_instrumented()

    def instrument(self, **options: Any) -> None:
        if _LOADER_OPTIONS.isdisjoint(options):
            lifecycle.instrument(options)
        else:
            lifecycle.instrument_from_variables({name: options[name] for name in options.keys() - _LOADER_OPTIONS})

    def _uninstrument(self, **options: Any) -> None:
        lifecycle.uninstrument()

    uninstrument = _uninstrument
