"""Walks the SDKs' types. A new field, tier or tool fails here until someone has decided what it does to the bill."""

import pkgutil
import typing

import pydantic
import pytest

from otel_tokens.formats import anthropic_messages, gemini, gemini_interactions, openai_chat, openai_responses

OPENAI = """prompt_tokens completion_tokens input_tokens output_tokens total_tokens prompt_tokens_details
    completion_tokens_details input_tokens_details output_tokens_details cached_tokens cache_write_tokens
    text_tokens image_tokens audio_tokens accepted_prediction_tokens rejected_prediction_tokens
    ttl_30m_tokens ttl_12h_tokens image_gen web_search num_requests cached_tokens_details cached_image_tokens
    cached_text_tokens reasoning_tokens cache_write_tokens_details"""
ANTHROPIC = """input_tokens output_tokens cache_read_input_tokens cache_creation_input_tokens cache_creation
    ephemeral_5m_input_tokens ephemeral_1h_input_tokens output_tokens_details thinking_tokens server_tool_use
    web_search_requests web_fetch_requests service_tier speed inference_geo iterations type model fallback_credit status
    reason remove_to_redeem"""
GEMINI = """prompt_token_count candidates_token_count thoughts_token_count cached_content_token_count total_token_count
    tool_use_prompt_token_count prompt_tokens_details cache_tokens_details candidates_tokens_details
    tool_use_prompt_tokens_details modality token_count traffic_type service_tier"""
LIVE = "total_audio_seconds total_audio_video_seconds total_standby_seconds"  # These have no price.
INTERACTIONS = f"""total_input_tokens total_output_tokens total_thought_tokens total_cached_tokens total_tool_use_tokens
    total_tokens initial_input_tokens input_tokens_by_modality output_tokens_by_modality cached_tokens_by_modality
    tool_use_tokens_by_modality modality tokens grounding_tool_count type count {LIVE}"""


def sdk_type(name):
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        pytest.skip(f"this version of the SDK has no {name}")


def leaves(annotation):
    """The classes and literal values in an annotation."""
    arguments = typing.get_args(annotation)
    return [leaf for argument in arguments for leaf in leaves(argument)] if arguments else [annotation]


def example(annotation, names, by_alias):
    """A value in which every count is above zero. The names of its fields are added to `names`."""
    value = 7 if int in leaves(annotation) else None
    for model in leaves(annotation):
        if isinstance(model, type) and issubclass(model, pydantic.BaseModel):
            model.model_rebuild()
            names.update(model.model_fields)
            fields = model.model_fields.items()
            value = {
                field.alias if by_alias else name: example(field.annotation, names, by_alias) for name, field in fields
            }
    return [value] if "list[" in str(annotation).lower() else value


@pytest.mark.parametrize(
    ("type_name", "wire_format", "key", "decided"),
    [
        ("openai.types:CompletionUsage", openai_chat, "usage", OPENAI),
        ("openai.types.responses:ResponseUsage", openai_responses, "usage", OPENAI),
        ("openai.types.responses.response:ToolUsage", openai_responses, "tool_usage", OPENAI),
        ("anthropic.types:Usage", anthropic_messages, "usage", ANTHROPIC),
        ("anthropic.types.beta:BetaUsage", anthropic_messages, "usage", ANTHROPIC),
        ("google.genai.types:GenerateContentResponseUsageMetadata", gemini, "usageMetadata", GEMINI),
        ("google.genai._gaos.types.interactions.usage:Usage", gemini_interactions, "usage", INTERACTIONS),
    ],
    ids=lambda value: value if isinstance(value, str) and ":" in value else "",
)
def test_every_field_of_a_usage_type_is_decided(type_name, wire_format, key, decided):
    names = set()
    counts = example(sdk_type(type_name), names, by_alias=wire_format is gemini)
    assert names <= set(decided.split())
    counts.pop("grounding_tool_count", None)
    body = {"usage": {"input_tokens": 1}, key: counts}
    assert wire_format.read_reply(body).fees.keys() == names & set(LIVE.split())
    assert wire_format.read_reply(body | {key: counts | {"novelty": 1}}).fees["novelty"] == 1


def test_every_tool_of_a_response_is_decided():
    items = leaves(sdk_type("openai.types.responses:ResponseOutputItem"))
    kinds = {kind for item in items if isinstance(item, type) for kind in leaves(item.model_fields["type"].annotation)}
    output = [{"type": kind} for kind in kinds]
    reply = openai_responses.read_reply({"usage": {"input_tokens": 1}, "output": output})
    assert reply.usage.details == {"web_searches": 1, "storage_searches": 1}
    assert reply.fees.keys() == {"container", "image_generation"}


def test_every_tier_is_decided():
    tiers = set(leaves(sdk_type("openai.types.responses.service_tier:ServiceTier"))) - {type(None)}
    assert tiers <= {"auto", "default", "flex", "scale", "priority", "fast", "ultrafast"}
    traffic = {each.value.removeprefix("ON_DEMAND") for each in sdk_type("google.genai.types:TrafficType")}
    assert traffic <= {"", "_PRIORITY", "_FLEX", "_OFFPEAK", "PROVISIONED_THROUGHPUT", "TRAFFIC_TYPE_UNSPECIFIED"}
