"""Metrics of calls that come fast wait to be recorded, and a reader still gets them all."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.contract.drivers import MESSAGES


def ask(client, times):
    for _ in range(times):
        client.chat.completions.create(model="gpt-4o-mini", messages=MESSAGES)


def counts(captured):
    (duration,) = captured.metric("gen_ai.client.operation.duration")
    return [duration.count, *(point.count for point in captured.metric("gen_ai.client.token.usage"))]


def test_each_collection_has_every_call_so_far(server, captured):
    client, made = server.openai(), 0
    for more in (1, 2, 24, 25, 26):
        ask(client, more)
        made += more
        assert counts(captured) == [made] * 3


def test_collecting_while_threads_call_loses_and_repeats_nothing(server, captured):
    with ThreadPoolExecutor(4) as pool:
        work = [pool.submit(ask, server.openai(), 23) for _ in range(4)]
        while not all(each.done() for each in work):
            captured.metric("otel_tokens.calls")
    assert counts(captured) == [92] * 3
    assert sum(point.value for point in captured.metric("otel_tokens.calls")) == 92


def test_a_waiting_call_is_its_own_exemplar(server, captured):
    server.script(input=10, output=1)
    server.script(input=100_000, output=1)
    ask(server.openai(), 2)
    points = captured.metric("gen_ai.client.token.usage")
    exemplars = {each.value: each.span_id for point in points for each in point.exemplars}
    assert [exemplars[10], exemplars[100_000]] == [span.context.span_id for span in captured.spans]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_waiting_calls_to_its_parent(server, captured):
    ask(server.openai(), 3)
    if (child := os.fork()) == 0:
        os._exit(sum(point.value for point in captured.metric("otel_tokens.calls")))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
    assert counts(captured) == [3] * 3
