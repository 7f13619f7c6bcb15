"""mini-swe-agent's trajectories: the messages of one run, each reply with the provider's response beside it."""

from collections.abc import Iterable
from typing import Any

from otel_tokens.formats import openai_chat, openai_responses
from otel_tokens.formats.openai_common import ROLES
from otel_tokens.formats.values import count, mapping, mappings, text
from otel_tokens.model import Format, Json, Reply, Request
from otel_tokens.report.recording import RunInfo, SourceError
from otel_tokens.report.sources.transcripts.messages import MAX_MESSAGES
from otel_tokens.report.sources.transcripts.records import BadRecord, checked_counts, first_record
from otel_tokens.report.sources.transcripts.replay import Agent, Replay
from otel_tokens.report.wording import plural

_NAME = "mini-swe-agent"
_LATEST = 10**11  # Milliseconds would be read as a date with other prices.
# The prefixes of LiteLLM's model names that differ from the providers' names in the GenAI conventions.
_PROVIDERS = {"gemini": "gcp.gemini", "vertex_ai": "gcp.vertex_ai", "bedrock": "aws.bedrock", "xai": "x_ai"}


def recognises(value: Any) -> bool:
    return text(first_record(value).get("trajectory_format")).startswith(_NAME)


def read(values: Iterable[tuple[int, Any]], source: str, replay: Replay) -> None:
    for line, value in values:
        for number, trajectory in enumerate(value if isinstance(value, list) else [value], 1):
            try:
                _replay(mapping(trajectory), RunInfo(f"{source}:{line}#{number}", _NAME), replay, source)
            except BadRecord as error:
                raise SourceError(f"{source}, line {line}: {error}") from None


def _replay(trajectory: Json, run: RunInfo, replay: Replay, source: str) -> None:
    if not isinstance(listed := trajectory.get("messages"), list):
        raise BadRecord('a trajectory needs an array of "messages"')
    if len(listed) > MAX_MESSAGES:
        raise BadRecord(f"{len(listed):,} messages, and the limit is {MAX_MESSAGES:,}")
    info, messages = mapping(trajectory.get("info")), mappings(listed)
    model = text(mapping(mapping(info.get("config")).get("model")).get("model_name"))
    is_responses = any(message.get("object") == "response" for message in messages)
    wire_format = openai_responses.FORMAT if is_responses else openai_chat.FORMAT
    agent = Agent(replay, run, _provider(model, messages), conversation_id=text(trajectory.get("instance_id")))
    history: list[Json] = []
    calls = 0
    for number, message in enumerate(messages, 1):
        if text(role := message.get("role", "user")) not in (*ROLES, "exit"):
            raise BadRecord(f'message {number} has the "role" {str(role)[:40]!r}, and not one of {", ".join(ROLES)}')
        extra, response = mapping(message.get("extra")), _response_of(message)
        sent = [{key: value for key, value in message.items() if key != "extra"}]
        if message is response:
            sent = mappings(response.get("output"))
        # A reply that the agent could not parse is left out, and the complaint about it holds its response.
        if response or message.get("role") == "assistant":
            reply = _reply(wire_format, response, sent)
            start, end = _seconds(response, "created") or _seconds(response, "created_at"), _seconds(extra, "timestamp")
            request = Request(wire_format, reply.model or model, history.copy())
            agent.call(request, reply, start, max(start, end) if start else 0.0)
            calls += 1
        if message.get("role") != "exit":
            history += sent
    if (missing := count(mapping(info.get("model_stats")).get("api_calls")) - calls) > 0:
        replay.gaps.append(f"{source}: the trajectory counts {plural(missing, 'call')} that it does not hold.")


def _seconds(holder: Json, key: str) -> float:
    """Return a time, or 0 where there is none. It chooses the prices, so one that cannot be read is no 0."""
    value = holder.get(key) or 0
    if not (type(value) in (int, float) and 0 <= value <= _LATEST):
        raise BadRecord(f'"{key}" must be in seconds since 1970, not {str(value)[:40]}')
    return float(int(value))


def _response_of(message: Json) -> Json:
    return message if message.get("object") == "response" else mapping(mapping(message.get("extra")).get("response"))


def _reply(wire_format: Format, response: Json, sent: list[Json]) -> Reply:
    checked_counts(response.get("usage"))
    return wire_format.read_reply(response) if response else Reply(output=sent)


def _provider(model: str, messages: list[Json]) -> str:
    if any("provider" in _response_of(message) for message in messages):  # The host that OpenRouter chose.
        return "openrouter"
    prefix, slash, _ = model.partition("/")
    return _PROVIDERS.get(prefix, prefix) if slash else "anthropic" if "claude" in model else "openai"
