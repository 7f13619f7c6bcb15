"""OpenAI image generation and edits."""

from typing import Any

from otel_tokens.formats import gateways
from otel_tokens.formats.openai_chat import message_parts
from otel_tokens.formats.openai_common import tool_parts
from otel_tokens.formats.openai_options import read_options
from otel_tokens.formats.openai_usage import read_usage
from otel_tokens.formats.values import error_code, mapping, mappings, text
from otel_tokens.model import Format, Json, Reply, Request, Usage


def read_request(body: Json) -> Request:
    """Uploaded files are not in the body: the integration lists them under `images`."""
    content: list[Any] = [{"type": "text", "text": text(body.get("prompt"))}]
    content += [image | {"type": "input_image"} for image in mappings(body.get("images"))]
    messages = [{"role": "user", "content": content}]
    return Request(FORMAT, text(body.get("model")), messages, body=body, stream=body.get("stream") is True)


def image_usage(counts: Any, reply: Reply) -> Usage | None:
    """Read an image model's counts. Its output is all images, unless the counts split it."""
    usage = read_usage(counts, reply)
    if usage and "output_text_tokens" not in usage.details:
        usage.details["output_image_tokens"] = usage.output_tokens
    return usage


def read_reply(body: Json) -> Reply:
    reply = Reply("", text(body.get("model")), error=error_code(body.get("error")))
    usage = reply.usage = image_usage(body.get("usage"), reply)
    reply.cost = gateways.host_cost(body.get("usage"))
    if usage:
        reply.finish_reasons = ["stop"]
        if vectors := read_usage(body.get("svg_usage")):  # Another model draws these, at its own price.
            reply.passes, reply.advisor = [("", usage), (text(body["svg_usage"].get("model")), vectors)], vectors
    return reply


def fold(body: Json, event: Json) -> None:
    if event.get("type") == "error":
        body["error"] = mapping(event.get("error")) or event
    body.update({key: event[key] for key in ("model", "usage", "svg_usage") if event.get(key)})


FORMAT: Format = Format(
    operation="generate_content",
    recognises=lambda body: "prompt" in body and not text(body.get("model")).startswith("dall-e"),
    read_request=read_request,
    message_parts=message_parts,
    tool_parts=tool_parts,
    read_reply=read_reply,
    read_headers=gateways.read_headers,
    fold=fold,
    read_options=lambda body: read_options(body, output_type="image"),
)
