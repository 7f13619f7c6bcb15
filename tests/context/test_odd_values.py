"""Values that an SDK sends as plain JSON, though they are of no plain type."""

import pytest

import otel_tokens


class Score(float):
    """As numpy.float64 is."""


class Count(int):
    pass


@pytest.mark.parametrize("value", [Score(1.5), Count(3)])
def test_a_number_of_a_subclass_leaves_the_conversation_whole(server, captured, value):
    client, messages = server.anthropic(), [{"role": "user", "content": "Rank them."}]
    with otel_tokens.run("ranker"):
        for n in "abc":
            client.messages.create(model="claude-sonnet-4-5", max_tokens=50, messages=messages)
            use = {"type": "tool_use", "id": n, "name": "rank", "input": {"above": value}}
            result = {"type": "tool_result", "tool_use_id": n, "content": "Done."}
            messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    assert [(call.delta.number, call.delta.change) for call in captured.calls] == [(1, None), (2, None), (3, None)]
