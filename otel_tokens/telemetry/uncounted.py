"""The span of a billed request whose usage we cannot read."""

from collections.abc import Mapping

from opentelemetry.context import Context

from otel_tokens.telemetry import names
from otel_tokens.telemetry.agents import add_labels
from otel_tokens.telemetry.emitter import Emitter
from otel_tokens.telemetry.spans import Attributes


def emit(emitter: Emitter, name: str, context: Context, *, run_id: str, agent: str, labels: Mapping[str, str]) -> None:
    attributes: Attributes = {names.UNCOUNTED: name}
    if run_id:
        attributes[names.RUN_ID] = run_id
    if agent:
        attributes[names.AGENT_NAME] = agent
    add_labels(attributes, labels)
    emitter.start("uncounted call", context, attributes).end({}, "")
