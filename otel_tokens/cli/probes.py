"""What `doctor` tries for real: the endpoint and the budget's store. Each returns whether it works, and a line."""

import re
from contextlib import suppress
from functools import partial
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from otel_tokens.budgets.budget import BudgetState
from otel_tokens.budgets.stores.remote import RemoteStore
from otel_tokens.runtime.version import __version__
from otel_tokens.telemetry import names
from otel_tokens.telemetry.export.destinations import GRPC, HTTP, Destination
from otel_tokens.telemetry.export.quiet_exporter import QuietExporter
from otel_tokens.telemetry.otel_internals import overhear_grpc

_SECONDS = 5


def probe_store(url: str) -> tuple[bool, str]:
    try:
        (budget := BudgetState(calls=1, name="otel-tokens doctor", store=url)).balance()
    except (RuntimeError, ValueError) as error:
        return False, f"{error}. Model calls under a budget in this store will be refused."
    if isinstance(store := budget.store, RemoteStore) and (risks := store.risks()):
        return False, f"the budget's store answers, but {', and '.join(risks)}"
    return True, "the budget's store answers"


def probe_endpoint(destination: Destination) -> tuple[bool, str]:
    span = TracerProvider(ALWAYS_ON).get_tracer(names.SCOPE, __version__).start_span("otel-tokens doctor")
    span.end()
    where, answers = f"{destination.address} over {destination.protocol}", list[Any]()
    try:
        exporter = QuietExporter(destination, partial(_overheard_exporter, destination, answers))
    except Exception as error:
        return False, f"the exporter for {where} could not be made ({type(error).__name__}); check its variables"
    if exporter.header_problem:
        return False, exporter.header_problem
    if exporter.send([span]):
        if any(answer.partial_success.rejected_spans for answer in answers):
            return False, f"{where} answered, and rejected the span; see its log, or your quota"
        return True, f"{where} accepted a span, in trace {span.get_span_context().trace_id:032x}"
    advice = ""
    if re.search("401|403|UNAUTHENTICATED|PERMISSION_DENIED", exporter.cause):
        advice = "; check OTEL_EXPORTER_OTLP_HEADERS"
    elif re.search("failed|UNAVAILABLE|40[45]|UNIMPLEMENTED", exporter.cause):
        advice = f"; check the address, or try --protocol {HTTP if destination.protocol == GRPC else GRPC}"
    return False, f"{where} did not accept a span: {exporter.cause}{advice}"


def _overheard_exporter(destination: Destination, answers: list[Any]) -> Any:
    """OpenTelemetry's exporters drop the answer, in which OTLP reports rejected spans."""
    if destination.protocol == GRPC:
        return overhear_grpc(destination.load()(timeout=_SECONDS), answers.append)
    import requests
    from google.protobuf import json_format  # type: ignore[import-untyped]

    def note(response: Any, **_: Any) -> None:
        with suppress(Exception):  # Many backends answer with something else than OTLP's message.
            if "json" in response.headers.get("content-type", ""):
                answers.append(json_format.Parse(response.text, ExportTraceServiceResponse(), True))
            else:
                answers.append(ExportTraceServiceResponse.FromString(response.content))

    session = requests.Session()
    session.hooks["response"].append(note)
    return destination.load()(timeout=_SECONDS, session=session)
