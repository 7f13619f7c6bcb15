"""Amazon Bedrock's InvokeModel, which takes each model family's own body.

Bedrock meters all of them alike: in the response's headers, or in the last event of a stream.
"""

from collections.abc import Mapping
from dataclasses import replace

from otel_tokens.formats import anthropic_messages, bedrock_converse, bedrock_text, cohere_v1, openai_chat
from otel_tokens.formats.values import code, mapping
from otel_tokens.model import Format, Json, Reply, Usage

_METRICS, _GUARDRAIL = "amazon-bedrock-invocationMetrics", "amazon-bedrock-guardrailAction"
_HEADERS = {
    "inputTokens": "x-amzn-bedrock-input-token-count",
    "outputTokens": "x-amzn-bedrock-output-token-count",
    "cacheReadInputTokens": "x-amzn-bedrock-cache-read-input-token-count",
    "cacheWriteInputTokens": "x-amzn-bedrock-cache-write-input-token-count",
}


def _metered(inner: Format, prefers_own_counts: bool = False) -> Format:
    """Return the format as Bedrock serves it. A model's own counts are preferred where they say more."""

    def take(reply: Reply, usage: Usage | None) -> None:
        if usage and not (prefers_own_counts and reply.usage and reply.usage.input_tokens and reply.final):
            reply.usage, reply.final = usage, True

    def read_reply(body: Json) -> Reply:
        reply = inner.read_reply(body)
        take(reply, bedrock_converse.read_usage(mapping(body.get(_METRICS))))
        if _GUARDRAIL in body:
            reply.fees = {**reply.fees, "guardrail": 1}
        if "exception" in body:
            reply.error = code(body["exception"]) or "_OTHER"
        return reply

    def read_headers(reply: Reply, headers: Mapping[str, str]) -> None:
        counts = {name: int(value) for name, key in _HEADERS.items() if (value := headers.get(key, "")).isdecimal()}
        take(reply, bedrock_converse.read_usage(counts))
        bedrock_converse.read_headers(reply, headers)
        if headers.get("x-amzn-bedrock-performanceconfig-latency") == "optimized":
            reply.tier = "optimized"
        else:
            reply.tier = code(headers.get("x-amzn-bedrock-service-tier")) or reply.tier

    def fold(body: Json, event: Json) -> None:
        inner.fold(body, event)
        body.update({key: event[key] for key in (_METRICS, _GUARDRAIL, "exception") if key in event})

    return replace(
        inner,
        read_reply=read_reply,
        read_headers=read_headers,
        fold=fold,
        ask_for_usage=lambda body, provider: {},
        trailer=b"",
    )


CLAUDE = replace(
    _metered(anthropic_messages.FORMAT, prefers_own_counts=True),
    recognises=lambda body: "anthropic_version" in body and "messages" in body,
)
NOVA = _metered(bedrock_converse.FORMAT)
CHAT = _metered(openai_chat.FORMAT, prefers_own_counts=True)  # Jamba, Mistral Large, gpt-oss, Qwen and others.
COMMAND_R = replace(_metered(cohere_v1.CHAT), recognises=lambda body: isinstance(body.get("message"), str))
TEXT = _metered(bedrock_text.COMPLETIONS)
LLAMA = _metered(bedrock_text.LLAMA)
EMBEDDINGS = _metered(bedrock_text.EMBEDDINGS)
