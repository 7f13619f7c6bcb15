import pytest
from genai_prices import Usage, calc_price

from otel_tokens.advice.analysis import Analysis
from otel_tokens.model import PICO
from otel_tokens.report.recording import SourceError
from otel_tokens.report.sources import transcripts
from tests.transcripts.writers import CLAUDE, EPOCH, UNWRITTEN, ClaudeLog, bills, findings, prose, read, tokens

FILE, LOG = prose(2000, "file"), prose(1500, "log")
OPENINGS = [
    {"type": "summary", "summary": "Rounding", "leafUuid": "elsewhere"},
    {"type": "file-history-snapshot", "messageId": "m", "snapshot": {}},
    {"type": "queue-operation", "operation": "dequeue", "sessionId": "s1"},
    {"type": "a-kind-from-next-year", "sessionId": "s1"},
]


def session(**options):
    log = ClaudeLog(**options)
    log.user("Fix the rounding.")
    log.use("Read", {"file_path": "tax.py"}, FILE)
    log.use("Bash", {"command": "pytest"}, LOG)
    log.reply()
    return log


def test_a_reply_of_several_lines_is_one_call_with_its_last_count():
    log = session()
    turns = read(log.lines).turns
    assert [(turn.usage.input_tokens, turn.usage.output_tokens) for turn in turns] == log.bills
    assert [list(turn.called) for turn in turns] == [["Read"], ["Bash"], []]
    assert {turn.source for turn in turns} == {"reported"}
    assert (turns[0].start, turns[0].duration) == (EPOCH.timestamp() + 1, 2)


def test_cost_counts_cache_reads_and_writes():
    turn = read(session().lines).turns[-1]
    usage = turn.usage
    counts = Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    assert usage.cache_read_tokens and usage.cache_write_tokens
    assert turn.cost.total == calc_price(counts, CLAUDE, genai_request_timestamp=EPOCH).total_price * PICO


def test_what_the_log_leaves_out_is_measured_from_the_bill():
    recording = read(session().lines)
    assert all(sum(turn.categories.values()) == turn.usage.input_tokens for turn in recording.turns)
    last = recording.turns[-1].categories
    assert last["system"] == pytest.approx(UNWRITTEN, abs=30)
    assert last["file_reads"] == pytest.approx(tokens(FILE), rel=0.03)
    assert last["command_output"] == pytest.approx(tokens(LOG), rel=0.03)
    assert "server" not in last
    assert any("system prompt" in note for note in recording.notes)


@pytest.mark.parametrize("opening", OPENINGS, ids=lambda line: line["type"])
def test_a_log_may_open_with_bookkeeping(opening):
    log = session()
    assert transcripts.recognises(opening)
    assert bills(read([opening, *log.lines, opening])) == log.bills


def test_a_file_read_twice_is_a_finding():
    log = session()
    log.user("Look again.")
    log.use("Read", {"file_path": "tax.py"}, FILE)
    log.reply()
    assert findings(read(log.lines)) == {("duplicate", "Read")}


def test_results_of_parallel_calls_are_all_sent_though_they_are_siblings():
    log = ClaudeLog()
    log.user("Go.")
    first, second = log.reply("Both.", ("Read", {"file_path": "tax.py"}), ("Bash", {"command": "pytest"}))
    asking = [line["uuid"] for line in log.lines[-2:]]
    log.result(first, FILE, parentUuid=asking[0])
    log.result(second, LOG, parentUuid=asking[1])
    log.lines[-3], log.lines[-2] = log.lines[-2], log.lines[-3]  # A tool can finish before the reply does.
    log.reply()
    recording = read(log.lines)
    assert bills(recording) == log.bills
    assert recording.turns[1].categories["file_reads"] == pytest.approx(tokens(FILE), rel=0.05)
    assert recording.turns[1].categories["command_output"] == pytest.approx(tokens(LOG), rel=0.05)


def test_a_rewind_takes_the_abandoned_turns_out_of_the_context():
    log = session()
    back = log.tip, log.context
    log.user("Try the other file.")
    log.use("Grep", {"pattern": "cents"}, prose(900, "grep"))
    log.reply()
    log.tip, log.context = back
    log.user("No, stop there.")
    log.reply()
    recording = read(log.lines)
    assert bills(recording) == log.bills
    assert "tool_results" in recording.turns[-2].categories and "tool_results" not in recording.turns[-1].categories
    assert recording.turns[-1].categories["file_reads"] == recording.turns[2].categories["file_reads"]


def test_compaction_evicts_the_history_and_the_conversation_goes_on():
    log = session()
    log.compact(prose(200, "summary"))
    log.reply("Carrying on.")
    recording = read(log.lines)
    (history,) = Analysis(recording.turns).histories
    assert len(history.turns) == 4
    assert [(life.first, life.end) for life in history.lifetimes if life.block.category == "file_reads"] == [(1, 3)]
    assert recording.turns[-1].categories["system"] == recording.turns[0].categories["system"]
    assert any("summaries" in note for note in recording.notes)


def test_compaction_can_keep_the_latest_messages():
    log = session()
    head = next(line["uuid"] for line in log.lines if "pytest" in str(line))
    kept = log.context - log.bills[1][0]
    log.compact(prose(200, "summary"), preservedSegment={"headUuid": head, "tailUuid": log.tip})
    log.context += kept
    log.reply("Carrying on.")
    turns = read(log.lines).turns
    assert "file_reads" not in turns[-1].categories
    assert turns[-1].categories["command_output"] == turns[-2].categories["command_output"]


def test_cleared_results_leave_the_context():
    log = ClaudeLog()
    log.user("Go.")
    call_id = log.use("Read", {"file_path": "tax.py"}, FILE)
    log.use("Bash", {"command": "pytest"}, LOG)
    log.line("system", subtype="microcompact_boundary", microcompactMetadata={"compactedToolIds": [call_id]})
    log.context -= tokens(FILE) - 8
    log.reply()
    last = read(log.lines).turns[-1].categories
    assert last["file_reads"] < 50
    assert last["command_output"] == pytest.approx(tokens(LOG), rel=0.1)


def test_reminders_count_where_the_log_has_their_text():
    log = session()
    log.user("Next.")
    log.line("attachment", attachment={"type": "nested_memory"}, rendered=[{"content": prose(800, "memory")}])
    log.context += tokens(prose(800, "memory"))
    log.reply()
    last = read(log.lines).turns[-1].categories
    assert last["user"] == pytest.approx(tokens(prose(800, "memory")), rel=0.05) and "server" not in last


def test_billed_input_that_the_log_does_not_show_is_not_blamed_on_a_message():
    log = session()
    log.user("Next.")
    log.context += 5000
    log.reply()
    recording = read(log.lines)
    assert recording.turns[-1].categories["server"] == pytest.approx(5000, abs=20)
    assert any('"server"' in note for note in recording.notes)


def delegation(**identity):
    main, side = ClaudeLog(), ClaudeLog(isSidechain=True, **identity)
    main.user("Find the bug.")
    (task,) = main.reply("Asking.", ("Task", {"subagent_type": "Explore", "prompt": "Search for rounding."}))
    side.seconds = main.seconds
    side.user("Search for rounding.")
    side.use("Read", {"file_path": "tax.py"}, FILE)
    side.reply("It is in tax.py.")
    main.seconds = side.seconds
    main.result(task, "It is in tax.py.", toolUseResult=identity)
    main.reply()
    return main, side


@pytest.mark.parametrize("identity", [{}, {"agentId": "a1"}], ids=["by prompt", "by id"])
def test_a_side_chain_is_a_sub_agent_with_a_context_of_its_own(identity):
    main, side = delegation(**identity)
    recording = read(sorted(main.lines + side.lines, key=lambda line: line["timestamp"]))
    assert [turn.agent for turn in recording.turns] == ["claude-code", "Explore", "Explore", "claude-code"]
    assert bills(recording) == [main.bills[0], *side.bills, main.bills[1]]
    assert recording.runs[recording.turns[1].run_id].parent_id == recording.turns[0].run_id
    assert "file_reads" in recording.turns[2].categories and "file_reads" not in recording.turns[3].categories
    assert not any("sub-agent" in note for note in recording.notes)


def test_side_chains_that_run_at_once_stay_apart():
    one, two = session(isSidechain=True), session(isSidechain=True)
    recording = read([line for pair in zip(one.lines, two.lines, strict=True) for line in pair])
    assert len(recording.runs) == 2 and not findings(recording)


def test_a_sub_agent_whose_file_is_missing_is_mentioned():
    main, side = delegation(agentId="a1")
    assert any("for 1 sub-agent" in note for note in read(main.lines).notes)
    assert bills(read(side.lines)) == side.bills


def test_an_output_count_that_never_became_final_is_estimated_and_marked():
    log = ClaudeLog()
    log.user("Write it up.")
    log.reply(prose(600), finished=False)
    (turn,) = read(log.lines).turns
    assert (turn.source, turn.usage.input_tokens) == ("partial", log.bills[0][0])
    assert turn.usage.output_tokens == pytest.approx(log.bills[0][1], rel=0.4)


def test_a_final_count_without_a_stop_reason_is_believed():
    log = session()
    for line in log.lines:
        line["message"]["stop_reason"] = None
    recording = read(log.lines)
    assert bills(recording) == log.bills and {turn.source for turn in recording.turns} == {"reported"}


def test_notices_and_repeated_lines_are_not_calls():
    log = session()
    notice = {"id": "n", "model": "<synthetic>", "content": "API Error", "usage": {"input_tokens": 0}}
    log.line("assistant", message=notice)
    log.user("Again.")
    log.reply()
    assert read(log.lines + log.lines).turns[-1].categories == read(log.lines).turns[-1].categories
    assert bills(read(log.lines + log.lines)) == log.bills


def test_a_context_larger_than_the_listed_window_makes_the_window_unknown():
    log = session()
    assert read(log.lines).turns[0].window
    log.user("More.")
    log.context = 5_000_000
    log.reply()
    assert {turn.window for turn in read(log.lines).turns} == {0}


def test_a_log_may_be_one_array():
    log = session()
    assert bills(read([log.lines])) == log.bills


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (7, "expected a record"),
        ({"type": "user", "timestamp": "noon"}, "timestamp"),
        ({"type": "assistant", "message": {"usage": {"input_tokens": "12"}}}, "'input_tokens' is not a number"),
    ],
)
def test_a_bad_line_is_named(line, cause):
    with pytest.raises(SourceError, match=rf"log\.jsonl, line 3: .*{cause}"):
        read([*session().lines[:2], line])


def test_a_long_history_is_analysed_in_full():
    log = ClaudeLog()
    for number in range(500):
        log.user(f"Note {number}.")
    log.reply()
    analysis = Analysis(read(log.lines).turns)
    assert not analysis.partial and len(analysis.histories[0].lifetimes) == 501


def in_progress_lines(side, call_id):
    """As some versions log a sub-agent: each of its lines inside one of the session's."""
    inner = ({key: line[key] for key in ("type", "uuid", "timestamp", "message")} for line in side.lines)
    head = {"type": "progress", "sessionId": "s1", "parentToolUseID": call_id}
    return [
        head | {"uuid": f"p{line['uuid']}", "data": {"type": "agent_progress", "agentId": "a1", "message": line}}
        for line in inner
    ]


@pytest.mark.parametrize("has_own_lines", [False, True])
def test_a_sub_agent_in_progress_lines_counts_once(has_own_lines):
    main, side = delegation(agentId="a1")
    call_id = next(block["id"] for line in main.lines for block in line["message"]["content"] if "input" in block)
    recording = read([*main.lines, *in_progress_lines(side, call_id), *side.lines * has_own_lines])
    assert [turn.agent for turn in recording.turns] == ["claude-code", "Explore", "Explore", "claude-code"]
    assert bills(recording) == [main.bills[0], *side.bills, main.bills[1]]
    assert "file_reads" in recording.turns[2].categories and not recording.incomplete


def test_the_history_of_a_resumed_session_is_no_system_prompt():
    log = ClaudeLog()
    log.tip, log.context = "in another file", 90_000
    log.user("Go on.")
    log.reply()
    log.compact(prose(200, "summary"))
    log.reply()
    resumed, compacted = (turn.categories for turn in read(log.lines).turns)
    assert resumed["server"] > 89_000 and "system" not in resumed
    assert compacted["system"] == pytest.approx(UNWRITTEN, rel=0.05) and "server" not in compacted


def test_a_pause_before_a_reply_is_seen_as_an_expiry():
    log = session()
    log.user("And now?")
    log.seconds, log.cached = log.seconds + 36_000, 0
    log.reply()
    [finding] = Analysis(read(log.lines).turns).findings
    assert (finding.cause, finding.turns, finding.saving_cost) == ("expired", (4,), 0)
