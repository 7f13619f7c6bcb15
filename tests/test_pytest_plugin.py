"""The plugin, in a project of its own."""

import os
import subprocess
import sys

import pytest

USES_IT = """
import contextlib, os, threading, unittest
import openai, otel_tokens, pytest

otel_tokens.instrument(prices={"own": {"input": 1000, "output": 0}})

def ask():
    client = openai.OpenAI(base_url=os.environ["MODEL_URL"] + "/v1", api_key="test")
    client.chat.completions.create(model="own", messages=[{"role": "user", "content": "Hello"}], max_tokens=9)

def test_fixture(token_usage):
    ask()
    assert token_usage.cost == 0.01

@pytest.mark.parametrize("calls", [pytest.param(2, marks=pytest.mark.token_budget(calls=1)), 1])
def test_swallowed(calls):
    for _ in range(calls):
        with contextlib.suppress(Exception):
            ask()

@pytest.mark.token_budget(usd=1)
class Within(unittest.TestCase):
    def test_within(self):
        ask(), ask()

@pytest.mark.token_budget(tokens=1)
def test_in_a_thread_with_no_scope():
    import _thread
    done = threading.Event()
    def work():
        with contextlib.suppress(Exception):
            ask()
        done.set()
    _thread.start_new_thread(work, ())
    done.wait()
"""
DOES_NOT = """
import sys

def test_nothing_is_loaded(request):
    assert not {"opentelemetry", "wrapt", "otel_tokens.engine"} & set(sys.modules)
    assert request.fixturenames == ["request"]
"""


def run_pytest(folder, source, *options, before=(), **variables):
    (folder / "test_app.py").write_text(source)
    variables |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "OTEL_TRACES_EXPORTER": "none"}
    variables |= {"OTEL_METRICS_EXPORTER": "none", "OTEL_LOGS_EXPORTER": "none"}
    command = [*before, sys.executable, "-m", "pytest", "-p", "otel_tokens.pytest_plugin", "--strict-markers", *options]
    return subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    ("options", "totals"),
    [
        ((), "4 calls in 3 tests, 40 tokens in, 36 out, $0.04"),
        (("--otel-tokens", "-p", "xdist", "-n1"), "5 calls in 4 tests, 50 tokens in, 45 out, $0.05"),
    ],
)
def test_limits_and_totals(tmp_path, server, options, totals):
    if options:
        pytest.importorskip("xdist")
    server.tokenizer = lambda body: 10
    output = run_pytest(tmp_path, USES_IT, *options, MODEL_URL=server.url)
    assert "2 failed, 3 passed" in output and "token_budget of calls=1 was exceeded" in output, output
    assert f"otel-tokens: {totals}" in output and "most in test_app.py::Within::test_within" in output
    assert len(server.bills) == 5


def test_a_project_that_does_not_use_it_is_left_alone(tmp_path):
    output = run_pytest(tmp_path, DOES_NOT, "-q", "-Werror")
    assert "1 passed" in output and "otel" not in output, output
