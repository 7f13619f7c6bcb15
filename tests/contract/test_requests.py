"""The app's requests go out as they would without us, apart from asking for a stream's usage."""

import asyncio
from contextlib import suppress
from operator import attrgetter

import openai
import pydantic
import pytest
from opentelemetry import context
from opentelemetry.instrumentation.utils import suppress_instrumentation
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import otel_tokens
from otel_tokens import engine
from otel_tokens.testing import capture
from tests.contract import conventions
from tests.contract.drivers import MESSAGES
from tests.support.model_server import Script

CHAT = {"model": "gpt-4o-mini", "messages": MESSAGES}


class Answer(pydantic.BaseModel):
    answer: int


def parser(client, resource):
    """Old releases have `parse` under `beta`, or not at all."""
    for path in (f"{resource}.parse", f"beta.{resource}.parse"):
        with suppress(AttributeError):
            return attrgetter(path)(client)
    return pytest.skip(f"this release has no {resource}.parse")


def test_generators_reach_the_server_whole(server, captured):
    tools = [{"name": "search", "input_schema": {"type": "object"}}]
    server.openai().chat.completions.create(model="gpt-4o", messages=iter(MESSAGES))
    server.script(input=600)
    server.anthropic().messages.create(
        model="claude-haiku-4-5", max_tokens=9, messages=iter(MESSAGES), tools=iter(tools)
    )
    assert [received.body["messages"] for received in server.received] == [MESSAGES, MESSAGES]
    assert server.received[1].body["tools"] == tools
    assert all(turn.categories["user"] for turn in captured.calls)


@pytest.mark.parametrize("path", ["chat/completions", "{url}/v1/chat/completions"])
def test_a_request_made_by_hand_is_counted(server, captured, path):
    server.openai().post(path.format(url=server.url), body=CHAT, cast_to=object)
    assert captured.usage.input_tokens == server.bills[0].input


def test_extra_body_overrides_the_body(server, captured):
    server.openai().chat.completions.create(**CHAT, extra_body={"model": "gpt-4o"})
    assert captured.spans[0].name == "chat gpt-4o"


def test_request_options_become_attributes(server, captured):
    server.openai().chat.completions.create(
        **CHAT, temperature=1, seed=7, n=2, stop="END", max_completion_tokens=50, extra_body={"reasoning_effort": "low"}
    )
    [span] = captured.spans
    conventions.check(span)
    assert {
        key.removeprefix("gen_ai.request."): value for key, value in span.attributes.items() if ".request." in key
    } == {
        "model": "gpt-4o-mini",
        "temperature": 1.0,
        "seed": 7,
        "choice.count": 2,
        "stop_sequences": ("END",),
        "max_tokens": 50,
        "reasoning.level": "low",
    }


def test_retries_are_one_call(server, captured):
    server.script(status=429)
    server.openai(max_retries=1).chat.completions.create(**CHAT)
    assert (len(server.received), len(captured.spans), captured.usage.input_tokens) == (2, 1, server.bills[0].input)


@pytest.mark.parametrize(
    ("parse", "error"),
    [
        (
            lambda server: parser(server.openai(), "chat.completions")(**CHAT, response_format=Answer),
            pydantic.ValidationError,
        ),
        (
            lambda server: parser(server.openai(), "chat.completions")(**CHAT, response_format=Answer, max_tokens=2),
            openai.LengthFinishReasonError,
        ),
        (
            lambda server: parser(server.openai(), "responses")(model="gpt-4o", input="Hi", text_format=Answer),
            ValueError,
        ),
        (
            lambda server: parser(server.anthropic(), "messages")(
                model="claude-haiku-4-5", max_tokens=99, messages=MESSAGES, output_format=Answer
            ),
            ValueError,
        ),
    ],
)
def test_a_paid_reply_that_fails_to_parse_is_still_counted(server, captured, parse, error):
    with otel_tokens.budget(tokens=10_000) as budget, pytest.raises(error):
        parse(server)
    [span], [bill] = captured.spans, server.bills
    assert span.attributes["error.type"]
    assert (span.attributes["gen_ai.usage.input_tokens"], budget.used.tokens) == (bill.input, bill.input + bill.output)


def test_parse_returns_the_parsed_reply(server, captured):
    server.script(text='{"answer": 42}')
    assert (
        parser(server.openai(), "chat.completions")(**CHAT, response_format=Answer).choices[0].message.parsed.answer
        == 42
    )
    assert captured.spans[0].attributes["gen_ai.output.type"] == "json"


def test_a_server_that_was_never_reached_bills_nothing_and_a_lost_reply_may_have(server, captured):
    with otel_tokens.run("app") as run:
        server.script(body=[], drop_after=0)
        with pytest.raises(openai.APIConnectionError):
            server.openai().chat.completions.create(**CHAT)
        assert (run.calls, run.estimated) == (1, True)
        server.socket.shutdown(2)  # The port stays ours, and refuses connections.
        with pytest.raises(openai.APIConnectionError):
            server.openai().chat.completions.create(**CHAT)
    assert run.calls == 1


def test_stream_usage_is_asked_for_and_its_chunk_hidden(server, captured):
    async def read():
        return [chunk async for chunk in await server.async_openai().chat.completions.create(**CHAT, stream=True)]

    for chunks in (list(server.openai().chat.completions.create(**CHAT, stream=True)), asyncio.run(read())):
        assert all(chunk.choices and chunk.usage is None for chunk in chunks)
    assert [turn.source for turn in captured.calls] == ["reported", "reported"]


def test_a_reader_of_raw_lines_does_not_see_the_usage_that_we_asked_for(server, captured):
    with server.openai().chat.completions.with_streaming_response.create(**CHAT, stream=True) as response:
        lines = list(response.iter_lines())
    assert "_tokens" not in "".join(lines) and lines[-2:] == ["data: [DONE]", ""]
    assert captured.calls[0].source == "reported"


def test_stream_usage_is_left_alone_where_the_app_decided(server):
    completions = server.openai().chat.completions
    with capture():
        list(completions.create(**CHAT, stream=True, stream_options={"include_usage": False}))
    with capture(stream_usage=False) as captured:
        list(completions.create(**CHAT, stream=True))
    assert [received.body.get("stream_options") for received in server.received] == [
        {"include_usage": False},
        None,
    ]
    assert captured.calls[0].source == "estimated"


@pytest.mark.parametrize("status", [400, 422])
def test_a_host_that_refuses_the_option_gets_the_call_again_unchanged(server, captured, status):
    server.respond = lambda body: Script(status=status if "stream_options" in body else 200)
    for _ in range(2):
        assert len(list(server.openai().chat.completions.create(**CHAT, stream=True))) > 5
    assert ["stream_options" in received.body for received in server.received] == [True, False, False]
    assert [(turn.source, turn.error) for turn in captured.calls] == [("estimated", "")] * 2


def test_a_request_that_is_bad_anyway_says_nothing_about_the_host(server, captured):
    server.script(status=400)
    server.script(status=400)
    with pytest.raises(openai.BadRequestError) as raised:
        server.openai().chat.completions.create(**CHAT, stream=True)
    list(server.openai().chat.completions.create(**CHAT, stream=True))
    assert "stream_options" not in str(raised.value)
    assert captured.calls[0].source == "reported"


def test_accounting_holds_without_telemetry(server, captured):
    with suppress_instrumentation(), otel_tokens.run("quiet") as quiet:
        server.openai().chat.completions.create(**CHAT)
    engine.active.emitter.tracer = TracerProvider(ALWAYS_OFF).get_tracer("test")
    assert captured.metric("gen_ai.client.token.usage") == []
    with otel_tokens.run("unsampled") as unsampled, otel_tokens.budget(calls=1):
        server.openai().chat.completions.create(**CHAT)
        with pytest.raises(otel_tokens.BudgetExceeded):
            server.openai().chat.completions.create(**CHAT)
    assert captured.spans == []
    assert quiet.usage == unsampled.usage == otel_tokens.Usage(server.bills[0].input, server.bills[0].output)


def test_no_context_is_left_attached_between_chunks(server, captured):
    before = context.get_current()
    for _ in server.openai().chat.completions.create(**CHAT, stream=True):
        assert context.get_current() is before
    assert len(captured.spans) == 1


def test_a_fault_of_ours_is_logged_once_and_costs_no_count(server, faults, caplog):
    def broken(text):
        raise KeyError(text)

    with capture(tokenizer=broken) as captured:
        for _ in range(3):
            server.openai().chat.completions.create(**CHAT)
    assert captured.usage.input_tokens == sum(bill.input for bill in server.bills)
    assert len(caplog.records) == 1
    assert MESSAGES[0]["content"] not in caplog.text
    faults.clear()
