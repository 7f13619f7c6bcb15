import pytest

from otel_tokens.advice.analysis import Analysis
from otel_tokens.report.recording import SourceError
from tests.transcripts.writers import GPT, UNWRITTEN, CodexLog, bills, findings, message, prose, read, tokens

FILE, LOG = prose(2000, "file"), prose(1500, "log")
PARENT, CHILD = "019c0000-0000-7000-8000-000000000001", "019c0001-0000-7000-8000-000000000002"


def session(*identity, **options):
    log = CodexLog(*identity, **options)
    log.user("Fix the rounding.")
    log.reply("Looking.", ("cat tax.py", FILE), ("ls", "tax.py"))
    log.reply("Testing.", ("pytest", LOG))
    log.reply()
    return log


@pytest.mark.parametrize("order", ["before", "between", "after"])
def test_each_call_counts_once_wherever_and_however_often_its_count_is_written(order):
    log = session(order=order)
    log.user("Thanks.")
    log.reply()
    log.count()
    recording = read(log.lines)
    turns = recording.turns
    assert bills(recording) == log.bills
    assert [list(turn.called) for turn in turns] == [["shell", "shell"], ["shell"], [], []]
    outputs = [turn.categories.get("command_output", 0) for turn in turns]
    assert outputs == pytest.approx([0, 0, tokens(LOG), tokens(LOG)], rel=0.03, abs=10)
    assert turns[1].categories["file_reads"] == pytest.approx(tokens(FILE), rel=0.03)
    assert all(sum(turn.categories.values()) == turn.usage.input_tokens for turn in turns)
    assert all(turn.cost and (turn.model, turn.window, turn.source) == (GPT, 258_400, "reported") for turn in turns)
    assert turns[1].usage.cache_read_tokens == log.bills[0][0]
    assert turns[1].duration == pytest.approx(3, abs=0.1)


def test_instructions_are_the_system_prompt_and_the_rest_is_tools():
    log = session()
    first = read(log.lines).turns[0].categories
    assert first["tool_definitions"] == pytest.approx(UNWRITTEN, rel=0.05)
    assert first["system"] + first["tool_definitions"] == pytest.approx(log.base, abs=20)


def test_a_command_run_twice_is_a_finding():
    log = session()
    log.user("Again.")
    log.reply("Looking.", ("cat tax.py", FILE))
    log.reply()
    assert findings(read(log.lines)) == {("duplicate", "shell")}


@pytest.mark.parametrize("offset", [0, 1], ids=["record first", "event first"])
def test_a_call_with_both_kinds_of_count_counts_once(offset):
    log, lines, seen = session(), [], [None]
    for line in log.lines:
        lines.append(line)
        if (info := line["payload"].get("info")) not in seen:
            seen.append(info)
            payload = {"response_id": f"resp_{len(seen)}", "usage": info["last_token_usage"]}
            lines.insert(len(lines) - 1 + offset, line | {"type": "token_usage_record", "payload": payload})
    assert bills(read(lines)) == log.bills


def test_running_totals_alone_are_enough():
    log = session()
    for line in log.lines:
        (line["payload"].get("info") or {}).pop("last_token_usage", None)
    assert bills(read(log.lines)) == log.bills


def test_compaction_is_billed_and_replaces_the_history():
    log = session()
    usage = {"input_tokens": log.context, "output_tokens": 300}
    log.line("token_usage_record", {"response_id": "resp_summary", "usage": usage})
    log.bills.append((log.context, 300))
    summary = prose(200, "summary")
    log.line("compacted", {"message": "", "replacement_history": [message("user", summary)]})
    log.info = log.info | {"last_token_usage": {"input_tokens": 0, "total_tokens": 900}}
    log.context, log.cached = log.base + tokens(summary), log.base
    log.reply()
    recording = read(log.lines)
    assert bills(recording) == log.bills
    assert "command_output" not in recording.turns[-1].categories
    assert len(Analysis(recording.turns).histories) == 1


def test_a_rolled_back_turn_leaves_the_context():
    log = session()
    before = log.context
    log.user("Also this.")
    log.reply("Looking.", ("cat other.py", prose(900, "other")))
    log.reply()
    log.line("event_msg", {"type": "thread_rolled_back", "num_turns": 1})
    log.context = log.cached = before
    log.user("Never mind.")
    log.reply()
    turns = read(log.lines).turns
    assert turns[-1].categories["command_output"] == turns[2].categories["command_output"]


@pytest.mark.parametrize("turn", [{}, {"turn_id": "019c0001-0001-7000-8000-000000000003"}], ids=["by time", "by id"])
def test_a_fork_is_not_billed_for_the_calls_that_it_copied(turn):
    parent = session(PARENT)
    spawn = {"thread_spawn": {"parent_thread_id": PARENT, "agent_role": "reviewer"}}
    child = CodexLog(CHILD, forked_from_id=PARENT, source={"subagent": spawn})
    for line in parent.lines:
        child.line(line["type"], line["payload"])
    child.context, child.total, child.info = parent.context, parent.total, parent.info
    child.user("Review it.", **turn)
    child.reply()
    if turn:
        child.lines = [line | {"timestamp": child.lines[0]["timestamp"]} for line in child.lines]
    alone = read(child.lines)
    assert bills(alone) == child.bills and "command_output" in alone.turns[0].categories
    together = read(parent.lines + child.lines)
    assert sorted(bills(together)) == sorted(parent.bills + child.bills)
    assert (together.runs[CHILD].name, together.runs[CHILD].parent_id) == ("reviewer", PARENT)


@pytest.mark.parametrize("tokens", ["12", None, -1, float("nan")])
def test_a_count_that_cannot_be_read_is_named(tokens):
    log = session()
    log.line("event_msg", {"type": "token_count", "info": {"total_token_usage": {"input_tokens": tokens}}})
    with pytest.raises(SourceError, match=rf"log\.jsonl, line {len(log.lines)}: .*input_tokens"):
        read(log.lines)


def test_a_compaction_that_moves_the_instructions_is_no_changed_system_prompt():
    log, rules = CodexLog(), message("developer", prose(900, "rules"))
    log.line("response_item", rules)
    log.context += tokens(prose(900, "rules"))
    log.user("Fix the rounding.")
    log.reply("Looking.", ("cat tax.py", FILE))
    log.reply()
    log.line("compacted", {"replacement_history": [message("user", prose(100, "summary")), rules]})
    log.context, log.cached = log.context - tokens(FILE), 4096
    log.reply()
    analysis = Analysis(read(log.lines).turns)
    assert len(analysis.histories) == 1 and analysis.findings == []
