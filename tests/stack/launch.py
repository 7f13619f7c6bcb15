"""Starts the apps in apps/ as a user would."""

import os
import subprocess
import sys
from pathlib import Path

from tests.stack.servers import HERE
from tests.support.model_server import Script, default_tokenizer

BIN = Path(sys.executable).parent
READ, TEST = ("read_file", {"path": "billing.py"}), ("run_command", {"command": "pytest"})
STEPS = (READ, TEST, READ, TEST, READ, TEST)


def fixer_model(body):
    """A model that keeps reading the same file, and whose provider caches what it was sent before."""
    turn = sum(message["role"] == "assistant" for message in body["messages"])
    calls = list(STEPS[turn : turn + 1])
    before = default_tokenizer(body | {"messages": body["messages"][:-2]})
    return Script(text="Fixed.", tool_calls=calls, output=40 + turn, cache_read=before if before >= 1024 else 0)


def call_budget(calls):
    return {"OTEL_TOKENS_BUDGET_CALLS": calls, "OTEL_TOKENS_BUDGET_NAME": "per-task", "OTEL_TOKENS_BUDGET_SCOPE": "run"}


def start(app, model, receiver, service, protocol="http/protobuf", launcher=("opentelemetry-instrument",), **variables):
    variables |= {
        "OPENAI_BASE_URL": f"{model.url}/v1",
        "OPENAI_API_KEY": "test",
        "OTEL_SERVICE_NAME": service,
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{receiver.otlp[protocol]}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
    }
    return subprocess.Popen(
        [BIN / launcher[0], *launcher[1:], sys.executable, HERE / "apps" / f"{app}.py"],
        env=os.environ | {name: str(value) for name, value in variables.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, status=0):
    output, errors = process.communicate(timeout=300)
    assert process.returncode == status, errors
    return output.strip(), errors


def run(*arguments, status=0, **variables):
    return finish(start(*arguments, **variables), status)
