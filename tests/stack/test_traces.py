"""An unmodified LangGraph agent, with a budget from variables, as Jaeger's API shows it."""

import json
import subprocess

import pytest

from tests.stack.launch import BIN, call_budget, fixer_model, run
from tests.stack.servers import Collector, eventually

CATEGORY = "otel_tokens.context.tokens."
PROTOCOLS = ["http/protobuf", "grpc"]


@pytest.fixture(autouse=True)
def _fixer(server):
    server.respond = fixer_model


def whole_trace(jaeger, service):
    def ended():
        (trace,) = jaeger.search(service, operation="invoke_agent fixer") or [None]
        return trace

    return eventually(ended)


def assert_tells_the_story(jaeger, service, bills):
    agent, *below = whole_trace(jaeger, service)
    assert (agent["name"], agent["parent"]) == ("invoke_agent fixer", None)
    work = [span for span in below if not span["name"].startswith("budget.")]
    tools = ["read_file", "run_command"] * 3
    assert [span["name"] for span in work] == [n for tool in tools for n in ("chat gpt-4o", f"execute_tool {tool}")]
    assert {span["parent"] for span in below} == {agent["spanID"]}

    calls = [span["tags"] for span in work[::2]]
    split = [(call["gen_ai.usage.input_tokens"], call["gen_ai.usage.output_tokens"]) for call in calls]
    assert split == [(bill.input, bill.output) for bill in bills]
    assert [call.get("gen_ai.usage.cache_read.input_tokens") for call in calls] == [
        None,
        None,
        *(bill.input for bill in bills[1:-1]),
    ]
    for call in calls:
        assert (
            sum(count for key, count in call.items() if key.startswith(CATEGORY)) == call["gen_ai.usage.input_tokens"]
        )
    assert calls[-1][CATEGORY + "file_reads"] > calls[-1][CATEGORY + "command_output"] > calls[-1][CATEGORY + "system"]

    totals = agent["tags"]
    assert totals["otel_tokens.run.input_tokens"] == sum(bill.input for bill in bills)
    assert totals["otel_tokens.run.cost_usd"] == pytest.approx(sum(call["otel_tokens.cost.usd"] for call in calls))
    assert totals["otel_tokens.run.tokens.file_reads"] == sum(call.get(CATEGORY + "file_reads", 0) for call in calls)
    shown = sorted(key for key in totals if key.startswith("otel_tokens."))
    heading, largest, *_ = totals[shown[0]].splitlines()
    assert heading.startswith(f"{totals['otel_tokens.run.input_tokens']:,} tokens in")
    assert largest.split()[::2] == [f"{totals['otel_tokens.run.tokens.file_reads']:,}", "file_reads"]
    findings = {text.partition(":")[0] for key, text in totals.items() if key.startswith("otel_tokens.run.finding.")}
    assert "duplicate read_file" in findings

    assert len(jaeger.search(service, operation="budget.exceeded")) == 1
    assert len(jaeger.search(service, tag="otel_tokens.budget.name:per-task")) == 1
    assert jaeger.search(service, tag="otel_tokens.budget.name:another") == []
    (exceeded,) = (span["tags"] for span in below if span["name"] == "budget.exceeded")
    assert (exceeded["error"], exceeded["otel_tokens.budget.limit"], exceeded["otel_tokens.budget.used"]) == (
        True,
        6,
        6,
    )


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_through_the_collector_to_jaeger_and_a_webhook(stack, jaeger, server, service, protocol):
    assert run("agent", server, stack.collector, service, protocol, **call_budget(6)) == ("BudgetExceeded", "")
    assert_tells_the_story(jaeger, service, server.bills)
    alert = eventually(lambda: stack.webhook.alerts("BudgetExceeded", service))[0]
    assert alert["annotations"]["summary"] == f"{service}, agent fixer: budget per-task is out of calls"
    assert len(stack.prometheus.query(f'ALERTS{{alertname="BudgetExceeded", service_name="{service}"}}')) == 1


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_straight_into_jaeger(jaeger, server, service, protocol):
    ended = run("agent", server, jaeger, service, protocol, **call_budget(6))
    assert ended == ("BudgetExceeded", "")
    assert_tells_the_story(jaeger, service, server.bills)


def report(source):
    done = subprocess.run([BIN / "otel-tokens", "report", source, "--json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    # Without the times, which Jaeger rounds.
    return json.loads(
        done.stdout, object_hook=lambda fields: fields | dict.fromkeys({"start", "seconds"} & set(fields))
    )


def test_the_report_is_the_same_from_the_run_the_collectors_file_and_jaeger(tmp_path, jaeger, server, service):
    saved, exported, overlay = tmp_path / "saved.jsonl", tmp_path / "exported.jsonl", tmp_path / "file.yaml"
    pipeline = {"traces/file": {"receivers": ["otlp"], "exporters": ["file"]}}
    overlay.write_text(json.dumps({"exporters": {"file": {"path": str(exported)}}, "service": {"pipelines": pipeline}}))
    with Collector(tmp_path, jaeger, overlay) as collector:
        endpoint = f"http://{collector.otlp['http/protobuf']}"
        launcher = ("otel-tokens", "run", "--endpoint", endpoint, "--save", saved, "--")
        run("agent", server, collector, service, launcher=launcher, status=3, **call_budget(6))
        trace_id = whole_trace(jaeger, service)[0]["traceID"]
        eventually(lambda: "invoke_agent fixer" in exported.read_text() and exported.read_text().endswith("\n"))

    expected = report(saved)
    assert expected["totals"]["input_tokens"] == sum(bill.input for bill in server.bills)
    assert expected["findings"]
    assert report(exported) == expected
    assert report(f"http://{jaeger.address}/trace/{trace_id}") == expected
