"""Decides which signals we export ourselves, and gets them out before the process ends."""

import os
import threading
import weakref
from collections.abc import Callable, Mapping
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any

from otel_tokens.runtime import finalizers, imports
from otel_tokens.runtime.guard import after_fork, fault
from otel_tokens.telemetry.export.destinations import TYPED_ENDPOINT, Destination, is_singled_out
from otel_tokens.telemetry.export.exits import Exits, within
from otel_tokens.telemetry.otel_internals import lend_tracers, logs_api

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

    from otel_tokens.settings import Settings
    from otel_tokens.telemetry.export.pipeline import Pipeline
    from otel_tokens.telemetry.spans import OpenSpan

_SECONDS_TO_END_SPANS = 2  # Ending a first call loads the price list, and a budget's store may be slow.
_SECONDS_TO_BUILD = 10
_MAX_TRACERS = 1000


def global_provider(signal: str) -> Any:
    """Return the provider that the app has set, or None."""
    provider = _getter(signal)()
    kind = type(provider)
    return None if "Proxy" in kind.__name__ and kind.__module__.startswith("opentelemetry.") else provider


@cache
def _getter(signal: str) -> Any:
    from opentelemetry import metrics, trace

    if signal == "logs":
        return logs_api().get_logger_provider
    return trace.get_tracer_provider if signal == "traces" else metrics.get_meter_provider


class ExportManager:
    def __init__(self, destinations: Mapping[str, list[Destination]], given: Mapping[str, Any]) -> None:
        self.destinations = destinations
        self.settings: Settings | None = None
        self.given = given  # The providers that were passed to instrument(), by signal.
        self.typed_endpoint = os.environ.get(TYPED_ENDPOINT, "") if destinations["traces"] else ""
        self.open_spans: weakref.WeakValueDictionary[int, OpenSpan] = weakref.WeakValueDictionary()
        self.in_use = False  # This process has made a span that depends on us.
        self.exits = Exits(self._wind_up)
        self._pipelines: dict[str, Pipeline | None] = {}
        self._inherited: dict[str, Pipeline | None] = {}
        self._tracers: dict[tuple[Any, ...], Tracer] = {}
        self._lock = threading.RLock()
        self._take_tracers_back: Callable[[], None] = lambda: None
        _managers.add(self)
        if destinations["traces"] and not given["traces"]:
            imports.when_imported("opentelemetry.trace", self._adopt_other_spans)

    def app_provider(self, signal: str) -> Any:
        return self.given[signal] or global_provider(signal)

    def owns(self, signal: str) -> bool:
        """Return whether we export this signal ourselves.

        An app that has set up its own tracing gets no exporter from us, unless a variable asks for that very one.
        """
        if not self.destinations[signal] or self.app_provider(signal):
            return False
        return signal == "traces" or not self.app_provider("traces") or is_singled_out(signal)

    def provider(self, signal: str) -> Any:
        """Our own provider, or None where the signal is not ours to export."""
        pipeline = self.pipeline(signal)
        return pipeline and pipeline.provider

    def pipeline(self, signal: str) -> "Pipeline | None":
        # The wait is bounded because the building may itself wait for this thread, as for a resource detector.
        if signal not in self._pipelines and (lock := self._lock).acquire(timeout=_SECONDS_TO_BUILD):
            try:
                if signal not in self._pipelines:
                    self._pipelines[signal] = self._build(signal)
            finally:
                lock.release()
        return self._pipelines.get(signal)

    def _build(self, signal: str) -> "Pipeline | None":
        if not (self.owns(signal) or (signal == "traces" and self.typed_endpoint)):
            return None
        pid = os.getpid()

        def is_wanted() -> bool:
            # Metrics are running totals: a child must not repeat its parent's, nor we those that the app now exports.
            return signal != "metrics" or (os.getpid() == pid and self.owns(signal))

        try:
            from otel_tokens.telemetry.export.pipeline import Pipeline

            pipeline = self._inherited.pop(signal, None) or Pipeline(signal, self.destinations[signal], is_wanted)
            pipeline.start()
        except Exception:
            fault(f"setting up the export of {signal}")
            return None
        self.use()
        return pipeline

    def use(self) -> None:
        """Note that this process has something of ours to flush."""
        if not self.in_use:
            self.in_use = True
            self.exits.catch_all()

    def tracer(self, *scope: Any) -> "Tracer | None":
        if not (provider := self.provider("traces")):
            return None
        if scope not in self._tracers and len(self._tracers) >= _MAX_TRACERS:
            self._tracers.clear()
        if scope not in self._tracers:
            from otel_tokens.telemetry.export.screening import Screen, ScreenedTracer

            screen = Screen()
            if self.settings:
                screen.allows_content = self.settings.capture_content != "NO_CONTENT"
                screen.authors.count_as_app(self.settings.app_packages)
            self._tracers[scope] = ScreenedTracer(provider.get_tracer(*scope), screen)
        return self._tracers[scope]

    def configure(self, settings: "Settings") -> None:
        self.settings, self._tracers = settings, {}

    def _adopt_other_spans(self, trace: ModuleType) -> None:
        """Until the app sets a provider, its tracers and its libraries' would make no spans. Lend them ours."""
        try:
            self._take_tracers_back = lend_tracers(trace, self._lend_tracer)
        except AttributeError:
            fault("exporting the app's own spans")

    def _lend_tracer(self, name: str) -> "Tracer | None":
        try:
            return None if global_provider("traces") else self.tracer(name)
        except Exception:
            fault("exporting the app's own spans")
            return None

    def flush(self) -> None:
        if pipelines := [pipeline for _, pipeline in sorted(self._pipelines.items(), reverse=True) if pipeline]:
            from otel_tokens.telemetry.export.pipeline import flush

            flush(pipelines)

    def _wind_up(self, cause: str) -> None:
        if not self.in_use:
            return
        try:
            if cause:
                within(_SECONDS_TO_END_SPANS, lambda: self._end_open_spans(cause))
            else:
                finalizers.finish_all()
            self.flush()
        except Exception:
            fault("flushing at exit")

    def _end_open_spans(self, cause: str) -> None:
        """End the spans that are open at exit. No stack is unwound, and a trace would be left without its root."""
        finalizers.finish_all()
        for reference in reversed(self.open_spans.valuerefs()):
            if (span := reference()) is not None and span.is_recording():
                span.end({}, cause)

    def close(self) -> None:
        self.flush()
        self.in_use = False
        self.exits.restore()
        imports.forget(self._adopt_other_spans)
        self._take_tracers_back()
        for pipeline in filter(None, self._pipelines.values()):
            pipeline.close()
        self._pipelines = dict.fromkeys(self.destinations)

    def _start_afresh(self) -> None:
        """Reset the exporters in a forked child.

        The SDK restarts its batching in a child. Its metrics would repeat the parent's, so they are let go.
        """
        self._inherited |= {signal: kept for signal, kept in self._pipelines.items() if signal != "metrics"}
        self._pipelines, self._lock, self.in_use = {}, threading.RLock(), False
        self.open_spans.clear()


_managers: weakref.WeakSet[ExportManager] = weakref.WeakSet()


def _after_fork() -> None:
    for manager in _managers:
        manager._start_afresh()


after_fork(_after_fork)
