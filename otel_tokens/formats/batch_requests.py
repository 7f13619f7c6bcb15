"""The requests of batches: inline for Anthropic and Gemini, and in a file of JSON Lines for OpenAI and Gemini."""

from collections.abc import Iterable, Iterator

from otel_tokens.formats import (
    anthropic_messages,
    gemini,
    gemini_embeddings,
    openai_chat,
    openai_completions,
    openai_embeddings,
    openai_images,
    openai_responses,
)
from otel_tokens.formats.gemini import field
from otel_tokens.formats.values import mapping, mappings, text
from otel_tokens.model import Format, Json, Request

UPLOAD = "otel_tokens.upload"  # An adapter adds the file that is being uploaded to the body that we read.
_OPENAI_PATHS = {
    "/chat/completions": openai_chat.FORMAT,
    "/completions": openai_completions.FORMAT,
    "/responses": openai_responses.FORMAT,
    "/embeddings": openai_embeddings.FORMAT,
    "/images/generations": openai_images.FORMAT,
    "/images/edits": openai_images.FORMAT,
}


def source_of(batch: Json) -> str | list[Json] | None:
    """Return the id of the file that a new batch names, or else its own lines. None if it has neither."""
    config = mapping(field(mapping(batch.get("batch")), "inputConfig"))
    if file := text(batch.get("input_file_id") or field(config, "fileName")):
        return file.rpartition("/")[2]
    lines = mapping(config.get("requests") or batch).get("requests")
    return mappings(lines) if isinstance(lines, list | tuple) else None


def read_requests(lines: Iterable[Json]) -> Iterator[Request | None]:
    """Yield each request that is billed, and None for one that we cannot read."""
    for line in lines:
        if not text(line.get("url")).endswith("/moderations"):
            wire_format, body = _unwrapped(line)
            request = wire_format.read_request(body) if wire_format else None
            if request and wire_format:
                request.format = wire_format
            yield request


def _unwrapped(line: Json) -> tuple[Format | None, Json]:
    if "params" in line:
        return anthropic_messages.FORMAT, mapping(line["params"])
    if url := text(line.get("url")):
        body = mapping(line.get("body"))
        found = next((each for path, each in _OPENAI_PATHS.items() if url.endswith(path)), None)
        return (None if found is openai_images.FORMAT and not found.recognises(body) else found), body
    body = mapping(line.get("request")) or line
    return gemini.FORMAT if "contents" in body else gemini_embeddings.FORMAT if "content" in body else None, body
