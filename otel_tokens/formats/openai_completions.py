"""OpenAI's legacy text completions. Replies differ from chat only in where the text is."""

from typing import Any

from otel_tokens.formats import openai_completions as this_format
from otel_tokens.formats.openai_chat import MARKERS as MARKERS
from otel_tokens.formats.openai_chat import fold as fold
from otel_tokens.formats.openai_chat import read_reply as read_reply
from otel_tokens.formats.openai_common import tool_parts as tool_parts
from otel_tokens.formats.values import count, mapping, sequence, text
from otel_tokens.model import ASSISTANT, USER, Fixed, Json, Part, Request

OPERATION = "text_completion"


def prompts(value: Any) -> list[Any]:
    """One prompt or several, each of them text or token ids."""
    items = sequence(value)
    return [value] if isinstance(value, str) or (items and isinstance(items[0], int)) else items


def read_request(body: Json) -> Request:
    return Request(
        this_format,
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
