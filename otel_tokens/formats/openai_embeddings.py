"""OpenAI embeddings."""

from otel_tokens.formats import openai_embeddings as this_format
from otel_tokens.formats.openai_common import host_cost
from otel_tokens.formats.openai_common import tool_parts as tool_parts
from otel_tokens.formats.openai_completions import fold as fold
from otel_tokens.formats.openai_completions import message_parts as message_parts
from otel_tokens.formats.openai_completions import prompts
from otel_tokens.formats.values import count, error_code, mapping, text
from otel_tokens.model import Json, Reply, Request, Usage

OPERATION = "embeddings"
MARKERS: tuple[bytes, ...] = ()


def read_request(body: Json) -> Request:
    return Request(this_format, text(body.get("model")), prompts(body.get("input")), body=body)


def read_reply(body: Json) -> Reply:
    counts = mapping(body.get("usage"))
    tokens = count(counts.get("prompt_tokens") or counts.get("total_tokens"))
    usage = Usage(tokens) if tokens else None
    return Reply("", text(body.get("model")), usage, error=error_code(body.get("error")), cost=host_cost(counts))


def cap_output(body: Json, tokens: int) -> Json:
    return {}
