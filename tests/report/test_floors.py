"""A cost that is known to be too low says so, and passes no gate."""

from datetime import date

import pytest

import otel_tokens
from otel_tokens.pricing import list_date
from tests.report.support import as_json, ask, cli, flat, save


@pytest.fixture
def whole(server, captured, tmp_path):
    with otel_tokens.run("shop", labels={"tenant": "north"}):
        ask(server, input=1000, output=100)
    return save(tmp_path / "whole.jsonl", captured.spans)


@pytest.mark.parametrize("by", [[], ["--by", "tenant"]])
def test_a_partial_cost_is_a_floor(whole, captured, tmp_path, by):
    attributes = dict(captured.spans[0].attributes) | {"otel_tokens.cost.partial": True, "otel_tokens.run.id": ""}
    captured.tracer_provider.get_tracer("otel_tokens").start_span("chat", attributes=attributes).end()
    path = save(tmp_path / "partial.jsonl", captured.spans)
    assert ">$0.0070 for" in cli("report", path, *by).stdout
    assert as_json("report", path, *by)["totals"]["partial_calls"] == 1
    assert [cli("report", path, *by, gate, "1m").exit_code for gate in ("--max-cost", "--max-tokens")] == [1, 0]
    diff = ["diff", whole, path, "--max-increase", 500]
    assert ">$0.0070 against $0.0035" in flat(cli(*diff).stdout)
    assert [cli(*diff, "--on", on).exit_code for on in ("both", "cost", "tokens")] == [1, 1, 0]


@pytest.mark.parametrize("by", [[], ["--by", "tenant"]])
def test_an_uncounted_call_is_in_the_bill_and_fails_every_gate(whole, server, captured, tmp_path, by):
    with otel_tokens.run("voice", labels={"tenant": "south"}):
        server.script(body=b"sound")
        server.openai().audio.speech.create(model="tts-1", voice="alloy", input="Hello")
    path = save(tmp_path / "uncounted.jsonl", captured.spans)
    text = flat(cli("report", path, *by).stdout)
    assert ">$0.0035 for" in text and "higher by 1 uncounted call, whose usage cannot be read: OpenAI speech" in text
    assert as_json("report", path, *by)["uncounted"] == [{"name": "OpenAI speech", "calls": 1}]
    assert [cli("report", path, *by, gate, "1m").exit_code for gate in ("--max-cost", "--max-tokens")] == [1, 1]
    assert cli("diff", whole, path, "--max-increase", 500).exit_code == 1
    assert cli("report", path, *by, "--label", "tenant=north", "--max-cost", 1).exit_code == 0
    assert "1 uncounted call" in flat(cli("report", path, *by, "--label", "tenant=south").stdout)


def test_the_report_says_how_old_the_price_list_is(whole):
    assert date.fromisoformat(as_json("report", whole)["price_list_date"]) == list_date()
    assert f"price list is from {list_date()}, " in cli("report", whole).stdout
