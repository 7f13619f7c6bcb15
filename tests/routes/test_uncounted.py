import asyncio
import inspect
import io
import wave

import pytest

import otel_tokens
from tests.support.gemini import gemini_client

MESSAGES = [{"role": "user", "content": "Hello"}]
AUDIO = ("talk.mp3", b"not really audio")
BILLED = {
    "openai": {
        "speech": lambda c: c.audio.speech.create(model="tts-1", voice="alloy", input="Hello"),
        "translation": lambda c: c.audio.translations.create(model="whisper-1", file=AUDIO),
        "srt": lambda c: c.audio.transcriptions.create(model="whisper-1", file=AUDIO, response_format="srt"),
        "reports no usage": lambda c: c.images.generate(model="dall-e-3", prompt="An otter"),
        "video": lambda c: c.videos.create(prompt="An otter"),
        "batches": lambda c: c.batches.create(completion_window="24h", endpoint="/v1/responses", input_file_id="f"),
        "assistants": lambda c: c.beta.threads.runs.create("thread_1", assistant_id="asst_1"),
        "hosted agents": lambda c: c.post("/agents/sessions", cast_to=object, body={}),
        "fine-tuning": lambda c: c.fine_tuning.jobs.create(model="gpt-4o-mini", training_file="f"),
        "realtime": lambda c: c.realtime.client_secrets.create(),
    },
    "anthropic": {
        "batches": lambda c: c.messages.batches.create(requests=[]),
        "hosted agents": lambda c: c.beta.sessions.events.send("s1", events=[{"type": "user.message", "content": []}]),
    },
    "vertex": {"video": lambda c: c.models.generate_videos(model="veo-3", source={"prompt": "An otter"})},
    "gemini": {
        "batches": lambda c: c.batches.create(model="gemini-2.5-flash", src="files/in"),
        "caches": lambda c: c.caches.create(model="gemini-2.5-flash", config={"contents": "Hello"}),
    },
}
FREE = {
    "openai": {
        "count": lambda c: c.responses.input_tokens.count(model="gpt-5", input="Hello"),
        "list": lambda c: c.batches.list(),
        "cancel": lambda c: c.batches.cancel("b1"),
        "moderation": lambda c: c.moderations.create(input="Hello"),
    },
    "anthropic": {
        "count": lambda c: c.messages.count_tokens(model="claude-sonnet-4-6", messages=MESSAGES),
        "retrieve": lambda c: c.messages.batches.retrieve("b1"),
        "interrupt": lambda c: c.beta.sessions.events.send("s1", events=[{"type": "user.interrupt"}]),
    },
    "gemini": {
        "count": lambda c: c.models.count_tokens(model="gemini-2.5-flash", contents="Hello"),
        "list": lambda c: c.caches.list(),
    },
}
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def each(routes):
    cases = [(sdk, name, way) for sdk in routes for name in routes[sdk] for way in ("sync", "async")]
    return pytest.mark.parametrize(("sdk", "name", "way"), cases)


def send(server, route, sdk, way):
    server.script(body={"name": "batches/b1", "data": []})

    async def app():
        if sdk in ("gemini", "vertex"):
            client = gemini_client(server.url, vertexai=sdk == "vertex")
            result = route(client.aio if way == "async" else client)
        else:
            result = route(getattr(server, f"async_{sdk}" if way == "async" else sdk)())
        return await result if inspect.isawaitable(result) else result

    return asyncio.run(app())


@pytest.fixture
def spent(server, captured):
    with otel_tokens.budget(calls=1):
        server.openai().chat.completions.create(model="gpt-4o-mini", messages=MESSAGES)
        server.received.clear()
        yield


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if "uncounted" in record.getMessage()]


@each(BILLED)
def test_a_billed_route_is_reported_once(server, captured, caplog, sdk, name, way):
    with otel_tokens.budget(tokens=1000, strict=False):
        for _ in range(2):
            send(server, BILLED[sdk][name], sdk, way)
    [warning] = warnings_in(caplog)
    assert name in warning
    assert (len(server.received), captured.calls) == (2, [])


@each(BILLED)
def test_a_spent_budget_refuses_it(server, spent, sdk, name, way):
    with pytest.raises(otel_tokens.BudgetExceeded):
        send(server, BILLED[sdk][name], sdk, way)
    assert server.received == []


@each(FREE)
def test_a_free_route_is_untouched(server, spent, captured, caplog, sdk, name, way):
    send(server, FREE[sdk][name], sdk, way)
    assert (len(server.received), len(captured.calls), warnings_in(caplog)) == (1, 1, [])


@pytest.mark.parametrize("kind", ["sync", "enter", "async", "gemini"])
def test_a_spent_budget_refuses_a_realtime_session(server, spent, caplog, kind):
    async def app():
        if kind == "gemini":
            async with gemini_client(server.url).aio.live.connect(model="gemini-live-2.5-flash"):
                pass
        elif kind == "async":
            async with server.async_openai().realtime.connect(model="gpt-realtime"):
                pass
        elif kind == "enter":
            server.openai().realtime.connect(model="gpt-realtime").enter()
        else:
            with server.openai().realtime.connect(model="gpt-realtime"):
                pass

    with pytest.raises(otel_tokens.BudgetExceeded):
        asyncio.run(app())
    assert server.received == []
    assert "live sessions" in warnings_in(caplog)[0]


def recording(seconds):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 1, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(8000 * seconds - 100))
    return "talk.wav", file.getvalue()


PRICED = {  # Each costs $0.003.
    "speech": lambda c: c.audio.speech.create(model="tts-1", voice="alloy", input="Hello you." * 20),
    "translation": lambda c: c.audio.translations.create(model="whisper-1", file=recording(30)),
    "srt": lambda c: c.audio.transcriptions.create(model="whisper-1", file=recording(30), response_format="srt"),
}


@pytest.mark.parametrize("way", ["sync", "async"])
@pytest.mark.parametrize("name", PRICED)
def test_a_dollar_limit_stops_a_loop_of_requests_whose_price_is_known(server, captured, name, way):
    events = []
    with pytest.raises(otel_tokens.BudgetExceeded), otel_tokens.budget(usd=0.01, on_event=events.append) as budget:
        for _ in range(5):
            send(server, PRICED[name], "openai", way)
    assert (len(server.received), budget.used.usd, budget.used.calls) == (3, pytest.approx(0.009), 3)
    assert {event.reason for event in events} == {"limit"}


def test_a_budget_is_told_once_of_each_kind_whose_cost_it_misses(server, captured):
    dollars, calls = [], []
    with otel_tokens.budget(usd=1, on_event=dollars.append), otel_tokens.budget(calls=99, on_event=calls.append):
        for name in ("video", "video", "reports no usage"):
            send(server, BILLED["openai"][name], "openai", "sync")
    assert ([(event.kind, event.reason, event.unit) for event in dollars], calls) == (
        [("warning", "uncounted", "usd")] * 2,
        [],
    )
    assert len(captured.named("budget.warning")) == 2
    assert not any(point.value for point in captured.metric("otel_tokens.budget.trips"))


def test_a_rejected_request_is_not_charged(server, captured):
    server.script(status=429)
    with otel_tokens.budget(usd=1) as budget, pytest.raises(Exception, match="429"):
        PRICED["speech"](server.openai())
    assert (budget.used.calls, budget.used.usd, budget.balance().held.usd) == (0, 0, 0)
