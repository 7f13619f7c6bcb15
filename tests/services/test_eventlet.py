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
import sys, httpx, otel_tokens
otel_tokens.instrument(save=sys.argv[1] + "/spans.jsonl")
%s
import eventlet
eventlet.monkey_patch()
print("patched")
"""


def test_patching_after_instrument_prints_no_traceback(tmp_path):
    done = run(LATE_PATCH % "", tmp_path)
    assert (done.stdout, "Traceback" in done.stderr) == ("patched\n", False), done.stderr
