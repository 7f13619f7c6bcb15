"""OpenAI embeddings."""

from otel_tokens.formats import gateways
from otel_tokens.formats.openai_common import tool_parts
from otel_tokens.formats.openai_completions import message_parts, prompts
from otel_tokens.formats.openai_options import read_options
from otel_tokens.formats.openai_usage import read_bill
from otel_tokens.formats.values import count, error_code, mapping, text
from otel_tokens.model import Format, Json, Reply, Request


def read_request(body: Json) -> Request:
    return Request(FORMAT, text(body.get("model")), prompts(body.get("input")), body=body)


def read_reply(body: Json) -> Reply:
    counts = mapping(body.get("usage"))
    tokens = count(counts.get("prompt_tokens") or counts.get("total_tokens"))
    reply = Reply(model=text(body.get("model")), error=error_code(body.get("error")))
    return read_bill(reply, counts | {"prompt_tokens": tokens, "completion_tokens": 0, "total_tokens": tokens})


FORMAT: Format = Format(
    operation="embeddings",
    recognises=lambda body: "input" in body and "model" in body,
    read_request=read_request,
    message_parts=message_parts,
    tool_parts=tool_parts,
    read_reply=read_reply,
    read_headers=gateways.read_headers,
    read_options=read_options,
)
