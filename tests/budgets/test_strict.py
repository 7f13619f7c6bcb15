import asyncio
import inspect
import pickle

import openai
import pydantic
import pytest

import otel_tokens
from otel_tokens import BudgetExceeded
from tests.budgets.support import attribute, chat, holds_nothing, prompt
from tests.support.model_server import Script

CHAT = {"model": "test-model", "messages": prompt()}
RESPONSES = {"model": "test-model", "input": "hi"}
MESSAGES = CHAT | {"max_tokens": 4000}


class Answer(pydantic.BaseModel):
    value: int


async def done(value):
    return await value if inspect.isawaitable(value) else value


async def drain(items):
    return [item async for item in items] if hasattr(items, "__aiter__") else list(items)


async def inside(manager, use):
    if hasattr(manager, "__aenter__"):
        async with manager as entered:
            return await use(entered)
    with manager as entered:
        return await use(entered)


async def parsed(response):
    return await done((await done(response)).parse())


async def streamed(stream):
    return await drain(await done(stream))


async def raw_streamed(response):
    return await drain(await parsed(response))


WAYS = {
    "plain": lambda api, body: done(api.create(**body)),
    "raw": lambda api, body: done(api.with_raw_response.create(**body)),
    "stream": lambda api, body: streamed(api.create(**body, stream=True)),
    "raw stream": lambda api, body: raw_streamed(api.with_raw_response.create(**body, stream=True)),
    "helper": lambda api, body: inside(api.stream(**body), drain),
    "streaming response": lambda api, body: inside(api.with_streaming_response.create(**body), parsed),
    "streaming json": lambda api, body: inside(api.with_streaming_response.create(**body), lambda r: done(r.json())),
    "streaming lines": lambda api, body: inside(
        api.with_streaming_response.create(**body, stream=True), lambda response: drain(response.iter_lines())
    ),
}
APIS = {
    "chat": ("openai", lambda client: client.chat.completions, CHAT, "response_format"),
    "responses": ("openai", lambda client: client.responses, RESPONSES, "text_format"),
    "messages": ("anthropic", lambda client: client.messages, MESSAGES, "output_format"),
}


@pytest.mark.parametrize("prefix", ["", "async_"])
@pytest.mark.parametrize("api", APIS)
def test_a_reply_cut_by_our_cap_raises_however_it_is_read(server, captured, api, prefix):
    sdk, resource_of, body, schema = APIS[api]
    ways = WAYS | {"parse": lambda api, body: done(api.parse(**body, **{schema: Answer}))}

    async def scenario():
        resource = resource_of(getattr(server, prefix + sdk)())
        for way, use in ways.items():
            server.script(output=20, text='{"value": 1}')
            with otel_tokens.budget(output_tokens=50):
                assert await use(resource, body), way
            server.script(output=500, text='{"val')
            with otel_tokens.budget(output_tokens=50) as limited, pytest.raises(BudgetExceeded) as caught:
                await use(resource, body)
                pytest.fail(way)
            cap = 45 if server.received[-1].body.get("stream") else 50  # A stream leaves a tenth.
            assert (server.bills[-1].output, caught.value.reason) == (cap, "cut_short"), way
            assert caught.value.reply is not None, way
            assert pickle.loads(pickle.dumps(caught.value)).limit == 50
            assert holds_nothing(limited)

    asyncio.run(scenario())
    assert [attribute(span, "reason") for span in captured.named("budget.exceeded")] == ["cut_short"] * len(ways)


def test_the_error_carries_the_reply(client, server):
    server.respond = lambda body: Script(output=500, text="half of it")
    with otel_tokens.budget(output_tokens=50), pytest.raises(BudgetExceeded) as plain:
        chat(client)
    with otel_tokens.budget(output_tokens=50), pytest.raises(BudgetExceeded) as raw:
        client.chat.completions.with_raw_response.create(**CHAT)
    assert plain.value.reply.choices[0].message.content == "half of it"
    assert raw.value.reply.parse().choices[0].message.content == "half of it"
    assert pickle.loads(pickle.dumps(plain.value)).reply == plain.value.reply


@pytest.mark.parametrize(("unit", "limit"), [("tokens", 400), ("output_tokens", 300), ("usd", 0.0031)])
def test_the_cap_is_what_is_left(budget, client, server, unit, limit):
    server.respond = lambda body: Script(output=10_000)
    with budget(**{unit: limit}) as limited:
        with pytest.raises(BudgetExceeded, match="cut short"):
            chat(client, 93, max_tokens=64_000)
        with pytest.raises(BudgetExceeded, match="Nothing was sent"):
            chat(client, 93)
    assert server.received[0].body["max_tokens"] == pytest.approx(300, abs=5)
    assert getattr(limited.used, unit) == pytest.approx(limit, rel=0.02)


def test_the_tightest_strict_budget_caps_and_only_strict_ones_hold_it_all(budget, client, server):
    with (
        budget(output_tokens=5000) as wide,
        budget(output_tokens=10, strict=False) as lenient,
        otel_tokens.budget(output_tokens=9000),
        budget(output_tokens=2000),
        chat(client, stream=True),
    ):
        assert wide.balance().held.output_tokens == server.received[0].body["max_tokens"] == 1800
        assert lenient.balance().held.output_tokens == 500


def test_a_cap_of_the_apps_or_the_servers_is_not_ours(client, server):
    server.script(output=500)
    choice = {"index": 0, "finish_reason": "length", "message": {"role": "assistant", "content": "cut"}}
    server.script(body={"choices": [choice], "usage": {"prompt_tokens": 8, "completion_tokens": 100}})
    with otel_tokens.budget(tokens=1000):
        assert chat(client, max_tokens=20).choices[0].finish_reason == "length"
        assert chat(client).choices[0].finish_reason == "length"
    assert server.received[0].body["max_tokens"] == 20


@pytest.mark.parametrize(
    ("options", "sent"),
    [
        ({"model": "gpt-5"}, {"max_completion_tokens": 100}),
        ({"model": "gpt-oss-20b"}, {"max_tokens": 100}),
        ({"max_completion_tokens": 900}, {"max_completion_tokens": 100}),
        ({"max_completion_tokens": 900, "max_tokens": 900}, {"max_completion_tokens": 100, "max_tokens": 100}),
        ({"extra_body": {"max_tokens": 900}}, {"max_tokens": 100}),
        ({"n": 4, "max_tokens": 50}, {"max_tokens": 25}),
    ],
)
def test_which_field_is_capped(client, server, options, sent):
    before = repr(options)
    with otel_tokens.budget(output_tokens=100):
        chat(client, **options)
    assert {key: value for key, value in server.received[0].body.items() if key.startswith("max_")} == sent
    assert repr(options) == before


def test_less_room_than_the_smallest_cap_is_a_refusal(budget, client, server):
    with budget(output_tokens=15), pytest.raises(BudgetExceeded) as caught:
        client.responses.create(**RESPONSES)
    assert (caught.value.needed, server.received) == (16, [])


def test_the_thinking_budget_stays_below_the_cap(server, captured):
    with otel_tokens.budget(output_tokens=2000):
        server.anthropic().messages.create(**MESSAGES, thinking={"type": "enabled", "budget_tokens": 3000})
    body = server.received[0].body
    assert (body["max_tokens"], body["thinking"]["budget_tokens"]) == (2000, 1999)


def test_cache_writes_do_not_carry_spend_past_a_money_limit(server, captured):
    server.script(input=2007, cache_write=2007, output=10_000)
    body = MESSAGES | {"model": "claude-sonnet-4-5", "messages": prompt(2000)}
    with otel_tokens.budget(usd=0.01) as limited, pytest.raises(BudgetExceeded, match="cut short"):
        server.anthropic().messages.create(**body)
    assert limited.used.usd == pytest.approx(0.01, rel=0.02)


@pytest.mark.parametrize(("ttl", "rate"), [("5m", 3.75), ("1h", 6)])
def test_input_is_held_at_the_price_of_its_cache_lifetime(server, captured, ttl, rate):
    block = {"type": "text", "text": "word " * 100_000 + "'1h'", "cache_control": {"type": "ephemeral", "ttl": ttl}}
    body = {"model": "claude-sonnet-4-5", "max_tokens": 1, "messages": [{"role": "user", "content": [block]}]}
    with otel_tokens.budget(usd=0.01), pytest.raises(BudgetExceeded) as caught:
        server.anthropic().messages.create(**body)
    assert caught.value.needed == pytest.approx(rate / 10, rel=0.01)


def test_each_call_is_held_for_its_own_number_of_replies(client):
    with otel_tokens.budget(output_tokens=1000) as limited:
        for replies in (1, 4, 1):
            with chat(client, n=replies, max_tokens=50, stream=True):
                assert limited.balance().held.output_tokens == 50 * replies


def test_a_gemini_model_that_can_write_more_than_the_rest_is_capped(client, server):
    with otel_tokens.budget(output_tokens=100_000):
        chat(client, model="gemini-omni-1.2-flash")
    assert server.received[0].body["max_tokens"] == 100_000


@pytest.mark.parametrize("model", ["gpt-4o", "gemini-2.5-pro"])
def test_no_cap_is_added_when_the_longest_reply_fits(client, server, model):
    with otel_tokens.budget(tokens=500_000):
        chat(client, model=model)
    assert server.received[0].body.keys() == {"model", "messages"}


def complaint(message):
    return Script(status=400, body={"error": {"message": message}})


def caps_sent(server):
    return [[value for key, value in each.body.items() if key.startswith("max_")] for each in server.received]


@pytest.mark.parametrize("stream", [False, True])
def test_a_cap_above_what_the_server_can_write_is_taken_back_whatever_it_says(client, server, stream):
    def respond(body):
        is_too_high = max(body.get("max_tokens", 0), body.get("max_completion_tokens", 0)) > 8192
        return complaint("不行") if is_too_high else Script(output=8000)

    server.respond = respond
    with otel_tokens.budget(tokens=20_000) as limited:
        for _ in range(2):
            assert list(chat(client, stream=stream))
        with pytest.raises(BudgetExceeded, match="cut short"):
            list(chat(client, stream=stream))
    assert [bill.output for bill in server.bills[:2]] == [8000, 8000]
    assert limited.used.tokens == sum(bill.input + bill.output for bill in server.bills) <= 20_000

    server.received.clear()
    with otel_tokens.budget(tokens=50_000):
        chat(client)
    assert caps_sent(server) == [[]]


def test_a_deployment_that_wants_the_newer_field_gets_it(client, server):
    server.scripts.append(complaint("'max_tokens' is not supported. Use 'max_completion_tokens' instead."))
    server.script(output=500)
    with otel_tokens.budget(output_tokens=100), pytest.raises(BudgetExceeded, match="cut short"):
        chat(client)
    assert server.received[1].body == CHAT | {"max_completion_tokens": 100}


def test_a_complaint_that_is_not_about_our_cap_reaches_the_app_and_teaches_nothing(client, server):
    server.respond = lambda body: complaint("Bad temperature") if "temperature" in body else Script()
    with otel_tokens.budget(output_tokens=100) as limited:
        with pytest.raises(openai.BadRequestError, match="Bad temperature"):
            chat(client, temperature=3)
        with pytest.raises(openai.BadRequestError):
            chat(client, temperature=3, max_tokens=500)
        chat(client)
    assert caps_sent(server) == [[100], [100], [], [100], [100]]
    assert limited.used.calls == 1


def test_a_server_that_ignores_caps_gets_no_call_without_room_for_its_replies(client, server):
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "long"}}
    server.script(body={"choices": [choice], "usage": {"prompt_tokens": 8, "completion_tokens": 3000}})
    with otel_tokens.budget(tokens=1000):
        chat(client)
    with otel_tokens.budget(tokens=1000), pytest.raises(BudgetExceeded, match="needs 6,00"):
        chat(client)
    with otel_tokens.budget(tokens=10_000):
        chat(client)


@pytest.mark.skipif(not hasattr(openai.Stream, "_iterator"), reason="this release keeps its streams in a cycle")
def test_a_dropped_stream_is_still_closed_at_once(client, server):
    server.script(stall_after=2)
    with otel_tokens.budget(tokens=100) as limited:
        next(client.chat.completions.with_raw_response.create(**CHAT, stream=True).parse())
    assert limited.used.calls == 1
