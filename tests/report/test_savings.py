"""Each agent runs twice against a prompt cache, the second time as its findings advise. The bills are compared."""

import re
from statistics import mean
from typing import NamedTuple

import pytest

import otel_tokens
from otel_tokens.testing import capture
from tests.context.agents import definition, words
from tests.report.caching import CachingServer
from tests.report.support import flat

MARKER = {"cache_control": {"type": "ephemeral"}}


class Step(NamedTuple):
    tool: str
    target: str
    result: str
    trimmed_on: int = 0  # The turn from which the agent leaves the result out by itself.


class Job(NamedTuple):
    kinds: set[str]
    steps: list[Step]
    rules: int = 1500
    spare_tools: int = 0
    clock: bool = False
    times: int = 1


def small(count, size=60):
    return [Step("look", f"{size} {n}", words(size, f"{size} {n}")) for n in range(count)]


def large(name, size, version=1, trimmed_on=0):
    return Step("read_file", name, words(size, f"{name} {version}"), trimmed_on)


MIXED = [large("a", 2500), large("b", 1200), *small(2), large("a", 2500), large("b", 1200, 2), *small(9, 150)]
JOBS = {
    "one large result": Job({"long_lived"}, [large("a", 4000), *small(10)]),
    "large results in a row": Job({"long_lived"}, [*(large(name, 2000) for name in "abcde"), *small(7)]),
    "large results apart": Job(
        {"long_lived"}, [large("a", 2000), *small(3), large("b", 3000), *small(3, 90), large("c", 2000), *small(6, 70)]
    ),
    "a short system prompt": Job({"long_lived"}, [large("a", 3000), large("b", 3000), *small(9)], rules=300),
    "a file read twice": Job({"duplicate"}, [large("a", 900), *small(1), large("a", 900), *small(5, 70)]),
    "a file that changed": Job({"stale"}, [large("a", 900), *small(1), large("a", 900, 2), *small(7, 70)]),
    "two files that changed": Job(
        {"stale"}, [large("a", 900), large("b", 900), large("a", 900, 2), large("b", 900, 2), *small(7)]
    ),
    "a change late in a long run": Job({"stale"}, [large("a", 450), *small(14, 300), large("a", 450, 2), *small(2)]),
    "unused tools": Job({"unused_tool"}, small(8), spare_tools=6),
    "unused tools in short tasks": Job({"unused_tool"}, [], spare_tools=6, times=6),
    "unused tools that fill the cache": Job({"unused_tool"}, small(4), rules=100, spare_tools=6),
    "a clock": Job({"cache_break"}, small(8, 200), clock=True),
    "a file fetched again": Job(
        {"refetch"}, [large("a", 900, trimmed_on=3), *small(1), large("a", 900), *small(2, 70)]
    ),
    "several at once": Job({"long_lived", "duplicate", "unused_tool"}, MIXED, spare_tools=4),
    "several, and a clock": Job({"long_lived", "duplicate", "cache_break"}, MIXED, clock=True),
}


def ask_openai(server, model, system, tools, task, history):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": task}]
    for call_id, step, result in history:
        function = {"name": step.tool, "arguments": f'{{"target": "{step.target}"}}'}
        messages.append(
            {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]}
        )
        messages.append({"role": "tool", "tool_call_id": call_id, "content": result})
    server.client.chat.completions.create(model=model, messages=messages, tools=tools)


def ask_anthropic(server, model, system, tools, task, history, marks_history=True):
    messages = [{"role": "user", "content": [{"type": "text", "text": task}]}]
    for call_id, step, result in history:
        use = {"type": "tool_use", "id": call_id, "name": step.tool, "input": {"target": step.target}}
        answer = {"type": "tool_result", "tool_use_id": call_id, "content": result}
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [answer]}]
    if marks_history:
        messages[-1]["content"][-1] |= MARKER
    functions = [tool["function"] for tool in tools]
    server.client.messages.create(
        model=model,
        max_tokens=100,
        system=[{"type": "text", "text": system} | MARKER],
        tools=[
            {"name": f["name"], "description": f["description"], "input_schema": f["parameters"]} for f in functions
        ],
        messages=messages,
    )


HOSTS = {
    "half price": ("gpt-4o", ask_openai),
    "a tenth": ("gpt-5", ask_openai),
    "marked history": ("claude-sonnet-4-5", ask_anthropic),
    "marked system prompt": ("claude-sonnet-4-5", lambda *given: ask_anthropic(*given, marks_history=False)),
}


def cut_from(finding):
    """The first turn without the result."""
    after = re.search(r"after turn (\d+)", finding.cut)
    return int(after[1]) + 1 if after else finding.turns[0]


def work(host, job, advice=()):
    marks_more = any(finding.cause == "unknown" for finding in advice) and host == "marked system prompt"
    model, ask = HOSTS["marked history" if marks_more else host]
    cuts = {}
    for finding in advice:
        if finding.kind in ("long_lived", "duplicate", "stale"):
            cuts[finding.call_id] = min(cut_from(finding), cuts.get(finding.call_id, 1000))
    spared = {finding.call_id for finding in advice if finding.kind == "refetch"}
    steps = [(f"call_{n}", step) for n, step in enumerate(job.steps) if f"call_{n}" not in spared]
    cuts |= {call_id: step.trimmed_on for call_id, step in steps if step.trimmed_on and not spared}
    clock = job.clock and not any(finding.cause == "system_numbers" for finding in advice)
    unused = {finding.subject for finding in advice if finding.kind == "unused_tool"}
    names = sorted({"answer", *(step.tool for step in job.steps), *(f"spare_{n}" for n in range(job.spare_tools))})
    tools = [definition(name, 150 if "spare" in name else 20) for name in names if name not in unused]
    with CachingServer() as server, otel_tokens.run(f"agent {len(advice)}") as run:
        server.client = server.anthropic() if "claude" in model else server.openai()
        for task in range(job.times):
            for turn, (_, asked) in enumerate([*steps, ("", Step("answer", "", ""))], 1):
                history = [
                    (call_id, step, "Cut." if turn >= cuts.get(call_id, 1000) else step.result)
                    for call_id, step in steps[: turn - 1]
                ]
                system = f"It is 10:{turn if clock else 0:02}. {words(job.rules, 'rules')}"
                server.tool_calls = [(asked.tool, {"target": asked.target})]
                ask(server, model, system, tools, words(30, task), history)
    return run


@pytest.mark.parametrize("host", HOSTS)
def test_following_the_advice_saves_the_dollars_that_it_promised(host):
    errors = {}
    for name, job in JOBS.items():
        with capture(tokenizer=lambda text: len(text.split())):  # The server's, so that only the arithmetic is tested.
            before = work(host, job)
            findings = before.findings
            saved = before.cost - work(host, job, findings).cost
        assert {finding.kind for finding in findings} >= job.kinds, name
        errors[name] = abs(sum(finding.saving_cost for finding in findings) - saved) / before.cost
    assert max(errors.values()) < 0.08 and mean(errors.values()) < 0.02, errors


def test_a_cut_that_costs_money_says_so(captured):
    run = work("marked history", JOBS["a change late in a long run"])
    [finding] = run.findings
    assert finding.saving_tokens > 0 > finding.saving_cost
    assert "costs more than it saves" in flat(run.report())
    more = f"${-finding.saving_cost:.4f} more"
    assert f"but under the prompt cache that would cost {more}." in flat(run.report())
    assert f"{finding.saving_tokens:,} tokens, costing {more}" in flat(run.report())
    assert f"costing {more}" in captured.spans[-1].attributes["otel_tokens.run.finding.1"]
