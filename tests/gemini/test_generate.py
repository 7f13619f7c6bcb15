"""What is particular to Gemini. The contract suite has the ways of calling and of ending."""

import asyncio
import json

import pytest
from google.genai import errors, types

import otel_tokens
from otel_tokens.testing import capture
from tests.contract import conventions
from tests.support.gemini import reply
from tests.support.model_server import Script

MODEL = "gemini-2.5-flash"
FILES = {"a.py": "def add(a, b):\n    return a + b\n" * 60, "b.py": "class Shape:\n    sides = 4\n" * 90}


def read_file(path: str) -> str:
    """Read a file of the project."""
    return FILES[path]


def shares(**tokens):
    return [{"modality": modality, "tokenCount": count} for modality, count in tokens.items()]


def ask(client, contents="Hello there", model=MODEL, **config):
    return client.models.generate_content(model=model, contents=contents, config=config or None)


@pytest.mark.parametrize("way", ["plain", "stream", "async", "async_stream"])
def test_each_round_of_automatic_function_calling_is_a_call(server, client, captured, way):
    server.script(tool_calls=[("read_file", {"path": "a.py"})])
    server.script(tool_calls=[("read_file", {"path": "b.py"})])
    options = {"model": MODEL, "config": {"tools": [read_file], "system_instruction": "You review code with care."}}

    async def in_a_loop():
        chat = client.aio.chats.create(**options)
        if way == "async":
            return (await chat.send_message("Review it")).text
        return "".join([chunk.text or "" async for chunk in await chat.send_message_stream("Review it")])

    with otel_tokens.run("reviewer") as run:
        if way == "plain":
            answer = client.chats.create(**options).send_message("Review it").text
        elif way == "stream":
            answer = "".join(c.text or "" for c in client.chats.create(**options).send_message_stream("Review it"))
        else:
            answer = asyncio.run(in_a_loop())

    assert "forty-two" in answer
    calls = captured.calls
    assert [call.usage.input_tokens for call in calls] == [bill.input for bill in server.bills]
    assert [list(call.called) for call in calls] == [["read_file"], ["read_file"], []]
    assert [call.delta.number for call in calls] == [1, 2, 3]
    assert run.usage.output_tokens == sum(bill.output for bill in server.bills)
    last = calls[-1].categories
    assert sum(last.values()) == server.bills[-1].input
    assert {"system", "tool_definitions", "user", "tool_calls"} < last.keys()
    assert last["file_reads"] > 0.8 * server.bills[-1].input


def test_a_budget_stops_automatic_function_calling(server, client, captured):
    for _ in range(5):
        server.script(tool_calls=[("read_file", {"path": "a.py"})])
    with pytest.raises(otel_tokens.BudgetExceeded), otel_tokens.budget(calls=2):
        client.chats.create(model=MODEL, config={"tools": [read_file]}).send_message("Review it")
    assert len(server.received) == 2


def test_parallel_calls_without_ids_keep_their_own_results(server, client, captured):
    server.script(tool_calls=[("read_file", {"path": "a.py"}), ("read_file", {"path": "b.py"})])
    client.chats.create(model=MODEL, config={"tools": [read_file]}).send_message("Review both")
    reads = [block for block in captured.calls[1].delta.added if block.category == "file_reads"]
    assert len({block.target for block in reads}) == 2


@pytest.mark.parametrize("stream", [False, True])
def test_a_strict_budget_caps_the_output(server, client, captured, stream):
    server.script(input=10, output=5000)
    config = {"temperature": 0.5, "http_options": {"extra_body": {"generationConfig": {"maxOutputTokens": 9000}}}}
    with pytest.raises(otel_tokens.BudgetExceeded) as caught, otel_tokens.budget(tokens=500, strict=True) as budget:
        if stream:
            list(client.models.generate_content_stream(model=MODEL, contents="Write at length", config=config))
        else:
            ask(client, "Write at length", **config)
    sent = server.received[0].body["generationConfig"]
    assert sent["temperature"] == 0.5
    assert 0 < sent["maxOutputTokens"] < 500
    assert budget.used.tokens == 10 + sent["maxOutputTokens"]
    assert caught.value.reply.text == "The answer is forty-two, as it always has been."


def test_a_cap_above_what_the_model_can_write_is_dropped(server, client, captured):
    def respond(body):
        cap = body.get("generationConfig", {}).get("maxOutputTokens", 0)
        message = f"It has a maxOutputTokens value of {cap} but the range is from 1 (inclusive) to 65537 (exclusive)."
        return Script(status=400, body={"error": {"code": 400, "message": message}}) if cap > 65536 else Script()

    server.respond = respond
    for limit in (200_000, 201_000):
        with otel_tokens.budget(tokens=limit):  # A model whose ceiling we do not know.
            assert client.models.generate_content(model="tuned-model", contents="Hello").text
    assert (len(server.received), len(captured.calls)) == (3, 2)


def test_modalities_thoughts_and_cache_reads_are_priced_each_at_its_rate(server, client, captured):
    usage = {
        "promptTokenCount": 3000,
        "promptTokensDetails": shares(TEXT=1000, AUDIO=2000),
        "cachedContentTokenCount": 1500,
        "cacheTokensDetails": shares(TEXT=500, AUDIO=1000),
        "candidatesTokenCount": 40,
        "thoughtsTokenCount": 60,
    }
    server.script(body=reply([{"text": "A song."}], usage, model="gemini-2.5-flash-lite"))
    ask(client, ["What is this?", types.Part.from_bytes(data=b"\0" * 900, mime_type="audio/mp3")])
    [span], [call] = captured.spans, captured.calls
    conventions.check(span)
    assert (call.usage.input_tokens, call.usage.output_tokens, call.usage.reasoning_tokens) == (3000, 100, 60)
    assert span.attributes["otel_tokens.usage.audio.input_tokens"] == 2000
    assert span.attributes["otel_tokens.usage.audio.cache_read.input_tokens"] == 1000
    assert captured.cost == pytest.approx((500 * 0.1 + 500 * 0.01 + 1000 * 0.3 + 1000 * 0.03 + 100 * 0.4) / 1e6)
    assert call.categories["media"] >= 2000


@pytest.mark.parametrize(("model", "searches"), [("gemini-2.5-flash", 1), ("gemini-3-flash-preview", 2)])
def test_what_a_hosted_tool_reads_is_the_servers_input(server, client, captured, model, searches):
    usage = {"promptTokenCount": 9, "toolUsePromptTokenCount": 700, "candidatesTokenCount": 20}
    grounding = {"webSearchQueries": ["weather", "forecast"]}
    server.script(body=reply([{"text": "Rain."}], usage, model=model, groundingMetadata=grounding))
    ask(client, "What is the weather today?", model, tools=[{"google_search": {}}])
    [call] = captured.calls
    assert (call.usage.input_tokens, call.categories["server"]) == (709, 700)
    assert call.usage.details == {"web_searches": searches}


@pytest.mark.parametrize("tier", [{"serviceTier": "flex"}, {"trafficType": "ON_DEMAND_FLEX"}])
def test_flex_costs_half(server, client, captured, tier):
    for extra in ({}, tier):
        usage = {"promptTokenCount": 1000, "candidatesTokenCount": 100} | extra
        server.script(body=reply([{"text": "Yes."}], usage, model="gemini-3-flash-preview"))
        ask(client, model="gemini-3-flash-preview")
    standard, flex = captured.calls
    assert flex.cost.total * 2 == standard.cost.total


def test_cached_content_is_held_by_the_server(server, client, captured):
    server.script(input=50_006, cache_read=50_000)
    ask(client, "Who is the narrator here?", cached_content="cachedContents/made-elsewhere")
    [call] = captured.calls
    assert call.categories["server"] == pytest.approx(50_000, abs=10)
    assert sum(call.categories.values()) == 50_006


def test_a_budget_knows_the_size_of_a_cache_that_the_app_made(server, client, captured):
    server.script(body={"name": "cachedContents/novel", "usageMetadata": {"totalTokenCount": 50_000}})
    cache = client.caches.create(model=MODEL, config={"contents": "Call me Ishmael."})
    with pytest.raises(otel_tokens.BudgetExceeded), otel_tokens.budget(tokens=10_000):
        ask(client, "Who is the narrator here?", cached_content=cache.name)
    server.script(input=50_006, cache_read=50_000)
    ask(client, "Who is the narrator here?", cached_content=cache.name)
    assert captured.categories["server"] == pytest.approx(50_000, abs=10)


def test_a_signature_that_is_sent_back_is_reasoning(server, client, captured):
    call = {"functionCall": {"name": "read_file", "args": {"path": "a.py"}}, "thoughtSignature": "c2ln" * 1000}
    server.script(body=reply([call], {"promptTokenCount": 60, "candidatesTokenCount": 9, "thoughtsTokenCount": 800}))
    server.script(input=60 + 809 + 900)
    client.chats.create(model="gemini-3-flash-preview", config={"tools": [read_file]}).send_message("Review it")
    assert captured.calls[1].categories["reasoning"] == pytest.approx(800, rel=0.5)


def test_a_blocked_prompt_is_billed_and_named(server, client, captured):
    server.script(body={"promptFeedback": {"blockReason": "SAFETY"}, "usageMetadata": {"promptTokenCount": 12}})
    ask(client)
    [span] = captured.spans
    assert span.attributes["gen_ai.response.finish_reasons"] == ("safety",)
    assert span.attributes["otel_tokens.usage.source"] == "reported"


def test_request_options(server, client, captured):
    schema = {"type": "object", "properties": {"answer": {"type": "string"}}}
    ask(
        client,
        temperature=0.2,
        top_k=5,
        candidate_count=2,
        max_output_tokens=300,
        stop_sequences=["END"],
        thinking_config={"thinking_level": "LOW"},
        response_mime_type="application/json",
        response_json_schema=schema,
    )
    [span] = captured.spans
    conventions.check(span)
    assert {key.removeprefix("gen_ai.request."): value for key, value in span.attributes.items()}.items() >= {
        "temperature": 0.2,
        "top_k": 5,
        "choice.count": 2,
        "max_tokens": 300,
        "stop_sequences": ("END",),
        "reasoning.level": "low",
        "gen_ai.output.type": "json",
    }.items()


def test_retries_are_one_call(server, captured):
    server.script(status=503)
    with server.gemini(retry_options={"attempts": 2, "initial_delay": 0.001, "jitter": 0.001}) as client:
        ask(client)
    assert (len(server.received), len(captured.spans), len(captured.calls)) == (2, 1, 1)


def test_a_stream_that_the_sdk_cannot_parse_is_still_counted(server, client, captured):
    event = reply([{"text": "Hi"}], {"promptTokenCount": 11, "candidatesTokenCount": 16}, reason=1)
    server.script(body=f"[{json.dumps(event, indent=2)}\n]".encode())
    with pytest.raises(errors.UnknownApiResponseError):
        list(client.models.generate_content_stream(model=MODEL, contents="Hello"))
    [call] = captured.calls
    assert (call.usage.total_tokens, call.source) == (27, "reported")


def test_an_async_stream_that_is_never_read(server, client, captured):
    async def app():
        body = {"contents": [{"role": "user", "parts": [{"text": "Hello there"}]}]}
        await client._api_client.async_request_streamed("post", f"models/{MODEL}:streamGenerateContent?alt=sse", body)
        async with asyncio.timeout(30):
            while not captured.calls:  # aiohttp keeps a response until its last byte has come.
                await asyncio.sleep(0.01)
        return len(captured.calls)

    assert asyncio.run(app()) == 1
    assert captured.calls[0].source == "estimated"


@pytest.mark.parametrize("model", ["gemini-embedding-001", "gemini-embedding-2"])
def test_embeddings_on_vertex(server, captured, model):
    server.script(input=37)
    with server.gemini(vertexai=True) as client:
        assert client.models.embed_content(model=model, contents="Some text to embed").embeddings
    [call] = captured.calls
    assert (call.operation, call.provider, call.model) == ("embeddings", "gcp.vertex_ai", model)
    assert (call.usage.input_tokens, call.source) == (37, "reported")
    assert captured.spans[0].attributes["otel_tokens.estimate.input_tokens"] > 2


def test_content_capture(server, client, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    with capture() as captured:
        list(client.models.generate_content_stream(model=MODEL, contents="Hello there"))
    attributes = captured.spans[0].attributes
    assert json.loads(attributes["gen_ai.input.messages"])[0]["parts"] == [{"type": "text", "content": "Hello there"}]
    [part] = json.loads(attributes["gen_ai.output.messages"])[0]["parts"]
    assert part["content"] == "The answer is forty-two, as it always has been."
