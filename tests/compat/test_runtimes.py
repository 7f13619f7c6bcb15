"""Apps whose imports are not the usual ones: a Temporal workflow, and a bundle from PyInstaller."""

import subprocess
import sys

import pytest

from tests.export.apps import TIMEOUT, Apps, saved_names
from tests.export.receiver import Receiver

WORKFLOW = """
import otel_tokens
from temporalio import workflow

@workflow.defn
class Job:
    @workflow.run
    async def run(self) -> None:
        with otel_tokens.run("job") as run, otel_tokens.budget(tokens=9) as budget:
            assert otel_tokens.tool(lambda: budget.remaining.tokens, name="look")() == 9
        assert run.report()
"""
REPLAY = """
    import asyncio, jobs, otel_tokens
    from temporalio.client import WorkflowHistory
    from temporalio.worker import Replayer

    def event(number, kind, **attributes):
        common = {"eventId": number, "eventTime": "2027-01-01T00:00:00Z", "eventType": f"Workflow{kind}"}
        return common | {f"workflow{kind}EventAttributes": attributes}

    started = {"firstExecutionRunId": "a", "taskQueue": {"name": "q"}, "workflowTaskTimeout": "9s"}
    events = [
        event(1, "ExecutionStarted", workflowType={"name": "Job"}, originalExecutionRunId="a", **started),
        event(2, "TaskScheduled"),
        event(3, "TaskStarted", scheduledEventId=2),
        event(4, "TaskCompleted", scheduledEventId=2, startedEventId=3),
        event(5, "ExecutionCompleted", workflowTaskCompletedEventId=4),
    ]
    if "OTEL_TOKENS_SAVE" in os.environ:
        otel_tokens.instrument()
    history = WorkflowHistory.from_json("job", {"events": events})
    asyncio.run(Replayer(workflows=[jobs.Job], debug_mode=True).replay_workflow(history))
"""
FROZEN = """
import sys, openai, otel_tokens

otel_tokens.instrument()
client = openai.OpenAI(base_url=sys.argv[1], api_key="test")
with otel_tokens.budget(usd=1, calls=1):
    while True:
        client.responses.create(model="gpt-4o", input="Hello")
"""


def test_runs_and_budgets_work_in_a_temporal_workflow(tmp_path, server):
    pytest.importorskip("temporalio")
    (tmp_path / "jobs.py").write_text(WORKFLOW)
    with Receiver("http/protobuf") as receiver:
        for variables in ({}, receiver.variables | {"OTEL_TOKENS_SAVE": "run.jsonl"}):
            assert "otel-tokens" not in Apps(tmp_path, server).run(REPLAY, env=variables).stderr
    assert receiver.names == saved_names(tmp_path / "run.jsonl") == ["execute_tool look", "invoke_agent job"]


def test_a_frozen_app_keeps_its_budget_its_prices_and_its_export(tmp_path, server):
    pytest.importorskip("PyInstaller")
    (tmp_path / "app.py").write_text(FROZEN)
    unused = [f"--exclude-module={name}" for name in ("pytest", "setuptools", "pygments", "tkinter")]
    subprocess.run(
        [sys.executable, "-m", "PyInstaller", "--log-level=ERROR", *unused, "app.py"], cwd=tmp_path, check=True
    )
    with Receiver("http/protobuf") as receiver:
        command = [tmp_path / "dist/app/app", f"{server.url}/v1"]
        done = subprocess.run(command, env=receiver.variables, capture_output=True, text=True, timeout=TIMEOUT)
    assert "BudgetExceeded" in done.stderr and len(server.received) == 1
    assert receiver.names == ["budget.exceeded", "budget.warning", "chat gpt-4o"]
