"""Gemini embeddings: embedContent, batchEmbedContents, and predict on Vertex AI."""

from otel_tokens.formats import gateways
from otel_tokens.formats.gemini import fold, message_parts, read_error, tool_parts
from otel_tokens.formats.gemini_usage import read_usage
from otel_tokens.formats.values import count, mapping, mappings
from otel_tokens.model import Format, Json, Reply, Request, Usage


def _items(body: Json) -> list[Json]:
    return mappings(body.get("requests") or body.get("instances") or [body])


def read_request(body: Json) -> Request:
    contents = (item.get("content") for item in _items(body))
    messages = [{"parts": [{"text": content}]} if isinstance(content, str) else content for content in contents]
    return Request(FORMAT, "", messages, body=body)


def read_reply(body: Json) -> Reply:
    counts = mapping(body.get("usageMetadata"))
    usage = read_usage({"promptTokensDetails": counts.get("promptTokenDetails")} | counts)
    embeddings = (mapping(item.get("embeddings")) for item in mappings(body.get("predictions")))
    if tokens := sum(count(mapping(embedding.get("statistics")).get("token_count")) for embedding in embeddings):
        usage = Usage(tokens)
    return Reply(usage=usage, error=read_error(body))


FORMAT: Format = Format(
    operation="embeddings",
    recognises=lambda body: any("content" in item for item in _items(body)),
    read_request=read_request,
    message_parts=message_parts,
    tool_parts=tool_parts,
    read_reply=read_reply,
    read_headers=gateways.read_headers,
    fold=fold,
)
