import otel_tokens
from otel_tokens.testing import capture

QUESTION = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "What is the answer?"}]}


def test_capture_gives_the_bill_and_then_lets_go(server):
    server.script(input=1000, output=100, cache_read=400)
    with capture() as captured, otel_tokens.run("asker") as run:
        server.openai().chat.completions.create(**QUESTION)
    server.openai().chat.completions.create(**QUESTION)

    assert [span.name for span in captured.spans] == ["chat gpt-4o-mini", "invoke_agent asker"]
    assert captured.usage == run.usage == otel_tokens.Usage(1000, 100, 400)
    assert captured.cost == run.cost == 0.00018
    assert sum(captured.categories.values()) == 1000
    assert captured.findings == []
    assert [point.value for point in captured.metric("otel_tokens.cost")] == [0.00018]


def test_an_inner_capture_hands_back_to_the_outer_one(server):
    with capture() as outer:
        with capture() as inner:
            server.openai().chat.completions.create(**QUESTION)
        server.openai().chat.completions.create(**QUESTION)
    assert (len(inner.calls), len(outer.calls)) == (1, 1)


def test_a_captured_call_has_the_labels_of_its_runs(server, captured):
    with otel_tokens.run("support", labels={"tenant": "north"}):
        server.openai().embeddings.create(model="text-embedding-3-small", input="Hi")
    assert captured.calls[0].labels == {"tenant": "north"}
