"""Each app has a process of its own, since eventlet's patches cannot be undone."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

pytestmark = pytest.mark.skipif(not find_spec("eventlet"), reason="eventlet is not installed")


def run(app, *arguments):
    # Under pytest, eventlet keeps quiet about the locks that it could not replace.
    variables = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    command = [sys.executable, "-W", "ignore", "-c", app, *arguments]
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)


LATE_PATCH = """
import os, sys, httpx, otel_tokens
otel_tokens.instrument(save=sys.argv[1] + "/spans.jsonl")
budget = otel_tokens.budget(calls=3, name="task", store=f"sqlite:///{sys.argv[1]}/budgets.db")
import eventlet
eventlet.monkey_patch()
if os.fork():
    os.wait()
print(budget.remaining.calls, flush=True)
"""


def test_patching_after_instrument_is_quiet_and_a_fork_still_works(tmp_path):
    done = run(LATE_PATCH, tmp_path)
    assert (done.stdout, done.stderr) == ("3\n3\n", "")


GREEN_THREADS = """
import eventlet
eventlet.monkey_patch()
import sys, httpx, otel_tokens

def ask():
    try:
        httpx.post(sys.argv[1], json={"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]})
        outcomes.put("sent")
    except otel_tokens.BudgetExceeded:
        outcomes.put("refused")

outcomes, pool = eventlet.Queue(), eventlet.GreenPool()
for spawn in (eventlet.spawn, eventlet.spawn_n, pool.spawn, pool.spawn_n, lambda job: eventlet.spawn_after(0, job)):
    with otel_tokens.budget(calls=1):
        spawn(ask)
        spawn(ask)
    spawn(ask)
    print(*sorted(outcomes.get() for _ in range(3)))
"""


def test_a_green_thread_belongs_to_the_budget_in_which_it_was_spawned(server):
    done = run(GREEN_THREADS, f"{server.url}/v1/chat/completions")
    assert (done.stdout, done.stderr) == ("refused sent sent\n" * 5, "")
