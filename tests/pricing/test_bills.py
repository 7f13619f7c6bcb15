"""All that moves a bill is priced, or else the cost says that it is partial."""

import pytest

from otel_tokens.formats import gemini, gemini_interactions
from otel_tokens.model import Endpoint, Request
from otel_tokens.pricing import Prices
from tests.pricing.bills import AZURE, GATEWAY, OPENAI, assert_cost, chat, claude, message, respond, tokens

GPT, OPUS = tokens(2.5, 15), tokens(5, 25)  # gpt-5.4 and claude-opus-5.
SEARCH = {"type": "web_search_call", "status": "completed", "action": {"type": "search"}}
PICTURE = {"type": "image_generation_call", "status": "completed"}
DRAWN = {"input_tokens": 50, "output_tokens": 6000, "input_tokens_details": {"text_tokens": 30, "image_tokens": 20}}


@pytest.mark.parametrize(
    ("url", "tier", "factor", "partial"),
    [
        (OPENAI, "default", 1, False),
        (OPENAI, "priority", 2, False),
        (OPENAI, "scale", 1, True),
        (AZURE, "priority", 2, False),
        (AZURE, "flex", 0.5, False),
        ("https://eu.api.openai.com/v1", "priority", 2.2, False),
    ],
)
def test_tiers_and_regions(url, tier, factor, partial):
    assert_cost(chat("gpt-5.4", url, service_tier=tier), GPT * factor, partial)


def test_the_tier_that_was_asked_for_counts_only_if_the_reply_names_none():
    asked = {"service_tier": "priority"}
    assert_cost(chat("gpt-5.4", options=asked), 2 * GPT)
    assert_cost(chat("gpt-5.4", options=asked, service_tier="default"), GPT)


def test_a_completion_window_is_a_discount_that_no_reply_repeats():
    options = {"background_options": {"completion_window": "2h"}}
    assert_cost(respond("gpt-5.4", options=options, service_tier="default"), 0.7 * GPT)


@pytest.mark.parametrize(("region", "factor", "partial"), [("global", 1, False), ("us", 1.1, False), ("moon", 1, True)])
def test_a_region_applies_to_tokens_and_not_to_searches(region, factor, partial):
    usage = {"inference_geo": region, "server_tool_use": {"web_search_requests": 2}}
    assert_cost(claude(message("claude-opus-5", usage)), OPUS * factor + 0.02, partial)


@pytest.mark.parametrize(
    ("items", "more", "extra", "partial"),
    [
        ([SEARCH, SEARCH | {"status": "failed"}, SEARCH | {"action": {"type": "open_page"}}], {}, 0.01, False),
        ([SEARCH] * 3, {"tool_usage": {"web_search": {"num_requests": 2}}}, 0.02, False),
        ([{"type": "file_search_call"}], {}, 0.0025, False),
        ([PICTURE], {"tool_usage": {"image_gen": DRAWN}}, (30 * 5 + 20 * 8 + 6000 * 30) / 1e6, False),
        (
            [PICTURE],
            {"tool_usage": {"image_gen": DRAWN}, "tools": [{"type": "image_generation", "model": "x"}]},
            0,
            True,
        ),
        ([PICTURE], {}, 0, True),
        ([{"type": "code_interpreter_call", "container_id": "c"}], {}, 0, True),
        ([{"type": "shell_call", "call_id": "c", "environment": {"type": "local"}}], {}, 0, False),
        ([{"type": "teleport_call"}], {}, 0, True),
        ([], {"tool_usage": {"teleport": {"num_requests": 1}}}, 0, True),
        ([], {"tool_usage": {"teleport": {"num_requests": 0}}}, 0, False),
    ],
)
def test_hosted_tools(items, more, extra, partial):
    assert_cost(respond("gpt-5.4", *items, **more), GPT + extra, partial)


def test_the_older_search_tool_costs_more_on_a_model_that_does_not_reason():
    tools = [{"type": "web_search_preview"}]
    assert_cost(respond("gpt-4o", SEARCH, tools=tools), tokens(2.5, 10) + 0.025)
    assert_cost(respond("gpt-5.4", SEARCH, tools=tools), GPT + 0.01)


def test_the_log_names_what_has_no_price_and_the_user_can_give_it(caplog):
    runs = [{"type": "code_interpreter_call", "container_id": "c"}] * 2
    respond("gpt-5.4", *runs)
    assert caplog.text.count("no price is known for the fee 'container'") == 1
    assert_cost(respond("gpt-5.4", *runs, prices={"*": {"fees": {"container": 30}}}), GPT + 0.03)


@pytest.mark.parametrize(
    ("usage", "partial"),
    [
        ({"video_seconds": 3}, True),
        ({"prompt_tokens_details": {"hologram_tokens": 3}}, True),
        ({"completion_tokens_details": {"audio_tokens": 3}}, True),
        ({"video_seconds": 0, "queue_time": 0.2, "tokens_per_second": 90, "note": "x"}, False),
    ],
)
def test_a_count_that_we_cannot_price_makes_the_cost_partial(usage, partial):
    assert_cost(chat("gpt-5.4", usage=usage), GPT, partial)


@pytest.mark.parametrize(
    ("category", "output", "dollars"), [("cyber", 0, 0), (None, 0, 0), ("bio", 0, 0.005), ("cyber", 100, OPUS)]
)
@pytest.mark.parametrize("streamed", [False, True])
def test_a_refusal_is_free_in_some_categories_if_it_comes_before_any_output(category, output, dollars, streamed):
    stop = {"stop_reason": "refusal", "stop_details": {"type": "refusal", "category": category}}
    body = message("claude-opus-5", {"output_tokens": output}, **stop)
    start = {"type": "message_start", "message": message("claude-opus-5", {"output_tokens": 0}, stop_reason=None)}
    events = [
        start,
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": output}},
        {"type": "message_stop"},
    ]
    assert_cost(claude(events if streamed else body), dollars)


def test_a_free_refusal_before_a_fallback():
    first = {"type": "message", "model": "claude-fable-5", "input_tokens": 1000, "output_tokens": 0}
    second = {"type": "fallback_message", "model": "claude-opus-5", "input_tokens": 1000, "output_tokens": 100}
    block = {
        "type": "fallback",
        "from": {"model": "claude-fable-5"},
        "trigger": {"type": "refusal", "category": "cyber"},
    }
    assert_cost(claude(message("claude-opus-5", {"iterations": [first, second]}, content=[block])), OPUS)


@pytest.mark.parametrize(
    "usage",
    [
        {"cache_read_input_tokens": 600, "cache_creation_input_tokens": 300},
        {"prompt_tokens_details": {"cached_tokens": 600, "cache_creation_tokens": 300}},
        {"prompt_tokens": 100, "cache_read_input_tokens": 600, "cache_creation_input_tokens": 300},
        {"prompt_tokens": 100, "total_tokens": 1100, "cache_read_tokens": 600, "cache_write_tokens": 300},
    ],
)
def test_a_gateways_cache_counts(usage):
    record = chat("claude-sonnet-4-6", GATEWAY, usage)
    assert (record.usage.input_tokens, record.usage.output_tokens) == (1000, 100)
    assert_cost(record, (100 * 3 + 600 * 0.3 + 300 * 3.75 + 100 * 15) / 1e6)


@pytest.mark.parametrize(
    ("reply", "dollars"),
    [
        ({"headers": {"x-litellm-response-cost": "1.2e-2"}}, 0.012),
        ({"headers": {"x-litellm-response-cost": "0.0"}}, GPT),
        ({"headers": {"x-litellm-response-cost": "None"}}, GPT),
        ({"headers": {"x-litellm-model-name": "anthropic/claude-opus-5"}}, OPUS),
        ({"headers": {"x-litellm-model-name": "azure/our-deployment"}}, GPT),
        ({"headers": {"x-ms-served-model": "gpt-4o-2024-08-06"}}, tokens(2.5, 10)),
        ({"headers": {"Helicone-Cache": "HIT"}}, 0),
        ({"headers": {"x-portkey-cache-status": "SEMANTIC HIT"}}, 0),
        ({"headers": {"cf-aig-cache-status": "MISS"}}, GPT),
        ({"usage": {"cost": 0.5, "video_seconds": 3}}, 0.5),
        ({"usage": {"cost": 0, "is_byok": True, "market_cost": 0.25}}, 0.25),
        ({"provider_metadata": {"gateway": {"cost": "0.04"}}}, 0.04),
    ],
)
def test_what_a_gateway_says_of_a_call(reply, dollars):
    assert_cost(chat("gpt-5.4", GATEWAY, **reply), dollars)


def test_a_compound_system_is_billed_for_each_model_that_it_ran():
    run = {"model": "llama-3.3-70b-versatile", "usage": {"prompt_tokens": 500, "completion_tokens": 50}}
    record = chat("groq/compound", "https://api.groq.com/openai/v1", usage_breakdown={"models": [run, run]})
    assert_cost(record, tokens(0.59, 0.79))


@pytest.mark.parametrize(
    ("counts", "grounding", "dollars", "partial"),
    [
        ({"trafficType": "ON_DEMAND"}, {"webSearchQueries": ["a", "b"], "imageSearchQueries": ["c"]}, 0.0452, False),
        ({"trafficType": "ON_DEMAND_PRIORITY"}, {}, 0.0032 * 1.8, False),
        ({"trafficType": "PROVISIONED_THROUGHPUT"}, {}, 0.0032, True),
        ({}, {"groundingChunks": [{"maps": {}}], "retrievalQueries": ["a", "b"]}, 0.0312, False),
        ({}, {"retrievalQueries": ["a"]}, 0.0032, True),
    ],
)
def test_geminis_tiers_and_grounding(counts, grounding, dollars, partial):
    body = {"usageMetadata": {"promptTokenCount": 1000, "candidatesTokenCount": 100, **counts}}
    reply = gemini.read_reply(body | {"candidates": [{"groundingMetadata": grounding}]})
    request = Request(gemini.FORMAT, "gemini-3.1-pro-preview", ())
    _, cost = Prices().bill(Endpoint("gcp.vertex_ai"), request, reply, reply.usage, 1_798_000_000)
    assert (cost.total / 1e12, cost.partial) == (pytest.approx(dollars), partial)


def test_an_interaction_names_its_grounding_and_nothing_else():
    counts = {
        "total_input_tokens": 9,
        "raw_prompt_token": 40,
        "grounding_tool_count": [{"type": "google_maps", "count": 2}],
    }
    assert gemini_interactions.read_reply({"usage": counts}).fees == {"maps_search": 2}
