"""Ollama's own API. A request streams unless it says otherwise, and one with no prompt only loads the model."""

from dataclasses import replace
from typing import Any

from otel_tokens.formats import openai_chat, openai_completions, openai_options
from otel_tokens.formats.openai_common import tool_parts
from otel_tokens.formats.values import count, error_code, extend, mapping, mappings, sequence, text
from otel_tokens.model import MEDIA, OUTPUT_SCHEMA, REASONING, Format, Json, Media, Part, Reply, Request, Usage

# Many apps have an /api/chat or an /api/generate. Ollama's has a setting of its own, or else nothing foreign.
_SETTINGS = frozenset(("stream", "options", "keep_alive", "think"))
_OTHER_FIELDS = frozenset(
    "model messages tools format prompt suffix system template context raw images input truncate dimensions "
    "logprobs top_logprobs".split()
)


def _is_for_ollama(body: Json) -> bool:
    return bool(text(body.get("model"))) and (not _SETTINGS.isdisjoint(body) or _OTHER_FIELDS.issuperset(body))


def _request(wire_format: Format, body: Json, messages: list[Any]) -> Request:
    get = body.get
    return Request(
        format=wire_format,
        model=text(get("model")),
        messages=messages,
        tools=sequence(get("tools")),
        preamble=[Part(OUTPUT_SCHEMA, detail=schema)] if (schema := mapping(get("format"))) else (),
        body=body,
        stream=get("stream") is not False,
        max_output=count(mapping(get("options")).get("num_predict")),
    )


def _read_generation_request(body: Json) -> Request:
    get = body.get
    messages: list[Any] = [{"role": "system", "content": get("system")}] if get("system") else []
    if earlier_tokens := sequence(get("context")):
        messages.append(earlier_tokens)
    prompt = text(get("prompt")) + text(get("suffix"))
    return _request(GENERATION, body, [*messages, {"role": "user", "content": prompt, "images": get("images")}])


def _read_embedding_request(body: Json) -> Request:
    inputs = openai_completions.prompts(body.get("input") or body.get("prompt"))
    return Request(EMBEDDINGS, text(body.get("model")), inputs, body=body)


def message_parts(message: Any) -> list[Part]:
    if not isinstance(message, dict):
        return openai_completions.message_parts(message)
    parts = openai_chat.message_parts(message | {"name": message.get("tool_name") or message.get("name")})
    if thought := text(message.get("thinking")):
        parts.insert(0, Part(REASONING, thought))
    return parts + [Part(MEDIA, detail=Media("image", text(image))) for image in sequence(message.get("images"))]


def read_reply(body: Json) -> Reply:
    get = body.get
    message = mapping(get("message")) or {"role": "assistant", "content": get("response"), "thinking": get("thinking")}
    usage = Usage(count(get("prompt_eval_count")), count(get("eval_count")))
    reason = text(get("done_reason")) or ("stop" if get("done") else "")
    return Reply(
        model=text(get("model")),
        usage=usage if usage.total_tokens else None,
        finish_reasons=[reason] if reason else (),
        output=[message],
        called=[text(mapping(call.get("function")).get("name")) for call in mappings(message.get("tool_calls"))],
        truncated=reason == "length",
        error=error_code(get("error")),
    )


def fold(body: Json, event: Json) -> None:
    message, change = body.setdefault("message", {"role": "assistant"}), mapping(event.get("message"))
    extend(message, "content", change.get("content") or event.get("response"))
    extend(message, "thinking", change.get("thinking") or event.get("thinking"))
    if calls := mappings(change.get("tool_calls")):
        message.setdefault("tool_calls", []).extend(calls)
    body.update(event, message=message)


CHAT: Format = Format(
    operation="chat",
    recognises=lambda body: _is_for_ollama(body) and openai_chat.FORMAT.recognises(body),
    read_request=lambda body: _request(CHAT, body, sequence(body.get("messages"))),
    read_options=lambda body: openai_options.read_options(mapping(body.get("options"))),
    message_parts=message_parts,
    tool_parts=tool_parts,
    read_reply=read_reply,
    fold=fold,
    cap_output=lambda body, tokens: {"options": mapping(body.get("options")) | {"num_predict": tokens}},
    tool_call_markers=(b'"tool_calls"',),
)
GENERATION: Format = replace(
    CHAT,
    operation="text_completion",
    recognises=lambda body: _is_for_ollama(body) and bool(text(body.get("prompt")) or body.get("images")),
    read_request=_read_generation_request,
)
EMBEDDINGS: Format = Format(
    operation="embeddings",
    recognises=lambda body: _is_for_ollama(body) and bool(body.get("input") or body.get("prompt")),
    read_request=_read_embedding_request,
    read_options=openai_options.read_options,
    message_parts=message_parts,
    tool_parts=tool_parts,
    read_reply=read_reply,
)
