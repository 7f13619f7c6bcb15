"""SDK providers of our own, built at the first span. They never become the global ones, which stay the app's to set."""

import os
import queue
import threading
import time
from collections.abc import Callable
from typing import Any

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from otel_tokens.runtime.guard import fault, warn_once
from otel_tokens.telemetry.export.destinations import Destination
from otel_tokens.telemetry.export.quiet_exporter import QuietExporter, diversion
from otel_tokens.telemetry.export.resource import resource

PATIENCE = 1.5  # Seconds that a flush waits for an endpoint that takes nothing.
LONGEST_FLUSH = 10.0
_QUEUED_SPANS = 8192


class Pipeline:
    """One signal's provider, and the thread that flushes it."""

    def __init__(self, signal: str, destinations: list[Destination], is_wanted: Callable[[], bool]) -> None:
        self.exporters: list[QuietExporter] = []
        self.span_processors: list[BatchSpanProcessor] = []
        self._destinations, self._is_wanted = destinations, is_wanted
        self.provider: Any = {"traces": self._traces, "metrics": self._metrics, "logs": self._logs}[signal]()

    def start(self) -> None:
        """Start the thread that will flush at exit.

        The SDK's flush ignores its timeout, and Python 3.12 starts no thread at exit, so one waits from now on.
        """
        self._requests: queue.SimpleQueue[threading.Event | None] = queue.SimpleQueue()  # gevent may replace it.
        threading.Thread(target=self._serve, name="otel-tokens flush", daemon=True).start()

    def _serve(self) -> None:
        while done := self._requests.get():
            try:
                self.provider.force_flush()
            except Exception:
                fault("flushing telemetry")
            done.set()
        self.provider.shutdown()

    def begin_flush(self) -> threading.Event:
        self._requests.put(done := threading.Event())
        return done

    def close(self) -> None:
        for exporter in self.exporters:
            exporter.shutdown()
        self._requests.put(None)

    def _make_exporters(self) -> list[Any]:
        readers = []
        for destination in self._destinations:
            try:
                kind = destination.load()
                if issubclass(kind, MetricReader):  # Such as Prometheus, which is scraped.
                    readers.append(kind())
                    continue
                self.exporters.append(QuietExporter(destination, kind, self._is_wanted))
                if problem := self.exporters[-1].header_problem:
                    warn_once(f"{problem}.")
            except Exception as error:
                warn_once(f"{destination.signal} are not sent to {destination.address}: {error}")
        return readers + self.exporters

    def _traces(self) -> TracerProvider:
        provider = TracerProvider(resource=resource(), shutdown_on_exit=False)
        size = None if os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE") else _QUEUED_SPANS
        self.span_processors = [_Batches(exporter, size) for exporter in self._make_exporters()]
        for processor in self.span_processors:
            provider.add_span_processor(processor)
        return provider

    def _metrics(self) -> MeterProvider:
        readers = [
            r if isinstance(r, MetricReader) else PeriodicExportingMetricReader(r) for r in self._make_exporters()
        ]
        return MeterProvider(readers, resource(), shutdown_on_exit=False)

    def _logs(self) -> Any:
        try:
            from opentelemetry.sdk.logs import LoggerProvider
            from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
        except ImportError:  # Public since opentelemetry-sdk 1.46.
            from opentelemetry.sdk._logs import LoggerProvider
            from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
        provider = LoggerProvider(resource(), shutdown_on_exit=False)
        for exporter in self._make_exporters():
            provider.add_log_record_processor(BatchLogRecordProcessor(exporter))
        return provider


class _Batches(BatchSpanProcessor):
    def __init__(self, exporter: Any, size: int | None) -> None:
        super().__init__(exporter, size)
        self._exporter = exporter
        diversion.watch("opentelemetry.sdk._shared_internal")

    def on_end(self, span: ReadableSpan) -> None:
        said: list[str] = []
        diversion.messages = said
        try:
            super().on_end(span)
        finally:
            diversion.messages = None
        if said:
            self._exporter.complain("it takes them too slowly, and the queue is full")


def flush(pipelines: list[Pipeline]) -> None:
    """Send what is waiting, for as long as the endpoints keep taking it."""
    started = time.monotonic()
    for pipeline, done in [(pipeline, pipeline.begin_flush()) for pipeline in pipelines]:
        while not done.is_set():
            progress = max([started, *(exporter.last_success for exporter in pipeline.exporters)])
            left = min(progress + PATIENCE, started + LONGEST_FLUSH) - time.monotonic()
            if left <= 0:
                for exporter in pipeline.exporters:
                    exporter.complain(exporter.cause)
                break
            done.wait(left)
