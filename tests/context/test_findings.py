"""Waste that is planted, so that the right numbers are known."""

import uuid

import pytest

import otel_tokens
from tests.context.agents import Agent, Model, definition, words

FULL, CACHED = 2.5e-6, 1.25e-6  # gpt-4o, dollars a token


def near(expected):
    return pytest.approx(expected, rel=0.01)


@pytest.fixture
def run(captured):
    with otel_tokens.run("fixer") as running:
        yield running
    assert captured.findings == running.findings  # Saved spans give the same analysis.
    assert 0 <= running.analysis.waste_tokens <= running.usage.input_tokens
    assert 0 <= running.analysis.waste_cost <= running.cost
    assert all(finding.saving_cost >= 0 for finding in running.findings)


def of_kind(run, kind):
    return [finding for finding in run.findings if finding.kind == kind]


def test_a_short_tidy_run_has_no_findings(run):
    agent = Agent(Model(caches=True), system=words(1500, "rules"), tools=["read_file", "bash", "search"])
    agent.use("read_file", words(3000, 1), path="a.py")
    agent.use("bash", words(400, 2), command="pytest")
    agent.send()
    assert run.findings == []


def test_a_result_sent_fifteen_times(run):
    agent = Agent(Model())
    agent.use("search", words(4000, 1), query="orders")
    agent.idle(15)
    [finding] = run.findings
    assert (finding.kind, finding.subject, finding.turns) == ("long_lived", "search", (2, 16))
    assert finding.tokens == near(60_000)
    assert finding.cost == near(60_000 * FULL)
    assert (finding.risk, finding.policy) == ("behavior", "--clear-old results --after 3 --every 5")
    assert finding.saving_tokens == near(48_000)
    assert run.analysis.waste_tokens == 0


def test_money_is_at_the_cached_price_where_the_cache_served_it(run):
    agent = Agent(Model(caches=True))
    agent.use("search", words(4000, 1), query="orders")
    agent.idle(15)
    [finding] = run.findings
    assert finding.cost == pytest.approx(4000 * FULL + 56_000 * CACHED, rel=0.03)


def test_a_file_read_twice(run):
    agent = Agent(Model())
    agent.use("read_file", words(1000, 1), path="a.py")
    agent.use("bash", words(1000, 1), command="cat a.py")
    agent.idle(3)
    [finding] = run.findings
    assert (finding.kind, finding.subject, finding.turns, finding.tokens) == ("duplicate", "bash", (3, 5), near(3000))


@pytest.mark.parametrize(("second_team", "kinds"), [("a", ["stale"]), ("b", [])])
def test_rotas_that_differ_in_their_weekdays_are_not_duplicates(run, second_team, kinds):
    agent = Agent(Model())
    for team, day in (("a", "Mon"), (second_team, "Tue")):
        agent.use("rota", "\n".join(f"{day} 09:00:00 {line}" for line in words(600, 1).splitlines()), team=team)
    agent.idle(2)
    assert [finding.kind for finding in run.findings] == kinds


def test_a_file_that_was_edited_in_between_is_stale_and_no_duplicate(run):
    agent = Agent(Model())
    agent.use("read_file", words(1200, 1), path="a.py")
    agent.use("read_file", words(1200, 1).replace("order", "mended", 1), path="a.py")
    agent.idle(2)
    assert {(finding.kind, finding.risk) for finding in run.findings} == {
        ("stale", "behavior"),
        ("overlap", "behavior"),
    }


def test_lists_of_different_ids_are_not_duplicates(run):
    agent = Agent(Model())
    for page in (1, 2):
        agent.use("orders", "\n".join(f"order {uuid.UUID(int=page * 7**40 + n)} is paid" for n in range(99)), page=page)
    agent.idle(2)
    assert run.findings == []


def test_tables_of_different_numbers_are_not_duplicates(run):
    agent = Agent(Model())
    for day in (1, 2):
        agent.use("sales", "\n".join(f"shop {n} sold {n * day * 37 % 991} units" for n in range(200)), day=day)
    agent.idle(2)
    assert run.findings == []


def test_output_superseded_for_the_same_target(run):
    agent = Agent(Model())
    agent.use("bash", words(1200, 1), command="pytest", description="first try")
    agent.use("read_file", words(1200, 2), path="b.py")
    agent.use("bash", "12 passed", command="pytest", description="second try")
    agent.idle(2)
    [finding] = run.findings
    assert (finding.kind, finding.subject, finding.turns, finding.tokens) == ("stale", "bash", (4, 5), near(2400))


def test_pages_are_not_stale(run):
    agent = Agent(Model())
    for page in range(2):
        agent.use("fetch_page", words(800, page))
        agent.use("scroll", words(800, page + 20), direction="down")
        agent.use("search", words(800, page + 30), description=f"topic {page}", limit=5)
        agent.use("read_file", words(800, page + 10), path="a.py", offset=page)
    agent.send()
    assert of_kind(run, "stale") == []


@pytest.mark.parametrize(("size", "turns_away", "won"), [(1000, 0, False), (5000, 6, True)])
def test_an_eviction_and_what_it_gained(run, size, turns_away, won):
    model = Model()
    agent = Agent(model, task=words(2000, "task"))
    result = agent.use("read_file", words(size, 1), path="a.py")
    agent.idle(1)
    result["content"] = "[trimmed]"
    agent.idle(turns_away)
    agent.use("read_file", words(size, 1), path="a.py")
    extra_call = model.bills[-1] + 10
    agent.send()
    if won:
        assert of_kind(run, "refetch") == []
        return
    [finding] = of_kind(run, "refetch")
    assert finding.tokens == near(size)
    assert finding.net_tokens == pytest.approx(size * turns_away - extra_call, rel=0.02)
    assert finding.saving_tokens == -finding.net_tokens


@pytest.mark.parametrize("conversations", [4, 25])
def test_unused_tools_take_many_conversations_to_show_and_are_one_bet(run, conversations):
    model = Model()
    for customer in range(conversations):
        agent = Agent(model, f"I am customer {customer}.", tools=["think", "deploy", "email", "refund"])
        agent.idle(1)
    found = [(finding.kind, finding.risk, finding.conversations) for finding in run.findings]
    assert found == ([("unused_tool", "behavior", 25)] if conversations == 25 else [])
    for finding in run.findings:
        assert finding.tokens == pytest.approx(3 * 55 * 25, rel=0.2)
        assert "on demand" in finding.cut and "deploy" in finding.detail and "think" not in finding.detail


def test_a_tool_that_another_conversation_calls_is_in_use(run):
    model = Model()
    Agent(model, "First task", tools=["think", "email"]).idle(6)
    Agent(model, "Second job", tools=["think", "email"]).use("email", "sent", to="ops")
    assert run.findings == []


@pytest.mark.parametrize("continues", [True, False])
def test_a_clock_in_the_system_prompt(run, captured, continues):
    agent = Agent(Model(caches=True))
    for second in (10, 14):
        agent.messages[0]["content"] = f"It is 10:31:{second}. {words(3000, 'rules')}"
        if continues:
            agent.chat()
        else:
            agent.messages[1]["content"] = words(9, second)
            agent.send()
    [finding] = run.findings
    assert (finding.kind, finding.subject, finding.cause) == ("cache_break", "system", "system_numbers")
    assert finding.tokens == pytest.approx(3010, rel=0.02)
    assert finding.saving_cost == pytest.approx(2944 * (FULL - CACHED), rel=0.04)  # In whole pages.
    assert "10:31" not in "".join(span.to_json() for span in captured.spans)


def test_a_tool_dropped_for_one_turn(run):
    agent = Agent(Model(caches=True), system=words(3000, "rules"), tools=["think", "jira", "wiki"])
    agent.chat()
    del agent.tools[1]
    agent.chat()
    agent.tools.insert(1, definition("jira"))
    agent.chat()
    breaks = sorted((finding.turns, finding.cause, finding.subject) for finding in run.findings)
    assert breaks == [((2,), "tool_removed", "jira"), ((3,), "tool_added", "jira")]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda agent: agent.tools.reverse(), "tools_reordered"),
        (lambda agent: agent.tools[0]["function"].update(description="Changed"), "tool_changed"),
        (lambda agent: agent.messages[0].update(content="Be brief."), "system_changed"),
    ],
)
def test_the_first_block_that_changed_is_named(run, change, cause):
    agent = Agent(Model(caches=True), tools=["a", "b"])
    agent.use("a", words(100, 1), n=1)
    agent.use("b", words(3000, 2), n=2)
    agent.chat()
    change(agent)
    agent.send()
    [finding] = run.findings
    assert (finding.cause, finding.turns) == (cause, (4,))
    assert finding.tokens == pytest.approx(3200, rel=0.06)


def test_small_level_cache_reads_under_a_growing_prompt(run):
    model = Model(caches=True)
    model.cache_limit = 1024
    agent = Agent(model, system=words(1100, "rules"))
    for turn in range(5):
        agent.chat(words(3000, turn))
    [finding] = run.findings
    assert (finding.kind, finding.cause, finding.turns) == ("cache_break", "unknown", (3, 4, 5))


def test_a_host_without_a_cache_has_none_to_break(run):
    agent = Agent(Model(), system=words(3000, "rules"))
    agent.chat()
    agent.chat()
    agent.messages[0]["content"] += " Be brief."
    agent.send()
    assert run.findings == []


def test_many_blocks_that_one_change_fixes_are_one_finding(run):
    model = Model()
    for task in range(3):
        agent = Agent(model, f"Task {task}")
        for path in "abab":
            agent.use("read_file", words(1000, f"{task}{path}"), path=path)
        agent.send()
    [finding] = run.findings
    assert (finding.kind, finding.conversations, finding.tokens) == ("duplicate", 3, near(3 * 3000))


def test_a_changed_line_makes_no_sure_duplicate(run):
    agent = Agent(Model())
    agent.use("bash", words(1200, 1) + "\nparser 1.4", command="pip list")
    agent.use("bash", words(1200, 1) + "\nparser 2.0", command="pip freeze")
    agent.idle(2)
    [finding] = run.findings
    assert (finding.kind, finding.risk, finding.saving_tokens) == ("overlap", "behavior", near(2 * 1195))


def test_reads_that_overlap(run):
    lines, agent = words(2400, 1).splitlines(), Agent(Model())
    for start in (0, 50):
        numbered = [f"{n:>5}\t{lines[n]}" for n in range(start, start + 100)]
        agent.use("read_file", "\n".join(numbered), path="a.py", offset=start)
    agent.send()
    [finding] = run.findings
    assert (finding.kind, finding.subject, finding.saving_tokens) == (
        "overlap",
        "read_file",
        pytest.approx(650, rel=0.05),
    )


def test_a_list_that_the_model_writes_out_on_every_turn(run):
    agent, items = Agent(Model()), words(600, "todo").splitlines()
    for done in range(4):
        agent.use("write_todos", "Saved.", todos=[{"text": item, "done": n < done} for n, item in enumerate(items)])
    agent.send()
    assert [(finding.subject, finding.risk) for finding in of_kind(run, "rewritten")] == [("write_todos", "behavior")]


@pytest.mark.parametrize(("kind", "subject"), [("large_arguments", "write_file"), ("long_lived", "user")])
def test_any_large_block_can_be_waste(run, kind, subject):
    agent = Agent(Model())
    if subject == "user":
        agent.chat(words(3000, 1))
    else:
        agent.use("write_file", "ok", content=words(3000, 1).replace("\n", " "))
    agent.idle(12)
    assert [(finding.kind, finding.subject, finding.risk) for finding in run.findings] == [(kind, subject, "behavior")]


@pytest.mark.parametrize(("quoted_on", "share"), [(0, 0.0), (8, 0.25)])
def test_a_bet_says_how_much_of_what_it_removes_was_quoted_afterwards(run, quoted_on, share):
    agent, source = Agent(Model()), words(3000, 1)
    agent.use("read_file", source, path="a.py")
    for turn in range(15):
        if turn == quoted_on:
            agent.use("edit", "ok", old="\n".join(f"    {line}" for line in source.splitlines()[40:42]))
        agent.use("read_file", words(3000 if turn < 3 else 5, f"other {turn}"), path=str(turn))
    assert [finding.needed_later for finding in of_kind(run, "long_lived")] == [share]


def test_results_of_one_line_give_no_evidence_of_being_unneeded(run):
    agent = Agent(Model())
    agent.use("search", words(4000, 1).replace("\n", " "), query="orders")
    agent.idle(15)
    assert [finding.needed_later for finding in run.findings] == [None]


@pytest.mark.parametrize(
    ("steps", "loops"),
    [
        ([("get", "No such ticket.")] * 8, True),
        ([("edit", "No match."), ("test", "1 failed")] * 5, True),
        ([("get", "No such ticket.")] * 3, False),
        ([("get", f"{done} of 8 are done.") for done in range(8)], False),
        ([step for n in range(5) for step in ((f"edit_{n}", "ok"), ("test", "1 failed"))], False),
    ],
)
def test_a_loop_is_the_same_call_with_the_same_result(run, steps, loops):
    agent = Agent(Model())
    for tool, result in steps:
        agent.use(tool, result, id="T-404")
    agent.send()
    assert len(of_kind(run, "loop")) == loops


def test_tool_by_tool(run):
    agent = Agent(Model(), tools=["read_file", "bash"])
    agent.use("read_file", words(1000, 1), path="a.py")
    agent.use("bash", words(500, 2), command="ls")
    agent.use("read_file", words(200, 3), path="b.py")
    agent.send()
    reads, shell = run.analysis.tools
    assert (reads.name, reads.calls, reads.result_tokens) == ("read_file", 2, pytest.approx(1200, rel=0.02))
    assert reads.lifetime_tokens == pytest.approx(3 * 1000 + 200 + 4 * 55 + 4 * 6, rel=0.02)
    assert shell.cost == near(shell.lifetime_tokens * FULL)
    assert run.categories["command_output"] == pytest.approx(1000, rel=0.02)


def test_the_agent_span_answers_by_itself(captured):
    model = Model()
    with otel_tokens.run("fixer"):
        agent = Agent(model)
        agent.use("read_file", words(4000, 1), path="a.py")
        for turn in range(15):
            agent.use("search", words(100, turn), n=turn)
    attributes = captured.spans[-1].attributes
    pace = model.bills[-1] - model.bills[-2]
    assert "file_reads" in attributes["otel_tokens.run.summary"]
    assert attributes["otel_tokens.run.input_tokens"] == sum(model.bills)
    assert attributes["otel_tokens.run.peak_context"] == model.bills[-1]
    assert attributes["otel_tokens.run.input_growth"] == near(model.bills[-1] / model.bills[0])
    assert attributes["otel_tokens.run.turns_left"] == (128_000 - model.bills[-1]) // pace
    assert any(str(value).startswith("long_lived read_file") for value in attributes.values())


def test_a_saving_is_net_of_the_cache_that_the_cut_breaks(run):
    def cost_of_loop(follows_advice):
        with otel_tokens.run(f"loop {follows_advice}") as loop:
            agent = Agent(Model(caches=True), task=words(1500, "task"))
            old = agent.use("bash", words(2000, 1), command="pytest")
            agent.chat(words(3000, 2))
            agent.use("bash", "12 passed", command="pytest")
            if follows_advice:
                old["content"] = "[old]"
            agent.idle(4)
        return loop

    before, after = cost_of_loop(False), cost_of_loop(True)
    [finding] = of_kind(before, "stale")
    assert finding.saving_cost == pytest.approx(before.cost - after.cost, rel=0.1)


def test_keeping_only_the_latest_exchange_can_lead_to_a_refetch(run):
    agent = Agent(Model())
    for path in ("a.py", "b.py", "c.py", "a.py"):
        agent.use("read_file", words(1500, path), path=path)
        del agent.messages[2:-2]
    agent.send()
    assert [finding.kind for finding in run.findings] == ["refetch"]
    assert len(run.analysis.histories) == 1


def test_a_server_that_gives_every_call_the_same_id(run):
    agent = Agent(Model(same_ids=True))
    agent.use("bash", words(1200, 1), command="pytest")
    result = agent.use("read_file", words(1200, 2), path="a.py")
    agent.use("bash", words(1200, 3), command="pytest")
    result["content"] = "[trimmed]"
    agent.use("read_file", words(1200, 2), path="a.py")
    agent.send()
    assert {finding.kind for finding in run.findings} == {"stale", "refetch"}


def test_a_pointer_to_the_earlier_copy_does_not_make_it_stale(run):
    agent = Agent(Model())
    agent.use("read_file", words(1200, 1), path="a.py")
    agent.use("read_file", "Unchanged; see above.", path="a.py")
    agent.idle(2)
    assert run.findings == []


def test_different_documents_in_the_system_prompt_break_no_cache(run):
    model = Model(caches=True)
    for document in range(4):
        Agent(model, "Summarise it.", system=f"You read documents.\n{words(1500, document)}").send()
    assert run.findings == []


def test_tasks_that_follow_each_other_evict_nothing(run):
    model = Model()
    for ticket in ("Summary needed for ticket A", "Summary needed for ticket B"):
        agent = Agent(model, "Here are our house rules.")
        agent.messages.append({"role": "user", "content": ticket})
        agent.use("read_file", words(1500, 1), path="policy.md")
        agent.send()
    assert run.findings == []


def test_separate_runs_of_one_task_are_separate_conversations(captured):
    model = Model()
    for design in ("Be brief.", "Be thorough.", "Be thorough."):
        with otel_tokens.run("assistant"):
            agent = Agent(model, system=design)
            agent.use("read_file", words(1500, 1), path="a.py")
            agent.send()
    assert captured.findings == []
    assert len({turn.delta.conversation for turn in captured.calls}) == 3


@pytest.mark.parametrize("caches", [False, True])
def test_the_report_does_not_vouch_for_a_cache_that_reports_nothing(run, caches):
    Agent(Model(caches), system=words(3000, "rules")).idle(2)
    assert ("cannot judge its caching" in run.report()) != caches


def test_reasoning_that_is_carried_from_turn_to_turn(run, server):
    messages = [{"role": "user", "content": "Find the fault."}]
    for turn in range(12):
        server.script(input=20 + 620 * turn, tool_calls=[("think", {"n": turn})])
        reply = server.openai().chat.completions.create(model="gpt-4o", messages=messages).choices[0].message
        messages.append(reply.model_dump(exclude_none=True) | {"reasoning_content": words(600, turn)})
        messages.append({"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "noted"})
    [finding] = run.findings
    assert (finding.kind, finding.policy) == ("carried_reasoning", "--clear-old reasoning --after 3 --every 5")
    assert finding.saving_tokens == pytest.approx(600 * (5 * 1 + 3 * 6), rel=0.05)
