"""The bodies of Bedrock's text and embedding models, which differ in little but the names of their fields.

They are those of Titan, Llama, Mistral, DeepSeek, Command, Jurassic and Claude 2.
"""

from dataclasses import replace
from functools import partial
from typing import Any

from otel_tokens.formats import openai_completions, openai_options
from otel_tokens.formats.openai_common import tool_parts
from otel_tokens.formats.openai_usage import read_usage
from otel_tokens.formats.values import count, extend, mapping, mappings, sequence, text
from otel_tokens.model import MEDIA, Format, Json, Media, Part, Reply, Request, Usage

_TITAN_CONFIG = "textGenerationConfig"
_LIMITS = ("max_tokens", "max_gen_len", "max_tokens_to_sample", "maxTokens")
_CHOICES = ("results", "outputs", "generations", "completions", "choices")
_TEXTS = ("outputText", "generation", "completion", "text")
_REASONS = ("completionReason", "stop_reason", "finish_reason")
_AT_THE_LIMIT = ("length", "max_tokens")
_IMAGE_OPTIONS = frozenset(("aspect_ratio", "output_format", "negative_prompt", "image"))
_EMBEDDED = ("inputText", "inputImage", "texts", "images", "inputs", "singleEmbeddingParams")


def _is_completion(body: Json) -> bool:
    return isinstance(body.get("prompt") or body.get("inputText"), str) and _IMAGE_OPTIONS.isdisjoint(body)


def _read_completion_request(body: Json) -> Request:
    limits = (mapping(body.get(_TITAN_CONFIG)).get("maxTokenCount"), *map(body.get, _LIMITS))
    prompt = text(body.get("prompt") or body.get("inputText"))
    return Request(COMPLETIONS, "", [prompt], body=body, max_output=max(map(count, limits)))


def _read_options(body: Json) -> Json:
    config = mapping(body.get(_TITAN_CONFIG)) or body
    spelt = {"top_p": config.get("topP", config.get("p")), "stop": config.get("stopSequences")}
    return openai_options.read_options(spelt | config)


def _choices(body: Json) -> list[tuple[str, str]]:
    """Return the text and the finish reason of each completion in a reply or an event."""
    found = []
    for choice in next((mappings(body[key]) for key in _CHOICES if key in body), [body]):
        said = next(filter(None, (text(choice.get(key)) for key in _TEXTS)), "")
        reason = next(filter(None, (text(choice.get(key)) for key in _REASONS)), "")
        # Jurassic keeps both one level further down.
        said = said or text(mapping(choice.get("data")).get("text"))
        found.append((said, reason or text(mapping(choice.get("finishReason")).get("reason"))))
    return found


def _read_completion(body: Json) -> Reply:
    choices, get = _choices(body), body.get
    reasons = [reason for _, reason in choices if reason]
    # A gateway may drop Bedrock's headers, and some bodies have counts of their own.
    usage = Usage(
        count(get("prompt_token_count") or get("inputTextTokenCount")),
        count(get("generation_token_count")) or sum(count(each.get("tokenCount")) for each in mappings(get("results"))),
    )
    return Reply(
        id=text(get("id")),
        usage=usage if usage.input_tokens else read_usage(get("usage")),
        finish_reasons=reasons,
        output=[{"content": said} for said, _ in choices],
        truncated=any(reason.lower() in _AT_THE_LIMIT for reason in reasons),
    )


def _fold(body: Json, event: Json) -> None:
    for said, reason in _choices(event):
        extend(body, "text", said)
        if reason:
            body["finish_reason"] = reason


def _cap_output(usual_limit: str, body: Json, tokens: int) -> Json:
    if "inputText" in body:
        return {_TITAN_CONFIG: mapping(body.get(_TITAN_CONFIG)) | {"maxTokenCount": tokens}}
    replies = count(body.get("num_generations") or body.get("numResults")) or 1
    return {next((key for key in _LIMITS if key in body), usual_limit): max(1, tokens // replies)}


def read_embedding_request(body: Json) -> Request:
    """Cohere's own API takes the same body as its models on Bedrock do."""
    get, nova = body.get, mapping(body.get("singleEmbeddingParams"))
    mixed = [block for item in mappings(get("inputs")) for block in mappings(item.get("content"))]
    texts = [get("inputText"), mapping(nova.get("text")).get("value"), *sequence(get("texts"))]
    images = [get("inputImage"), mapping(mapping(nova.get("image")).get("source")).get("bytes")]
    texts += [block.get("text") for block in mixed]
    images += sequence(get("images")) + [mapping(block.get("image_url")).get("url") for block in mixed]
    items = [*filter(text, texts), *({"image": image} for image in filter(text, images))]
    return Request(EMBEDDINGS, text(get("model")), items, body=body)


def _embedded_parts(item: Any) -> list[Part]:
    if isinstance(item, dict):
        return [Part(MEDIA, detail=Media("image", text(item.get("image"))))]
    return openai_completions.message_parts(item)


def _read_embeddings(body: Json) -> Reply:
    tokens = count(body.get("inputTextTokenCount"))
    return Reply(text(body.get("id")), usage=Usage(tokens) if tokens else None)


COMPLETIONS: Format = Format(
    operation="text_completion",
    recognises=_is_completion,
    read_request=_read_completion_request,
    read_options=_read_options,
    message_parts=openai_completions.message_parts,
    tool_parts=tool_parts,
    read_reply=_read_completion,
    fold=_fold,
    cap_output=partial(_cap_output, "max_tokens"),
)
LLAMA = replace(COMPLETIONS, cap_output=partial(_cap_output, "max_gen_len"))
EMBEDDINGS: Format = Format(
    operation="embeddings",
    recognises=lambda body: (
        any(key in body for key in _EMBEDDED)
        and _TITAN_CONFIG not in body
        and "prompt" not in body
        and ("inputs" not in body or "input_type" in body)
    ),
    read_request=read_embedding_request,
    read_options=openai_options.read_options,
    message_parts=_embedded_parts,
    tool_parts=tool_parts,
    read_reply=_read_embeddings,
)
