"""Runs each example as a user would, and checks the lesson in the figures that it prints."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"
COMMAND = Path(sys.executable).with_name("otel-tokens")
SCRIPTS = ["agent", "context_size", "ok_chat", "three_designs", "incident_log", "coding_agent", "tenant_service"]


@pytest.fixture
def execute():
    """Keys, endpoints and proxies sit in the environment, all leading to a port of ours that nothing may call."""
    with socket.create_server(("127.0.0.1", 0)) as trap:
        url = f"http://127.0.0.1:{trap.getsockname()[1]}"
        environment = dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE", "HTTP_PROXY", "LANGSMITH_ENDPOINT"), url)
        environment |= {"OPENAI_API_KEY": "sk-mine", "LANGSMITH_API_KEY": "mine", "LANGSMITH_TRACING": "true"}

        def execute(*command, **changes):
            variables = os.environ | environment | {"PYTHONUTF8": "1"} | changes
            done = subprocess.run(command, env=variables, capture_output=True, encoding="utf-8", timeout=240)
            assert done.returncode == 0, done.stderr
            return done

        yield execute
        trap.setblocking(False)
        with pytest.raises(BlockingIOError):
            trap.accept()


@pytest.fixture
def example(execute):
    def example(name):
        done = execute(sys.executable, EXAMPLES / f"{name}.py")
        assert "stand-in" in done.stdout and not done.stderr  # An export to a missing collector would complain.
        return done.stdout

    return example


def figures(output, start):
    """The numbers on the last line that starts like this."""
    line = re.findall(rf"^{re.escape(start)} (.*)", output, re.MULTILINE)[-1]
    return [float(number.replace(",", "")) for number in re.findall(r"\d[\d,]*(?:\.\d+)?", line)]


def test_every_example_is_listed():
    listed = set(re.findall(r"(\w+)\.py", (EXAMPLES / "README.md").read_text(encoding="utf-8")))
    assert listed == {path.stem for path in EXAMPLES.glob("*.py")} == {*SCRIPTS, "common", "repository", "stand_in"}


def test_the_plain_agent_gets_a_bill_without_knowing_of_us(execute):
    assert "otel_tokens" not in (EXAMPLES / "agent.py").read_text(encoding="utf-8")
    done = execute(COMMAND, "run", "--", sys.executable, EXAMPLES / "agent.py")
    assert "stand-in" in done.stdout and "rounds half up" in done.stdout
    assert re.search(r"\$0\.\d+ for [\d,]+ tokens in 9 calls", done.stderr)
    assert "The prompt cache breaks at system prompt" in done.stderr
    readme = (EXAMPLES.parent / "README.md").read_text(encoding="utf-8")
    assert re.search(r"\$\S+ for \S+ tokens", done.stderr)[0] in readme


def test_context_is_what_costs(example):
    output = example("context_size")
    assert figures(output, "long system prompt")[0] > 20 * figures(output, "bare")[0]
    assert "never sent" in output and "'demo'" in output
    five, fifteen, fifty = (figures(output, f"{length} messages")[0] for length in (5, 15, 50))
    assert (fifty - fifteen) / 35 == pytest.approx((fifteen - five) / 10, rel=0.05)
    assert re.search(r"usage omitted .* estimated\nusage given .* reported", output)
    assert figures(output, "usage omitted")[0] == pytest.approx(figures(output, "usage given")[0], rel=0.25)


def test_a_chat_grows_with_the_square_of_its_turns(example):
    output = example("ok_chat")
    assert figures(output, "80 turns")[0] / figures(output, "20 turns")[0] == pytest.approx(16, rel=0.05)


def test_three_designs_are_projected_and_can_be_diffed(execute, tmp_path):
    saved = tmp_path / "designs.jsonl"
    output = execute(COMMAND, "run", "--save", saved, "--", sys.executable, EXAMPLES / "three_designs.py").stdout
    rows = [figures(output, design) for design in ("code", "8-tools", "prompt", "100-tools")]
    tokens, dollars = [row[1] for row in rows], [row[-1] for row in rows]
    assert tokens == sorted(set(tokens)) and dollars == sorted(set(dollars))
    diff = execute(COMMAND, "diff", saved, "--label", "design", "prompt", "code", "--runs-per-day", "30000").stdout
    assert f"{tokens[0]:,.0f}" in diff and f"{tokens[2]:,.0f}" in diff and f"{rows[0][2]:.0f}% fewer" in diff


def test_state_in_code_stays_flat_and_a_scratchpad_grows(example):
    output = example("incident_log")
    in_code, scratchpad = figures(output, "state_in_code"), figures(output, "scratchpad")
    assert in_code[1] < 1.5 * in_code[0] and scratchpad[1] > 10 * scratchpad[0]
    assert "the same timeline" in output


def test_following_the_advice_saves_what_the_report_said(example):
    output = example("coding_agent")
    before, pointers, clearing = (figures(output, version) for version in ("before", "pointers", "clearing"))
    assert before[0] == pointers[0] == clearing[0] and "investigator" in output
    assert before[-1] - pointers[-1] == pytest.approx(before[-1] - pointers[-2], rel=0.15)
    assert clearing[-1] == pytest.approx(clearing[-2], rel=0.03)
    assert clearing[1] / before[1] < 0.8 * clearing[-1] / before[-1]  # Fewer tokens is not as much less money.


def test_one_tenant_runs_out_and_the_reports_find_why(example):
    output = example("tenant_service")
    (served, refused, used, left), quiet = figures(output, "acme"), figures(output, "initech")
    assert served and refused and used + left == 60_000 and quiet[0] and not quiet[1]
    assert re.search(r"Trace\n  chat-pasted-logs ", output)
    assert "beyond the noise" in output and "more tokens on system prompt" in output


@pytest.mark.parametrize("name", SCRIPTS)
def test_an_example_reaches_the_endpoint_that_it_is_given(execute, server, name):
    options = ("--base-url", f"{server.url}/v1", "--model", "my-model")
    output = execute(sys.executable, EXAMPLES / f"{name}.py", *options, HTTP_PROXY="").stdout
    assert server.bills and "local stand-in" not in output
