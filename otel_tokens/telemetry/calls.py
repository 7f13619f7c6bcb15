"""The attributes of a model-call span."""

from typing import Any

from otel_tokens.model import PICO, Endpoint, Reply, Request, Turn
from otel_tokens.telemetry import names, record
from otel_tokens.telemetry.emitter import Attributes

_NUMBERS: dict[str, tuple[str, type]] = {
    "temperature": ("gen_ai.request.temperature", float),
    "top_p": ("gen_ai.request.top_p", float),
    "top_k": ("gen_ai.request.top_k", int),
    "frequency_penalty": ("gen_ai.request.frequency_penalty", float),
    "presence_penalty": ("gen_ai.request.presence_penalty", float),
    "seed": ("gen_ai.request.seed", int),
    "dimensions": ("gen_ai.embeddings.dimension.count", int),
}
_OPTIONS = frozenset(
    (
        *_NUMBERS,
        "n",
        "stop",
        "stop_sequences",
        "encoding_format",
        "service_tier",
        "reasoning_effort",
        "reasoning",
        "output_config",
        "output_format",
        "response_format",
        "text",
        "generationConfig",
        "generation_config",
    )
)
_OPENAI_APIS = {
    "otel_tokens.formats.openai_chat": "chat_completions",
    "otel_tokens.formats.openai_responses": "responses",
}
_GEMINI_OPTIONS = {
    **{key: key for key in ("temperature", "top_p", "seed", "stop_sequences")},
    "topP": "top_p",
    "topK": "top_k",
    "frequencyPenalty": "frequency_penalty",
    "presencePenalty": "presence_penalty",
    "candidateCount": "n",
    "stopSequences": "stop",
}


def opening(request: Request, endpoint: Endpoint) -> Attributes:
    """What a sampler gets to see."""
    attributes: Attributes = {names.OPERATION: request.format.OPERATION, names.PROVIDER: endpoint.provider}
    if request.model:
        attributes[names.REQUEST_MODEL] = request.model
    if endpoint.host:
        attributes[names.SERVER_ADDRESS] = endpoint.host
        attributes[names.SERVER_PORT] = endpoint.port
    return attributes


def requested(
    request: Request, endpoint: Endpoint, estimate: int, conversation_id: str, run_id: str, agent: str
) -> Attributes:
    attributes: Attributes = {names.ESTIMATE_INPUT: estimate}
    if request.stream:
        attributes["gen_ai.request.stream"] = True
    if request.max_output:
        attributes["gen_ai.request.max_tokens"] = request.max_output
    if request.previous_id:
        attributes["gen_ai.request.previous_response.id"] = request.previous_id
    if conversation_id:
        attributes[names.CONVERSATION_ID] = conversation_id
    if run_id:
        attributes[names.RUN_ID] = run_id
    if agent:
        attributes[names.AGENT_NAME] = agent
    format_name = getattr(request.format, "__name__", "")
    if endpoint.provider == "openai" and format_name in _OPENAI_APIS:
        attributes["openai.api.type"] = _OPENAI_APIS[format_name]
    elif format_name == "otel_tokens.formats.openai_images":
        attributes["gen_ai.output.type"] = "image"
    for key in _OPTIONS.intersection(request.body):
        _add_option(attributes, key, request.body[key], endpoint)
    return attributes


def _add_option(attributes: Attributes, key: str, value: Any, endpoint: Endpoint) -> None:
    if key in _NUMBERS:
        name, kind = _NUMBERS[key]
        if type(value) in (int, float) and abs(value) < 2**63:
            attributes[name] = kind(value)
    elif key == "n":
        if type(value) is int and 1 < value < 2**63:
            attributes["gen_ai.request.choice.count"] = value
    elif key in ("stop", "stop_sequences", "encoding_format"):
        name = "gen_ai.request.encoding_formats" if key == "encoding_format" else "gen_ai.request.stop_sequences"
        if items := [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)]:
            attributes[name] = items[:16]
    elif isinstance(value, str):
        if key == "reasoning_effort":
            attributes["gen_ai.request.reasoning.level"] = value
        elif key == "service_tier" and value != "auto" and endpoint.provider == "openai":
            attributes["openai.request.service_tier"] = value
    elif isinstance(value, dict) and key.startswith("generation"):
        _add_gemini_options(attributes, value, endpoint)
    elif isinstance(value, dict):
        _add_option(attributes, "reasoning_effort", value.get("effort"), endpoint)
        output_format = value.get("format", value)
        if isinstance(output_format, dict) and output_format.get("type") in ("json_schema", "json_object", "text"):
            attributes["gen_ai.output.type"] = "text" if output_format["type"] == "text" else "json"


def _add_gemini_options(attributes: Attributes, config: dict[str, Any], endpoint: Endpoint) -> None:
    for key in _GEMINI_OPTIONS.keys() & config.keys():
        _add_option(attributes, _GEMINI_OPTIONS[key], config[key], endpoint)
    thinking = config.get("thinkingConfig", config)
    level = isinstance(thinking, dict) and (thinking.get("thinkingLevel") or thinking.get("thinking_level"))
    if isinstance(level, str):
        attributes["gen_ai.request.reasoning.level"] = level.lower()
    if config.get("responseMimeType") == "application/json":
        attributes["gen_ai.output.type"] = "json"


def add_unbilled(attributes: Attributes, categories: dict[str, int]) -> None:
    attributes[names.SOURCE] = "estimated"
    attributes[names.BILLED] = False
    for category, tokens in categories.items():
        attributes[names.CATEGORY[category]] = tokens


def add_outcome(attributes: Attributes, turn: Turn, reply: Reply, first_chunk: float | None) -> None:
    usage = turn.usage
    attributes[names.SOURCE] = turn.source
    if reply.usage and reply.usage.input_tokens:
        attributes[names.INPUT_TOKENS] = usage.input_tokens
    if turn.operation != "embeddings" and "audio_seconds" not in usage.details:
        attributes[names.OUTPUT_TOKENS if reply.usage and reply.final else names.ESTIMATE_OUTPUT] = usage.output_tokens
    if usage.cache_read_tokens:
        attributes[names.CACHE_READ_TOKENS] = usage.cache_read_tokens
    if usage.cache_write_tokens:
        attributes[names.CACHE_WRITE_TOKENS] = usage.cache_write_tokens
    if usage.reasoning_tokens:
        attributes[names.REASONING_TOKENS] = usage.reasoning_tokens
    for detail, count in usage.details.items():
        if detail in names.USAGE_DETAILS:
            attributes[names.USAGE_DETAILS[detail]] = count
    if turn.cost:
        attributes[names.COST] = turn.cost.total / PICO
    for category, tokens in turn.categories.items():
        attributes[names.CATEGORY[category]] = tokens
    if turn.window:
        attributes[names.WINDOW] = turn.window
        attributes[names.UTILIZATION] = turn.context_size * 10_000 // turn.window / 10_000
    attributes[names.RECORD] = record.encode(turn)

    if reply.id:
        attributes[names.RESPONSE_ID] = reply.id
    if reply.model:
        attributes[names.RESPONSE_MODEL] = reply.model
    if reply.finish_reasons:
        attributes["gen_ai.response.finish_reasons"] = reply.finish_reasons
    if first_chunk is not None:
        attributes["gen_ai.response.time_to_first_chunk"] = first_chunk
    if reply.pending:
        attributes[names.PENDING] = True
    if turn.context_tokens:
        attributes[names.CONTEXT_SIZE] = turn.context_tokens
    if reply.cache_diagnosis:
        attributes[names.CACHE_DIAGNOSIS] = reply.cache_diagnosis
    if reply.advisor:
        attributes["otel_tokens.usage.advisor.input_tokens"] = reply.advisor.input_tokens
        attributes["otel_tokens.usage.advisor.output_tokens"] = reply.advisor.output_tokens
    if turn.provider == "openai":
        if reply.tier:
            attributes["openai.response.service_tier"] = reply.tier
        if reply.fingerprint:
            attributes["openai.response.system_fingerprint"] = reply.fingerprint
