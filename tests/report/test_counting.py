"""Each billed call counts once, whoever recorded it."""

import pytest
from openai import InternalServerError
from opentelemetry import trace

import otel_tokens
from otel_tokens.scope import run_state
from tests.report.support import as_json, ask, cli, flat, otlp, save

GENAI = {
    "gen_ai.operation.name": "chat",
    "gen_ai.provider.name": "openai",
    "gen_ai.request.model": "gpt-4o",
    "gen_ai.usage.input_tokens": 1000,
    "gen_ai.usage.output_tokens": 100,
    "gen_ai.usage.cache_read.input_tokens": 400,
}
OLD_GENAI = {
    "gen_ai.system": "OpenAI",
    "gen_ai.response.model": "gpt-4o",
    "gen_ai.usage.prompt_tokens": 1000,
    "gen_ai.usage.completion_tokens": 100,
    "gen_ai.usage.cache_read_input_tokens": 400,
}
OPENINFERENCE = {
    "openinference.span.kind": "LLM",
    "llm.model_name": "gpt-4o",
    "llm.token_count.prompt": 1000,
    "llm.token_count.completion": 100,
    "llm.token_count.prompt_details.cache_read": 400,
}
SAME_CALL = {"input": 1000, "output": 100, "cache_read": 400}
COST = (600 * 2.5 + 400 * 1.25 + 100 * 10) / 1e6


@pytest.fixture
def report(captured, tmp_path):
    return lambda: as_json("report", save(tmp_path / "spans.jsonl", captured.spans))


@pytest.fixture
def other(captured):
    return captured.tracer_provider.get_tracer("other")


@pytest.mark.parametrize("attributes", [GENAI, OLD_GENAI, OPENINFERENCE])
def test_other_tools_spans_give_totals_and_cost(other, report, attributes):
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "theirs", "gen_ai.usage.input_tokens": 2000}
    with other.start_as_current_span("agent", attributes=agent), other.start_as_current_span("step"):
        for span in [other.start_span("chat", attributes=attributes) for _ in range(2)]:
            span.end()
    result = report()
    assert (result["totals"]["calls"], result["totals"]["cost_usd"]) == (2, 2 * COST)
    assert result["totals"]["categories"] == {"unclassified": 2000}
    assert [(run["name"], run["calls"]) for run in result["runs"]] == [("theirs", 2)]


@pytest.mark.parametrize("place", ["above", "below", "beside"])
def test_a_call_that_another_tool_saw_too_counts_once(server, captured, other, report, place):
    theirs = other.start_span("chat", attributes=GENAI)
    with trace.use_span(theirs if place == "above" else trace.INVALID_SPAN):
        ask(server, **SAME_CALL)
    if place == "below":
        ours = trace.set_span_in_context(trace.NonRecordingSpan(captured.spans[0].context))
        theirs = other.start_span("chat", ours, attributes=GENAI)
    theirs.end()
    totals = report()["totals"]
    assert (totals["calls"], totals["cost_usd"]) == (1, COST)
    assert "unclassified" not in totals["categories"]


def test_a_later_call_of_the_same_size_is_another_call(server, other, report):
    ask(server, **SAME_CALL)
    other.start_span("chat", attributes=GENAI).end()
    assert report()["totals"]["calls"] == 2


def test_calls_without_counts_are_named_and_failed_ones_are_not(other, report):
    other.start_span("chat", attributes={"gen_ai.operation.name": "chat"}).end()
    with other.start_as_current_span("chat", attributes={"openinference.span.kind": "LLM"}) as failed:
        failed.set_status(trace.StatusCode.ERROR)
    assert report()["notes"] == ["Left out: 1 call that other instrumentation recorded without token counts."]


def test_unbilled_calls_are_left_out(server, report):
    with pytest.raises(InternalServerError):
        ask(server, status=500)
    ask(server, **SAME_CALL)
    assert report()["totals"]["total_tokens"] == 1100


def test_a_bill_replaces_its_estimate_and_no_other_call_with_that_id(other, report):
    ours = {"otel_tokens.usage.source": "reported", "gen_ai.response.id": "same"}
    pending = ours | {"otel_tokens.usage.pending": True, "otel_tokens.estimate.input_tokens": 7}
    calls = [ours | GENAI, pending, ours | GENAI, pending]
    for second, attributes in enumerate(calls, 1):
        other.start_span("chat", attributes=attributes, start_time=second * 10**9).end(second * 10**9 + 1)
    assert [turn["input_tokens"] for turn in report()["turns"]] == [1000, 1000, 7]


def test_parents_in_a_ring_end(captured, other):
    other.start_span("chat", attributes=GENAI).end()
    other.start_span("step").end()
    ring = f'"parentSpanId": "{captured.spans[1].context.span_id:016x}", "spanId"'
    assert as_json("report", input=otlp(captured.spans).replace('"spanId"', ring))["totals"]["calls"] == 1


def test_a_live_run_past_its_cap_keeps_its_totals(server, captured, monkeypatch):
    monkeypatch.setattr(run_state, "MAX_TURNS", 2)
    with otel_tokens.run("long") as run:
        for _ in range(3):
            ask(server, **SAME_CALL)
    assert "3,300 tokens in 3 calls" in run.report()
    assert "the rest covers the first 2" in flat(run.report())


def test_a_transcript_is_a_source(tmp_path):
    (tmp_path / "chat.json").write_text(
        '[{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]'
    )
    result = cli("report", tmp_path / "chat.json", "--model", "gpt-4o")
    assert "gpt-4o" in result.stdout and "\n~$" in result.stdout
