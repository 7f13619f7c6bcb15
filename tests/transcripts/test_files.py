import json

import pytest

from otel_tokens.report.recording import SourceError
from otel_tokens.report.sources.load import load
from tests.report.support import cli
from tests.transcripts import test_claude_code, test_codex
from tests.transcripts.writers import ClaudeLog, bills

LAYOUTS = ["s1/subagents/agent-a1.jsonl", "s1/subagents/workflows/w/agent-a1.jsonl", "agent-a1.jsonl"]


def save(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return str(path)


@pytest.mark.parametrize("place", LAYOUTS)
def test_a_session_brings_its_sub_agents_files(tmp_path, place):
    main, side = test_claude_code.delegation(agentId="a1")
    session, agent = save(tmp_path / "s1.jsonl", main.lines), save(tmp_path / place, side.lines)
    save(
        tmp_path / "agent-other.jsonl",
        test_claude_code.session(isSidechain=True, agentId="other", sessionId="s2").lines,
    )
    for recording in (load([session]), load([session, agent]), load([agent, session])):
        assert bills(recording) == [main.bills[0], *side.bills, main.bills[1]]
        assert [turn.agent for turn in recording.turns] == ["claude-code", "Explore", "Explore", "claude-code"]


def test_a_warm_up_that_no_line_names_is_billed_with_its_session(tmp_path):
    main, warm_up = test_claude_code.session(), ClaudeLog(isSidechain=True, agentId="w1")
    warm_up.user("Warmup")
    warm_up.reply("Ready.")
    session, agent = save(tmp_path / "s1.jsonl", main.lines), save(tmp_path / "agent-w1.jsonl", warm_up.lines)
    (tmp_path / "agent-damaged.jsonl").write_bytes(b"\xff")
    (tmp_path / "agent-empty.jsonl").touch()
    assert sorted(bills(load([session]))) == sorted(main.bills + warm_up.bills)
    assert bills(load([agent])) == warm_up.bills


def test_no_gate_passes_without_all_of_a_sub_agents_calls(tmp_path):
    main, side = test_claude_code.delegation(agentId="a1")
    gate = ["report", "--max-tokens", "1m", save(tmp_path / "s1.jsonl", main.lines)]
    assert cli(*gate).exit_code == 1
    assert cli(*gate, save(tmp_path / "elsewhere" / "agent-a1.jsonl", side.lines)).exit_code == 0
    save(agent := tmp_path / LAYOUTS[0], side.lines)
    assert cli(*gate).exit_code == 0
    agent.write_text(agent.read_text()[:-20])
    assert cli(*gate).exit_code == 1


def test_a_mistake_in_a_sub_agents_file_names_that_file(tmp_path):
    main, side = test_claude_code.delegation(agentId="a1")
    save(tmp_path / LAYOUTS[0], [side.lines[0], 7])
    with pytest.raises(SourceError, match=r"agent-a1\.jsonl, line 2"):
        load([save(tmp_path / "s1.jsonl", main.lines)])


def test_a_forked_session_does_not_repeat_its_parents_bill(tmp_path):
    log = test_claude_code.session()
    parent = save(tmp_path / "s1.jsonl", log.lines)
    log.user("Go on.")
    log.reply()
    fork = save(tmp_path / "s2.jsonl", [line | {"sessionId": "s2"} for line in log.lines])
    recording = load([parent, fork])
    assert bills(recording) == log.bills and "file_reads" in recording.turns[-1].categories


def test_an_archived_copy_of_a_codex_session_adds_nothing(tmp_path):
    log = test_codex.session()
    assert bills(load([save(tmp_path / name, log.lines) for name in ("live", "archived")])) == log.bills
