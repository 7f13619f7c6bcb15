"""Gemini's Interactions API, in which a conversation is a list of steps and the server may hold its history."""

from typing import Any

from otel_tokens.formats import gateways
from otel_tokens.formats.fees import add_unknown
from otel_tokens.formats.gemini import read_error, read_options, read_terms, repeated
from otel_tokens.formats.gemini_usage import add_grounding, read_tier, read_usage
from otel_tokens.formats.openai_common import joined_text, tool_parts
from otel_tokens.formats.values import as_text, code, count, extend, mapping, mappings, text
from otel_tokens.model import (
    ASSISTANT,
    MEDIA,
    OUTPUT_SCHEMA,
    REASONING,
    SYSTEM,
    TOOL_CALLS,
    TOOL_RESULTS,
    USER,
    Format,
    Json,
    Media,
    Part,
    Reply,
    Request,
    Sealed,
    Usage,
)

_SPEAKERS = {"user_input": USER, "model_output": ASSISTANT, "system_input": SYSTEM}
_MEDIA_KINDS = ("image", "audio", "video", "document")
_COUNTS = {  # As generateContent names them.
    "total_input_tokens": "promptTokenCount",
    "total_tool_use_tokens": "toolUsePromptTokenCount",
    "total_output_tokens": "candidatesTokenCount",
    "total_thought_tokens": "thoughtsTokenCount",
    "total_cached_tokens": "cachedContentTokenCount",
}
_SHARES = {
    "input_tokens_by_modality": "promptTokensDetails",
    "tool_use_tokens_by_modality": "toolUsePromptTokensDetails",
    "cached_tokens_by_modality": "cacheTokensDetails",
    "output_tokens_by_modality": "candidatesTokensDetails",
}
_KNOWN = frozenset((*_COUNTS, *_SHARES, "total_tokens", "initial_input_tokens", "grounding_tool_count"))
# The API also sends counts of its inner workings, which its SDK does not describe.
_KNOWN |= {"raw_prompt_token", "model_invocation_token_counts", "non_grounding_model_invocation_token_counts"}
_FINISH_REASONS = {
    "completed": "stop",
    "requires_action": "tool_calls",
    "incomplete": "length",
    "failed": "error",
    "cancelled": "interrupted",
}


def read_request(body: Json) -> Request:
    get = body.get
    schemas = (output.get("schema") for output in mappings(repeated(get("response_format"))))
    preamble = [Part(OUTPUT_SCHEMA, detail=schema) for schema in schemas if isinstance(schema, dict)]
    if questions := get("questions"):  # A decision.
        preamble.append(Part(OUTPUT_SCHEMA, as_text(questions)))
    if system := text(get("system_instruction")):
        preamble.append(Part(SYSTEM, system))
    return Request(
        FORMAT,
        text(get("model") or get("agent")).removeprefix("models/"),
        repeated(get("input")),
        repeated(get("tools")),
        preamble,
        body,
        get("stream") is True,
        count(mapping(get("generation_config")).get("max_output_tokens")),
        text(get("previous_interaction_id")),
        stored=get("store") is not False,
        hidden_input=bool(get("cached_content") or get("agent")),
        terms=read_terms(body, body),
    )


def message_parts(message: Any) -> list[Part]:
    get = mapping(message).get
    kind = text(get("type"))
    if kind == "thought":
        if signature := text(get("signature")):
            return [Part(REASONING, detail=Sealed(len(signature)))]
        return [Part(REASONING, joined_text(get("summary")))]
    if kind.endswith("_call"):
        return [Part(TOOL_CALLS, as_text(get("arguments")), _tool_name(message), text(get("id")))]
    if kind.endswith("_result"):
        return _content_parts(get("result") or " ", TOOL_RESULTS, text(get("name")), text(get("call_id")))
    if kind in _SPEAKERS or get("role"):
        return _content_parts(get("content"), _SPEAKERS.get(kind) or (ASSISTANT if get("role") == "model" else USER))
    return _content_parts(message, USER)


def _content_parts(content: Any, category: str, tool: str = "", call_id: str = "") -> list[Part]:
    parts = []
    for item in repeated(content):
        get = mapping(item).get
        if get("type") in _MEDIA_KINDS:
            media = Media(item["type"], text(get("data") or get("uri")), text(get("resolution")))
            parts.append(Part(MEDIA, "", tool, call_id, media))
        else:
            parts.append(Part(category, as_text(get("text") if get("type") == "text" else item), tool, call_id))
    return parts


def _tool_name(step: Json) -> str:
    return text(step.get("name")) or text(step.get("type")).removesuffix("_call")


def _read_usage(counts: Json) -> Usage | None:
    renamed = {name: counts.get(key) for key, name in _COUNTS.items()}
    for key, name in _SHARES.items():
        renamed[name] = [
            {"modality": text(share.get("modality")).upper(), "tokenCount": share.get("tokens")}
            for share in mappings(counts.get(key))
        ]
    return read_usage(renamed)


def read_reply(body: Json) -> Reply:
    get = body.get
    counts, status, model = mapping(get("usage")), code(get("status")), text(get("model")).removeprefix("models/")
    steps = [step for step in mappings(get("steps")) if step.get("type") not in ("user_input", "function_result")]
    reply = Reply(text(get("id")), model, _read_usage(counts), output=steps)
    calls = [step for step in steps if text(step.get("type")).endswith("_call")]
    reply.called = [_tool_name(step) for step in calls]
    reply.server_work = any(step["type"] != "function_call" for step in calls)
    reply.prompt_tokens = count(counts.get("initial_input_tokens"))
    if status in ("queued", "in_progress"):
        reply.final = False
        reply.pending = bool(reply.id and not get("streamed"))  # A stream that was left early looks the same.
    elif status or reply.usage:
        reply.finish_reasons = [_FINISH_REASONS.get(status or "completed", status)]
    reply.truncated = status == "incomplete"
    reply.error = read_error(body)
    reply.tier = read_tier(get("service_tier"))
    for tool in mappings(counts.get("grounding_tool_count")):
        add_grounding(reply, text(tool.get("type")), count(tool.get("count")))
    add_unknown(reply, counts, _KNOWN)
    return reply


def fold(body: Json, event: Json) -> None:
    steps, body["streamed"] = body.setdefault("steps", []), True
    if interaction := mapping(event.get("interaction")):
        body.update(interaction, steps=mappings(interaction.get("steps")) or steps)
    elif step := mapping(event.get("step")):
        steps.append(step | {"content": joined_text(step.get("content"))})
    elif (delta := mapping(event.get("delta"))) and steps:
        extend(steps[-1], "content", delta.get("text"))
        extend(steps[-1], "signature", delta.get("signature"))
        extend(steps[-1], "arguments", delta.get("arguments"))
    elif event.get("error"):
        body["error"] = event["error"]


def cap_output(body: Json, tokens: int) -> Json:
    if "agent" in body or "questions" in body:
        return {}
    return {"generation_config": mapping(body.get("generation_config")) | {"max_output_tokens": tokens}}


FORMAT: Format = Format(
    operation="generate_content",
    recognises=lambda body: "input" in body and ("model" in body or "agent" in body),
    read_request=read_request,
    message_parts=message_parts,
    tool_parts=tool_parts,
    read_reply=read_reply,
    read_headers=gateways.read_headers,
    fold=fold,
    cap_output=cap_output,
    read_options=read_options,
    needs_every_event=lambda body: True,  # The last event does not repeat the steps.
)
