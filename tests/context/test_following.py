"""Conversations are followed without being named."""

import itertools
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

import otel_tokens
from otel_tokens import engine
from otel_tokens.advice.analysis import Analysis
from otel_tokens.conversations import store, tracker
from otel_tokens.scope import run_state
from otel_tokens.testing import capture
from tests.context.agents import Agent, Model, words


def histories(captured):
    return Analysis(captured.calls).histories


def lengths(captured):
    return sorted(len(history.turns) for history in histories(captured))


def sends_of(history, category):
    return [lifetime.sends for lifetime in history.lifetimes if lifetime.block.category == category]


def test_hundreds_of_interleaved_conversations_that_look_alike(captured):
    model, order = Model(), random.Random(1)
    agents = [Agent(model, f"Hello, this is customer {n}", system=words(100, "rules")) for n in range(200)]
    for _ in range(4):
        for agent in order.sample(agents, len(agents)):
            agent.chat("ok")
    assert lengths(captured) == [4] * 200
    assert all(sends_of(history, "user") == [4, 3, 2, 1] for history in histories(captured))


def test_conversations_with_the_same_first_message(captured):
    model = Model()
    agents = [Agent(model, "hi") for _ in range(5)]
    for turn in range(4):
        for n, agent in enumerate(agents):
            agent.chat(words(20, f"{turn} {n}"))
    # Identical first calls cannot be told from retries, and stay with the first conversation that goes on.
    assert lengths(captured) == [3, 3, 3, 3, 8]


def test_messages_rebuilt_from_a_database(captured):
    agent = Agent(Model())
    for turn in range(5):
        agent.messages = json.loads(json.dumps(agent.messages))
        agent.use("search", words(100, turn), n=turn)
    [history] = histories(captured)
    assert sends_of(history, "tool_results") == [4, 3, 2, 1]


def test_an_edit_in_place_is_noticed(captured):
    agent = Agent(Model())
    result = agent.use("search", words(2000, 1), n=1)
    agent.chat()
    result["content"] = "[gone]"
    agent.send()
    assert [turn.categories.get("tool_results", 0) // 100 for turn in captured.calls] == [
        0,
        pytest.approx(20, abs=1),
        0,
    ]
    assert lengths(captured) == [3]


def test_a_sliding_window(captured):
    agent = Agent(Model())
    for turn in range(10):
        agent.messages[1:] = agent.messages[1:][-6:]
        agent.use("search", words(300, turn), n=turn)
    [history] = histories(captured)
    assert sends_of(history, "tool_results") == [3] * 7 + [2, 1]
    assert all(
        lifetime.block.tokens == pytest.approx(300, rel=0.05) for lifetime in history.lifetimes if lifetime.block.target
    )


@pytest.mark.parametrize("kept", ["task", "last turn", "nothing", "system"])
def test_a_summary_replaces_the_history(captured, kept):
    with otel_tokens.run("fixer") as run:
        agent = Agent(Model())
        agent.use("read_file", words(2000, 1), path="a.py")
        agent.idle(3)
        head, tail = agent.messages[: 2 if kept == "task" else 1], agent.messages[-4:] if kept == "last turn" else []
        agent.messages = [*head, {"role": "user", "content": "So far: read a.py"}, *tail]
        if kept == "system":
            summary = {"role": "system", "content": f"{head[0]['content']}\nSummary: read a.py"}
            agent.messages = [summary, {"role": "user", "content": "Continue."}]
        agent.use("read_file", words(2000, 1), path="a.py")
        agent.send()
    assert lengths(captured) == [6]
    assert sends_of(run.analysis.histories[0], "file_reads") == [3, 1]


def test_a_retry_and_a_failed_call_keep_the_conversation(captured):
    agent = Agent(Model())
    agent.use("search", words(500, 1), n=1)
    agent.send()
    agent.send()
    with otel_tokens.budget(tokens=1), pytest.raises(otel_tokens.BudgetExceeded):
        agent.chat()
    agent.chat()
    [history] = histories(captured)
    assert sends_of(history, "tool_results") == [3]


def test_branches_evict_nothing_from_each_other(captured):
    model = Model()
    with otel_tokens.run("explorer") as run:
        trunk = Agent(model)
        trunk.use("search", words(300, 0), n=0)
        trunk.chat()
        branches = [Agent(model), Agent(model)]
        for branch in branches:
            branch.messages = trunk.messages.copy()
        for step in range(3):
            for branch in branches:
                branch.use("read_file", words(600, step + 1), path=f"{step}.py")
    assert run.findings == []
    assert len(histories(captured)) == 2


def test_a_sub_agent_with_its_parents_messages_has_its_own_context(captured):
    model = Model()
    with otel_tokens.run("lead") as lead:
        parent = Agent(model)
        parent.idle(2)
        with otel_tokens.run("helper") as helper:
            child = Agent(model)
            child.messages = parent.messages.copy()
            child.idle(3)
        parent.idle(2)
    assert [(history.agent, len(history.turns)) for history in histories(captured)] == [("lead", 4), ("helper", 3)]
    assert (lead.calls, lead.own.calls, helper.calls) == (7, 4, 3)


def test_an_explicit_id_wins_over_content(captured):
    model = Model()
    for identity in ("a", "b", "a", "b"):
        with otel_tokens.run("chat", conversation_id=identity):
            Agent(model, "hi").send()
    with otel_tokens.run("chat", conversation_id="a"):
        Agent(model, "A summary of all that was said").send()
    assert lengths(captured) == [2, 3]
    assert captured.named("chat")[0].attributes["gen_ai.conversation.id"] == "a"


def test_a_later_run_of_a_conversation_can_be_analysed_alone(captured):
    agent = Agent(Model())
    with otel_tokens.run("chat"):
        agent.use("search", words(3000, 1), n=1)
        agent.chat()
    with otel_tokens.run("chat") as second:
        agent.idle(6)
    assert [(finding.kind, finding.turns) for finding in second.findings] == [("long_lived", (1, 6))]
    assert lengths(captured) == [8]


def test_history_that_the_server_holds(server, captured):
    create = server.openai().responses.create
    server.script(tool_calls=[("read_file", {"path": "a.py"})], input=530)
    first = create(model="gpt-4o", instructions="Be careful.", input=words(500, 1))
    server.script(input=2550)
    output = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": words(2000, 2)}
    create(model="gpt-4o", instructions="Be careful.", input=[output], previous_response_id=first.id)
    server.script(input=9000)
    create(model="gpt-4o", input="And then?", previous_response_id="resp_from_elsewhere")

    _, followed, unknown = (turn.categories for turn in captured.calls)
    assert (followed["user"], followed["file_reads"]) == (pytest.approx(500, rel=0.05), pytest.approx(2000, rel=0.02))
    assert "server" not in followed
    assert unknown["server"] > 8950


def test_held_history_when_every_response_has_the_same_id(server, captured):
    server.ids, previous = itertools.repeat(1), {}
    for turn in range(12):
        server.script(input=520 * (turn + 1))
        reply = server.openai().responses.create(model="gpt-4o", input=words(500, turn), **previous)
        previous = {"previous_response_id": reply.id}
    assert lengths(captured) == [12]


def test_a_moving_cache_marker_changes_nothing(server, captured):
    messages = []
    for turn in range(4):
        marked = {"type": "text", "text": words(1500, turn), "cache_control": {"type": "ephemeral"}}
        server.script(input=1520 * (turn + 1), cache_read=1520 * turn, cache_write=1510)
        reply = server.anthropic().messages.create(
            model="claude-sonnet-4-6", max_tokens=99, messages=[*messages, {"role": "user", "content": [marked]}]
        )
        messages += [{"role": "user", "content": marked["text"]}, {"role": "assistant", "content": reply.content}]
    [history] = histories(captured)
    assert sends_of(history, "user") == [4, 3, 2, 1]
    assert captured.findings == []


def test_conversations_on_many_threads(captured):
    def converse(n):
        agent = Agent(Model(), f"Task number {n}")
        for turn in range(6):
            agent.use("search", words(50, f"{n} {turn}"), n=n, turn=turn)

    with otel_tokens.run("fleet") as run, ThreadPoolExecutor(8) as pool:
        list(pool.map(converse, range(24)))
    assert lengths(captured) == [6] * 24
    assert run.calls == 144


def test_past_the_caps_the_call_goes_through_and_the_analysis_is_partial(captured, monkeypatch):
    monkeypatch.setattr(run_state, "MAX_TURNS", 3)
    with otel_tokens.run("long") as long:
        Agent(Model()).idle(5)
    with otel_tokens.run("wide") as wide:
        agent = Agent(Model(), "Another task")
        agent.messages += [{"role": "user", "content": words(5, n)} for n in range(tracker.MAX_LISTED + 1)]
        agent.send()
    assert (long.calls, long.partial, wide.partial) == (5, True, True)
    assert all(span.attributes["otel_tokens.run.partial"] for span in captured.named("invoke_agent"))
    assert max(len(span.attributes) for span in captured.spans) < 50


def test_conversations_that_never_end_are_forgotten(captured, monkeypatch):
    monkeypatch.setattr(store, "MAX_CONVERSATIONS", 20)
    model, remembered = Model(), engine.active.tracker.store
    with otel_tokens.run("patient") as run:
        patient = Agent(model, "A slow task")
        patient.idle(1)
        with otel_tokens.run("crowd"):
            for n in range(100):
                Agent(model, f"Question {n}").idle(2)
        patient.idle(1)
    assert len(remembered) == 20
    assert len(remembered._index) < 20 * 6
    assert run.partial
    assert [len(history.turns) for history in histories(captured) if history.agent == "patient"] == [1, 1]


EDITS = (
    "use",
    "chat",
    "retry",
    "delete",
    "shrink",
    "swap",
    "system",
    "tools",
    "rewind",
    "summary",
    "odd bill",
    "no bill",
)


@given(st.lists(st.tuples(st.sampled_from(EDITS), st.integers(0, 2500)), min_size=1, max_size=14), st.booleans())
def test_categories_and_lifetimes_add_up_to_the_bill_under_any_edit(edits, caches):
    agent = Agent(Model(caches), tools=["a", "b", "c"])
    with capture() as captured, otel_tokens.run("edited") as run:
        for edit, n in edits:
            messages, at = agent.messages, n % len(agent.messages)
            if edit == "use":
                agent.use("ab"[n % 2], words(n // 500 * 500, n % 3), key=n % 2)
            elif edit == "chat":
                agent.chat(words(n, n))
            elif edit == "delete" and len(messages) > 1:
                del messages[at]
            elif edit == "shrink":
                messages[at]["content"] = words(n % 7, n)
            elif edit == "swap":
                messages[at], messages[-1] = messages[-1], messages[at]
            elif edit == "system":
                messages[0] = {"role": "system", "content": f"{n} {words(1200, 0)}"}
            elif edit == "tools":
                agent.tools = agent.tools[::-1][: n % 4]
            elif edit == "rewind":
                del messages[at + 1 :]
            elif edit == "summary":
                messages[1:] = [{"role": "user", "content": words(30, n)}]
            agent.send(**{"odd bill": {"input": n + 1}, "no bill": {"usage": False}}.get(edit, {}))

    for turn in captured.calls:
        assert sum(turn.categories.values()) == turn.usage.input_tokens
        assert min(turn.categories.values()) > 0
    analysis = Analysis(captured.calls)
    lifetimes = sum(lifetime.tokens for history in analysis.histories for lifetime in history.lifetimes)
    assert lifetimes + run.categories.get("overhead", 0) + run.categories.get("server", 0) == run.usage.input_tokens
    assert not analysis.partial
    assert analysis.findings == run.findings
    assert 0 <= analysis.waste_tokens <= run.usage.input_tokens
    assert 0 <= analysis.waste_cost <= run.cost
    for policy in ({}, {"cache": "on"}, {"keep_results": 1, "compact_at": 3000, "tools_on_demand": True}):
        assert all(option.cost > 0 and option.input_tokens >= 0 for option in run.whatif(**policy).options)
