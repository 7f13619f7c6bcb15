"""The attributes of a model-call span."""

from functools import lru_cache

from otel_tokens.model import EMPTY, PICO, CallRecord, Endpoint, Reply, Request
from otel_tokens.telemetry import names, record
from otel_tokens.telemetry.spans import Attributes

OPTIONS = {  # The attribute for each key of `Format.read_options`.
    "temperature": "gen_ai.request.temperature",
    "top_p": "gen_ai.request.top_p",
    "top_k": "gen_ai.request.top_k",
    "frequency_penalty": "gen_ai.request.frequency_penalty",
    "presence_penalty": "gen_ai.request.presence_penalty",
    "seed": "gen_ai.request.seed",
    "choice_count": "gen_ai.request.choice.count",
    "stop_sequences": "gen_ai.request.stop_sequences",
    "encoding_formats": "gen_ai.request.encoding_formats",
    "reasoning_level": "gen_ai.request.reasoning.level",
    "dimensions": "gen_ai.embeddings.dimension.count",
    "output_type": "gen_ai.output.type",
}
_OPENAI_OPTIONS = OPTIONS | {"api_type": "openai.api.type", "service_tier": "openai.request.service_tier"}


@lru_cache(256)
def opening(operation: str, model: str, endpoint: Endpoint) -> tuple[str, Attributes]:
    """Return the span's name, and the attributes that a sampler gets to see. Calls share them."""
    attributes: Attributes = {names.OPERATION: operation, names.PROVIDER: endpoint.provider}
    if model:
        attributes[names.REQUEST_MODEL] = model
    if endpoint.host:
        attributes[names.SERVER_ADDRESS] = endpoint.host
        attributes[names.SERVER_PORT] = endpoint.port
    return f"{operation} {model}".rstrip(), attributes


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
    known = _OPENAI_OPTIONS if endpoint.provider == "openai" else OPTIONS
    for key, value in request.format.read_options(request.body).items():
        if key in known:
            attributes[known[key]] = value
    return attributes


def add_unbilled(attributes: Attributes, categories: dict[str, int]) -> None:
    attributes[names.SOURCE] = "estimated"
    attributes[names.BILLED] = False
    for category, tokens in categories.items():
        attributes[names.CATEGORY[category]] = tokens


def add_outcome(attributes: Attributes, turn: CallRecord, reply: Reply, first_chunk: float | None) -> None:
    usage = turn.usage
    attributes[names.SOURCE] = turn.source
    if reply.usage and reply.usage.input_tokens:
        attributes[names.INPUT_TOKENS] = usage.input_tokens
    if usage.output_tokens or (turn.operation != "embeddings" and "audio_seconds" not in usage.details):
        attributes[names.OUTPUT_TOKENS if reply.usage and reply.final else names.ESTIMATE_OUTPUT] = usage.output_tokens
    if usage.cache_read_tokens:
        attributes[names.CACHE_READ_TOKENS] = usage.cache_read_tokens
    if usage.cache_write_tokens:
        attributes[names.CACHE_WRITE_TOKENS] = attributes[names.CACHE_CREATION_TOKENS] = usage.cache_write_tokens
    if usage.reasoning_tokens:
        attributes[names.REASONING_TOKENS] = usage.reasoning_tokens
    for detail in usage.details:
        if detail in names.USAGE_DETAILS:
            attributes[names.USAGE_DETAILS[detail]] = usage.details[detail]
    if turn.cost:
        attributes[names.ESTIMATE_COST if reply.pending else names.COST] = turn.cost.total / PICO
        if turn.cost.partial:
            attributes[names.COST_PARTIAL] = True
    for category, tokens in turn.categories.items():
        attributes[names.CATEGORY[category]] = tokens
    if turn.sections is not EMPTY:
        for section, tokens in turn.sections.items():
            attributes[names.SECTION + section] = tokens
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
