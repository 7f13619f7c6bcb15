"""The providers that the engine is given. They pick the app's provider or ours at each use, as the app may be late."""

import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from opentelemetry import metrics, trace
from opentelemetry.context import Context

from otel_tokens import __version__
from otel_tokens.telemetry import names
from otel_tokens.telemetry.export.delivery import Delivery

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan

Sink = Callable[["ReadableSpan"], None]


def providers(delivery: Delivery, sinks: Sequence[Sink]) -> tuple[Any, Any, Any]:
    tracers, meters = delivery.app_provider("traces"), delivery.given["metrics"]
    if sinks or not tracers or delivery.owns("metrics"):
        tracers = _Tracer(delivery, sinks)
    if not meters or meters is metrics.get_meter_provider():
        meters = _meter()
    return tracers, meters, _Logger(delivery)


class _Tracer:
    def __init__(self, delivery: Delivery, sinks: Sequence[Sink]) -> None:
        self._delivery, self._sinks = delivery, sinks
        self._apps: trace.Tracer | None = None
        self._meters: Any = None
        self._relays: list[Sink] = []
        if delivery.typed_endpoint:
            from otel_tokens.telemetry.export.relay import Relay

            self._relays.append(Relay(delivery).send)

    def get_tracer(self, *_: Any, **__: Any) -> "_Tracer":
        return self

    def start_span(
        self, name: str, context: Context, kind: trace.SpanKind, attributes: Any, start_time: int | None = None
    ) -> trace.Span:
        delivery = self._delivery
        if not self._apps and (provider := delivery.app_provider("traces")):
            self._apps = provider.get_tracer(names.SCOPE, __version__)
        if (meters := delivery.provider("metrics")) is not self._meters:
            self._meters = meters
            _meter().also_record_in(meters)
        ours = None if self._apps else delivery.tracer(names.SCOPE, __version__)
        start_time = start_time or time.time_ns()  # The same for the span and its copy.
        span = (ours or self._apps or _NO_TRACER).start_span(name, context, kind, attributes, start_time=start_time)
        return self.copy(span, name, context, kind, attributes, start_time, is_exported=bool(ours))

    def copy(
        self,
        span: trace.Span,
        name: str,
        context: Context,
        kind: trace.SpanKind,
        attributes: Any,
        start: int | None,
        is_exported: bool = False,
    ) -> trace.Span:
        """`span`, with a copy of it going to the sinks. INVALID_SPAN makes one for the sinks alone."""
        delivery = self._delivery
        if self._sinks:
            sinks = self._sinks if is_exported else (*self._sinks, *self._relays)
            span = _copied_span()(span, sinks, name, context, kind, attributes, start)
            if not delivery.in_use:
                delivery.use()
        if delivery.in_use and span.is_recording():
            delivery.open_spans[id(span)] = span
        return span


_NO_TRACER = trace.NoOpTracer()


@cache
def _copied_span() -> Callable[..., trace.Span]:
    """It brings in the SDK, which an app that only keeps budgets does without."""
    from otel_tokens.telemetry.export.copies import CopiedSpan

    return CopiedSpan


class _Instrument:
    def __init__(self, create: Callable[[metrics.Meter], Any], apps: metrics.Meter) -> None:
        self.create = create
        self.apps = create(apps)
        self.ours: Any = None

    def record(self, amount: float, attributes: Any, context: Context) -> None:
        self.apps.record(amount, attributes, context)
        if self.ours:
            self.ours.record(amount, attributes, context)

    def add(self, *args: Any, **kwargs: Any) -> None:
        self.apps.add(*args, **kwargs)
        if self.ours:
            self.ours.add(*args, **kwargs)


class _Meter:
    """Makes each instrument with the global meter, which does nothing until the app sets a provider, and with ours."""

    def __init__(self) -> None:
        self._apps = metrics.get_meter(names.SCOPE, __version__)
        self._ours: metrics.Meter | None = None
        self._instruments: dict[str, _Instrument] = {}

    def get_meter(self, *_: Any, **__: Any) -> "_Meter":
        return self

    def __getattr__(self, method: str) -> Callable[..., _Instrument]:
        if not method.startswith("create_"):
            raise AttributeError(method)
        return partial(self._create, method)

    def _create(self, method: str, name: str, *args: Any, **kwargs: Any) -> _Instrument:
        if name not in self._instruments:
            instrument = _Instrument(lambda meter: getattr(meter, method)(name, *args, **kwargs), self._apps)
            instrument.ours = self._ours and instrument.create(self._ours)
            self._instruments[name] = instrument
        return self._instruments[name]

    def also_record_in(self, provider: metrics.MeterProvider | None) -> None:
        ours = provider.get_meter(names.SCOPE, __version__) if provider else None
        if ours is not self._ours:
            self._ours = ours
            for instrument in list(self._instruments.values()):
                instrument.ours = ours and instrument.create(ours)


@cache
def _meter() -> _Meter:
    """One for the process: a provider keeps the first callbacks that it is given for a name, whichever engine is on."""
    return _Meter()


class _Logger:
    def __init__(self, delivery: Delivery) -> None:
        self._delivery = delivery
        self._provider: Any = None
        self._logger: Any = None

    def get_logger(self, *_: Any, **__: Any) -> "_Logger":
        return self

    def emit(self, *args: Any, **kwargs: Any) -> None:
        if provider := self._delivery.app_provider("logs") or self._delivery.provider("logs"):
            if provider is not self._provider:
                self._logger = provider.get_logger(names.SCOPE, __version__)
                self._provider = provider
            self._logger.emit(*args, **kwargs)
