"""The results of batches: JSON Lines from OpenAI, Anthropic and Google, and results inlined in a Gemini batch."""

import re
from collections.abc import Iterator, Mapping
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
from otel_tokens.formats.values import count, mapping, mappings, text
from otel_tokens.model import Format, Json

_OPENAI_OBJECTS: dict[str, Format] = {
    "chat.completion": openai_chat.FORMAT,
    "response": openai_responses.FORMAT,
    "text_completion": openai_completions.FORMAT,
    "list": openai_embeddings.FORMAT,
}
_OPENAI_ENDINGS = ("completed", "failed", "expired", "cancelled")
_OPENAI_FILE_NAME = re.compile(r"\b(batch_[\w-]+)_output\.jsonl")


class Outcome(NamedTuple):
    batch_id: str
    file_id: str  # Of its results.
    is_unbilled: bool  # It has ended without a result.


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


def is_unreadable(line: Json) -> bool:
    """Whether a line in which `read_result` finds nothing was billed all the same."""
    return "embedding" in mapping(line.get("response"))


def batch_of(download_id: str, headers: Mapping[str, str]) -> str:
    """Return the id of the batch whose results a download holds, as far as the download itself tells.

    OpenAI has it in the file's name and Gemini in the file's id. Anthropic's results go by the batch's own id.
    """
    named = _OPENAI_FILE_NAME.search(headers.get("content-disposition", ""))
    return named[1] if named else download_id.removeprefix("batch-")


def inlined(operation: Json) -> list[Json]:
    """Return the lines of results that the description of a Gemini batch holds."""
    return mappings(mapping(_output(operation).get("inlinedResponses")).get("inlinedResponses"))


def id_of(described: Json) -> str:
    """Return the id of a batch or a file, from the server's description of it."""
    described = mapping(described.get("file")) or described
    return text(described.get("id") or described.get("name")).rpartition("/")[2]


def read_outcomes(body: Json) -> Iterator[Outcome]:
    """Read the description of a batch, or a list of them, from OpenAI or Gemini."""
    for batch in mappings(body.get("data") or body.get("operations")) or [body]:
        file = text(batch.get("output_file_id") or _output(batch).get("responsesFile")).rpartition("/")[2]
        lines = count(mapping(batch.get("request_counts")).get("completed"))
        has_ended = batch.get("status") in _OPENAI_ENDINGS
        has_failed = text(mapping(batch.get("metadata")).get("state")) == "BATCH_STATE_FAILED"
        yield Outcome(id_of(batch), file, (has_ended or has_failed) and not (file or lines or inlined(batch)))


def _output(operation: Json) -> Json:
    return mapping(mapping(operation.get("metadata")).get("output")) or mapping(operation.get("response"))
