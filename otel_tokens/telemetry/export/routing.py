"""The providers that the engine is given. They pick the app's provider or ours at each use, as the app may be late."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from opentelemetry import metrics, trace
from opentelemetry.context import Context

from otel_tokens.runtime.version import __version__
from otel_tokens.telemetry import names
from otel_tokens.telemetry.export.manager import ExportManager
from otel_tokens.telemetry.spans import SCHEMA_URL

_SCOPE = (names.SCOPE, __version__, SCHEMA_URL)


def providers(manager: ExportManager) -> tuple[Any, Any, Any]:
    tracers, meters = manager.app_provider("traces"), manager.given["metrics"]
    if not tracers or manager.owns("metrics"):
        tracers = _Tracer(manager)
    if not meters or meters is metrics.get_meter_provider():
        meters = _meter()
    return tracers, meters, _Logger(manager)


class _Tracer:
    def __init__(self, manager: ExportManager) -> None:
        self._manager = manager
        self._apps: trace.Tracer | None = None
        self._meters: Any = None

    def get_tracer(self, *_: Any, **__: Any) -> "_Tracer":
        return self

    def start_span(self, *args: Any) -> trace.Span:
        manager = self._manager
        if not self._apps and (provider := manager.app_provider("traces")):
            self._apps = provider.get_tracer(*_SCOPE)
        if (meters := manager.provider("metrics")) is not self._meters:
            self._meters = meters
            _meter().also_record_in(meters)
        return (self._apps or manager.tracer(*_SCOPE) or _NO_TRACER).start_span(*args)


_NO_TRACER = trace.NoOpTracer()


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
        self._apps = metrics.get_meter(names.SCOPE, __version__, schema_url=SCHEMA_URL)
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
        ours = provider.get_meter(*_SCOPE) if provider else None
        if ours is not self._ours:
            self._ours = ours
            for instrument in list(self._instruments.values()):
                instrument.ours = ours and instrument.create(ours)


@cache
def _meter() -> _Meter:
    """Return the process's one meter, since a provider keeps the first callbacks that it gets for a name."""
    return _Meter()


class _Logger:
    def __init__(self, manager: ExportManager) -> None:
        self._manager = manager
        self._provider: Any = None
        self._logger: Any = None

    def get_logger(self, *_: Any, **__: Any) -> "_Logger":
        return self

    def emit(self, *args: Any, **kwargs: Any) -> None:
        if provider := self._manager.app_provider("logs") or self._manager.provider("logs"):
            if provider is not self._provider:
                self._logger = provider.get_logger(*_SCOPE)
                self._provider = provider
            self._logger.emit(*args, **kwargs)
