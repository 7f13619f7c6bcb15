"""The signals of a budget that is nearly spent or exceeded."""

from opentelemetry.context import Context
from opentelemetry.trace import StatusCode

from otel_tokens.model import BudgetEvent
from otel_tokens.telemetry import names
from otel_tokens.telemetry.emitter import Attributes, Emitter


def emit(emitter: Emitter, event: BudgetEvent, context: Context, run_id: str, agent: str) -> None:
    attributes: Attributes = {names.BUDGET + key: value for key, value in event._asdict().items() if key != "kind"}
    if run_id:
        attributes[names.RUN_ID] = run_id
    if agent:
        attributes[names.AGENT_NAME] = agent
    span, _ = emitter.start(f"budget.{event.kind}", context, attributes)
    if event.kind == "exceeded":
        span.set_status(StatusCode.ERROR)
    span.end()
