"""Which price a name gets, what a budget is quoted, and what a user's own prices can say."""

import copy
import json
from datetime import UTC, date, datetime
from pathlib import Path

import pytest
from genai_prices import data_snapshot

from otel_tokens import pricing
from otel_tokens.formats import openai_chat
from otel_tokens.model import PICO, Endpoint, Reply, Usage
from otel_tokens.pricing import Prices
from otel_tokens.pricing.custom import load_prices
from otel_tokens.pricing.rates import FINE
from otel_tokens.runtime.errors import ConfigurationError
from tests.pricing.bills import assert_cost, chat, tokens

NOW = datetime(2027, 1, 2, 9, tzinfo=UTC).timestamp()
USAGE = Usage(1000, 100)
GATEWAY, AZURE = Endpoint("openai", "localhost", 4000, "http://localhost/v1"), Endpoint("azure.ai.openai")
OPENROUTER = Endpoint("openrouter", "openrouter.ai", 443, "https://openrouter.ai/api/v1")
SONNET = "anthropic.claude-sonnet-4-5-20250929-v1:0"


def bedrock(region):
    return Endpoint("aws.bedrock", f"bedrock-runtime.{region}.amazonaws.com")


def dollars(endpoint, model, prices=None, usage=USAGE, **terms):
    cost = Prices(prices).tariff(endpoint, model, NOW, **terms).cost(usage)
    return cost and ("partial" if cost.partial else pytest.approx(cost.total / PICO))


@pytest.mark.parametrize(
    ("endpoint", "model", "expected"),
    [
        (GATEWAY, "anthropic/claude-sonnet-4.6", tokens(3, 15)),
        (GATEWAY, "claude-opus-5[1m]", tokens(5, 25)),
        (GATEWAY, "claude-opus-4-1-20250805", tokens(15, 75)),
        (GATEWAY, "claude-opus-4-19", None),
        (GATEWAY, "gemini-3.6-flash-nano", None),
        (GATEWAY, "groq/llama-3.3-70b-versatile", tokens(0.59, 0.79)),
        (GATEWAY, "ft:gpt-4.1-2025-04-14:acme::a1", tokens(3, 12)),
        (GATEWAY, "ft:gpt-5.4-2026-03-05:acme::a1", None),
        (AZURE, "o4-mini-2025-04-16.ft-a1", None),
        (Endpoint("gcp.gemini"), "models/gemini-3.1-pro-preview", tokens(2, 12)),
        (
            Endpoint("gcp.vertex_ai", "europe-west1-aiplatform.googleapis.com"),
            "claude-opus-5@default",
            tokens(5.5, 27.5),
        ),
        (Endpoint("gcp.vertex_ai", "us-east5-aiplatform.googleapis.com"), "claude-opus-4-1@20250805", tokens(15, 75)),
        (OPENROUTER, "openai/gpt-4o-mini:nitro", tokens(0.15, 0.6)),
        (OPENROUTER, "openai/gpt-4o-mini:free", 0),
        (bedrock("eu-west-1"), f"global.{SONNET}", tokens(3, 15)),
        (bedrock("eu-west-1"), f"arn:aws:bedrock:eu-west-1:1:inference-profile/eu.{SONNET}", tokens(3.3, 16.5)),
        (bedrock("us-gov-west-1"), f"us-gov.{SONNET}", tokens(3.6, 18)),
        (bedrock("us-east-1"), "us.amazon.nova-lite-v1:0", tokens(0.06, 0.24)),
        (bedrock("eu-central-1"), "eu.amazon.nova-lite-v1:0", tokens(0.078, 0.312)),
        (bedrock("af-south-9"), "amazon.nova-lite-v1:0", "partial"),
        (bedrock("us-east-1"), "arn:aws:bedrock:us-east-1:1:application-inference-profile/a1", None),
        (Endpoint("ollama", "localhost"), "gpt-oss:20b", 0),
        (GATEWAY, "/models/qwen3-8b.gguf", 0),
        (Endpoint("ollama", "localhost"), "gpt-oss:120b-cloud", None),
        (Endpoint("ollama", "ollama.com"), "gpt-oss:20b", None),
        (Endpoint("ollama", "localhost"), "gpt-4o", tokens(2.5, 10)),
        (GATEWAY, "llama-3.3-70b", None),
    ],
)
def test_a_name_gets_its_own_price_or_none(endpoint, model, expected):
    assert dollars(endpoint, model) == expected


def test_the_price_of_the_model_that_was_asked_for_is_only_a_guess_for_another():
    assert_cost(chat("gpt-4o-2031-01-01", asked="gpt-4o"), tokens(2.5, 10))
    assert_cost(chat("something-else", asked="gpt-4o"), tokens(2.5, 10), partial=True)
    assert dollars(OPENROUTER, "unlisted/model", requested="openai/gpt-4o-mini:free") is None


def test_a_rerank_is_billed_in_search_units():
    assert dollars(Endpoint("cohere"), "rerank-v3.5", usage=Usage(900, details={"rerank_searches": 3})) == 0.006


def quoted(prices, model, has_media=False, **body):
    rates = prices.quote(GATEWAY, openai_chat.read_request({"model": model, **body}), NOW, has_media).rates(1)
    return rates and (rates.input / FINE / 1e6, rates.output / FINE / 1e6)


def test_a_quote_is_the_worst_case_of_what_a_request_asks_for():
    assert quoted(Prices(), "gpt-5.4", service_tier="priority") == (5, 30)
    assert quoted(Prices(), "gpt-audio") == (2.5, 10)
    assert quoted(Prices(), "gpt-audio", True, modalities=["text", "audio"]) == (32, 64)
    assert quoted(Prices(), "claude-sonnet-5", fallbacks=[{"model": "claude-opus-5", "speed": "fast"}]) == (10, 50)


def test_a_quote_learns_what_an_alias_stands_for():
    prices = Prices()

    def answer(alias, **reply):
        prices.bill(GATEWAY, openai_chat.read_request({"model": alias}), Reply(**reply), USAGE, NOW)

    assert quoted(prices, "router") is None
    for model in ("gpt-4o-mini", "gpt-4o", "gpt-4o-mini"):
        answer("router", model=model)
    assert quoted(prices, "router") == (2.5, 10)
    assert prices.facts(GATEWAY, "router").max_output == 16_384
    answer("secret", model="secret", cost=3 * 10**9)
    assert quoted(prices, "secret") == (2, 10)


def test_a_list_that_the_app_refreshes_is_used_at_once():
    prices, snapshot = Prices(), data_snapshot.get_snapshot()
    assert date(2026, 12, 21) <= pricing.list_date() <= date.today()
    assert prices.tariff(GATEWAY, "gpt-4o", NOW).tiers
    openai = copy.copy(next(provider for provider in snapshot.providers if provider.id == "openai"))
    openai.models = []
    data_snapshot.set_custom_snapshot(data_snapshot.DataSnapshot([openai], True))
    try:
        assert not prices.tariff(GATEWAY, "gpt-4o", NOW).tiers
        assert pricing.list_date() == date.today()
    finally:
        data_snapshot.set_custom_snapshot(None)


def test_each_row_of_the_table_has_a_source_and_could_be_a_users_entry():
    table = json.loads(Path(pricing.__file__).with_name("table.json").read_text())
    for row in table["rows"]:
        assert row.pop("source") in table["sources"]
        assert date.fromisoformat(row.pop("date"))
        assert load_prices(dict.fromkeys(row.pop("models"), row))


def test_a_users_entries_adjust_replace_and_rename():
    own = {
        "*": {"sellers": ["azure"], "factor": 1.1},
        "support-bot": {"same_as": "gpt-4o"},
        "mine": {"input": 1, "output": 2, "tiers": {"gold": 3}, "long_context": {"above": 1000, "input": 5}},
        "gpt-5.4": {"input": 1, "output": 2},
    }
    assert dollars(AZURE, "support-bot", own) == tokens(2.75, 11)
    assert dollars(GATEWAY, "gpt-4o", own) == tokens(2.5, 10)
    assert dollars(GATEWAY, "mine", own, tier="gold") == tokens(3, 6)
    assert dollars(GATEWAY, "mine", own, Usage(2000, 100)) == 0.0102
    assert dollars(GATEWAY, "gpt-5.4", own, tier="priority") == tokens(2, 4)


def test_a_users_facts_go_over_the_tables():
    facts = Prices({"claude-*": {"max_output": 9}}).facts(bedrock("us-east-1"), "claude-haiku-4-5-20251001")
    assert (facts.max_output, facts.cache_minimum) == (9, 4096)
    assert [(each.seconds, each.write_factor) for each in facts.cache_lifetimes] == [(300, 1.25), (3600, 2)]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"fees": 3}, "key 'fees' must be a table"),
        ({"tiers": {"flex": "half"}}, "key 'tiers': 'flex' must be a number"),
        ({"cache_lifetimes": ["soon"]}, "key 'cache_lifetimes' must be like"),
        ({"long_context": {"input": 1}}, "key 'long_context' must be like"),
        ({"caches_unasked": "yes"}, "true or false"),
        ({"input": 1}, "key 'output' is missing"),
    ],
)
def test_a_mistake_in_an_entry_is_named(entry, message):
    with pytest.raises(ConfigurationError, match=message):
        Prices({"model": entry})


def test_the_makers_price_splits_a_cost_that_an_unlisted_host_states():
    request, reply = openai_chat.read_request({"model": "openai/gpt-4o"}), Reply(cost=7000)
    _, cost = Prices().bill(Endpoint("together"), request, reply, USAGE, NOW)
    assert (cost.total, cost.input) == (7000, 5000)
