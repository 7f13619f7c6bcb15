import random
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from otel_tokens import Usage
from otel_tokens.model import PICO, Endpoint
from otel_tokens.pricing import Prices
from otel_tokens.testing import capture

NOW = datetime(2027, 1, 2, 9, tzinfo=UTC).timestamp()
URLS = {
    "openai": "https://api.openai.com/v1/",
    "anthropic": "https://api.anthropic.com/",
    "google": "https://generativelanguage.googleapis.com/",
    "deepseek": "https://api.deepseek.com/",
    "x-ai": "https://api.x.ai/v1/",
    "groq": "https://api.groq.com/openai/v1/",
    "perplexity": "https://api.perplexity.ai/",
}
CONTEXTS = {"": None, "flex": {"service_tier": "flex"}, "batch": {"processing": "batch"}}


@pytest.mark.parametrize("provider", URLS)
def test_our_cost_equals_that_of_genai_prices(provider):
    rng, prices, endpoint = random.Random(provider), Prices(), Endpoint(provider, url=URLS[provider])
    [listed] = [each for each in get_snapshot().providers if each.id == provider]
    models = [model.id for model in listed.models if listed.find_model(model.id)]
    assert models
    for model in models * 4:
        total, output = rng.choice([900, 200_000, 200_001, 272_001, 700_000]), rng.randrange(5000)
        at, tier = NOW - rng.randrange(700 * 86400), rng.choice(list(CONTEXTS))
        when, info = datetime.fromtimestamp(at, UTC), listed.find_model(model)
        price = info.get_prices(when, CONTEXTS[tier])
        if not price.input_mtok:
            continue
        if price == info.get_prices(when):
            tier = ""
        # What the list has no price for is our table's matter.
        read = rng.randrange(total // 3) if price.cache_read_mtok else 0
        written = rng.randrange(total // 3) if price.cache_write_mtok else 0
        audio = rng.randrange(total // 3) if price.input_audio_mtok else 0
        details = {
            "cache_write_1h_tokens": written // 3 if price.cache_write_1h_mtok else 0,
            "web_searches": rng.randrange(3) if price.web_searches_kcount else 0,
            "input_audio_tokens": audio,
            "cache_audio_read_tokens": min(audio, read) // 2 if price.cache_audio_read_mtok else 0,
            "output_image_tokens": output // 3 if price.output_image_mtok else 0,
        }
        usage = Usage(total, output, read, written, output // 2, details)
        counts = {"input_tokens": total, "output_tokens": output, "output_reasoning_tokens": output // 2}
        counts |= {"cache_read_tokens": read, "cache_write_tokens": written, "input_image_tokens": 0, **details}
        counts |= dict.fromkeys(("input_video_tokens", "output_audio_tokens", "output_video_tokens"), 0)
        expected = price.calc_price(genai_prices.Usage(**counts, cache_image_read_tokens=0))["total_price"]
        tariff = prices.tariff(endpoint, model, at, tier)
        if "search" not in model:  # Our table adds the fee for each request.
            assert tariff.cost(usage).total == pytest.approx(float(expected * PICO), abs=1), (model, tier, at)
        assert tariff.window == (info.context_window or 0)


@pytest.mark.parametrize(
    ("provider", "model", "tier", "tokens", "dollars"),
    [
        ("anthropic", "claude-sonnet-4-0", "batch", 1000, (600 * 1.5 + 400 * 0.15 + 100 * 7.5) / 1e6 + 2 * 0.01),
        ("google", "gemini-2.5-pro", "flex", 300_400, (300_000 * 1.25 + 400 * 0.125 + 100 * 7.5) / 1e6 + 2 * 0.035),
    ],
)
def test_a_cheap_tier_halves_tokens_and_not_searches(provider, model, tier, tokens, dollars):
    tariff = Prices().tariff(Endpoint(provider, url=URLS[provider]), model, NOW - 100 * 86400, tier)
    usage = Usage(tokens, 100, 400, details={"web_searches": 2})
    assert tariff.cost(usage).total / PICO == pytest.approx(dollars)


def test_a_bedrock_model_id_has_bedrocks_price_wherever_it_is_seen():
    model, usage = "us.anthropic.claude-sonnet-4-5-20250929-v1:0", Usage(1000, 100)
    on_bedrock = Prices().tariff(Endpoint("aws.bedrock"), model, NOW).cost(usage)
    assert on_bedrock.total > 0
    assert Prices().tariff(Endpoint("anthropic"), model, NOW).cost(usage) == on_bedrock


def test_audio_has_its_own_price():
    usage = Usage(1000, 100, details={"input_audio_tokens": 600})
    tariff = Prices().tariff(Endpoint("gcp.gemini", url=URLS["google"]), "gemini-2.5-flash", NOW - 100 * 86400)
    assert tariff.cost(usage).total / PICO == pytest.approx((400 * 0.3 + 600 * 1 + 100 * 2.5) / 1e6)


def ask(server, model, **options):
    server.script(input=1000, output=100, cache_read=500)
    with capture(**options) as captured:
        server.openai().chat.completions.create(model=model, messages=[{"role": "user", "content": "Hi"}])
    return captured.spans[0].attributes


@pytest.mark.parametrize("model", ["my-model", "deepseek-r1", "mistral-small", "gpt-oss-120b"])
def test_an_unknown_price_is_absent(server, model):
    """Open weights on an unknown host do not cost what their maker's API does."""
    attributes = ask(server, model)
    assert attributes["gen_ai.usage.input_tokens"] == 1000
    assert not {"otel_tokens.cost.usd", "otel_tokens.context.window"} & attributes.keys()


@pytest.mark.parametrize("model", ["my-model", "MY-MODEL-2026-11-30", "llama-4-scout"])
def test_the_users_own_prices_and_windows(server, model):
    entry = {"input": 2, "output": 10, "cache_read": 0.2, "context_window": 4000}
    attributes = ask(server, model, prices={"my-model": entry, "llama-*": entry})
    assert attributes["otel_tokens.cost.usd"] == 0.0021
    assert attributes["otel_tokens.context.utilization"] == 0.25


def test_a_window_alone_keeps_the_list_price(server):
    attributes = ask(server, "gpt-4o", prices={"gpt-4o": {"context_window": 2000}})
    assert (attributes["otel_tokens.context.window"], attributes["otel_tokens.cost.usd"]) == (2000, 0.002875)
