"""Gemini's generateContent, on the Gemini API and on Vertex AI. The model and `stream` are in the URL, not the body."""

from functools import cache
from typing import Any

from otel_tokens.formats import gateways, openai_options
from otel_tokens.formats.gemini_usage import read_bill, read_tier
from otel_tokens.formats.values import as_text, code, count, error_code, extend, mapping, mappings, text
from otel_tokens.model import (
    ASSISTANT,
    MEDIA,
    NO_TERMS,
    OUTPUT_SCHEMA,
    REASONING,
    SYSTEM,
    TOOL_CALLS,
    TOOL_DEFINITIONS,
    TOOL_RESULTS,
    USER,
    Format,
    Hosted,
    Json,
    Media,
    Part,
    Reply,
    Request,
    Sealed,
    Terms,
)

_ENVELOPE = ("responseId", "modelVersion", "promptFeedback", "error")
_FINISH_REASONS = {"1": "stop", "2": "max_tokens", "3": "safety", "4": "recitation", "5": "other"}
_HOSTED_CODE = "code_execution"
_OPTION_NAMES = {  # OpenAI's, where Gemini has another.
    "topP": "top_p",
    "topK": "top_k",
    "frequencyPenalty": "frequency_penalty",
    "presencePenalty": "presence_penalty",
    "candidateCount": "n",
    "stopSequences": "stop",
}


@cache
def _snake_case(name: str) -> str:
    return "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in name)


def field(holder: Json, name: str) -> Any:
    """The API takes each name in camel case or in snake case, and the SDK sends both."""
    return holder[name] if name in holder else holder.get(_snake_case(name))


def repeated(value: Any) -> list[Any]:
    """The API takes a single item in place of a list."""
    return value if isinstance(value, list) else [value] if value else []


def read_request(body: Json) -> Request:
    config, preamble = mapping(field(body, "generationConfig")), []
    if schema := config and (field(config, "responseJsonSchema") or field(config, "responseSchema")):
        preamble.append(Part(OUTPUT_SCHEMA, detail=mapping(schema)))
    if system := field(body, "systemInstruction"):
        preamble += content_parts(system, SYSTEM)
    return Request(
        FORMAT,
        "",
        repeated(body.get("contents")),
        repeated(body.get("tools")),
        preamble,
        body,
        max_output=count(field(config, "maxOutputTokens")),
        hidden_input=bool(field(body, "cachedContent")),
        cache_id=text(field(body, "cachedContent")).rpartition("/")[2],
        terms=read_terms(body, config),
    )


def read_terms(body: Json, config: Json) -> Terms:
    tier, modalities = field(body, "serviceTier"), config and field(config, "responseModalities")
    if not (tier or modalities):
        return NO_TERMS
    return Terms(read_tier(tier), speaks=any(text(kind).lower() == "audio" for kind in repeated(modalities)))


def read_options(body: Json) -> Json:
    config = mapping(field(body, "generationConfig"))
    options = openai_options.read_options({_OPTION_NAMES.get(key, key): value for key, value in config.items()})
    if level := text(field(mapping(config.get("thinkingConfig", config)), "thinkingLevel")):
        options["reasoning_level"] = level.lower()
    if config.get("responseMimeType") == "application/json":
        options["output_type"] = "json"
    if tier := text(field(body, "serviceTier")):
        options["service_tier"] = tier
    return options


def read_cache(body: Json) -> tuple[str, int]:
    """Return the id and the size of a cache, from the server's description of it."""
    return text(body.get("name")).rpartition("/")[2], count(mapping(body.get("usageMetadata")).get("totalTokenCount"))


def tool_parts(tool: Any) -> list[Part]:
    parts = []
    for kind, value in mapping(tool).items():
        if kind in ("functionDeclarations", "function_declarations"):
            for function in mappings(value):
                schema = mapping(field(function, "parametersJsonSchema") or function.get("parameters"))
                parts.append(Part(TOOL_DEFINITIONS, text(function.get("description")), _name(function), "", schema))
        elif value is not None:
            name = _snake_case.__wrapped__(kind)
            parts.append(Part(TOOL_DEFINITIONS, "", name, "", Hosted(name)))
    return parts


def message_parts(message: Any) -> list[Part]:
    return content_parts(message, ASSISTANT if mapping(message).get("role") == "model" else USER)


def content_parts(content: Any, category: str) -> list[Part]:
    parts: list[Part] = []
    unnumbered: dict[str, int] = {}
    for item in mappings(repeated(mapping(content).get("parts"))):
        if signature := text(field(item, "thoughtSignature")):
            parts.append(Part(REASONING, detail=Sealed(len(signature))))
        if "text" in item:
            if item["text"]:
                parts.append(Part(REASONING if item.get("thought") else category, text(item["text"])))
        elif call := mapping(field(item, "functionCall") or field(item, "toolCall")):
            parts.append(Part(TOOL_CALLS, as_text(call.get("args")), _name(call), _call_id(call, unnumbered)))
        elif result := mapping(field(item, "functionResponse") or field(item, "toolResponse")):
            name, call_id = _name(result), _call_id(result, unnumbered)
            parts.append(Part(TOOL_RESULTS, as_text(result.get("response")), name, call_id))
            parts += [Part(MEDIA, "", name, call_id, _media(inner)) for inner in mappings(result.get("parts"))]
        elif program := mapping(field(item, "executableCode")):
            parts.append(Part(TOOL_CALLS, text(program.get("code")), _HOSTED_CODE, text(program.get("id"))))
        elif outcome := mapping(field(item, "codeExecutionResult")):
            parts.append(Part(TOOL_RESULTS, text(outcome.get("output")), _HOSTED_CODE, text(outcome.get("id"))))
        elif field(item, "inlineData") or field(item, "fileData"):
            parts.append(Part(MEDIA, detail=_media(item)))
    return parts


def _name(function: Json) -> str:
    return text(function.get("name")) or text(field(function, "toolType")).lower()


def _call_id(call: Json, unnumbered: dict[str, int]) -> str:
    """Some models give no ids. Results then answer parallel calls of one tool in order."""
    if given := text(call.get("id")):
        return given
    name = _name(call)
    position = unnumbered[name] = unnumbered.get(name, 0) + 1
    return f"{name}#{position}" if position > 1 else ""


def _media(item: Json) -> Media:
    holder = mapping(field(item, "inlineData") or field(item, "fileData"))
    kind = text(field(holder, "mimeType")).partition("/")[0]
    source = text(holder.get("data") or field(holder, "fileUri"))
    if not kind and "youtu" in source[:32]:
        kind = "video"
    level = text(mapping(field(item, "mediaResolution")).get("level")).removeprefix("MEDIA_RESOLUTION_").lower()
    return Media(kind if kind in ("image", "audio", "video") else "document", source, level)


def read_reply(body: Json) -> Reply:
    get = body.get
    counts, model = mapping(get("usageMetadata")), text(get("modelVersion")).removeprefix("models/")
    reasons, output, called, groundings, ran_tools = [], [], [], [], False
    for candidate in mappings(get("candidates")):
        if reason := code(candidate.get("finishReason")):
            reasons.append(_FINISH_REASONS.get(reason) or reason.lower())
        items = mappings(mapping(candidate.get("content")).get("parts"))
        output.append({"role": "model", "parts": items})
        for item in items:
            if name := _name(mapping(item.get("functionCall"))):
                called.append(name)
            ran_tools = ran_tools or "toolCall" in item or "executableCode" in item
        if grounding := mapping(candidate.get("groundingMetadata")):
            groundings.append(grounding)
    if blocked := code(mapping(get("promptFeedback")).get("blockReason")):
        reasons.append(blocked.lower())
    reply = Reply(text(get("responseId")), model, None, reasons, output, called)
    reply.final = bool(reasons or not get("running_usage"))
    reply.truncated = "max_tokens" in reasons
    reply.error = read_error(body)
    reply.server_work = ran_tools
    read_bill(reply, counts, groundings)
    if counts.get("toolUsePromptTokenCount"):
        reply.context_tokens = count(counts.get("promptTokenCount"))
        # Tools that show in the reply also swell the prompt's own count, which then says little about the request.
        reply.prompt_tokens = 0 if ran_tools else reply.context_tokens
    return reply


def read_error(body: Json) -> str:
    return code(mapping(body.get("error")).get("status")) or error_code(body.get("error"))


def fold(body: Json, event: Json) -> None:
    body["running_usage"] = True  # Every chunk has the counts so far.
    for key in _ENVELOPE:
        if key in event:
            body[key] = event[key]
    if (counts := mapping(event.get("usageMetadata"))).get("promptTokenCount"):
        body["usageMetadata"] = counts
    candidates = body.setdefault("candidates", [])
    for change in mappings(event.get("candidates")):
        index = change.get("index", 0)
        candidate = next((each for each in candidates if each["index"] == index), None)
        if candidate is None:
            candidates.append(candidate := {"index": index, "content": {"parts": []}})
        if reason := change.get("finishReason"):
            candidate["finishReason"] = reason
        if grounding := mapping(change.get("groundingMetadata")):
            candidate["groundingMetadata"] = candidate.get("groundingMetadata", {}) | grounding
        items = candidate["content"]["parts"]
        for item in mappings(mapping(change.get("content")).get("parts")):
            if "text" in item and items and "text" in items[-1] and items[-1].get("thought") == item.get("thought"):
                extend(items[-1], "text", item["text"])
            else:
                items.append(dict(item))


def cap_output(body: Json, tokens: int) -> Json:
    """The cap covers thoughts as well."""
    key = "generation_config" if "generation_config" in body else "generationConfig"
    config = {name: value for name, value in mapping(body.get(key)).items() if name != "max_output_tokens"}
    return {key: config | {"maxOutputTokens": max(1, tokens // (count(field(config, "candidateCount")) or 1))}}


FORMAT: Format = Format(
    operation="generate_content",
    recognises=lambda body: "contents" in body,
    read_request=read_request,
    message_parts=message_parts,
    tool_parts=tool_parts,
    read_reply=read_reply,
    read_headers=gateways.read_headers,
    fold=fold,
    cap_output=cap_output,
    tool_call_markers=(b'"functionCall"', b'"toolCall"', b'"executableCode"', b'Queries"', b'"groundingChunks"'),
    read_options=read_options,
)
