"""Gemini embeddings: embedContent, batchEmbedContents, and predict on Vertex AI."""

from otel_tokens.formats import gemini_embeddings as this_format
from otel_tokens.formats.gemini import fold as fold
from otel_tokens.formats.gemini import message_parts as message_parts
from otel_tokens.formats.gemini import read_error, read_usage
from otel_tokens.formats.gemini import tool_parts as tool_parts
from otel_tokens.formats.values import count, mapping, mappings
from otel_tokens.model import Json, Reply, Request, Usage

OPERATION = "embeddings"
MARKERS: tuple[bytes, ...] = ()


def read_request(body: Json) -> Request:
    contents = (item.get("content") for item in mappings(body.get("requests") or body.get("instances") or [body]))
    messages = [{"parts": [{"text": content}]} if isinstance(content, str) else content for content in contents]
    return Request(this_format, "", messages, body=body)


def read_reply(body: Json) -> Reply:
    counts = mapping(body.get("usageMetadata"))
    usage = read_usage({"promptTokensDetails": counts.get("promptTokenDetails")} | counts)
    embeddings = (mapping(item.get("embeddings")) for item in mappings(body.get("predictions")))
    if tokens := sum(count(mapping(embedding.get("statistics")).get("token_count")) for embedding in embeddings):
        usage = Usage(tokens)
    return Reply(usage=usage, error=read_error(body))


def cap_output(body: Json, tokens: int) -> Json:
    return {}
