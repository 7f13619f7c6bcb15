"""Who spent what, and when. Every figure is held against the model server's log."""

import csv
import re
import statistics
from datetime import UTC, datetime, timedelta

import pytest

from otel_tokens.cli.times import parse_time
from otel_tokens.report.analysis import flame
from otel_tokens.report.analysis.summary import Summary
from otel_tokens.report.sources.load import load
from tests.report.service import FIRST_DAY, FORMULA, with_labels_on_their_own_runs_only
from tests.report.support import as_json, cli, flat, section
from tests.report.test_report import Page

KEYS = ["tenant", "feature", "day", "hour", "model", "agent", "service", "conversation", "run", "tenant,day"]


def costs(result):
    return {tuple(group["key"].values()): group["cost_usd"] for group in result["groups"]}


@pytest.mark.parametrize("keys", KEYS)
def test_groups_equal_the_bill(service, spans, keys):
    result = as_json("report", spans, *(f"--by={key}" for key in keys.split(",")))
    assert costs(result) == pytest.approx(service.cost_by(*keys.split(",")))
    assert sum(group["calls"] for group in result["groups"]) == result["totals"]["calls"] == len(service.log)


@pytest.mark.parametrize("detail", [0, 3, 100])
def test_spans_with_labels_on_runs_alone_group_and_filter_alike(service, tmp_path, detail):
    path = service.write(tmp_path / "old.jsonl", map(with_labels_on_their_own_runs_only, service.spans))
    flags = "--by", "tenant", "--by", "feature", "--detail", detail
    assert costs(as_json("report", path, *flags)) == pytest.approx(service.cost_by("tenant", "feature"))
    north = service.cost_by("tenant", "feature", where=lambda call: call.get("tenant") == "north")
    assert costs(as_json("report", path, *flags, "--label", "tenant=north")) == pytest.approx(north)


def test_a_group_gives_what_its_runs_conversations_and_successes_cost(service, spans):
    [north] = [
        each for each in as_json("report", spans, "--by", "tenant")["groups"] if each["key"]["tenant"] == "north"
    ]
    for unit, count in (("run", 6), ("conversation", 4)):
        paid = list(service.cost_by(unit, where=lambda call: call.get("tenant") == "north").values())
        expected = {
            "mean": statistics.mean(paid),
            "median": statistics.median(paid),
            "p95": max(paid),
            "max": max(paid),
        }
        assert (north[f"{unit}s"], north[f"cost_per_{unit}"]) == (count, pytest.approx(expected))
    assert (north["successes"], north["cost_per_success"]) == (3, pytest.approx(north["cost_usd"] / 3))


@pytest.mark.parametrize("unit", ["conversation", "run"])
def test_the_dearest_come_first_with_their_id_and_a_trace(service, spans, unit):
    paid = service.cost_by(unit, where=lambda call: unit in call)
    ranked = [name for (name,) in sorted(paid, key=paid.get, reverse=True)]
    trace = max(service.log, key=lambda call: call["cost"] * (call.get(unit) == ranked[0]))["trace"]
    dearest = as_json("report", spans)[f"dearest_{unit}s"]
    assert ([each["id"] for each in dearest], dearest[0]["trace_id"]) == (ranked, trace)
    assert section(cli("report", spans).stdout, f"Dearest {unit}s")[1].endswith(trace)
    first = section(cli("report", spans, "--by", unit).stdout, f"By {unit}")[1]
    assert first.startswith(ranked[0]) and first.endswith(trace)


@pytest.mark.parametrize("by", [[], ["--by", "day"]])
def test_a_period_holds_its_start_and_not_its_end(service, spans, by):
    start, end = service.log[4]["at"], service.log[-3]["at"]
    inside = [call["cost"] for call in service.log if start <= call["at"] < end]
    totals = as_json("report", spans, *by, "--since", start.isoformat(), "--until", end.isoformat())["totals"]
    assert (totals["calls"], totals["cost_usd"]) == (len(inside), pytest.approx(sum(inside)))


def test_an_idle_period_is_empty_and_a_mistake_is_named(spans):
    assert as_json("report", spans, "--by", "tenant", "--label", "tenant=north", "--until", "2026-01")["groups"] == []
    assert "the values of tenant are north, south" in cli("report", spans, "--label", "tenant=nort").stderr
    assert "the labels are feature and tenant" in flat(cli("report", spans, "--by", "tennant").stdout)
    same_day = cli("report", spans, "--since", "2026-03-01", "--until", "2026-03-01")
    assert same_day.exit_code == 2 and "a date means the start of that day" in flat(same_day.stderr)


NOW = datetime(2026, 3, 5, 10, 30, tzinfo=UTC)  # A Thursday.


@pytest.mark.parametrize(
    ("typed", "hours_ago"),
    {
        "now": 0,
        "90m": 1.5,
        "24h": 24,
        "-24h": 24,
        "now-24h": 24,
        "1h30m": 1.5,
        "2 Days ago": 48,
        "last 1w": 168,
        "today": 10.5,
        " Yesterday ": 34.5,
        "yesterday 9:00": 25.5,
        "09:30": 1,
        "tue": 58.5,
        "last thursday": 178.5,
        "2026-03": 106.5,
        "2026-3-5": 10.5,
        "2026/03/05": 10.5,
        "5 Mar 2026": 10.5,
        "March 5, 2026": 10.5,
        "2026-03-05 09:30": 1,
        "2026-03-05T09:30:00Z": 1,
        "2026-03-05T09:30+01:00": 2,
        "2026-03-05T09": 1.5,
        "2026-03-05 09:30:00 +0100": 2,
        "2026-03-05 09:30 UTC": 1,
        "20260305": 10.5,
        str(int(NOW.timestamp())): 0,
    }.items(),
)
def test_times_as_people_type_them(typed, hours_ago):
    assert parse_time(typed, NOW.timestamp()) == (NOW - timedelta(hours=hours_ago)).timestamp()


@pytest.mark.parametrize("typed", ["", "soon", "24", "01/02/2026", "2026-13-01", "25:00", "5 parsecs", "9" * 30 + "d"])
def test_a_time_that_is_unclear_is_refused(spans, typed):
    result = cli("report", spans, "--since", typed)
    assert result.exit_code == 2 and "is not a time" in result.stderr


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_csv_has_plain_numbers_and_no_formula(service, spans, tmp_path):
    path = tmp_path / "t.csv"
    assert cli("report", spans, "--by", "tenant", "--by", "calls", "--csv", path).exit_code == 0
    rows, paid = {row["tenant"]: row for row in read_csv(path)}, service.cost_by("tenant")
    assert {name: float(row["cost_usd"]) for name, row in rows.items()} == pytest.approx(
        {"north": paid["north",], "south": paid["south",], f"'{FORMULA}": paid[FORMULA,], "": paid[None,]}
    )
    assert (rows[""]["calls"], rows[""]["label.calls"], rows[""]["cost_per_run.mean"]) == ("3", "", "")


@pytest.mark.parametrize("name", ["+1", "-1", "@A1", " =1", "\\t=1", "\\r=1", "a;=1", "\\uff1d1"])
def test_no_way_to_start_a_formula_reaches_the_csv(service, tmp_path, name):
    path = service.write(tmp_path / "f", [line.replace("north", name) for line in service.spans])
    assert cli("report", path, "--by", "tenant", "--csv", tmp_path / "t.csv").exit_code == 0
    cells = [part for row in read_csv(tmp_path / "t.csv") for part in row["tenant"].split(";")]
    assert not [cell for cell in cells if re.match(r"\s*[-+=@\uff1d]|[\t\r]", cell)]


def test_a_csv_replaces_only_an_earlier_one(spans, tmp_path):
    days, own = tmp_path / "days.csv", tmp_path / "budget.csv"
    own.write_text("tenant,calls\nnorth,5\n")
    assert [cli("report", spans, "--csv", each).exit_code for each in (days, days, own, spans)] == [0, 0, 2, 2]
    assert own.read_text() == "tenant,calls\nnorth,5\n" and days.stat().st_mode & 0o777 == 0o600
    assert [row["day"] for row in read_csv(days)] == [f"{FIRST_DAY + timedelta(days=n):%Y-%m-%d}" for n in range(3)]
    assert cli("report", spans, "--csv", tmp_path / "both", "--html", tmp_path / "both").exit_code == 2


def test_the_page_draws_traffic_over_time_by_group_and_by_conversation(service, spans, tmp_path):
    assert cli("report", spans, "--html", tmp_path / "page.html").exit_code == 0
    page = Page(tmp_path / "page.html")
    first = sum(call["cost"] for call in service.log[:2])
    assert f"2026-03-01 03:00, north: ${first:.4f}" in page.text
    assert all(title in page.text for title in ("By tenant", "By feature", "By service", "Where the dollars went"))
    assert page.tags.count("figure") == 4 and "Context, call by call" not in page.text
    assert "script" not in page.tags and not page.attributes & {"src", "href"}


def test_the_flame_graph_adds_up_to_the_bill(coder):
    root = flame.by_category(Summary(load([coder.path])))
    assert root.dollars == pytest.approx(coder.run.cost)
    for agent in root.parts.values():
        assert sum(part.dollars for part in agent.parts.values()) == pytest.approx(agent.dollars)
    reads = root.parts["coder"].parts["file_reads"]
    assert reads.parts["read_file"].dollars == pytest.approx(reads.dollars)
    assert reads.dollars == pytest.approx(coder.run.categories["file_reads"] * 2.5e-6)
