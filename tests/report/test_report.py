"""What the report says, and how it fits a terminal and a page."""

import io
import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from html.parser import HTMLParser
from pathlib import Path

import pytest
from rich.cells import cell_len

import otel_tokens
from otel_tokens.report.render.terminal import print_report
from otel_tokens.report.sources.load import load
from tests.report.support import as_json, ask, cli, flat, save, section, source_code, work


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)
        self.text += dict(attributes).get("title", "")

    def handle_data(self, data):
        self.text += data


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_it_leads_with_the_bill_and_the_saving(coder):
    sent, received = sum(bill.input for bill in coder.bills), sum(bill.output for bill in coder.bills)
    saving = coder.run.analysis.waste_cost
    lines = coder.run.report().splitlines()
    assert lines[0] == "coder · design=naïve · gpt-4o and gpt-4o-mini"
    assert lines[1] == f"${coder.run.cost:.4f} for {sent + received:,} tokens in 12 calls"
    assert lines[2] == f"{sent:,} in, {received} out (100 reasoning)."
    assert lines[4].startswith(f"You could save ${saving:.4f} ({saving / coder.run.cost:.0%})")


def test_sure_savings_and_bets_stand_apart_each_with_its_cut(coder):
    for risk, title in (("none", "What to change"), ("behavior", "Worth a test")):
        text = " ".join(section(coder.run.report(), title))
        findings = [finding for finding in coder.run.findings if finding.risk == risk]
        positions = [text.index(f", {finding.saving_tokens:,} tokens") for finding in findings]
        assert positions and positions == sorted(positions)
        assert all(finding.cut in text for finding in findings)


def test_sub_agents_stand_apart(coder):
    theirs = [bill.input for bill in coder.bills[4:6]]
    _, top, below = section(coder.run.report(), "Agents")
    assert top.startswith(f"coder 10 {coder.run.usage.input_tokens - sum(theirs):,} 480 ")
    assert below.startswith(f"└ researcher 2 {sum(theirs):,} 160 ") and below.endswith(f"{theirs[1]} tool results")


def test_tools_are_summed_by_mcp_server(coder):
    result = as_json("report", coder.path)
    github = [tool["lifetime_tokens"] for tool in result["tools"] if tool["name"].startswith("mcp__github__")]
    assert [(each["name"], each["tools"], each["unused_tools"]) for each in result["servers"]] == [
        ("github", 2, 1),
        ("jira", 1, 1),
    ]
    assert result["servers"][0]["lifetime_tokens"] == sum(github)
    assert f" {sum(github):,} $" in section(coder.run.report(), "MCP servers")[1]


def test_json_adds_up_and_every_field_is_documented(coder):
    result = as_json("report", coder.path, "--runs-per-day", 5, "--max-tokens", "1m")
    totals = result["totals"]
    assert (result["format"], result["version"]) == ("otel-tokens/report", 1)
    assert [turn["input_tokens"] for turn in result["turns"]] == [bill.input for bill in coder.bills]
    assert sum(totals["categories"].values()) == totals["input_tokens"]
    assert sum(agent["total_tokens"] for agent in result["agents"]) == totals["total_tokens"]
    assert totals["cost_usd"] == coder.run.cost
    assert all(each["tokens"] == each["size"] * each["sends"] for each in result["consumers"][:3])

    both = json.dumps([result, as_json("diff", coder.path, coder.path)])
    fields = set(re.findall(r'"(\w+)": ', both)) - {*totals["categories"], "design"}
    manual = (Path(__file__).parents[2] / "docs/reports.md").read_text(encoding="utf-8")
    assert {field for field in fields if f"`{field}`" not in manual} == set()


def test_a_prompt_that_starts_many_conversations_is_one_consumer(server, captured, tmp_path):
    with otel_tokens.run("desk") as run:
        for task in ("First question.", "Another matter entirely."):
            work(server, [("read_file", task, "x = 1")], task=task)
    top = as_json("report", save(tmp_path / "f", captured.spans))["consumers"][0]
    assert (top["category"], top["conversation"], top["sends"]) == ("system", "desk", 4)
    assert top["tokens"] == run.categories["system"]
    assert top["cost_usd"] == pytest.approx(top["tokens"] * 2.5e-6)


def test_estimates_and_unknown_prices_are_marked(server, captured):
    with otel_tokens.run() as guessed:
        ask(server, usage=False)
    with otel_tokens.run() as mixed:
        ask(server, input=1000, output=100)
        with otel_tokens.run() as unpriced:
            ask(server, "homemade", input=50, output=5)
    assert re.search(r"^~\$[\d.]+ for ~\d+ tokens", guessed.report(), re.MULTILINE)
    assert ">$0.0035 for 1,155 tokens" in mixed.report()
    assert section(mixed.report(), "Turns")[-1].endswith("50 5 ?")
    assert "55 tokens in 1 call, cost unknown" in unpriced.report() and "$" not in unpriced.report()


@pytest.mark.parametrize(
    ("terms", "model", "line"),
    [
        ({"calls": 1}, "gpt-4o", "cap: 1 of 1 call used; a call that needed 1 was refused (2 times)."),
        ({"tokens": 1, "key": "acme"}, "gpt-4o", "cap for acme: 0 of 1 token used; a call that needed"),
        ({"usd": 1}, "homemade", "cap: a model had no price, and a call was refused (3 times)."),
    ],
)
def test_refusals_are_shown_live_and_from_spans(server, captured, tmp_path, terms, model, line):
    with otel_tokens.run("capped") as run, otel_tokens.budget(name="cap", **terms):
        for _ in range(3):
            with suppress(otel_tokens.BudgetExceeded):
                ask(server, model)
    assert "Budget exceeded: cap." in run.report()
    assert section(run.report(), "Budgets")[0].startswith(line)
    assert cli("report", save(tmp_path / "f", captured.spans)).stdout == run.report()


def test_a_long_run_with_many_tools_stays_short_and_narrow(server, captured, tmp_path):
    tools = [f"mcp__warehouse__{'very_long_name_' * 4}{n}" for n in range(30)]
    steps = [(tools[n % 9], str(n), source_code(f"f{n}", 300 if n == 20 else 1)) for n in range(40)]
    with otel_tokens.run("長い名前" * 20) as run:
        work(server, steps, tools=tools)
    lines = run.report().splitlines()
    assert len(lines) < 80 and max(map(cell_len, lines)) <= 80
    assert "never called" not in run.report()  # One conversation does not show that.
    assert any(line.startswith(f"22 {server.bills[21].input:,} ") for line in section(run.report(), "Turns"))
    everything = cli("report", save(tmp_path / "f", captured.spans), "--all").stdout
    assert len(section(everything, "Turns")) == 2 + 41


def test_colour_only_on_a_terminal_that_wants_it(coder, monkeypatch):
    def has_escapes(file):
        print_report(load([str(coder.path)]), file)
        return "\x1b" in file.getvalue()

    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    assert has_escapes(Terminal()) and not has_escapes(io.StringIO())
    monkeypatch.setenv("NO_COLOR", "1")
    assert not has_escapes(Terminal())


def test_an_ascii_terminal_gets_ascii_bars(coder):
    file = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    print_report(load([str(coder.path)]), file)
    assert b"  command output    ########" in file.buffer.getvalue()


@pytest.mark.parametrize("command", ["report", "diff"])
def test_names_stay_text(server, captured, tmp_path, command):
    name = "<img src=x onerror=1>\"'[red]:cat:\x1b]0;x\x07\u202e\n</title>"
    for value in (name, "plain"):
        with otel_tokens.run(name, labels={"k": value}), otel_tokens.run(name):
            work(server, [(name, "a", source_code("a", 90))] * 3, name, [name, f"mcp__{name[:30]}__t"])
    path, page = save(tmp_path / "f", captured.spans), tmp_path / "page.html"
    result = cli(command, path, "--label", "k" if command == "diff" else f"k={name}", "--html", page, "--all")
    parsed = Page(page)
    for text in (flat(result.stdout), parsed.text):
        assert "onerror=1>\"'[red]:cat:\\x1b]0;x\\x07\\u202e\\n</title>" in text
    assert not set(result.stdout + parsed.text) & {"\x1b", "\x07", "\u202e"}
    assert "img" not in parsed.tags and "onerror" not in parsed.attributes
    assert "\x1b" not in cli(command, path, "--label", "none" if command == "diff" else "k=none").stderr


def test_the_page_has_its_charts_and_loads_nothing(coder, tmp_path):
    assert cli("report", coder.path, "--html", tmp_path / "page.html").exit_code == 0
    page = Page(tmp_path / "page.html")
    assert page.tags.count("svg") == 2 and page.text.count("How long each block stayed") == 2
    assert "script" not in page.tags and not page.attributes & {"src", "href"} and "url(" not in page.text
    assert f"${coder.run.cost:.4f} after call 12" in page.text
    assert re.search(r"run_command result: [\d,]+ tokens from turn 4, still there at the end", page.text)
    assert coder.run.findings[0].cut in page.text


def test_the_page_never_replaces_its_source(coder, tmp_path):
    path = save(tmp_path / "f", coder.spans)
    assert cli("report", path, "--html", path).exit_code == 2
    assert cli("report", path).stdout == coder.run.report()
    assert "No such file" in cli("report", path, "--html", tmp_path / "none/page.html").stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_large_file_shows_progress_on_a_terminal(coder, tmp_path):
    (tmp_path / "large.jsonl").write_bytes(coder.path.read_bytes() * 200)
    screen, device = os.openpty()
    command = [sys.executable, "-c", "from otel_tokens.cli import main; main()", "report", "large.jsonl"]
    options = {"cwd": tmp_path, "env": os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"}, "encoding": "utf-8"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=device, **options) as process:
        os.close(device)
        shown = b""
        while b"Reading large.jsonl" not in shown:
            shown += os.read(screen, 4096)
        assert process.stdout.read() == coder.run.report()
    os.close(screen)


def test_a_page_replaces_only_an_earlier_page(coder, tmp_path):
    page, own = tmp_path / "page.html", tmp_path / "index.html"
    own.write_text("<!doctype html><title>Shop</title>")
    assert [cli("report", coder.path, "--html", each).exit_code for each in (page, page, own)] == [0, 0, 2]
    assert own.read_text() == "<!doctype html><title>Shop</title>"
    assert page.stat().st_mode & 0o777 == 0o600
