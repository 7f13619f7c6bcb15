"""How much a request lets a model write, and how to lower that. It adds fallbacks and more to `Format.cap_output`."""

from typing import NamedTuple

from otel_tokens.formats import openai_chat, openai_decisions, openai_images
from otel_tokens.formats.values import count, mapping, mappings, text
from otel_tokens.model import Endpoint, Format, Json, Request

_PROBE = 1_000_000
_IMAGE_TOKENS = {"low": 1_000, "medium": 3_000}  # For one image of up to 1536 by 1024 pixels, with a margin.
_BEST_IMAGE_TOKENS, _IMAGE_PIXELS = 8_000, 1536 * 1024
_TRANSCRIPT_TOKENS = 16_000
_DECISION_TOKENS = 1_000  # For each question.
_OLD_NAME, _NEW_NAME = "max_tokens", "max_completion_tokens"


class OutputRange(NamedTuple):
    smallest: int  # The lowest cap that the API takes for one reply; 0 if it takes none.
    replies: int  # Choices, or candidates, that are each written up to the cap.


class OutputRanges(dict[Format, tuple[Json, OutputRange]]):
    """Reads a request's range by capping it and reading that back. The latest of each format is kept."""

    def of(self, request: Request) -> OutputRange:
        wire_format = request.format
        fields, known = wire_format.cap_output(request.body, _PROBE), self.get(wire_format)
        if known is None or known[0] != fields:
            each = cap_in(request, fields)
            smallest = cap_in(request, wire_format.cap_output(request.body, 1))
            known = self[wire_format] = fields, OutputRange(smallest, _PROBE // each if each else 1)
        return known[1]


def cap_in(request: Request, fields: Json) -> int:
    """Return the cap for each reply that these fields set."""
    return request.format.read_request(fields).max_output if fields else 0


def writes_nothing(request: Request) -> bool:
    """Anthropic's `max_tokens=0` only fills the prompt cache. Some servers of the chat format take it for no cap."""
    if request.format.operation == "embeddings":
        return True
    return request.body.get(_OLD_NAME) == 0 and not request.max_output and request.format is not openai_chat.FORMAT


def fallbacks_of(request: Request) -> list[Json]:
    """Return the models that may each be billed for a further pass over the prompt."""
    return mappings(request.body.get("fallbacks")) if request.terms.fallbacks else []


def highest_cap(request: Request) -> int:
    """A fallback's own cap replaces the request's."""
    return max([request.max_output, *(count(other.get(_OLD_NAME)) for other in fallbacks_of(request))])


def fixed_bound(request: Request) -> int:
    """Return the most output of an API that has no cap and is not bounded by its model's longest reply; else 0."""
    body = request.body
    if request.format is openai_images.FORMAT:
        width, _, height = text(body.get("size")).partition("x")
        pixels = int(width) * int(height) if width.isdecimal() and height.isdecimal() else 0
        each = _IMAGE_TOKENS.get(text(body.get("quality")), _BEST_IMAGE_TOKENS)
        return (count(body.get("n")) or 1) * each * max(pixels, _IMAGE_PIXELS) // _IMAGE_PIXELS
    if request.format is openai_decisions.FORMAT:
        questions = body.get("questions")
        return _DECISION_TOKENS * (len(questions) if isinstance(questions, list | dict) and questions else 1)
    return _TRANSCRIPT_TOKENS if request.format.operation == "transcription" else 0


def cap(request: Request, endpoint: Endpoint, tokens: int) -> Json:
    """Return the fields that keep all of the request's replies and passes within so many tokens."""
    fallbacks = fallbacks_of(request)
    each = max(1, tokens // (1 + len(fallbacks)))
    fields = request.format.cap_output(request.body, min(each, request.max_output or each) if fallbacks else each)
    if fallbacks:
        fields["fallbacks"] = [
            other | request.format.cap_output(other, min(each, count(other.get(_OLD_NAME)) or cap_in(request, fields)))
            for other in fallbacks
        ]
    # A deployment's name hides the reasoning models, which reject the older field.
    return respelt(request, fields) or fields if endpoint.provider == "azure.ai.openai" else fields


def respelt(request: Request, fields: Json) -> Json | None:
    """Return a cap that we added under its newer name, or None if it has no other."""
    is_ours = request.format is openai_chat.FORMAT and not request.max_output
    return {_NEW_NAME: fields[_OLD_NAME]} if is_ours and _OLD_NAME in fields else None


def thinking_budget(request: Request) -> int:
    """Return the tokens that the request sets aside for thought. A lower cap changes how the model answers."""
    get = request.body.get
    gemini = mapping(mapping(get("generationConfig")).get("thinkingConfig"))
    bedrock = mapping(mapping(get("additionalModelRequestFields")).get("thinking"))
    budgets = mapping(get("thinking")).get("budget_tokens"), bedrock.get("budget_tokens")
    return max(map(count, (*budgets, gemini.get("thinkingBudget") or gemini.get("thinking_budget"))))
