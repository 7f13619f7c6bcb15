"""Apps copy, pickle and ship what we patch and decorate."""

import copy
import pickle
import subprocess
import sys

import cloudpickle
import pytest
from langchain_core.tools import BaseTool, Tool

import otel_tokens
from tests.export.apps import TIMEOUT


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda method: pickle.loads(pickle.dumps(method))])
def test_a_patched_method_can_be_duplicated_and_stays_traced(captured, duplicate):
    tool = Tool("shout", str.upper, "Shouts.")
    assert duplicate(tool.run)("weir") == duplicate(BaseTool.run)(tool, "weir") == "WEIR"
    assert len(captured.named("execute_tool")) == 2


def test_a_decorated_function_keeps_its_run_and_budget_in_another_process(server):
    url = f"{server.url}/v1"

    @otel_tokens.run("job")
    @otel_tokens.budget(calls=2, name="shipped")
    @otel_tokens.tool
    def work():
        import openai

        while True:
            openai.OpenAI(base_url=url, api_key="test").embeddings.create(model="text-embedding-3-small", input="Hi")

    command = [sys.executable, "-c", "import pickle, sys; pickle.load(sys.stdin.buffer)()"]
    done = subprocess.run(command, input=cloudpickle.dumps(work), capture_output=True, timeout=TIMEOUT)
    assert b"BudgetExceeded: Budget 'shipped'" in done.stderr
    assert len(server.received) == 2


def test_a_deep_copy_of_its_holder_shares_a_budget():
    holder = {"budget": otel_tokens.budget(calls=1)}
    assert copy.deepcopy(holder)["budget"] is holder["budget"]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda run: pickle.loads(pickle.dumps(run))])
def test_a_copy_of_a_run_has_what_the_run_counted(server, captured, duplicate):
    with otel_tokens.run("job") as run:
        server.openai().chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": "Hi"}])
        run.outcome = True
    twin = duplicate(run)
    assert twin.usage.input_tokens == server.bills[0].input
    assert (twin.cost, twin.own, twin.outcome, twin.report()) == (run.cost, run.own, "success", run.report())
