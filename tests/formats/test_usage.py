"""How providers and compatible servers really report usage."""

import json

import pytest

from otel_tokens import Usage
from tests.support.model_server import ModelServer

ASK = {"messages": [{"role": "user", "content": "Hello there"}]}
CLAUDE = ASK | {"model": "claude-sonnet-4-6", "max_tokens": 100}


def completion(usage, **more):
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "Hi"}}
    return {"id": "c", "object": "chat.completion", "model": "gpt-4o", "choices": [choice], "usage": usage} | more


def chunk(delta=None, reason=None, **more):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": reason}]
    return {"id": "c", "object": "chat.completion.chunk", "model": "gpt-4o", "choices": choices} | more


def message(usage, **more):
    content = [{"type": "text", "text": "Hi"}]
    head = {"id": "m", "type": "message", "role": "assistant", "model": "claude-sonnet-4-6"}
    return head | {"content": content, "stop_reason": "end_turn", "usage": usage} | more


def counts(prompt, completion, **more):
    return {"prompt_tokens": prompt, "completion_tokens": completion} | more


def anthropic_counts(fresh, output, read=0, written=0, **more):
    cache = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    return {"input_tokens": fresh, "output_tokens": output} | cache | more


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        (
            counts(10, 2, total_tokens=312, completion_tokens_details={"reasoning_tokens": 300}),
            Usage(10, 302, 0, 0, 300),
        ),
        (
            counts(10, 302, total_tokens=312, completion_tokens_details={"reasoning_tokens": 300}),
            Usage(10, 302, 0, 0, 300),
        ),
        (counts(35, 12, total_tokens=109), Usage(35, 74, 0, 0, 62)),
        (counts(100, 5, prompt_cache_hit_tokens=64, prompt_cache_miss_tokens=36), Usage(100, 5, 64)),
        (counts(100, 5, num_cached_tokens=32), Usage(100, 5, 32)),
        (counts(9, 5, prompt_tokens_details=None, completion_tokens_details={"reasoning_tokens": None}), Usage(9, 5)),
        (counts(100, 5, prompt_tokens_details={"cached_tokens": 90, "cache_write_tokens": 90}), Usage(100, 5, 90, 90)),
        (counts(90, 5, prompt_tokens_details={"audio_tokens": 70}), Usage(90, 5, details={"input_audio_tokens": 70})),
    ],
)
def test_chat_usage(server, captured, usage, expected):
    server.script(body=completion(usage))
    server.openai().chat.completions.create(model="gpt-4o", **ASK)
    assert captured.usage == expected
    assert 0 < captured.cost <= (expected.input_tokens * 2.5 + expected.output_tokens * 10) / 1e6


@pytest.mark.parametrize(
    ("usage", "source"), [(counts(0, 180), "partial"), (counts(0, 0), "estimated"), (None, "estimated")]
)
def test_a_zero_count_is_unknown(server, captured, usage, source):
    server.script(body=completion(usage))
    server.openai().chat.completions.create(model="gpt-4o", **ASK)
    attributes = captured.spans[0].attributes
    assert attributes["otel_tokens.usage.source"] == source
    assert "gen_ai.usage.input_tokens" not in attributes
    assert captured.usage.input_tokens > 0


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        (counts(10, 5, cost=0.125), 0.125),
        (counts(10, 5, cost=0), 0),
        (counts(10, 5, cost=0.01, is_byok=True, cost_details={"upstream_inference_cost": 0.2}), 0.21),
        (counts(10, 5, cost={"total_cost": 0.5}), 0.5),
    ],
)
def test_the_hosts_own_cost_wins(server, captured, usage, cost):
    server.script(body=completion(usage))
    server.openai().chat.completions.create(model="gpt-4o", **ASK)
    assert captured.cost == cost


def words(number):
    return [chunk({"content": "word "})] * number


@pytest.mark.parametrize(
    "events",
    [
        [*words(30), chunk({}, "stop", x_groq={"usage": counts(12, 30)})],
        [*words(15), chunk({}, "stop"), chunk(usage=counts(12, 30)), *[chunk()] * 15],
        [*(chunk({"content": "w"}, usage=counts(12, n)) for n in range(30)), chunk({}, "stop", usage=counts(12, 30))],
        [chunk(id="", model=""), *words(20_000), chunk({"content": "\ud83d"}, "stop", usage=counts(12, 30))],
    ],
    ids=["groq", "in the middle", "running count", "megabytes"],
)
def test_usage_is_found_anywhere_in_a_stream(server, captured, events):
    server.script(body=events)
    options = {"stream": True, "stream_options": {"include_usage": True}}
    with server.openai().chat.completions.with_streaming_response.create(model="gpt-4o", **ASK, **options) as response:
        assert sum(line.startswith("data: {") for line in response.iter_lines()) == len(events)
    [turn] = captured.calls
    assert (turn.usage, turn.source, turn.response_id) == (Usage(12, 30), "reported", "c")


def test_an_error_inside_a_successful_response(server, captured):
    server.script(body={"error": {"code": "tool_use_failed", "message": "You said: Hello there"}})
    server.openai().chat.completions.create(model="gpt-4o", **ASK)
    assert captured.spans[0].attributes["error.type"] == "tool_use_failed"
    assert "Hello" not in captured.spans[0].to_json()


def test_anthropic_cache_counts_are_parts_of_the_input_and_priced_by_lifetime(server, captured):
    lifetimes = {"ephemeral_5m_input_tokens": 30, "ephemeral_1h_input_tokens": 60}
    server.script(body=message(anthropic_counts(10, 20, 900, 90, cache_creation=lifetimes)))
    server.anthropic().messages.create(**CLAUDE)
    assert captured.usage == Usage(1000, 20, 900, 90, details={"cache_write_1h_tokens": 60})
    assert captured.cost == pytest.approx((10 * 3 + 900 * 0.3 + 30 * 3.75 + 60 * 6 + 20 * 15) / 1e6)


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        (anthropic_counts(10, 40, 900, 90), Usage(1000, 40, 900, 90)),
        ({"output_tokens": 40, "input_tokens": None}, Usage(1000, 40, 900, 90)),
        (anthropic_counts(0, 40), Usage(1000, 40, 900, 90)),
        (anthropic_counts(5000, 40, 900, 90), Usage(5990, 40, 900, 90)),
    ],
    ids=["repeated", "omitted", "zeros", "grown"],
)
def test_anthropic_stream_counts_are_running_totals(server, captured, last, expected):
    start = {"type": "message_start", "message": message(anthropic_counts(10, 1, 900, 90), stop_reason=None)}
    server.script(body=[start, {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": last}])
    list(server.anthropic().messages.create(**CLAUDE, stream=True))
    assert captured.usage == expected
    assert sum(captured.categories.values()) == expected.input_tokens


def test_compaction_is_charged_and_the_window_holds_the_last_pass(server, captured):
    passes = [anthropic_counts(100, 125, 55_000, type="compaction"), anthropic_counts(220, 8, type="message")]
    server.script(body=message(anthropic_counts(220, 8, iterations=passes)))
    server.anthropic().beta.messages.create(**CLAUDE)
    assert captured.usage == Usage(55_320, 133, 55_000)
    assert captured.cost == pytest.approx((320 * 3 + 55_000 * 0.3 + 133 * 15) / 1e6)
    assert captured.spans[0].attributes["otel_tokens.context.utilization"] < 0.001


def test_an_advisor_is_priced_on_its_own_model(server, captured):
    advice = anthropic_counts(2000, 20, type="advisor_message", model="claude-opus-4-6")
    passes = [anthropic_counts(100, 10, type="message"), advice, anthropic_counts(150, 5, type="message")]
    server.script(body=message(anthropic_counts(250, 15, iterations=passes)))
    server.anthropic().beta.messages.create(**CLAUDE)
    assert captured.usage == Usage(250, 15)
    assert captured.spans[0].attributes["otel_tokens.usage.advisor.input_tokens"] == 2000
    assert captured.cost == pytest.approx((250 * 3 + 15 * 15 + 2000 * 5 + 20 * 25) / 1e6)


def test_input_that_the_provider_adds_goes_to_server(server, captured):
    server.script(input=1549)
    server.openai().responses.create(model="gpt-5", input="What is two and two?")
    assert captured.categories["server"] > 1500


def test_the_providers_own_cache_diagnosis_is_recorded(server, captured):
    diagnostics = {"cache_miss_reason": {"type": "system_changed", "cache_missed_input_tokens": 4000}}
    for rules in ("Be kind.", "Be brief, always."):
        server.script(body=message(anthropic_counts(4010, 5), diagnostics=diagnostics))
        server.anthropic().messages.create(
            **CLAUDE | {"messages": [{"role": "user", "content": "word " * 4000}]}, system=rules
        )
    assert captured.spans[1].attributes["otel_tokens.cache.diagnosis"] == "system_changed"
    assert "the provider says system_changed" in captured.findings[0].detail


def test_what_a_provider_added_is_expected_only_in_that_conversation_on_that_server(server, captured):
    """Expecting it elsewhere would have budgets refuse calls that fit, and no bill would ever correct that."""
    with ModelServer() as other:
        for host, question in ((server, "One?"), (server, "Two?"), (server, "Two?"), (other, "Two?"), (server, "Six?")):
            host.script(input=1549)
            host.openai().responses.create(model="gpt-5", input=question)
    estimates = [span.attributes["otel_tokens.estimate.input_tokens"] for span in captured.spans]
    assert [estimate > 1000 for estimate in estimates] == [False, False, True, False, False]


@pytest.mark.parametrize("vector", [[0.5, -1e-3], [-1], [], [[0.5], [0.25]], "AAAAPw==", "", None])
@pytest.mark.parametrize("indent", [None, 2])
def test_embeddings_are_counted_whatever_form_their_vectors_have(server, captured, vector, indent):
    data = [{"object": "embedding", "embedding": vector, "index": n} for n in range(3)]
    body = {"model": "e", "data": data, "usage": {"prompt_tokens": 77}}
    server.script(body=json.dumps(body, indent=indent).encode())
    reply = server.openai().embeddings.create(model="e", input=["a", "b", "c"], encoding_format="float")
    assert [item.embedding for item in reply.data] == [vector] * 3
    assert [(call.usage.input_tokens, call.source) for call in captured.calls] == [(77, "reported")]
