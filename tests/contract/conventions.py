"""The GenAI semantic conventions, as far as we emit them."""

from opentelemetry.trace import SpanKind, StatusCode

_STRINGS = """operation.name provider.name request.model response.model response.id conversation.id agent.name
    workflow.name tool.name tool.type tool.call.id output.type data_source.id request.previous_response.id
    request.reasoning.level input.messages output.messages system_instructions tool.definitions tool.call.arguments
    tool.call.result retrieval.query.text retrieval.documents"""
_INTEGERS = """request.max_tokens request.top_k request.seed request.choice.count embeddings.dimension.count
    usage.input_tokens usage.output_tokens usage.cache_read.input_tokens usage.cache_write.input_tokens
    usage.reasoning.output_tokens"""
_FLOATS = "request.temperature request.top_p request.frequency_penalty request.presence_penalty"
TYPES = {
    **dict.fromkeys(_STRINGS.split(), str),
    **dict.fromkeys(_INTEGERS.split(), int),
    **dict.fromkeys([*_FLOATS.split(), "response.time_to_first_chunk"], float),
    **dict.fromkeys(["response.finish_reasons", "request.stop_sequences", "request.encoding_formats"], tuple),
    **{
        f"usage.{modality}.{count}": int
        for modality in ("text", "image", "audio")
        for count in ("input_tokens", "output_tokens", "cache_read.input_tokens")
    },
    "request.stream": bool,
}
MODEL_CALLS = ("chat", "text_completion", "generate_content", "embeddings")
NAMED_BY = {
    **dict.fromkeys(MODEL_CALLS, "gen_ai.request.model"),
    "execute_tool": "gen_ai.tool.name",
    "invoke_agent": "gen_ai.agent.name",
    "invoke_workflow": "gen_ai.workflow.name",
    "retrieval": "gen_ai.data_source.id",
}


def check(span):
    attributes = span.attributes
    for key, value in attributes.items():
        assert key.split(".")[0] in ("gen_ai", "openai", "server", "error", "otel_tokens"), key
        if key.startswith("gen_ai."):
            assert type(value) is TYPES[key.removeprefix("gen_ai.")], key
    operation = attributes["gen_ai.operation.name"]
    assert span.name == f"{operation} {attributes.get(NAMED_BY[operation], '')}".strip()
    assert (span.status.status_code is StatusCode.ERROR) == ("error.type" in attributes)
    assert span.status.status_code is not StatusCode.OK
    assert attributes.get("gen_ai.request.stream", True)
    if operation in MODEL_CALLS:
        assert span.kind is SpanKind.CLIENT
        assert attributes["gen_ai.provider.name"] == "openai" or not any(k.startswith("openai.") for k in attributes)
        assert ("server.port" in attributes) == ("server.address" in attributes)
    else:
        assert not any(key.startswith("gen_ai.usage.") for key in attributes)
