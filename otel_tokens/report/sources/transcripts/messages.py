"""OpenAI and Anthropic messages, bare or in a request body. They hold no counts, so every figure is an estimate."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, pairwise
from typing import Any

from msgspec.structs import replace

from otel_tokens.formats import anthropic_messages, openai_chat, openai_responses
from otel_tokens.formats.openai_common import ROLES
from otel_tokens.formats.values import mapping, mappings, text
from otel_tokens.model import TOOL_CALLS, Format, Json, Reply, Request
from otel_tokens.report.recording import RunInfo, SourceError
from otel_tokens.report.sources.transcripts.records import first_record
from otel_tokens.report.sources.transcripts.replay import Agent, Replay

MAX_MESSAGES = 10_000  # In one conversation.

_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document")
_RESPONSES_BLOCKS = ("input_text", "output_text", "input_image", "input_file")
_RESPONSES_ITEMS = ("_call", "_output", "_request", "_response", "_tools", "reasoning", "compaction", "item_reference")


def recognises(value: Any) -> bool:
    first = first_record(value)
    return _is_body(first) or _is_message(first)


def is_reply(item: Json) -> bool:
    kind = text(item.get("type"))
    return item.get("role") == "assistant" or kind == "reasoning" or kind.endswith("_call")


def read(values: Iterable[tuple[int, Any]], source: str, replay: Replay) -> None:
    requests = (_request(body, f"{source}, line {line}") for line, body in _bodies(values))
    log: Agent | None = None
    for number, (request, following) in enumerate(pairwise(chain(requests, [None])), 1):
        assert request
        provider = "anthropic" if request.format is anthropic_messages.FORMAT else "openai"
        # Several bodies that each wait for a reply are a log of calls, and their histories are in it already.
        if (following or number > 1) and request.model and not is_reply(request.messages[-1]):
            log = log or Agent(replay, RunInfo(source, "requests"), provider)
            log.call(request, _reply(request, _answer(request, following)))
        else:
            _replay_history(request, Agent(replay, RunInfo(f"{source}#{number}", "conversation"), provider))
        if not (request.model or replay.model):
            replay.note("The messages name no model. Give one with --model to price them.")
    replay.note("Messages hold no token counts: these are estimates, priced as if nothing had been cached.")


def _is_body(value: Any) -> bool:
    body = mapping(value)
    return isinstance(body.get("messages"), list) or ("model" in body and isinstance(body.get("input"), (list, str)))


def _is_message(value: Any) -> bool:
    item = mapping(value)
    return "role" in item or text(item.get("type")).endswith(_RESPONSES_ITEMS)


def _bodies(values: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    """Yield each conversation as a request body, with the line that it starts on."""
    for loose, group in groupby(values, lambda pair: _is_message(pair[1])):
        if loose:  # One message to a line.
            lines, messages = zip(*group, strict=True)
            yield lines[0], {"messages": list(messages)}
            continue
        for line, value in group:
            if isinstance(value, list) and value and _is_body(value[0]):
                yield from ((line, body) for body in value)
            else:
                yield line, {"messages": value} if isinstance(value, list) else value


def _request(body: Any, where: str) -> Request:
    if not _is_body(body):
        raise SourceError(f'{where}: expected a message, an array of messages, or a request body with "messages"')
    wire_format = _format_of(body)
    if wire_format is openai_responses.FORMAT and "messages" in body:
        body = body | {"input": body["messages"]}
    # Where the server held the history, only what the file shows can be estimated.
    request = replace(wire_format.read_request(body), previous_id="", conversation_id="", stored=False)
    if not request.messages:
        raise SourceError(f"{where}: there are no messages")
    if len(request.messages) > MAX_MESSAGES:
        raise SourceError(f"{where}: {len(request.messages):,} messages, and the limit is {MAX_MESSAGES:,}")
    for number, message in enumerate(request.messages, 1):
        if not _is_message(message) or text(message.get("role", "user")) not in ROLES:
            raise SourceError(f'{where}: message {number} needs a "role", one of {", ".join(ROLES)}')
        if "role" in message and not is_reply(message) and message.keys().isdisjoint(("content", "tools")):
            raise SourceError(f'{where}: message {number} has no "content"')
    return request


def _format_of(body: Json) -> Format:
    messages = mappings(body.get("messages"))
    blocks = {text(block.get("type")) for message in messages for block in mappings(message.get("content"))}
    if "messages" not in body or not blocks.isdisjoint(_RESPONSES_BLOCKS):
        return openai_responses.FORMAT
    if any("role" not in message and _is_message(message) for message in messages):
        return openai_responses.FORMAT
    if any(message.get("role") == "tool" or message.get("tool_calls") for message in messages):
        return openai_chat.FORMAT
    schemas = any("input_schema" in tool for tool in mappings(body.get("tools")))
    return (
        anthropic_messages.FORMAT
        if "system" in body or schemas or blocks & {*_ANTHROPIC_BLOCKS}
        else openai_chat.FORMAT
    )


def _replay_history(request: Request, agent: Agent) -> None:
    """Replay each reply as a call that was sent all that came before it. An unanswered end is one more."""
    history: list[Json] = []
    for answered, group in groupby(request.messages, is_reply):
        items = list(group)
        if answered and history:
            agent.call(replace(request, messages=history), _reply(request, items))
        history += items
    if not is_reply(history[-1]):
        agent.call(request, Reply())


def _answer(request: Request, following: Request | None) -> Sequence[Json]:
    """Return the reply to a logged request, where the next one carries it."""
    size = len(request.messages)
    if not following or following.messages[size - 1 : size] != request.messages[-1:]:
        return ()
    return next((list(group) if reply else [] for reply, group in groupby(following.messages[size:], is_reply)), [])


def _reply(request: Request, output: Sequence[Json]) -> Reply:
    parts = (part for item in output for part in request.format.message_parts(item))
    return Reply(output=output, called=[part.tool for part in parts if part.category == TOOL_CALLS])
