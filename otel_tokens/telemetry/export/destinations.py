"""The exporters that the standard OTEL_* variables ask for."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from otel_tokens.runtime.errors import ConfigurationError

SIGNALS = ("traces", "metrics", "logs")
GRPC, HTTP = "grpc", "http/protobuf"
TYPED_ENDPOINT = "_OTEL_TOKENS_ENDPOINT"  # What `otel-tokens run --endpoint` made of the standard variable.
_OTLP_EXPORTERS = {GRPC: "otlp_proto_grpc", HTTP: "otlp_proto_http"}
_HTTP_PORT = 4318


class Destination(NamedTuple):
    signal: str
    exporter: str  # The name of its entry point.
    address: str  # For messages, so without a password or a query.
    protocol: str = ""  # Only OTLP has one.

    def load(self) -> Any:
        """Return the exporter's class. It reads the endpoint, headers and certificates from the variables itself."""
        from importlib.metadata import entry_points

        for entry_point in entry_points(group=f"opentelemetry_{self.signal}_exporter", name=self.exporter):
            return entry_point.load()
        raise ConfigurationError(f"no exporter {self.exporter!r} is installed", f"OTEL_{self.signal.upper()}_EXPORTER")


def is_singled_out(signal: str, environ: Mapping[str, str] = os.environ) -> bool:
    """Return whether a variable of this signal's own says where it goes."""
    variables = (f"OTEL_{signal.upper()}_EXPORTER", f"OTEL_EXPORTER_OTLP_{signal.upper()}_ENDPOINT")
    return any(environ.get(variable, "").strip() for variable in variables)


def destinations(signal: str, to_localhost: bool, environ: Mapping[str, str] = os.environ) -> list[Destination]:
    """`to_localhost`: with no variable set, use OTLP's default endpoint, as other OpenTelemetry programs do."""
    if environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return []
    given = environ.get(f"OTEL_{signal.upper()}_EXPORTER", "").strip().lower()
    endpoint = otlp_variable(signal, "ENDPOINT", environ)
    # An app that sends only its traces somewhere does not expect the rest at the default endpoint.
    default = endpoint[1] or (to_localhost and (signal == "traces" or not is_singled_out("traces", environ)))
    found = []
    for name in filter(None, map(str.strip, (given or ("otlp" if default else "")).split(","))):
        if name in ("otlp", *_OTLP_EXPORTERS.values()):
            found.append(_otlp(signal, name, *endpoint, environ))
        elif name != "none":
            found.append(Destination(signal, name, f"the {name} exporter"))
    return found


def otlp_variable(signal: str, what: str, environ: Mapping[str, str]) -> tuple[str, str]:
    for variable in (f"OTEL_EXPORTER_OTLP_{signal.upper()}_{what}", f"OTEL_EXPORTER_OTLP_{what}"):
        if value := environ.get(variable, "").strip():
            return variable, value
    return "", ""


def _otlp(signal: str, name: str, variable: str, endpoint: str, environ: Mapping[str, str]) -> Destination:
    from urllib.parse import urlsplit

    try:
        url = urlsplit(endpoint if "//" in endpoint else f"//{endpoint}")
        is_socket_file = endpoint.startswith("unix:")
        looks_like_http = not is_socket_file and (url.port == _HTTP_PORT or url.path.strip("/"))
    except ValueError:
        raise ConfigurationError("expected a URL such as http://localhost:4317", variable) from None
    protocol_variable, protocol = otlp_variable(signal, "PROTOCOL", environ)
    named = {exporter: key for key, exporter in _OTLP_EXPORTERS.items()}.get(name)
    protocol = named or protocol or (HTTP if looks_like_http and url.scheme != "dns" else GRPC)
    if protocol not in _OTLP_EXPORTERS:
        raise ConfigurationError(f"expected {GRPC} or {HTTP}", protocol_variable)
    if endpoint and protocol == HTTP and url.scheme not in ("http", "https"):
        raise ConfigurationError(f"an endpoint for {HTTP} starts with http:// or https://", variable)
    address = url.netloc.rpartition("@")[2] or endpoint or f"localhost:{_HTTP_PORT if protocol == HTTP else 4317}"
    return Destination(signal, _OTLP_EXPORTERS[protocol], address, protocol)
