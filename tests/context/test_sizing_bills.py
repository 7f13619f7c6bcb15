"""How a bill is divided, and what is learnt from it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_tokens.conversations.tracker import ConversationTracker
from otel_tokens.formats import openai_chat
from otel_tokens.model import MEDIA, OVERHEAD, REASONING, SERVER, SYSTEM, TOOL_DEFINITIONS, USER, Reply, Usage
from tests.context.agents import definition, words

CHINESE = "夜班火车又晚点了，所以我们在大钟下面等着。" * 20
PICTURE = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}


class Host:
    def __init__(self, model="gpt-4o"):
        self.tracker, self.model, self.address = ConversationTracker(), model, "host"

    def plan(self, messages, tools=()):
        request = openai_chat.read_request({"model": self.model, "messages": messages, "tools": list(tools)})
        return self.tracker.plan(request, self.tracker.sizer(self.address, self.model))

    def estimate(self, messages, tools=()):
        return self.plan(messages, tools).sizes.expected

    def bill(self, messages, tokens, tools=(), **reply):
        categories, self.delta = self.tracker.commit(
            self.plan(messages, tools), tokens, Reply(usage=Usage(tokens) if tokens else None, **reply)
        )
        return categories

    def bill_more(self, messages, extra, tools=()):
        return self.bill(messages, self.estimate(messages, tools) + extra, tools)


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def result(content, call_id="a"):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def test_a_plain_openai_prompt_has_exact_framing():
    messages = [{"role": "system", "content": "You are a helpful assistant."}, user("What is the capital of France?")]
    assert Host().estimate(messages) == 24
    assert Host().bill(messages, 24) == {SYSTEM: 6, USER: 7, OVERHEAD: 11}


def test_a_settled_block_keeps_its_size_and_the_new_ones_take_the_growth():
    host, messages = Host(), [user(words(500, 1))]
    first = host.bill(messages, 600)
    second = host.bill([*messages, assistant("Reading."), result(words(2000, 2))], 3100)
    assert second[USER] == first[USER]
    assert second["tool_results"] == pytest.approx(2480, abs=10)


def test_media_takes_what_the_text_leaves_and_teaches_nothing():
    host, text = Host(), words(300, 1)
    alone = host.estimate([user(text)])
    for tokens in (85, 30_000):
        picture = {"type": "image_url", "image_url": {"url": f"https://example.com/{tokens}.png"}}
        categories = host.bill([user([{"type": "text", "text": f"{tokens} {text}"}, picture])], alone + tokens)
        assert categories[MEDIA] == pytest.approx(tokens, rel=0.01, abs=10)
    assert host.estimate([user(text)]) == alone


def test_a_bill_far_above_the_prompt_goes_to_the_server():
    host, other = Host(), [user(words(200, 2))]
    before = host.estimate(other)
    categories = host.bill([user("Say hello.")], 1549)
    assert categories[USER] == 3
    assert categories[SERVER] == 1539
    assert host.estimate(other) == before


def test_what_the_server_added_is_expected_only_while_the_conversation_goes_on():
    host, messages = Host(), [user(words(50, 1)), assistant("Searching."), user("Go on.")]
    host.bill(messages, 9000, server_work=True)
    assert host.estimate([*messages, assistant("Done."), user("Thanks.")]) > 9000
    assert host.estimate(messages[:1]) < 100


def test_one_odd_bill_leaves_other_prompts_alone():
    host, other = Host(), [user(words(400, 2))]
    before = host.estimate(other)
    host.bill_more([user(words(400, 1))], 300)
    assert host.estimate(other) == before


def test_a_model_that_is_not_what_its_name_says_is_learnt():
    host, fresh = Host(), Host()
    for seed in range(6):
        messages = [user(words(400, seed))]
        host.bill(messages, round(1.4 * fresh.estimate(messages)))
    other = [user(words(900, "other"))]
    assert host.estimate(other) == pytest.approx(1.4 * fresh.estimate(other), rel=0.05)


@pytest.mark.parametrize("question", ["The same question.", "Another conversation."])
def test_sizes_from_one_host_are_not_taken_to_another_that_counts_differently(question):
    moved, fresh, tools = Host("gemini-3-flash"), Host("gemini-3-flash"), [definition("search")]
    on_first_host = moved.estimate([user("The same question.")], tools)
    moved.bill([user("The same question.")], on_first_host, tools)
    moved.address = fresh.address = "aiplatform.googleapis.com"
    assert moved.estimate([user(question)], tools) == fresh.estimate([user(question)], tools) < 0.9 * on_first_host


def test_an_unknown_tool_preamble_is_learnt_as_tools_and_not_as_text():
    host, fresh, tools = Host("local"), Host("local"), [definition("search")]
    categories = host.bill_more([user(words(30, 1))], 500, tools)
    assert categories[TOOL_DEFINITIONS] > 600
    assert SERVER not in categories
    other = [user(words(300, 2))]
    assert host.estimate(other, tools) == pytest.approx(fresh.estimate(other, tools) + 500, rel=0.03)
    assert host.estimate(other) == pytest.approx(fresh.estimate(other), rel=0.05)


def test_costly_chinese_does_not_swell_the_english_beside_it():
    host, english = Host("local"), words(300, 1)
    sizer = host.tracker.sizer("host", "local")
    messages = [user("Read both.")]
    host.bill_more(messages, 0)
    host.bill_more([*messages, result(english, "a"), result(CHINESE, "b")], round(sizer.text(CHINESE)))
    sizes = {block.call_id: block.tokens for block in host.delta.added}
    assert sizes == pytest.approx({"a": sizer.text(english), "b": 2 * sizer.text(CHINESE)}, rel=0.1)


def test_another_family_counts_the_history_afresh():
    host, messages = Host(), [user(words(1000, 1))]
    before = host.bill_more(messages, 0)
    host.model = "claude-opus-5"
    messages += [assistant("Yes."), user("Go on.")]
    assert host.estimate(messages) == Host("claude-opus-5").estimate(messages)
    after = host.bill_more(messages, 40)
    assert after[USER] > 1.15 * before[USER]
    assert after["assistant"] <= 4


@pytest.mark.parametrize("kept", [True, False])
def test_the_bill_says_whether_old_reasoning_is_kept(kept):
    host, messages = Host("local"), [user("Think."), assistant("One.", reasoning_content=words(800, 1)), result("ok")]
    first = host.bill_more(messages, 0)
    total = sum(first.values()) + 15 - (0 if kept else first[REASONING])
    second = host.bill([*messages, assistant("Two."), user("Again.")], total)
    assert second.get(REASONING, 0) == (first[REASONING] if kept else 0)
    assert host.tracker.sizer("host", "local").keeps_reasoning is kept


def test_reasoning_that_was_sized_wrongly_corrects_only_its_neighbours():
    host, messages = Host(), [{"role": "system", "content": words(5000, 0)}, user("Think.")]
    first = host.bill_more(messages, 0)
    messages += [assistant("", reasoning_content=words(300, 1)), result(words(1000, 2))]
    second = host.bill_more(messages, 0)
    third = host.bill_more([*messages, assistant("Two."), user("Again.")], -200)
    assert third[SYSTEM] == first[SYSTEM]
    assert third["tool_results"] == pytest.approx(second["tool_results"] - 200, abs=5)
    assert REASONING not in third


NEW_MESSAGES = [
    user(""),
    user("Go on."),
    user(CHINESE),
    user([PICTURE]),
    assistant("1234567890" * 30),
    assistant("So.", reasoning_content=words(200, 1)),
    result(words(900, 2)),
]
steps = st.tuples(
    st.lists(st.sampled_from(NEW_MESSAGES), max_size=3),
    st.none() | st.integers(0, 8),  # The message to delete.
    st.sampled_from(["gpt-4o", "gpt-4o", "local", "local", "claude-opus-5", "gemini-2.0-flash"]),
    st.none() | st.floats(0.7, 1.4) | st.floats(0, 50),  # The bill over the estimate.
    st.booleans(),
    st.booleans(),
)


@given(st.lists(steps, min_size=3, max_size=12))
def test_blocks_and_server_add_up_to_any_bill(calls):
    host, messages = Host(), [user("Start.")]
    for added, deleted, host.model, ratio, has_tools, server_work in calls:
        messages = [message for at, message in enumerate(messages) if at != deleted] + added
        plan = host.plan(messages, [definition("search")] * has_tools)
        billed = None if ratio is None else max(1, round(ratio * plan.sizes.expected))
        reply = Reply(usage=Usage(billed) if billed else None, server_work=server_work)
        categories, _ = host.tracker.commit(plan, billed, reply)
        sizes = [size for block in plan.aligned.blocks for size in (block.tokens, block.framing)]
        assert sum(categories.values()) == sum(sizes) + plan.sizes.server == (billed or plan.sizes.expected)
        assert min([*sizes, *categories.values(), plan.sizes.server]) >= 0
