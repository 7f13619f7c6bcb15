"""Condensed calls, worker processes and folders give the same bill as one file read in full."""

import gzip
import json
import random
import re

import pytest

import otel_tokens
from otel_tokens.report.selection import Detail
from otel_tokens.report.sources import files, span_tables
from otel_tokens.report.sources.condensing import Condenser
from otel_tokens.report.sources.load import load
from otel_tokens.telemetry import bill_lines
from otel_tokens.telemetry.export.save import AFTER_CUT
from tests.report.service import with_labels_on_their_own_runs_only
from tests.report.support import as_json, ask, cli, flat, otlp, save
from tests.report.test_counting import GENAI, SAME_CALL


def bill(*sources, detail):
    return as_json("report", *sources, "--by", "tenant", "--by", "agent", "--detail", detail)


def test_a_condensed_call_is_the_line_of_its_record(server, captured, coder, tmp_path):
    ask(server, usage=False)
    ask(server, "homemade", cache_read=3, reasoning=2)
    path = save(tmp_path / "f", [*captured.spans, *coder.spans])
    assert sorted(load([path], detail=Detail(0)).condensed) == sorted(map(bill_lines.from_record, load([path]).turns))


@pytest.mark.parametrize("detail", [0, 7])
def test_spans_in_any_order_and_twice_count_once(service, spans, tmp_path, detail):
    mixed = service.write(tmp_path / "mixed", random.Random(1).sample(service.spans * 2, 2 * len(service.spans)))
    assert bill(mixed, detail=detail)["totals"] == bill(spans, detail=100)["totals"]
    assert bill(mixed, detail=detail)["groups"] == bill(spans, detail=100)["groups"]


def test_a_condensed_call_finds_its_run_that_was_read_in_full(service, tmp_path):
    runs_first = sorted(map(with_labels_on_their_own_runs_only, service.spans), key=lambda line: "invoke_" not in line)
    totals = bill(service.write(tmp_path / "f", runs_first), "--label", "tenant=south", detail=1)["totals"]
    assert (totals["cost_usd"], totals["runs"]) == (pytest.approx(service.cost_by("tenant")["south",]), 6)


def test_runs_are_weighed_alike_in_shares(spans, monkeypatch):
    whole = as_json("report", spans)
    monkeypatch.setattr("otel_tokens.report.analysis.spreads._SHARE", 5)
    assert as_json("report", spans) == whole


def test_condensed_calls_replace_estimates_and_other_tools_twins(server, captured, tmp_path):
    other = captured.tracer_provider.get_tracer("other")
    estimate = {"otel_tokens.usage.source": "estimated", "otel_tokens.usage.pending": True}
    other.start_span("chat", attributes=estimate | {"gen_ai.response.id": "chatcmpl-1"}).end()
    beside = other.start_span("chat", attributes=GENAI)
    ask(server, **SAME_CALL)
    beside.end()
    with other.start_as_current_span("chat", attributes=GENAI), other.start_as_current_span("http"):
        ask(server, input=5)
    assert bill(save(tmp_path / "f", captured.spans), detail=0)["totals"]["calls"] == 2


def test_own_prices_and_missing_spans_hold_for_condensed_calls(service, spans, tmp_path):
    (prices := tmp_path / "prices.toml").write_text('["gpt-4o"]\ninput = 1\noutput = 1\n')
    cheap = [bill(spans, "--prices", prices, detail=detail)["totals"]["cost_usd"] for detail in (0, 100)]
    assert cheap[0] == cheap[1] < bill(spans, detail=0)["totals"]["cost_usd"]
    assert (
        "1 call whose spans are not here"
        in bill(service.write(tmp_path / "f", service.spans[1:]), detail=0)["notes"][0]
    )


def test_a_report_says_which_calls_it_analysed_and_a_gate_sees_all(service, spans):
    text = flat(cli("report", spans, "--detail", 4).stdout)
    assert f"in {len(service.log)} calls" in text and "those of the first 4 calls" in text
    assert cli("report", spans, "--detail", 4, "--max-context", 16_999).exit_code == 1
    assert len(as_json("report", spans, "--detail", 4)["turns"]) == len(service.log)


def test_calls_with_many_blocks_use_up_the_detail_sooner(service, spans, monkeypatch):
    blocks = sum(len(turn.delta.added) for turn in load([spans]).turns[:3])
    monkeypatch.setattr("otel_tokens.cli.reporting.MAX_BLOCKS", blocks)
    assert "those of the first 3 calls" in flat(cli("report", spans).stdout)
    assert "those of the first" not in flat(cli("report", spans, "--detail", 1000).stdout)


def test_whatif_says_which_calls_it_left_out(service, spans):
    left_out = len(service.log) - 4
    assert f"without the last {left_out} calls" in flat(cli("whatif", spans, "--detail", 4).stdout)
    assert as_json("whatif", spans, "--detail", 4)["calls_left_out"] == left_out
    assert as_json("whatif", spans)["calls_left_out"] == 0


@pytest.mark.parametrize("sides", [("--label", "tenant", "north", "south"), ("--at", "2026-03-03")])
def test_a_diff_of_a_large_source_bills_every_call_and_analyses_both_sides(spans, monkeypatch, sides):
    whole = as_json("diff", spans, *sides)
    monkeypatch.setattr("otel_tokens.cli.diff._READ_ONCE_UP_TO", 0)
    monkeypatch.setattr("otel_tokens.cli.reporting.DETAIL", 3)
    large = as_json("diff", spans, *sides)
    for side in ("baseline", "candidate"):
        assert "from the first 3 calls" in large[side]["notes"][0] and not whole[side]["notes"]
        for measure in ("total_tokens", "cost_usd", "calls"):
            assert large[side]["measures"][measure] == pytest.approx(whole[side]["measures"][measure])
    assert (large["noise"], large["total_change"]) == (
        pytest.approx(whole["noise"]),
        pytest.approx(whole["total_change"]),
    )
    assert "come from the first 3 calls" in flat(cli("diff", spans, *sides).stdout)


def test_worker_processes_give_the_same_bill_and_the_right_line(service, spans, tmp_path, monkeypatch):
    whole, lines = bill(spans, detail=0), service.spans
    monkeypatch.setattr(files, "PART_BYTES", 6000)
    assert len(files.parts_of(str(spans))) > 12
    crashed = service.write(tmp_path / "f", [*lines[:40], lines[40][:99] + "\n", AFTER_CUT + "\n", *lines[40:]])
    result = bill(crashed, detail=5)
    assert result["groups"] == whole["groups"] and len(result["notes"]) == 1 and "line 41 is cut" in result["notes"][0]
    result = cli("report", service.write(tmp_path / "f", [*lines[:50], "oops\n", *lines[50:]]))
    assert result.exit_code == 2 and "line 51: not JSON" in result.stderr


def test_a_worker_hands_back_what_it_cannot_condense(service, captured, tmp_path):
    captured.tracer_provider.get_tracer("other").start_span("chat", attributes=GENAI).end()
    path = service.write(tmp_path / "f", [*service.spans, otlp(captured.spans)])
    batch = Condenser(None).condense(files.FilePart(str(path), 0, path.stat().st_size), None)
    assert (len(batch.keys), len(batch.runs), len(batch.others)) == (len(service.log), 30, 1)


def test_workers_hand_back_the_calls_that_a_selection_analyses(spans, monkeypatch):
    report = ("report", spans, "--label", "tenant=south", "--detail", 1000)
    whole = cli(*report).stdout
    monkeypatch.setattr(files, "PART_BYTES", 6000)
    assert cli(*report).stdout == whole and "Largest" in whole


def test_one_line_may_hold_calls_runs_and_other_tools_spans(server, captured, coder, tmp_path):
    ask(server, "homemade", input=7)
    with otel_tokens.budget(calls=1, action="warn"):
        ask(server, usage=False)
        ask(server)
    captured.tracer_provider.get_tracer("other").start_span("chat", attributes=GENAI).end()
    path = save(tmp_path / "f", [*coder.spans, *captured.spans] * 3, per_line=9)
    assert bill(path, detail=0) == bill(path, detail=100)


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        (r'"intValue": ?"(\d+)"', r'"intValue": \1'),
        (r'"intValue": ?"(\d+)"', r'"stringValue": "\1"'),
        (r'"stringValue": ?"south"', '"stringValue": ""'),
        (r'"spanId": ?"..', '"spanId": "zz'),
        (r'"key": ?"server.port"', lambda found: f'"key": "numbered.{random.random()}"'),
    ],
    ids=["bare numbers", "numbers as text", "an empty label", "ids that are not hex", "no end of keys"],
)
def test_unusual_spans_are_condensed_as_they_are_read_in_full(service, tmp_path, monkeypatch, usual, odd):
    monkeypatch.setattr(span_tables, "_MAX_KEYS", 80)
    lines = [re.sub(usual, odd, line) if place % 3 else line for place, line in enumerate(service.spans)]
    assert lines != service.spans
    path = service.write(tmp_path / "f", lines)
    assert bill(path, detail=0)["groups"] == bill(path, detail=1000)["groups"]


def test_lines_with_known_keys_go_straight_into_tables(service):
    reader, lines = span_tables.TableReader(), [line.encode() for line in service.spans]
    for line in lines:
        reader.read(None, line)
    reader.take()
    assert [reader.read(None, line) for line in lines] == [None] * len(lines)
    assert sum(len(table.span_ids) for table in reader.take()) == len(lines)


@pytest.mark.parametrize("cost", ['"NaN"', '"Infinity"', "-1", "1e300"])
def test_a_cost_that_is_no_amount_is_refused_among_condensed_calls(service, tmp_path, cost):
    last = next(line for line in reversed(service.spans) if "otel_tokens.cost.usd" in line)
    damaged = re.sub(r'(cost.usd", ?"value": ?{"doubleValue": ?)[^}]*', rf"\g<1>{cost}", last)
    path = service.write(tmp_path / "f", [damaged if line is last else line for line in service.spans])
    assert "cannot read span" in cli("report", path, "--by", "day").stderr


def test_each_line_has_its_own_service(service, tmp_path):
    named = r'(service.name", ?"value": ?{"stringValue": ?")[^"]*'
    lines = [re.sub(named, rf"\g<1>service {place % 3}", line) for place, line in enumerate(service.spans)]
    report = ("report", service.write(tmp_path / "f", lines), "--by", "service")
    groups = as_json(*report)["groups"]
    assert len(groups) == 3 and groups == as_json(*report, "--detail", 1000)["groups"]


def test_a_negative_count_among_condensed_calls_is_named(service, tmp_path):
    place = max(place for place, line in enumerate(service.spans) if "gen_ai.usage.output_tokens" in line)
    lines = service.spans.copy()
    lines[place] = re.sub(r'(usage.output_tokens", ?"value": ?{"intValue": ?")', r"\1-", lines[place])
    result = cli("report", service.write(tmp_path / "f", lines), "--by", "day")
    assert result.exit_code == 2 and f"line {place + 1}: " in result.stderr and "output_tokens must be" in result.stderr


def test_a_folder_and_a_pattern(service, spans, tmp_path):
    (folder := tmp_path / "logs/march").mkdir(parents=True)
    service.write(folder / "spans.jsonl", service.spans[:20])
    service.write(folder / "spans.jsonl.1", service.spans[15:40])
    (folder.parent / "spans-old.json.gz").write_bytes(gzip.compress("".join(service.spans[40:]).encode()))
    (folder / "notes.txt").write_text("Not JSON.")
    expected = bill(spans, detail=0)
    assert bill(folder.parent, detail=0) == bill(folder.parent / "**/spans*", detail=0) == expected
    (folder / "package.json").write_text("{}")
    result = bill(folder.parent, detail=0)
    assert not result["incomplete"] and "Skipped 1 file" in result["notes"][0]
    (folder / "broken.jsonl").write_text("oops")
    assert bill(folder.parent, detail=0)["incomplete"]
    assert "no file matches" in cli("report", folder / "*.ndjson").stderr


@pytest.mark.parametrize("source", ["", ".claude", ".claude/projects"])
def test_a_home_folder_of_sessions(tmp_path, source):
    (project := tmp_path / ".claude/projects/-src-shop").mkdir(parents=True)
    (tmp_path / ".claude/history.jsonl").write_text("It is never opened.")
    for day in (1, 2):
        usage = {"input_tokens": 1000 * day, "output_tokens": 5}
        reply = {"id": f"msg_{day}", "role": "assistant", "model": "claude-haiku-4-5", "content": [], "usage": usage}
        shared = {"sessionId": f"session-{day}", "timestamp": f"2026-03-0{day}T09:00:00Z"}
        lines = [
            shared | {"type": "user", "uuid": "a", "parentUuid": None, "message": {"role": "user", "content": "Hi"}},
            shared | {"type": "assistant", "uuid": "b", "parentUuid": "a", "message": reply},
        ]
        (project / f"session-{day}.jsonl").write_text("\n".join(map(json.dumps, lines)))
    result = as_json("report", tmp_path / source, "--by", "day")
    assert [(each["key"]["day"], each["input_tokens"]) for each in result["groups"]] == [
        ("2026-03-01", 1000),
        ("2026-03-02", 2000),
    ]
    assert not result["incomplete"]
