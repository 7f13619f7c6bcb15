"""OpenAI's legacy text completions. Replies differ from chat only in where the text is."""

from typing import Any

from otel_tokens.formats import gateways
from otel_tokens.formats.openai_chat import fold, read_reply
from otel_tokens.formats.openai_common import STREAM_TRAILER, ask_for_usage, tool_parts
from otel_tokens.formats.openai_options import read_options
from otel_tokens.formats.values import count, mapping, sequence, text
from otel_tokens.model import ASSISTANT, USER, Fixed, Format, Json, Part, Request


def prompts(value: Any) -> list[Any]:
    """One prompt or several, each of them text or token ids."""
    items = sequence(value)
    return [value] if isinstance(value, str) or (items and isinstance(items[0], int)) else items


def read_request(body: Json) -> Request:
    return Request(
        FORMAT,
        text(body.get("model")),
        prompts(body.get("prompt")) + prompts(body.get("suffix")),
        body=body,
        stream=body.get("stream") is True,
        max_output=count(body.get("max_tokens")),
    )


def message_parts(message: Any) -> list[Part]:
    if isinstance(message, (list, tuple)):
        return [Part(USER, detail=Fixed(len(message)))]
    return [Part(USER, message) if isinstance(message, str) else Part(ASSISTANT, text(mapping(message).get("content")))]


def cap_output(body: Json, tokens: int) -> Json:
    replies = (count(body.get("best_of") or body.get("n")) or 1) * (len(prompts(body.get("prompt"))) or 1)
    return {"max_tokens": max(1, tokens // replies)}


FORMAT: Format = Format(
    operation="text_completion",
    recognises=lambda body: "prompt" in body and ("model" in body or "max_tokens" in body),
    read_request=read_request,
    message_parts=message_parts,
    tool_parts=tool_parts,
    read_reply=read_reply,
    read_headers=gateways.read_headers,
    fold=fold,
    cap_output=cap_output,
    read_options=read_options,
    ask_for_usage=ask_for_usage,
    needs_every_event=lambda body: body.get("n", 1) != 1,
    trailer=STREAM_TRAILER,
)
