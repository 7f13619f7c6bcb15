"""Gets our spans to the endpoint of `otel-tokens run --endpoint` when the app has a tracer provider of its own.

That provider may send them to the same collector, where a second copy would double the bill. So they are relayed only
when every exporter of the app's is known to lead elsewhere.
"""

import os
from collections.abc import Sequence
from urllib.parse import urlsplit

from opentelemetry import trace
from opentelemetry.sdk.trace.export import ConsoleSpanExporter
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_tokens.runtime.guard import warn_once
from otel_tokens.telemetry.export.copies import copy_of
from otel_tokens.telemetry.export.destinations import GRPC, HTTP, otlp_variable
from otel_tokens.telemetry.export.manager import ExportManager
from otel_tokens.telemetry.otel_internals import endpoint_of, span_processors_of
from otel_tokens.telemetry.spans import OpenSpan

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_OTLP_PORTS = {4317, 4318}  # One collector listens on both.


class Relay:
    def __init__(self, manager: ExportManager) -> None:
        self._manager = manager
        self._decision: tuple[Sequence[object] | None, bool] = (None, False)  # For these processors of the app's.

    def send(self, span: OpenSpan) -> None:
        if not (provider := self._manager.app_provider("traces")):
            return
        processors = () if isinstance(provider, trace.NoOpTracerProvider) else span_processors_of(provider)
        if processors != self._decision[0]:  # An app can add one at any time.
            self._decision = processors, self._is_needed(processors)
        if self._decision[1] and (pipeline := self._manager.pipeline("traces")):
            copy = copy_of(span, getattr(provider, "resource", None))
            for processor in pipeline.span_processors:
                processor.on_end(copy)

    def _is_needed(self, processors: Sequence[object]) -> bool:
        typed = self._manager.typed_endpoint
        if otlp_variable("traces", "ENDPOINT", os.environ)[1] != typed:
            return _give_up("the app has changed OTLP's endpoint variable")
        exporters = [getattr(processor, "span_exporter", processor) for processor in processors]
        known = [(exporter, _place_of(exporter)) for exporter in exporters]
        host, port = _host_and_port(typed)
        protocols = [destination.protocol for destination in self._manager.destinations["traces"]]
        if any(place == (host, port, protocol) for _, place in known for protocol in protocols):
            return False  # They get there already, as when the app's exporter reads the standard variable.
        for exporter, place in known:
            if place is None and type(exporter) not in (ConsoleSpanExporter, InMemorySpanExporter):
                return _give_up(f"its {type(exporter).__name__} may send to the same collector")
            if place and place[0] == host and (place[1] == port or {place[1], port} == _OTLP_PORTS):
                return _give_up(f"it exports to port {place[1]} of that host over {place[2]}")
        return True


def _give_up(reason: str) -> bool:
    warn_once(f"--endpoint gets no spans from otel-tokens: they go to the app's own tracer provider, and {reason}.")
    return False


def _place_of(exporter: object) -> tuple[str, int, str] | None:
    module, endpoint = type(exporter).__module__, endpoint_of(exporter)
    if not (module.startswith("opentelemetry.exporter.otlp.") and isinstance(endpoint, str)):
        return None
    return *_host_and_port(endpoint), GRPC if ".grpc." in module else HTTP


def _host_and_port(endpoint: str) -> tuple[str, int]:
    """Split an exporter's endpoint.

    The gRPC exporter keeps no scheme, and takes targets such as dns:///HOST:PORT and unix:PATH.
    """
    if endpoint.startswith("unix:"):
        return endpoint.removeprefix("unix:").lstrip("/"), 0
    url = urlsplit(endpoint if endpoint.startswith(("http://", "https://")) else f"//{endpoint.rpartition('/')[2]}")
    host = "localhost" if url.hostname in _THIS_MACHINE else url.hostname or ""
    return host, 443 if url.port in (None, 80) else url.port
