"""A conversation with an id is one conversation, however many processes serve it."""

import pytest

import otel_tokens
from otel_tokens import engine
from otel_tokens.advice.analysis import Analysis
from otel_tokens.conversations import store
from otel_tokens.conversations.tracker import ConversationTracker
from tests.context.agents import Agent, Model, words


def serve(captured, monkeypatch, workers, identity):
    """Each worker has a memory and a name of its own, as a process does. They take the turns in rotation."""
    trackers, first = [ConversationTracker() for _ in range(workers)], len(captured.calls)
    agent, file = Agent(Model(caches=True), words(20, identity)), words(2000, "file")
    for turn in range(12):
        monkeypatch.setattr(engine.active, "tracker", trackers[turn % workers])
        monkeypatch.setattr(store, "_process", f"worker{turn % workers}")
        agent.messages[0]["content"] = f"It is 12:{turn:02}. {words(1400, 'rules')}"
        with otel_tokens.run("chat", conversation_id=identity):
            agent.use("read_file", file if turn in (0, 3) else words(30, turn), path=str(turn))
    return Analysis(captured.calls[first:])


@pytest.mark.parametrize("workers", [2, 5])
def test_the_findings_are_those_of_one_process(captured, monkeypatch, workers):
    alone, shared = serve(captured, monkeypatch, 1, "a"), serve(captured, monkeypatch, workers, "b")
    assert [len(history.turns) for history in shared.histories] == [12] and not shared.partial
    assert [finding.kind for finding in alone.findings] == ["cache_break", "duplicate", "long_lived"]
    for mine, theirs in zip(shared.findings, alone.findings, strict=True):
        assert (mine.kind, mine.turns) == (theirs.kind, theirs.turns)
        assert mine.saving_cost == pytest.approx(theirs.saving_cost, rel=0.1)


def test_side_calls_and_other_ids_stay_apart(captured, monkeypatch):
    chats = {identity: Agent(Model(), system=words(900, "rules")) for identity in "ab"}
    trackers = [ConversationTracker(), ConversationTracker()]
    for turn in range(4):
        monkeypatch.setattr(engine.active, "tracker", trackers[turn % 2])
        monkeypatch.setattr(store, "_process", f"worker{turn % 2}")
        for identity, chat in chats.items():
            with otel_tokens.run("chat", conversation_id=identity):
                Agent(Model(), words(20, turn), system="Is this message safe?").send()
                chat.chat()
    long_ones = [history for history in Analysis(captured.calls).histories if history.turns[0].usage.input_tokens > 900]
    assert [(history.turns[0].conversation_id, len(history.turns)) for history in long_ones] == [("a", 4), ("b", 4)]


def test_a_conversation_that_its_process_forgot_is_still_one(captured, monkeypatch):
    chat = Agent(Model())
    for turn in range(6):
        if turn == 3:
            monkeypatch.setattr(engine.active, "tracker", ConversationTracker())
        with otel_tokens.run("chat", conversation_id="a"):
            chat.chat(words(50, turn))
    assert [len(history.turns) for history in Analysis(captured.calls).histories] == [6]
