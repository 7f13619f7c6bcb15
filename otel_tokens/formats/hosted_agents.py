"""Requests to the agents that OpenAI and Anthropic host."""

from otel_tokens.formats.values import mapping, mappings, text
from otel_tokens.model import Json


def only_stops_work(body: Json | None) -> bool:
    """Interrupting a hosted agent goes by the same route as prompting it, and must work when the budget is spent."""
    events = mappings(mapping(body).get("events"))
    return bool(events) and all(text(event.get("type")).endswith(("interrupt", "cancel")) for event in events)
