"""The conventions' duration metrics for agents, workflows and tools."""

from typing import NamedTuple

from msgspec import Struct
from opentelemetry.metrics import Meter
from opentelemetry.trace import SpanContext

from otel_tokens.telemetry import names
from otel_tokens.telemetry.histograms import Histogram, Measurement
from otel_tokens.telemetry.spans import Attributes

MAX_SERIES = 500  # Combinations of names and error type. Later ones are counted under "other".


class _Metric(NamedTuple):
    name: str
    labels: tuple[str, ...]  # Attributes of the span.
    bounds: list[float]


TIMED_OPERATIONS: dict[object, _Metric] = {
    "invoke_agent": _Metric("gen_ai.invoke_agent.duration", (names.AGENT_NAME,), [0.1 * 2**n for n in range(13)]),
    "invoke_workflow": _Metric(
        "gen_ai.invoke_workflow.duration", (names.WORKFLOW_NAME,), [1, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200]
    ),
    "execute_tool": _Metric(
        "gen_ai.execute_tool.duration",
        (names.TOOL_NAME, "gen_ai.tool.type", names.AGENT_NAME),
        [0.01 * 2**n for n in range(14)],
    ),
}


class OperationDuration(Struct, gc=False):
    opening: Attributes  # Those that its span started with.
    ids: SpanContext | None  # Of its span, if that was sampled.
    seconds: float
    error: str


class Durations:
    def __init__(self, meter: Meter) -> None:
        self._histograms = {
            operation: Histogram(meter, name, "s", f"Duration of {operation} operations.", bounds)
            for operation, (name, _, bounds) in TIMED_OPERATIONS.items()
        }
        self._series: dict[tuple[object, ...], Attributes] = {}

    def measurement(self, measured: OperationDuration) -> Measurement:
        attributes, error = measured.opening, measured.error
        operation = attributes[names.OPERATION]
        keys = TIMED_OPERATIONS[operation].labels
        series = (operation, error, *map(attributes.get, keys))
        if (labels := self._series.get(series)) is None:
            has_room = len(self._series) < MAX_SERIES
            labels = {key: attributes[key] for key in keys if key in attributes} if has_room else {keys[0]: "other"}
            if error:
                labels[names.ERROR_TYPE] = error if has_room else "_OTHER"
            if has_room:
                self._series[series] = labels
        return self._histograms[operation], measured.seconds, labels, measured.ids
