"""Beside other instrumentation, switched on before ours or after it. Each pairing gets a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.export.apps import TIMEOUT, saved_spans
from tests.report.support import as_json
from tests.support.gemini import GeminiServer
from tests.support.model_server import ModelServer, Script

pytest.importorskip("logfire")

KNOWN = ("OpenTelemetry GenAI", "OpenLLMetry", "OpenInference", "Logfire", "Logfire per client", "HTTP")
CALLS = 11


def output_of(*command):
    variables = os.environ | {"OTEL_METRICS_EXPORTER": "none", "OTEL_LOGS_EXPORTER": "none"}
    root = Path(__file__).parents[2]
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, cwd=root, env=variables)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module", params=[(name, order) for name in KNOWN for order in ("first", "second")], ids=str)
def app(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("app")
    with ModelServer() as server, GeminiServer() as gemini:
        done = output_of(
            sys.executable, "-m", "tests.compat.neighbour_app", *request.param, server.url, gemini.url, folder
        )
    bills = server.bills[:-1] + gemini.bills  # The last call is made under the app's own suppression.
    return SimpleNamespace(
        **json.loads(done.stdout),
        neighbour=request.param[0],
        folder=folder,
        bills=bills,
        warnings=[line for line in done.stderr.splitlines() if line.startswith("otel-tokens:")],
        spans=saved_spans(folder / "all.jsonl"),
    )


def keys(span):
    return {attribute["key"] for attribute in span.get("attributes", ())}


def test_the_app_works(app):
    assert app.answers == [Script.text] * CALLS
    assert app.left == []


def test_budgets_count_each_call_once_and_refuse(app):
    assert len(app.bills) == CALLS
    assert app.run == app.budget == sum(bill.input + bill.output for bill in app.bills)
    assert app.refused == [True] * CALLS


def test_budgets_hold_once_the_other_is_switched_off(app):
    assert app.refused_alone == [True] * CALLS


@pytest.mark.parametrize("name", ["ours.jsonl", "all.jsonl"])
def test_a_report_counts_each_call_once(app, name):
    totals = as_json("report", app.folder / name)["totals"]
    assert totals["calls"] == CALLS
    assert totals["input_tokens"] == sum(bill.input for bill in app.bills)
    assert totals["output_tokens"] == sum(bill.output for bill in app.bills)


def test_our_spans_reach_the_backend_unless_the_app_suppresses_them(app):
    assert sum("otel_tokens.usage.source" in keys(span) for span in app.spans) == CALLS
    assert app.suppressed or app.neighbour == "OpenTelemetry GenAI"  # That one ignores suppression.


def test_one_warning_says_that_usage_is_seen_twice_and_http_spans_nest_under_ours(app):
    ours = {span["spanId"] for span in app.spans if "otel_tokens.usage.source" in keys(span)}
    others = [span for span in app.spans if span["spanId"] not in ours]
    if app.neighbour == "HTTP":
        assert app.warnings == []
        assert sorted(span["parentSpanId"] for span in others if span["name"] == "POST") == sorted(ours)
    else:
        assert any(keys(span) & {"gen_ai.usage.input_tokens", "llm.token_count.prompt"} for span in others)
        [warning] = app.warnings
        assert app.neighbour.removesuffix(" per client") in warning
        assert "usage twice" in warning and "switch the other off" in warning
