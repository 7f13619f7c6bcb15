"""Responses over a real WebSocket on loopback."""

import asyncio
import json
import threading
from collections import deque
from contextlib import nullcontext, suppress

import openai
import pytest
from openai.resources.responses.responses import ResponsesConnectionManager
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

import otel_tokens
from tests.contract import conventions
from tests.support import payloads
from tests.support.model_server import Bill, Script


class SocketServer:
    """Answers each `response.create` from the next of `plans`, which turn its events into those to send."""

    def __init__(self):
        self.received, self.plans, self.scripts = [], deque(), deque()
        self._server = serve(self._handle, "127.0.0.1", 0, close_timeout=0.1)
        self.url = f"http://127.0.0.1:{self._server.socket.getsockname()[1]}/v1"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def client(self, kind=openai.OpenAI):
        return kind(base_url=self.url, websocket_base_url=self.url.replace("http", "ws"), api_key="test")

    def events(self, request, number):
        script = self.scripts.popleft() if self.scripts else Script(input=100 * number)
        output = min(request.get("max_output_tokens", 10**6), script.output or 10)
        bill = Bill(number, script.input, output, output < (script.output or 10))
        lane = {"stream_id": request["stream_id"]} if "stream_id" in request else {}
        return [event | lane for event in payloads.build("/responses", request | {"stream": True}, script, bill)]

    def _handle(self, socket):
        with suppress(ConnectionClosed):
            for message in socket:
                self.received.append(request := json.loads(message))
                events = self.events({"model": "gpt-5"} | request, len(self.received))
                for event in self.plans.popleft()(events) if self.plans else events:
                    if event is None:
                        return socket.close(1011)
                    socket.send(json.dumps(event))
        return None


@pytest.fixture
def server():
    running = SocketServer()
    yield running
    running._server.shutdown()


def read_reply(connection):
    return next(event for event in connection if event.type in ("response.completed", "error"))


@pytest.mark.parametrize("beta", [False, True])
def test_each_response_is_a_call_and_history_is_followed(server, captured, beta):
    server.scripts += [Script(input=12, tool_calls=[("read_file", {"path": "a.py"})]), Script(input=600)]
    client = server.client()
    if beta and not hasattr(client.beta, "responses"):
        pytest.skip("this release has no beta Responses")
    with otel_tokens.run("app") as run, (client.beta if beta else client).responses.connect() as connection:
        connection.response.create(model="gpt-5", input="Review a.py", store=False)
        first = read_reply(connection).response
        result = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "import os\n" * 200}
        connection.response.create(model="gpt-5", input=[result], previous_response_id=first.id, store=False)
        read_reply(connection)
        assert (run.calls, run.usage.input_tokens, run.estimated) == (2, 612, False)
    assert server.received[0] == {"type": "response.create", "model": "gpt-5", "input": "Review a.py", "store": False}
    assert captured.calls[1].categories["file_reads"] > 550
    assert "server" not in captured.calls[1].categories
    for span in captured.named("chat"):
        conventions.check(span)
        assert span.parent.span_id == run.span.get_span_context().span_id
        assert span.attributes["gen_ai.response.time_to_first_chunk"] > 0


@pytest.mark.skipif(not hasattr(ResponsesConnectionManager, "_connect_ws"), reason="this release has no lanes")
def test_async_lanes_whose_events_are_mixed(server, captured):
    held = []
    server.plans += [lambda events: held.extend(events[2:]) or events[:2], lambda events: events + held]

    async def app():
        async with server.client(openai.AsyncOpenAI).responses.connect() as connection:
            for lane in ("a", "b"):
                with otel_tokens.run(lane):
                    await connection.response.create(model="gpt-5", input="Hello", stream_id=lane)
            async for event in connection:
                if (event.type, event.stream_id) == ("response.completed", "a"):
                    return

    asyncio.run(app())
    assert [(call.agent, call.usage.input_tokens) for call in captured.calls] == [("b", 200), ("a", 100)]


def test_an_async_connection(server, captured):
    async def app():
        async with server.client(openai.AsyncOpenAI).responses.connect() as connection:
            await connection.response.create(model="gpt-5", input="Hello")
            while (await connection.recv()).type != "response.completed":
                pass

    asyncio.run(app())
    assert [call.usage.input_tokens for call in captured.calls] == [100]


def test_a_response_that_the_server_starts_by_itself(server, captured):
    server.plans.append(lambda events: events + server.events({"model": "gpt-5"}, 2))
    with server.client().responses.connect() as connection:
        connection.response.create(model="gpt-5", input="Hello")
        read_reply(connection)
        read_reply(connection)
    assert [call.usage.input_tokens for call in captured.calls] == [100, 200]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("in_store", [False, True])
def test_a_spent_budget_ends_a_server_that_goes_on_by_itself(server, captured, tmp_path, is_async, in_store):
    server.scripts += [Script(input=400)] * 6
    further = (event for number in range(2, 7) for event in server.events({"model": "gpt-5"}, number))
    server.plans.append(lambda events: [*events, *further])
    store = {"store": f"sqlite:///{tmp_path}/budget.sqlite", "key": "a"} if in_store else {}

    def app():
        with server.client().responses.connect() as connection:
            connection.response.create(model="gpt-5", input="Hello")
            with pytest.raises(otel_tokens.BudgetExceeded):
                [read_reply(connection) for _ in range(6)]
            with pytest.raises(ConnectionClosed):
                connection.send({"type": "ping"})

    async def async_app():
        async with server.client(openai.AsyncOpenAI).responses.connect() as connection:
            await connection.response.create(model="gpt-5", input="Hello")
            with pytest.raises(otel_tokens.BudgetExceeded):
                while len(captured.calls) < 6:
                    await connection.recv()
            with pytest.raises(ConnectionClosed):
                await connection.send({"type": "ping"})

    with otel_tokens.budget(tokens=1000, **store):
        asyncio.run(async_app()) if is_async else app()
    assert [call.source for call in captured.calls] == ["reported"] * 3 + ["estimated"]


@pytest.mark.parametrize("calls", [1, 2])
def test_steering_is_refused_only_by_a_spent_budget(server, captured, calls):
    with otel_tokens.budget(calls=calls), server.client().responses.connect() as connection:
        connection.response.create(model="gpt-5", input="Hello")
        steer = {"type": "response.steer", "previous_response_id": read_reply(connection).response.id, "input": "No"}
        with pytest.raises(otel_tokens.BudgetExceeded) if calls == 1 else nullcontext():
            connection.send(steer)
            read_reply(connection)
    assert len(server.received) == len(captured.calls) == calls


def test_a_request_that_is_turned_down_is_not_charged(server, captured):
    server.plans.append(lambda _: [{"type": "error", "status": 400, "error": {"message": "No", "type": "bad"}}])
    with server.client().responses.connect() as connection:
        for _ in range(2):
            connection.response.create(model="gpt-5", input="Hello")
            read_reply(connection)
    assert [bool(span.attributes.get("error.type")) for span in captured.spans] == [True, False]
    assert [call.usage.input_tokens for call in captured.calls] == [200]


@pytest.mark.parametrize("ending", ["server", "app", "unanswered"])
def test_a_connection_that_ends_early_is_estimated(server, captured, ending):
    server.plans.append(lambda events: {"server": [*events[:8], None], "app": events[:8], "unanswered": []}[ending])
    with (
        otel_tokens.budget(tokens=10**6) as budget,
        suppress(ConnectionClosed),
        server.client().responses.connect() as connection,
    ):
        connection.response.create(model="gpt-5", input="Hello")
        for _ in range({"server": 9, "app": 8, "unanswered": 0}[ending]):
            connection.recv()
    [call] = captured.calls
    assert (call.source, bool(call.error)) == ("estimated", ending == "server")
    assert (call.usage.output_tokens > 0) == (ending != "unanswered")
    assert budget.remaining.tokens == 10**6 - call.usage.total_tokens


@pytest.mark.parametrize("queued", [False, True])
def test_a_budget_refuses_before_sending(server, captured, queued):
    event = {"type": "response.create", "model": "gpt-5", "input": "Hello there " * 50}
    manager = server.client().responses.connect()
    if queued:
        if not hasattr(manager, "send"):
            pytest.skip("this release queues nothing")
        manager.send(event)
    with pytest.raises(otel_tokens.BudgetExceeded), otel_tokens.budget(tokens=10), manager as connection:
        assert not queued
        connection.send(event)
    assert server.received == []


def test_a_strict_budget_caps_the_output(server, captured):
    server.scripts.append(Script(input=8, output=5000))
    with (
        pytest.raises(otel_tokens.BudgetExceeded),
        otel_tokens.budget(tokens=300, strict=True) as budget,
        server.client().responses.connect() as connection,
    ):
        connection.response.create(model="gpt-5", input="Hello there, friend")
        next(event for event in connection if event.type == "response.incomplete")
    assert budget.used.tokens == 8 + server.received[0]["max_output_tokens"]


def test_the_agents_sdk_with_a_socket_of_its_own(server, captured):
    import agents

    agents.set_trace_processors([])

    async def app():
        model = agents.OpenAIResponsesWSModel("gpt-5", server.client(openai.AsyncOpenAI))
        agent, config = agents.Agent(name="helper", model=model), agents.RunConfig(tracing_disabled=True)
        try:
            result = await agents.Runner.run(agent, "Hello", run_config=config)
            with pytest.raises(otel_tokens.BudgetExceeded), otel_tokens.budget(tokens=1):
                await agents.Runner.run(agent, "Hello", run_config=config)
        finally:
            await model.close()
        return result.final_output

    assert "forty-two" in asyncio.run(app())
    assert [(call.usage.input_tokens, call.source) for call in captured.calls] == [(100, "reported")]
