"""Any framework's `invoke_agent` and `execute_tool` spans become runs and tools."""

import asyncio
import copy
import json
import pickle
from contextlib import ExitStack
from unittest.mock import Mock

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import otel_tokens
from otel_tokens.telemetry import durations
from otel_tokens.testing import capture
from tests.export.apps import OTEL_TOKENS, Apps, saved_names
from tests.export.receiver import Receiver, attributes
from tests.frameworks.support import errors, runs, tree

SECRET = "the-secret-prompt"


@pytest.fixture(params=["traced", "untraced", "silenced"])
def span(request, captured):
    class Silenced(trace.NoOpTracer):
        def start_span(self, name, context=None, *args, **kwargs):
            return trace.NonRecordingSpan(trace.get_current_span(context).get_span_context())

    idle = Silenced if request.param == "silenced" else trace.NoOpTracer
    tracer = captured.tracer_provider.get_tracer("vendor") if request.param == "traced" else idle()
    return tracer.start_as_current_span


@pytest.fixture
def ask(server):
    client = server.openai()
    return lambda: client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "Hello"}])


def test_calls_go_to_the_nearest_agent_through_any_spans_between(captured, span, ask):
    with span("invoke_agent lead"):
        with span("cycle"):
            ask()
        with span("execute_tool research"), span("invoke_agent helper"), span("cycle"):
            ask()
        ask()
    ask()
    assert [call.agent for call in captured.calls] == ["lead", "helper", "lead", ""]
    assert runs(captured) == [("invoke_agent lead", 3), ("invoke_agent helper", 1)]
    assert "invoke_agent lead > execute_tool research > invoke_agent helper" in tree(captured)


def test_a_decorated_agent_has_a_run_budget_for_each_call_of_it(server, ask):
    with capture(budget_scope="run", budget_calls=2):

        @trace.NoOpTracer().start_as_current_span("invoke_agent lead")
        async def agent():
            for _ in range(3):
                ask()

        for _ in range(2):
            with pytest.raises(otel_tokens.BudgetExceeded):
                asyncio.run(agent())
    assert len(server.bills) == 4


def test_a_subclass_of_the_idle_tracer_keeps_spans_of_its_own_kind(captured, ask):
    class Recording(trace.NoOpTracer):
        def start_span(self, name, *args, **kwargs):
            return own

    own = Mock(spec=trace.Span, attributes={}, **{"get_span_context.return_value": trace.INVALID_SPAN_CONTEXT})
    with Recording().start_span("invoke_agent lead") as span:
        span.add_event("started")
    own.add_event.assert_called_once_with("started")
    own.end.assert_called_once()


def test_attributes_name_an_agent_whose_span_has_another_name(captured, span, ask):
    with span("agent run", attributes={"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "lead"}) as own:
        own.set_attribute("gen_ai.conversation.id", "chat-7")
        ask()
    assert [(call.agent, call.conversation_id) for call in captured.calls] == [("lead", "chat-7")]


def test_runs_and_budgets_nest_with_adopted_agents_either_way(captured, span, ask):
    with otel_tokens.run("job") as job, span("invoke_agent lead"), otel_tokens.budget(calls=2) as budget:
        ask()
        with otel_tokens.run("step"), span("invoke_agent helper"):
            ask()
            with pytest.raises(otel_tokens.BudgetExceeded):
                ask()
    assert [call.agent for call in captured.calls] == ["lead", "helper"]
    assert job.calls == budget.used.calls == 2


@pytest.mark.parametrize("layers", ["span run", "run span", "span span", "workflow span"])
def test_one_agent_seen_by_two_layers_is_one_run(captured, span, ask, layers):
    names = {"span": "invoke_agent lead", "workflow": "invoke_workflow lead"}
    with ExitStack() as stack:
        for layer in layers.split():
            stack.enter_context(otel_tokens.run("lead") if layer == "run" else span(names[layer]))
        ask()
    assert runs(captured) == [("invoke_agent lead", 1)]
    assert [point.count for point in captured.metric("gen_ai.invoke_agent.duration")] == [1]


def test_a_namesake_behind_a_tool_is_a_sub_agent(captured, span, ask):
    with span("invoke_agent agent"), span("execute_tool delegate"), span("invoke_agent agent"):
        ask()
    assert runs(captured) == [("invoke_agent agent", 1)] * 2


def test_a_decorated_tool_has_one_span(captured, span):
    with span("execute_tool len"):
        otel_tokens.tool(len)("text")
    assert tree(captured) == ["execute_tool len"]


def test_a_tool_that_two_layers_trace_is_timed_once(captured, span):
    with span("execute_tool search"), span("execute_tool search"):
        pass
    assert [point.count for point in captured.metric("gen_ai.execute_tool.duration")] == [1]


def test_agents_in_a_workflow_named_after_the_first_share_a_budget(ask):
    span = TracerProvider(sampler=ALWAYS_OFF).get_tracer("vendor").start_as_current_span
    with capture(budget_scope="run", budget_calls=1):
        for _ in range(2):
            with span("invoke_workflow lead"):
                with span("invoke_agent lead"):
                    ask()
                with span("invoke_agent billing"), pytest.raises(otel_tokens.BudgetExceeded):
                    ask()


def test_a_failure_is_on_the_span_and_in_the_metrics(captured, span):
    with pytest.raises(KeyError), span("invoke_agent lead"), span("execute_tool search"):
        raise KeyError(SECRET)
    assert errors(captured) == {"invoke_agent lead": "KeyError", "execute_tool search": "KeyError"}
    (point,) = captured.metric("gen_ai.execute_tool.duration")
    assert point.attributes == {
        "gen_ai.tool.name": "search",
        "gen_ai.tool.type": "function",
        "gen_ai.agent.name": "lead",
        "error.type": "KeyError",
    }


def test_a_traced_span_keeps_what_its_framework_gave_it(captured):
    with captured.tracer_provider.get_tracer("vendor").start_span("execute_tool search") as span:
        assert isinstance(span, ReadableSpan)
        span.set_attribute("gen_ai.tool.type", "datastore")
        span.set_status(trace.StatusCode.ERROR, "no index")
        span.end(end_time := span.start_time + 5)
    (ended,) = captured.spans
    assert ended.attributes["gen_ai.tool.type"] == "datastore"
    assert (ended.status.description, ended.end_time) == ("no index", end_time)


def test_an_agent_that_keeps_its_span_can_be_copied(captured):
    with trace.NoOpTracer().start_span("invoke_agent lead") as span:
        assert copy.deepcopy(span) is span
        assert pickle.loads(pickle.dumps(span)).get_span_context() == span.get_span_context()


def test_duration_series_are_bounded_and_add_up(captured, monkeypatch):
    monkeypatch.setattr(durations, "MAX_SERIES", 3)
    for number in range(10):
        with otel_tokens.run(f"agent {number}"):
            pass
    points = {p.attributes["gen_ai.agent.name"]: p.count for p in captured.metric("gen_ai.invoke_agent.duration")}
    assert points == {"agent 0": 1, "agent 1": 1, "agent 2": 1, "other": 7}
    assert {span.instrumentation_scope.schema_url for span in captured.spans} == {
        "https://opentelemetry.io/schemas/1.37.0"
    }


LIBRARY = f"""
from opentelemetry import trace

def work(ask):
    span = trace.get_tracer("vendor").start_span("invoke_agent lead")
    span.set_attributes({{"vendor.prompt": "{SECRET}", "gen_ai.usage.input_tokens": 7}})
    with trace.use_span(span):
        ask()
    if span.is_recording():
        span.end()
"""
APP = """
    sys.path.append("site-packages")
    import vendor
    names = own_provider() if os.environ.get("OWN") else list
    vendor.work(ask)
    print(*names(), sep=",")
"""


@pytest.mark.parametrize("provider", ["the app's", "ours", "none"])
def test_an_agent_that_starts_before_any_client_is_imported_is_named_once(tmp_path, server, provider):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/vendor.py").write_text(LIBRARY)
    apps, saved, expected = Apps(tmp_path, server), tmp_path / "spans.jsonl", ["chat gpt-4o", "invoke_agent lead"]
    with Receiver("http/protobuf") as receiver:
        options = ("--endpoint", receiver.url, "--protocol", "http/protobuf") if provider == "ours" else ()
        command = (*OTEL_TOKENS, "run", "--save", saved, *options, "--")
        done = apps.run(APP, command, {"OWN": "1" if provider == "the app's" else ""})
    assert saved_names(saved) == expected
    assert SECRET not in saved.read_text()
    if provider == "the app's":
        assert done.stdout.strip().split(",") == expected
    if provider == "ours":
        sent = {span.name: attributes(span) for span in receiver.spans}
        assert len(receiver.spans) == 2 and sent["invoke_agent lead"]["otel_tokens.run.calls"] == 1
        assert "gen_ai.usage.input_tokens" not in sent["invoke_agent lead"]
        assert SECRET not in json.dumps(sent, default=str)
