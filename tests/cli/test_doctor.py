"""`otel-tokens doctor`, and the detection of other instrumentation."""

import os
from importlib import metadata

import pytest
from click.testing import CliRunner
from openai._base_client import SyncAPIClient
from opentelemetry.instrumentation.instrumentor import BaseInstrumentor
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

import otel_tokens
from otel_tokens import integrations
from otel_tokens.cli import main
from otel_tokens.integrations import other_instrumentation
from tests.export.receiver import PROTOCOLS, Receiver, dead_endpoint


@pytest.fixture
def doctor():
    before = dict(os.environ)
    otel_tokens.uninstrument()
    yield lambda *options, **variables: CliRunner().invoke(main, ["doctor", *options], env=variables)
    integrations.uninstall()
    os.environ.clear()
    os.environ.update(before)


def test_it_lists_what_is_patched_and_tries_no_endpoint_unasked(doctor):
    result = doctor()
    assert result.exit_code == 0
    assert f"openai {metadata.version('openai')} is patched" in result.output
    assert "none is given, so none was tried" in result.output


def test_it_names_a_client_that_we_cannot_count(doctor, tmp_path, monkeypatch):
    (tmp_path / "baml_py-1.0.dist-info").mkdir()
    (tmp_path / "baml_py-1.0.dist-info/METADATA").write_text("Name: baml-py\nVersion: 1.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "baml-py 1.0 calls from native code" in doctor().output


def test_a_release_without_our_hook_is_a_problem(doctor, monkeypatch):
    monkeypatch.delattr(SyncAPIClient, "request")
    result = doctor()
    assert result.exit_code == 1 and "SyncAPIClient.request is missing" in result.output


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_endpoint_gets_one_span_if_the_key_is_right(doctor, protocol):
    with Receiver(protocol, key="s3cret") as receiver:
        options = ("--endpoint", receiver.url, "--protocol", protocol)
        refused, accepted = (doctor(*options, OTEL_EXPORTER_OTLP_HEADERS=f"x-key={key}") for key in ("old", "s3cret"))
    assert refused.exit_code == 1 and "check OTEL_EXPORTER_OTLP_HEADERS" in refused.output
    assert accepted.exit_code == 0 and f"in trace {receiver.spans[0].trace_id.hex()}" in accepted.output
    assert receiver.names == ["otel-tokens doctor"] and "s3cret" not in accepted.output


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_rejected_span_or_a_malformed_header_is_a_problem(doctor, protocol, caplog):
    answer = ExportTraceServiceResponse(partial_success={"rejected_spans": 1}).SerializeToString()
    with Receiver(protocol, answer=answer) as receiver:
        options = ("--endpoint", receiver.url, "--protocol", protocol)
        rejected, malformed = doctor(*options), doctor(*options, OTEL_EXPORTER_OTLP_HEADERS="Authorization: s3cret")
    assert rejected.exit_code == 1 and "rejected the span" in rejected.output
    assert malformed.exit_code == 1 and "OTEL_EXPORTER_OTLP_HEADERS has an entry" in malformed.output
    assert "s3cret" not in malformed.output + caplog.text


def test_a_dead_endpoint_is_a_problem_with_its_cause(doctor):
    with dead_endpoint() as url:
        result = doctor("--endpoint", url)
    assert result.exit_code == 1 and "did not accept a span: connection refused" in result.output


def test_settings_are_shown_as_text_and_without_secrets(doctor):
    with dead_endpoint() as url:
        place = url.removeprefix("http://")
        result = doctor(
            OTEL_TOKENS_BUDGET_TOKENS="5000",
            OTEL_TOKENS_BUDGET_STORE=f"redis://app:s3cret@{place}/0?password=s3cret",
            OTEL_EXPORTER_OTLP_LOGS_ENDPOINT=f"{url}/ingest/s3cret/v1/logs",
            OTEL_RESOURCE_ATTRIBUTES="team=search,dsn=s3cret",
            OTEL_VENDOR_LICENCE="s3cret",
            OTEL_SERVICE_NAME="shop\x1b[2J",
        )
    assert result.exit_code == 1 and "will be refused" in result.output
    assert "budget_tokens = 5000, from OTEL_TOKENS_BUDGET_TOKENS" in result.output
    assert place in result.output and "team=" in result.output and r"shop\x1b[2J" in result.output
    assert "s3cret" not in result.output


def test_a_bad_setting_is_a_problem(doctor):
    result = doctor(OTEL_TOKENS_LIVE="maybe")
    assert result.exit_code == 1 and "OTEL_TOKENS_LIVE: expected true or false" in result.output


def test_an_installed_neighbour_is_named_with_the_way_to_stop_it(doctor, tmp_path, monkeypatch):
    (info := tmp_path / "openinference_instrumentation_openai-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: openinference-instrumentation-openai\nVersion: 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "OpenInference also instruments openai; to stop it, uninstall openinference-" in doctor().output


def test_active_neighbours_are_those_that_are_switched_on():
    class Theirs(BaseInstrumentor):
        __module__ = "opentelemetry.instrumentation.openai_v2"

        def instrumentation_dependencies(self):
            return ()

        def _uninstrument(self):
            pass

    Theirs().instrument()
    try:
        found = [neighbour.distribution for neighbour in other_instrumentation.active()]
    finally:
        Theirs().uninstrument()
    assert found == ["opentelemetry-instrumentation-openai-v2"]
    assert other_instrumentation.active() == []
