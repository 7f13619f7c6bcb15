"""Assert on tokens in your own tests:

with otel_tokens.testing.capture() as captured:
    my_agent("task")
assert captured.usage.input_tokens < 20_000
assert not captured.findings
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from msgspec.structs import asdict
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from otel_tokens import engine, integrations
from otel_tokens.advice.analysis import Analysis
from otel_tokens.advice.findings import Finding
from otel_tokens.model import PICO, CallRecord, Totals, Usage
from otel_tokens.runtime import finalizers, guard
from otel_tokens.settings import Settings
from otel_tokens.telemetry import record
from otel_tokens.telemetry.bill_lines import labels_of
from otel_tokens.telemetry.export import save
from otel_tokens.telemetry.pending import PendingEstimates


class _ToBill(SpanProcessor):
    def __init__(self, paths: list[str]) -> None:
        self._saver = save.SpanSaver(paths)

    def on_end(self, span: ReadableSpan) -> None:
        self._saver.save(span)


class Dollars(float):
    """A call's cost. Its attributes are those of `model.Cost`, which are exact, in picodollars."""

    total: int
    input: int | None
    cached_rate: int | None
    partial: bool


class CapturedCall(CallRecord):
    """A call's record with its cost in dollars, as every other cost that a test sees is."""

    cost: Dollars | None = None  # type: ignore[assignment]

    @classmethod
    def of(cls, turn: CallRecord) -> "CapturedCall":
        call = cls(**asdict(turn))
        if turn.cost:
            call.cost = Dollars(turn.cost.total / PICO)
            vars(call.cost).update(asdict(turn.cost))
        return call


class Captured:
    """What was recorded inside `capture()`, in every thread. It can be read inside the block and after it."""

    def __init__(self) -> None:
        self._exporter = InMemorySpanExporter()
        self._reader = InMemoryMetricReader()
        self.tracer_provider = TracerProvider(ALWAYS_ON, shutdown_on_exit=False)
        self.tracer_provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        if bills := save.run_files():  # Under `otel-tokens run`, these calls are billed and saved like any other.
            self.tracer_provider.add_span_processor(_ToBill(bills))
        self.meter_provider = MeterProvider([self._reader], shutdown_on_exit=False)

    @property
    def spans(self) -> list[ReadableSpan]:
        """In the order in which they ended."""
        finalizers.drain()
        return list(self._exporter.get_finished_spans())

    def named(self, prefix: str) -> list[ReadableSpan]:
        """The spans whose name starts like this, such as "chat" or "budget.exceeded"."""
        return [span for span in self.spans if span.name.startswith(prefix)]

    @property
    def calls(self) -> list[CapturedCall]:
        """The billed calls, read back from their spans."""
        return [CapturedCall.of(turn) for turn in self.records]

    @property
    def records(self) -> list[CallRecord]:
        """The same calls, as the analysis takes them."""
        turns = []
        for span in self.spans:
            attributes, start = span.attributes or {}, span.start_time or 0
            if record.is_billed_call(attributes):
                turn = record.decode(attributes, start / 1e9, ((span.end_time or start) - start) / 1e9)
                turn.labels = dict(labels_of(attributes))
                turns.append(turn)
        return PendingEstimates.resolve(turns)

    @property
    def totals(self) -> Totals:
        totals = Totals()
        for turn in self.records:
            totals.add(turn)
        return totals

    @property
    def usage(self) -> Usage:
        return self.totals.usage

    @property
    def cost(self) -> float | None:
        return self.totals.cost

    @property
    def categories(self) -> dict[str, int]:
        return self.totals.categories

    @property
    def findings(self) -> list[Finding]:
        return Analysis(self.records).findings

    def metric(self, name: str) -> list[Any]:
        """The data points of one metric, as they stand."""
        data = self._reader.get_metrics_data()
        scopes = [scope for resource in data.resource_metrics for scope in resource.scope_metrics] if data else []
        return [
            point for s in scopes for metric in s.metrics if metric.name == name for point in metric.data.data_points
        ]


@contextmanager
def capture(**options: Any) -> Iterator[Captured]:
    """Instrument for the length of the block, with the options of `instrument()`, and export nothing."""
    captured, before = Captured(), engine.active
    logger_provider = options.pop("logger_provider", None)
    engine.active = engine.Engine(
        Settings.load(options), captured.tracer_provider, captured.meter_provider, logger_provider
    )
    engine.active.imposed_budgets = before.imposed_budgets if before else ()
    integrations.install()
    try:
        with guard.warning_afresh():
            yield captured
    finally:
        finalizers.drain()
        engine.active = before
        if before is None:
            integrations.uninstall()
