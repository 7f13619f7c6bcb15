import itertools

import pytest

import otel_tokens
from otel_tokens import BudgetExceeded
from tests.budgets.support import attribute, chat, prompt
from tests.support.model_server import Script


def chat_agent(server, results):
    client, messages = server.openai(), prompt()
    for result in results:
        reply = chat(client, messages=messages).choices[0].message
        messages += [reply.to_dict()]
        messages += [{"role": "tool", "tool_call_id": call.id, "content": result} for call in reply.tool_calls]


def anthropic_agent(server, results):
    client, messages = server.anthropic(), prompt()
    for result in results:
        reply = client.messages.create(model="test-model", max_tokens=100, messages=messages)
        uses = [block for block in reply.content if block.type == "tool_use"]
        answers = [{"type": "tool_result", "tool_use_id": use.id, "content": result} for use in uses]
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": answers}]


def agent_whose_history_is_on_the_server(server, results):
    client, options = server.openai(), {"input": "hi"}
    for result in results:
        reply = client.responses.create(model="test-model", **options)
        calls = [item for item in reply.output if item.type == "function_call"]
        answers = [{"type": "function_call_output", "call_id": call.call_id, "output": result} for call in calls]
        options = {"input": answers, "previous_response_id": reply.id}


every_agent = pytest.mark.parametrize("agent", [chat_agent, anthropic_agent, agent_whose_history_is_on_the_server])


@every_agent
@pytest.mark.parametrize("tools", [["status"], ["status", "logs"]])
def test_the_same_calls_with_the_same_results_are_stopped(server, captured, agent, tools):
    server.respond = lambda body: Script(tool_calls=[(tool, {"job": 1}) for tool in tools])
    with otel_tokens.budget(repeats=3), pytest.raises(BudgetExceeded, match="3 times in a row") as caught:
        agent(server, ["no such job"] * 6)
    (span,) = captured.named("budget.exceeded")
    assert (caught.value.reason, attribute(span, "reason"), len(server.bills)) == ("loop", "loop", 3)


@every_agent
def test_a_new_result_or_new_arguments_start_the_count_again(server, captured, agent):
    jobs = itertools.count()
    with otel_tokens.budget(repeats=3):
        server.respond = lambda body: Script(tool_calls=[("status", {"job": 1})])
        agent(server, ["queued", "queued", "running"] * 2)
        server.respond = lambda body: Script(tool_calls=[("cancel", {"job": next(jobs)})])
        agent(server, ["ok"] * 6)
    assert len(server.bills) == 12


def test_a_word_from_the_user_lets_the_agent_go_on(client, server):
    call = {"id": "1", "type": "function", "function": {"name": "status", "arguments": "{}"}}
    turn = [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "no"},
    ]
    with otel_tokens.budget(repeats=2):
        with pytest.raises(BudgetExceeded):
            chat(client, messages=prompt() + turn * 2)
        chat(client, messages=prompt() + turn * 2 + prompt())
    with otel_tokens.budget(repeats=2, action="warn"):
        chat(client, messages=prompt() + turn * 2)
    assert len(server.bills) == 2
