"""Images, transcriptions, decisions and compaction."""

import asyncio
import io
import wave

import pytest

import otel_tokens

IMAGE_USAGE = {
    "input_tokens": 350,
    "input_tokens_details": {"text_tokens": 10, "image_tokens": 340},
    "output_tokens": 4000,
    "total_tokens": 4350,
}
IMAGE_COST = (10 * 5 + 340 * 8 + 4000 * 32) / 1e6
AUDIO_USAGE = {
    "type": "tokens",
    "input_tokens": 110,
    "input_token_details": {"text_tokens": 10, "audio_tokens": 100},
    "output_tokens": 45,
    "total_tokens": 155,
}


def upload(name):
    return name, io.BytesIO(b"not really media")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("method", ["generate", "edit"])
def test_images(server, captured, method, stream):
    kind = "image_generation" if method == "generate" else "image_edit"
    events = [{"type": f"{kind}.partial_image", "b64_json": "AA"}, {"type": f"{kind}.completed", "usage": IMAGE_USAGE}]
    server.script(body=events if stream else {"created": 1, "data": [{"b64_json": "AAAA"}], "usage": IMAGE_USAGE})
    given = {"image": upload("otter.png")} if method == "edit" else {}
    create = getattr(server.openai().images, method)
    result = create(model="gpt-image-1.5", prompt="An otter in a straw hat", stream=stream, **given)
    assert len(list(result)) == 2 if stream else result.data[0].b64_json == "AAAA"
    [span], [call] = captured.spans, captured.calls
    assert (span.name, span.attributes["gen_ai.output.type"]) == ("generate_content gpt-image-1.5", "image")
    assert "openai.api.type" not in span.attributes
    assert (call.source, call.usage.total_tokens, sum(call.categories.values())) == ("reported", 4350, 350)
    assert captured.cost == pytest.approx(IMAGE_COST)
    assert (call.categories.get("media", 0) > 300) == (method == "edit")


def test_the_model_that_draws_vectors_is_charged_too(server, captured):
    vectors = {"model": "gpt-5", "input_tokens": 1000, "output_tokens": 500, "total_tokens": 1500}
    server.script(body={"created": 1, "usage": IMAGE_USAGE, "svg_usage": vectors})
    with otel_tokens.budget(tokens=10**6) as budget:
        server.openai().images.generate(model="gpt-image-1.5", prompt="An otter")
    assert captured.cost == pytest.approx(IMAGE_COST + (1000 * 1.25 + 500 * 10) / 1e6)
    assert budget.used.tokens == 4350 + 1500


@pytest.mark.parametrize("stream", [False, True])
def test_a_transcription_billed_by_the_token(server, captured, stream):
    done = {"text": "Hello", "usage": AUDIO_USAGE}
    events = [{"type": "transcript.text.delta", "delta": "Hello"}, {"type": "transcript.text.done"} | done]
    server.script(body=events if stream else done)

    async def app():
        async with server.async_openai() as client:
            create = client.audio.transcriptions.create
            result = await create(model="gpt-4o-transcribe", file=upload("talk.mp3"), stream=stream)
            return [event async for event in result][-1] if stream else result

    assert asyncio.run(app()).text == "Hello"
    [call] = captured.calls
    assert (call.source, call.usage.input_tokens, call.usage.output_tokens) == ("reported", 110, 45)
    assert captured.cost == pytest.approx((10 * 2.5 + 100 * 6 + 45 * 10) / 1e6)


def test_a_transcription_billed_by_the_second(server, captured):
    server.script(body={"text": "Hello", "usage": {"type": "duration", "seconds": 600}})
    with otel_tokens.budget(usd=1) as budget:
        server.openai().audio.transcriptions.create(model="whisper-1", file=upload("talk.mp3"), prompt="Names: Ada")
    [span] = captured.spans
    assert budget.used.usd == captured.cost == pytest.approx(0.06)
    assert not any(key.startswith("gen_ai.usage.") for key in span.attributes)
    assert (span.attributes["otel_tokens.usage.source"], budget.used.tokens) == ("reported", 0)
    assert span.attributes["otel_tokens.usage.audio_seconds"] == 600


@pytest.mark.parametrize("model", ["whisper-1", "gpt-4o-transcribe"])
@pytest.mark.parametrize("kind", ["path", "file", "buffer", "bytes"])
def test_a_budget_holds_the_length_of_the_audio(server, captured, tmp_path, model, kind):
    def transcribe(seconds):
        with wave.open(str(path := tmp_path / "talk.wav"), "wb") as audio:
            audio.setparams((1, 1, 10, 0, "NONE", ""))
            audio.writeframes(bytes(10 * seconds))
        with path.open("rb") as file:
            data = path.read_bytes()
            given = {"path": path, "file": file, "buffer": io.BytesIO(data), "bytes": ("talk.wav", data)}[kind]
            server.openai().audio.transcriptions.create(model=model, file=given)

    server.script(body={"text": "Hello", "usage": {"type": "duration", "seconds": 60}})
    with otel_tokens.budget(usd=0.2):
        with pytest.raises(otel_tokens.BudgetExceeded):
            transcribe(3600)
        transcribe(60)
    [received] = server.received
    assert int(received.headers["content-length"]) > 600


def test_audio_of_unknown_length_has_no_price(server, captured):
    server.script(body={"text": "Hello"})
    server.openai().audio.transcriptions.create(model="whisper-1", file=upload("talk.mp3"))
    assert (captured.calls[0].source, captured.cost) == ("estimated", None)


def test_decisions(server, captured):
    usage = {"input_tokens": 24, "output_tokens": 1, "total_tokens": 25}
    server.script(body={"model": "gpt-5", "answers": [], "usage": usage})
    questions = [{"type": "predicate", "instructions": "Is the customer glad?"}]
    server.openai().decisions.create(model="gpt-5", input="I love it", questions=questions)
    [call] = captured.calls
    assert (call.source, call.usage.total_tokens) == ("reported", 25)
    assert {"user", "output_schema"} <= call.categories.keys()
    assert "openai.api.type" not in captured.spans[0].attributes


def test_compaction(server, captured):
    usage = {"input_tokens": 900, "output_tokens": 120, "total_tokens": 1020}
    output = [{"type": "compaction", "id": "cmp_1", "encrypted_content": "x" * 600}]
    server.script(body={"id": "resp_1", "object": "response.compaction", "output": output, "usage": usage})
    server.openai().responses.compact(model="gpt-5", input="A long talk. " * 280)
    [call] = captured.calls
    assert (call.model, call.source, sum(call.categories.values())) == ("gpt-5", "reported", 900)
    assert captured.cost == pytest.approx((900 * 1.25 + 120 * 10) / 1e6)
    assert captured.spans[0].attributes["openai.api.type"] == "responses"
