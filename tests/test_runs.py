"""`run` and `tool`, in every form."""

import asyncio
import gc
import inspect
from contextlib import suppress

import pytest
from opentelemetry import trace

import otel_tokens
from otel_tokens.telemetry import series
from tests.contract import conventions
from tests.contract.drivers import MESSAGES


@pytest.fixture
def ask(server):
    client = server.openai()

    def ask(model="gpt-4o-mini"):
        server.script(input=100, output=10)
        return client.chat.completions.create(model=model, messages=MESSAGES).id

    return ask


def tree(captured):
    names = {span.context.span_id: span.name for span in captured.spans}
    return [(span.name, span.parent and names[span.parent.span_id]) for span in captured.spans]


def test_sub_agents_are_told_apart(ask, captured):
    @otel_tokens.tool
    def delegate():
        with otel_tokens.run("helper"):
            ask()
            ask()

    with otel_tokens.run("lead", labels={"design": "tools"}) as lead:
        ask()
        delegate()
    assert tree(captured)[2:] == [
        ("chat gpt-4o-mini", "invoke_agent helper"),
        ("invoke_agent helper", "execute_tool delegate"),
        ("execute_tool delegate", "invoke_agent lead"),
        ("invoke_agent lead", None),
    ]
    for span in captured.spans:
        conventions.check(span)
    attributes = captured.spans[-1].attributes
    assert [attributes[f"otel_tokens.run.{part}input_tokens"] for part in ("", "own.", "subagents.")] == [300, 100, 200]
    assert (attributes["otel_tokens.run.label.design"], attributes["otel_tokens.run.cost_usd"]) == ("tools", lead.cost)


def test_an_unknown_price_makes_the_cost_unknown(ask, captured):
    with otel_tokens.run("mixed") as run:
        ask()
        ask("home-made")
    assert (run.cost, run.usage.input_tokens) == (None, 200)
    assert "otel_tokens.run.cost_usd" not in captured.spans[-1].attributes


def test_a_run_stops_counting_on_every_exit(ask, captured):
    with pytest.raises(KeyError), otel_tokens.run("failing") as run:
        ask()
        raise KeyError("a secret")
    ask()
    assert run.calls == 1
    assert tree(captured)[-1] == ("chat gpt-4o-mini", None)
    assert captured.spans[1].attributes["error.type"] == "KeyError"


@pytest.mark.parametrize(
    ("decorator", "name"), [(otel_tokens.run("x"), "invoke_agent x"), (otel_tokens.tool(name="x"), "execute_tool x")]
)
def test_decorating_every_kind_of_function(ask, captured, decorator, name):
    @decorator
    def plain():
        return ask()

    @decorator
    async def coroutine():
        return ask()

    @decorator
    def generator():
        echoed = yield ask()
        try:
            yield echoed
        except KeyError:
            return ask()

    @decorator
    async def async_generator():
        yield ask()
        yield ask()

    async def consume():
        async for _ in async_generator():
            assert not trace.get_current_span().is_recording()

    assert plain() and asyncio.run(coroutine())
    steps = generator()
    assert next(steps) and steps.send("echo") == "echo"
    assert not trace.get_current_span().is_recording()
    with pytest.raises(StopIteration, match="chatcmpl"):
        steps.throw(KeyError())
    asyncio.run(consume())
    assert inspect.iscoroutinefunction(coroutine) and inspect.isasyncgenfunction(async_generator)
    assert [parent for child, parent in tree(captured) if child != name] == [name] * 6
    assert [span.status.is_ok for span in captured.named(name)] == [True] * 4


def test_a_block_that_spans_a_generators_yields_stays_inside_it(ask, captured):
    @otel_tokens.run("outer")
    def steps():
        with otel_tokens.run("inner"):
            yield ask()
            yield ask()

    for _ in steps():
        ask()
    assert [parent for _, parent in tree(captured)][:4] == ["invoke_agent inner", None] * 2


def test_a_dropped_generator_ends_its_run(ask, captured):
    @otel_tokens.run("dropped")
    def steps():
        yield ask()
        yield ask()

    cycle = [steps()]
    cycle.append(cycle)
    next(cycle[0])
    del cycle
    gc.collect()
    assert captured.spans[-1].attributes["otel_tokens.run.calls"] == 1


def test_concurrent_tasks_keep_their_own_runs(server, captured):
    async def task(client, n):
        async with otel_tokens.run(f"task {n}") as run:
            for _ in range(n):
                await client.chat.completions.create(model="gpt-4o", messages=MESSAGES)
        return run.calls

    async def main():
        async with server.async_openai() as client:
            return await asyncio.gather(*(task(client, n) for n in range(6)))

    assert asyncio.run(main()) == list(range(6))


def test_metric_labels_are_bounded_and_totals_stay_whole(ask, captured, monkeypatch):
    monkeypatch.setattr(series, "MAX_SERIES", 5)
    for n in range(12):
        ask(f"model-{n}")
    points = captured.metric("gen_ai.client.token.usage")
    assert len(points) == 2 * 6
    assert sum(point.sum for point in points) == 12 * 110
    assert sum(point.value for point in captured.metric("otel_tokens.context.tokens")) == 12 * 100


@pytest.fixture
def open_stream(server):
    server.script(input=100, output=10)
    return lambda: server.openai().chat.completions.create(model="gpt-4o-mini", messages=MESSAGES, stream=True)


def test_agent_spans_wait_for_a_stream_that_is_handed_on(open_stream, captured):
    with otel_tokens.run("outer"), otel_tokens.run("inner"):
        stream = open_stream()
    assert captured.spans == []
    list(stream)
    assert [span.name for span in captured.spans] == ["chat gpt-4o-mini", "invoke_agent inner", "invoke_agent outer"]
    for span in captured.named("invoke_agent"):
        assert span.attributes["otel_tokens.run.input_tokens"] == 100
        assert "otel_tokens.run.open_streams" not in span.attributes


def test_dropping_the_stream_ends_the_agent_span(open_stream, captured):
    otel_tokens.run("agent")(open_stream)()
    gc.collect()
    (span,) = captured.named("invoke_agent")
    assert span.attributes["otel_tokens.run.estimated_calls"] == 1


@pytest.mark.parametrize("leave", ["half read", "error"])
def test_an_agent_span_says_that_it_left_a_stream_open(open_stream, captured, leave):
    with suppress(KeyError), otel_tokens.run("agent") as run:
        stream = open_stream()
        if leave == "error":
            raise KeyError
        next(stream)
    (span,) = captured.spans
    assert span.attributes["otel_tokens.run.open_streams"] == 1
    list(stream)
    assert (run.usage.input_tokens, len(captured.spans)) == (100, 2)
