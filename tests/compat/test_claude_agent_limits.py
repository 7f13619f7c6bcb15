"""Budgets around the real Claude Code. What the loopback server billed is the judge."""

import asyncio
import json
import threading
from contextlib import nullcontext
from dataclasses import replace

import pytest

import otel_tokens
from otel_tokens.testing import capture
from tests.compat.test_claude_agent import DELEGATION, ECHO, RESEARCHER, options, other_release, query, sdk, turn
from tests.frameworks.support import billed, errors
from tests.support.model_server import Script

__all__ = ["options", "other_release"]

ENDLESS = 10**6
DOLLARS_A_MILLION = {"claude-sonnet-4-5": (3, 15), "claude-opus-5-6": (4, 20)}


class Relay(sdk.Transport):
    """An app's own transport, which shows nothing of the process behind it. It fails the requests that it `lacks`."""

    def __init__(self, options, lacks=""):
        from claude_agent_sdk._internal.transport.subprocess_cli import SubprocessCLITransport

        self.inner, self.lacks = SubprocessCLITransport("", options), lacks

    def write(self, data):
        return self.inner.write(data.replace(f'"subtype": "{self.lacks}"', '"subtype": "unknown"'))

    connect = lambda self: self.inner.connect()  # noqa: E731
    read_messages = lambda self: self.inner.read_messages()  # noqa: E731
    close = lambda self: self.inner.close()  # noqa: E731
    is_ready = lambda self: self.inner.is_ready()  # noqa: E731
    end_input = lambda self: self.inner.end_input()  # noqa: E731


@pytest.fixture(params=["bundled", "cli_path", "transport"])
def ask(request, options, other_release):
    def run(**changes):
        given = replace(options if request.param == "bundled" else other_release, **changes)
        return query(given, transport=Relay(given) if request.param == "transport" else None)

    return run


def tokens(server):
    return sum(map(sum, billed(server)))


def dollars(server):
    prices = [(DOLLARS_A_MILLION[each.body["model"]], each.bill) for each in server.received]
    return sum(sent * bill.input + written * bill.output for (sent, written), bill in prices) / 1e6


def caps(server):
    return [each.body["max_tokens"] for each in server.received]


def is_researcher(body):
    return RESEARCHER in json.dumps(body["system"])


def has_answered(body):
    return any(message["role"] == "assistant" for message in body["messages"])


def delegate(server, researcher, count=1, **arguments):
    def respond(body):
        if is_researcher(body):
            return researcher(body)
        calls = [("Agent", DELEGATION | {"run_in_background": False} | arguments)] * count
        return Script() if has_answered(body) else Script(tool_calls=calls)

    server.respond = respond


@pytest.mark.parametrize("steps", [0, 2])
def test_a_long_reply_is_capped_and_not_continued(server, captured, ask, steps):
    for _ in range(steps):
        server.script(tool_calls=[ECHO], output=2000)
    server.respond = lambda body: Script(output=ENDLESS)
    with otel_tokens.budget(tokens=35_000) as budget, pytest.raises(otel_tokens.BudgetExceeded) as refusal:
        ask()
    assert len(server.bills) == steps + 1
    assert 30_000 < tokens(server) == budget.used.tokens <= 35_000
    assert refusal.value.reason == "cut_short" and "forty-two" in refusal.value.reply["content"][0]["text"]
    assert errors(captured)["invoke_agent claude-code"] == "BudgetExceeded"
    assert all(each.body["thinking"]["budget_tokens"] < each.body["max_tokens"] for each in server.received)


@pytest.mark.parametrize(("limit", "replies"), [(0.6, 1), (2, 2)])
def test_a_reply_is_continued_only_while_there_is_room(server, captured, ask, limit, replies):
    server.respond = lambda body: Script(output=ENDLESS)
    with otel_tokens.budget(usd=limit) as budget, pytest.raises(otel_tokens.BudgetExceeded):
        server.tokenizer = lambda body: 7000 + sum(bill.output for bill in server.bills)
        ask()
    assert caps(server) == [32_000] * replies
    assert budget.used.usd == pytest.approx(dollars(server)) and dollars(server) <= limit


def test_with_ample_room_the_requests_are_untouched(server, captured, ask):
    def bodies():
        server.received.clear()
        server.script(tool_calls=[ECHO])
        server.script(output=ENDLESS)
        ask()
        return [
            {key: each.body[key] for key in each.body.keys() - {"messages", "metadata"}} for each in server.received
        ]

    bare = bodies()
    with otel_tokens.budget(usd=100) as budget:
        assert bodies() == bare and len(bare) == 3
    assert budget.used.tokens == tokens(server)


def test_short_replies_run_until_the_next_input_does_not_fit(server, captured, ask):
    server.respond = lambda body: Script(tool_calls=[ECHO], output=300)
    with otel_tokens.budget(tokens=33_000) as budget, pytest.raises(otel_tokens.BudgetExceeded):
        ask()
    assert len(server.bills) == 4 and tokens(server) == budget.used.tokens <= 33_000


@pytest.mark.parametrize("in_background", [False, True])
def test_parallel_sub_agents_stay_within_the_limit(server, captured, ask, in_background):
    delegate(server, lambda body: Script(output=ENDLESS), 3, run_in_background=in_background, model="opus")
    with otel_tokens.budget(usd=1) as budget, pytest.raises(otel_tokens.BudgetExceeded):
        ask()
    assert 0.8 < dollars(server) <= 1
    assert budget.used.usd == pytest.approx(dollars(server))


@pytest.mark.parametrize("in_background", [False, True])
def test_parallel_sub_agents_that_fit_are_not_refused(server, captured, ask, in_background):
    researcher = lambda body: Script(tool_calls=[] if has_answered(body) else [ECHO], output=200)  # noqa: E731
    delegate(server, researcher, 3, run_in_background=in_background)
    with otel_tokens.budget(usd=0.4, wait=0) as budget:
        ask()
    assert sum(is_researcher(each.body) for each in server.received) == 6
    assert (budget.used.tokens, budget.used.calls) == (tokens(server), len(server.bills))
    assert not any(budget.balance().held)


def test_sub_agents_overlap_when_there_is_room(server, captured, ask):
    together = threading.Barrier(3, timeout=20)
    delegate(server, lambda body: Script(text=f"Number {together.wait()}."), 3)
    with otel_tokens.budget(usd=20) as budget:
        ask()
    assert not together.broken and budget.used.tokens == tokens(server)


@pytest.mark.parametrize("is_stored", [False, True])
def test_sessions_that_share_a_budget_stay_within_it(server, captured, options, tmp_path, is_stored):
    async def read():
        return [message async for message in sdk.query(prompt="Fix the test.", options=options)]

    async def app():
        return await asyncio.gather(read(), read(), read(), return_exceptions=True)

    server.respond = lambda body: Script(output=ENDLESS)
    with otel_tokens.budget(usd=0.8, store=f"sqlite:///{tmp_path}/budgets.db" if is_stored else None):
        outcomes = asyncio.run(app())
    assert all(isinstance(each, otel_tokens.BudgetExceeded) for each in outcomes)
    assert 0.7 < dollars(server) <= 0.8


def test_the_apps_own_settings_come_back_after_a_budget(server, captured, options):
    async def app():
        async with sdk.ClaudeSDKClient(replace(options, env=options.env | own)) as client:
            with otel_tokens.budget(tokens=10_000):
                await turn(client, "One.")
            await turn(client, "Two. " * 5000)

    own = {"CLAUDE_CODE_EXTRA_BODY": '{"top_k": 5}', "MAX_THINKING_TOKENS": "0"}
    asyncio.run(app())
    assert caps(server)[0] < 3000 and caps(server)[1] == 32_000
    assert all(
        each.body["top_k"] == 5 and "budget_tokens" not in str(each.body.get("thinking")) for each in server.received
    )


@pytest.mark.parametrize("model", [None, "haiku", "claude-sonnet-4-6"])
def test_a_model_that_thinks_adaptively_is_only_capped(server, captured, options, model):
    with otel_tokens.budget(tokens=10_000):
        query(replace(options, model=model))
    assert caps(server)[0] < 7000 and server.received[0].body["thinking"]["type"] == "adaptive"


def test_a_dollar_budget_refuses_a_model_without_a_price(server, captured, options):
    with otel_tokens.budget(usd=1), pytest.raises(otel_tokens.BudgetExceeded, match="price"):
        query(replace(options, model="house-model"))
    assert not server.bills


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_call_that_a_stop_hook_asks_for_is_admitted(server, captured, ask, goes_on):
    async def on_stop(*_):
        return {"decision": "block", "reason": "Go on."} if goes_on else {}

    events = []
    with otel_tokens.budget(calls=2 if goes_on else 1, on_event=events.append):
        try:
            ask(hooks={"Stop": [sdk.HookMatcher(hooks=[on_stop])]})
        except otel_tokens.BudgetExceeded:
            assert goes_on
    assert len(server.bills) == 1 + goes_on
    assert [event.kind for event in events].count("exceeded") == goes_on


def test_queued_prompts_are_each_admitted(server, captured, options):
    async def app():
        async with sdk.ClaudeSDKClient(options) as client:
            await client.query("One.")
            while not server.received:
                await asyncio.sleep(0.01)
            await client.query("Two.")
            answer.set()
            return [message async for message in client.receive_messages()]

    server.script(hold=(answer := threading.Event()))
    with otel_tokens.budget(calls=1), pytest.raises(otel_tokens.BudgetExceeded):
        asyncio.run(app())
    assert len(server.bills) == 1


def test_a_loop_is_stopped(server, captured, options):
    server.respond = lambda body: Script(tool_calls=[ECHO])
    with otel_tokens.budget(repeats=3), pytest.raises(otel_tokens.BudgetExceeded) as refusal:
        query(replace(options, max_turns=8))
    assert (refusal.value.reason, len(server.bills)) == ("loop", 3)


def test_a_call_that_the_app_breaks_off_is_charged(server, captured, options):
    async def app():
        async with sdk.ClaudeSDKClient(options) as client:
            await client.query("One.")
            while not server.received:
                await asyncio.sleep(0.01)
            await client.interrupt()
            return [message async for message in client.receive_response()]

    server.script(stall_after=1)
    with otel_tokens.budget(usd=1) as budget:
        asyncio.run(app())
    assert budget.used.calls == 1 and budget.used.input_tokens == pytest.approx(server.bills[0].input, rel=0.2)


def test_a_failed_sub_agent_holds_nothing_more(server, captured, ask):
    delegate(server, lambda body: Script(status=400))
    with otel_tokens.budget(usd=0.3) as budget:
        ask()
    assert len(server.bills) == 2 and budget.used.tokens == tokens(server)


def test_a_context_is_still_compacted_under_a_small_budget(server, captured, options):
    def respond(body):
        is_summary = "<summary>" in json.dumps(body["messages"][-1])
        if is_summary or any("<summary>" in json.dumps(each.body["messages"][-1]) for each in server.received):
            return Script(text="<summary>All is well.</summary>")
        return Script(tool_calls=[ECHO], input=20_000 * len(server.received) + 7000)

    server.respond = respond
    with otel_tokens.budget(tokens=420_000) as budget:
        messages = query(replace(options, env=options.env | {"CLAUDE_CODE_AUTO_COMPACT_WINDOW": "100000"}))
    assert any(getattr(message, "subtype", "") == "compact_boundary" for message in messages)
    assert budget.used.tokens == tokens(server)


@pytest.mark.parametrize("lacks", ["get_usage", "get_context_usage", "apply_flag_settings"])
def test_a_release_that_cannot_be_capped_is_refused_unless_the_budget_is_lenient(
    server, captured, other_release, lacks
):
    with otel_tokens.budget(usd=0.2), pytest.raises(otel_tokens.BudgetExceeded, match="strict=False"):
        query(other_release, transport=Relay(other_release, lacks))
    assert not server.bills
    server.respond = lambda body: Script(tool_calls=[ECHO])
    with otel_tokens.budget(calls=2, strict=False), pytest.raises(otel_tokens.BudgetExceeded):
        query(other_release, transport=Relay(other_release, lacks))
    assert len(server.bills) >= 2


def test_a_client_that_the_app_closes_in_mid_turn_makes_no_further_call(server, captured, options):
    async def app():
        async with sdk.ClaudeSDKClient(options) as client:
            await client.query("One.")
            while not server.received:
                await asyncio.sleep(0.01)
            threading.Timer(0.3, answer.set).start()

    answer = threading.Event()
    server.respond = lambda body: Script(tool_calls=[ECHO], hold=answer)
    with otel_tokens.budget(calls=3) as budget:
        asyncio.run(app())
    assert len(server.bills) == budget.used.calls == 1


@pytest.mark.parametrize("calls", [1, 2, 3])
def test_the_call_inside_a_search_is_charged_before_the_next_is_admitted(server, captured, ask, calls):
    server.script(tool_calls=[("WebSearch", {"query": "a failing test"})])
    ending = nullcontext() if calls == 3 else pytest.raises(otel_tokens.BudgetExceeded)
    with otel_tokens.budget(calls=calls, usd=0.3) as budget, ending:
        ask(tools=["WebSearch"], allowed_tools=["WebSearch"])
    assert len(server.bills) == calls and budget.used.tokens == tokens(server)


def test_each_prompt_has_its_own_run_budget(server, options):
    server.respond = lambda body: Script(output=ENDLESS)
    with capture(budget_scope="run", budget_tokens=10_000):
        for _ in range(2):
            with pytest.raises(otel_tokens.BudgetExceeded):
                query(options)
    assert len(server.bills) == 2 and all(9000 < sum(bill) <= 10_000 for bill in billed(server))


def test_a_session_that_was_stopped_can_be_resumed(server, captured, options):
    session = query(options)[-1].session_id
    server.script(output=ENDLESS)
    with otel_tokens.budget(tokens=10_000), pytest.raises(otel_tokens.BudgetExceeded):
        query(replace(options, resume=session))
    assert not query(replace(options, resume=session))[-1].is_error
    assert caps(server)[-1] == 32_000 and captured.usage.total_tokens == tokens(server)


@pytest.mark.parametrize("during", ["get_usage", "get_context_usage", "apply_flag_settings"])
def test_a_prompt_that_is_cancelled_before_it_is_sent_leaves_nothing_behind(server, captured, other_release, during):
    class Cancelling(Relay):
        async def write(self, data):
            await super().write(data)
            if during in data and asyncio.current_task().get_name() == "cancelled":
                asyncio.current_task().cancel()

    async def app():
        async with sdk.ClaudeSDKClient(other_release, Cancelling(other_release)) as client:
            with otel_tokens.budget(tokens=10_000) as first, pytest.raises(asyncio.CancelledError):
                await asyncio.create_task(client.query("One."), name="cancelled")
            with otel_tokens.budget(calls=9) as second:
                await turn(client, "Two.")
            assert (first.used.calls, first.balance().held.calls, second.used.calls) == (0, 0, 1)

    asyncio.run(app())
    assert caps(server) == [32_000]


def test_a_process_that_has_died_gives_the_sdks_own_error(server, captured, options):
    async def app():
        async with sdk.ClaudeSDKClient(options) as client:
            await turn(client, "One.")
            client._transport._process.kill()
            await client._transport._process.wait()
            for _ in range(2):
                with otel_tokens.budget(calls=9), pytest.raises(sdk.CLIConnectionError):
                    await client.query("Two.")

    asyncio.run(app())


def test_a_transport_keeps_the_methods_that_the_app_gave_it(server, captured, other_release):
    transport = Relay(other_release)
    transport.write = write = transport.inner.write
    query(other_release, transport=transport)
    assert vars(transport) == {"inner": transport.inner, "lacks": "", "write": write}
