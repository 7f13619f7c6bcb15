"""The class that `opentelemetry-instrument` finds through its entry point."""

from collections.abc import Collection
from typing import Any

from opentelemetry.instrumentation.instrumentor import BaseInstrumentor

from otel_tokens import engine, finalizers, integrations
from otel_tokens.settings import Settings


class TokensInstrumentor(BaseInstrumentor):
    def instrumentation_dependencies(self) -> Collection[str]:
        return ()  # Every library is optional, and each is patched when the app imports it.

    def _instrument(
        self, tracer_provider: Any = None, meter_provider: Any = None, logger_provider: Any = None, **options: Any
    ) -> None:
        engine.active = engine.Engine(Settings.load(options), tracer_provider, meter_provider, logger_provider)
        integrations.install()

    def _uninstrument(self, **options: Any) -> None:
        integrations.uninstall()
        finalizers.unwatch()
        engine.active = None
