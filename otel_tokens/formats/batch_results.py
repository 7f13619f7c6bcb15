"""The results of batches: JSON Lines from OpenAI, Anthropic and Google, and results inlined in a Gemini batch."""

from collections.abc import Iterator
from typing import NamedTuple

from otel_tokens.formats import (
    anthropic_messages,
    gemini,
    openai_chat,
    openai_completions,
    openai_embeddings,
    openai_images,
    openai_responses,
)
from otel_tokens.formats.values import mapping, mappings, text
from otel_tokens.model import Format, Json

_OPENAI_OBJECTS: dict[str, Format] = {
    "chat.completion": openai_chat.FORMAT,
    "response": openai_responses.FORMAT,
    "text_completion": openai_completions.FORMAT,
    "list": openai_embeddings.FORMAT,
}


class Result(NamedTuple):
    key: str  # Tells it from the others of its batch.
    format: Format
    body: Json


def is_result(line: Json) -> bool:
    """Whether a file that starts with this line holds results, failed ones included."""
    return ("custom_id" in line or "key" in line or len(line) == 1) and not line.keys().isdisjoint(
        ("response", "result", "error")
    )


def read_result(line: Json, position: int) -> Result | None:
    """None for a request that failed, which is not billed."""
    key, response = text(line.get("custom_id")) or str(position), mapping(line.get("response"))
    if message := mapping(mapping(line.get("result")).get("message")):
        return Result(key, anthropic_messages.FORMAT, message)
    if "usageMetadata" in response and "embedding" not in response:
        return Result(key, gemini.FORMAT, response)
    if (body := mapping(response.get("body"))).get("usage"):
        return Result(key, _OPENAI_OBJECTS.get(text(body.get("object")), openai_images.FORMAT), body)
    return None


def inlined(operation: Json) -> Iterator[Result | None]:
    output = mapping(mapping(operation.get("metadata")).get("output")) or mapping(operation.get("response"))
    for position, line in enumerate(mappings(mapping(output.get("inlinedResponses")).get("inlinedResponses"))):
        yield read_result(line, position)
