"""The --endpoint and --protocol options of `run` and `doctor`, which stand for the standard variables."""

import os

import click

from otel_tokens.telemetry.export.destinations import GRPC, HTTP, SIGNALS

endpoint_option = click.option("--endpoint", metavar="URL", help="An OTLP endpoint, such as http://localhost:4317.")
protocol_option = click.option(
    "--protocol", type=click.Choice([GRPC, HTTP]), help="By default HTTP for port 4318 or a URL with a path, else gRPC."
)


def set_variables(endpoint: str | None, protocol: str | None) -> None:
    if endpoint:
        # The variable is a base, to which each signal adds its own path.
        base = endpoint.rstrip("/").removesuffix("/v1/traces")
        protocol = protocol or (HTTP if base != endpoint.rstrip("/") else None)
        endpoint = base if "://" in base or base.startswith("unix:") else f"http://{base}"
    for what, value in (("ENDPOINT", endpoint), ("PROTOCOL", protocol)):
        if value:
            os.environ[f"OTEL_EXPORTER_OTLP_{what}"] = value
            for signal in SIGNALS:
                os.environ.pop(f"OTEL_EXPORTER_OTLP_{signal.upper()}_{what}", None)
