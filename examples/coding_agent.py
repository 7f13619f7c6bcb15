"""A LangGraph coding agent and its sub-agent, run twice: as first written, then with the report's cuts applied."""

import langsmith
import repository
import stand_in
from common import instrument, money, table
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_openai import ChatOpenAI

import otel_tokens

TAX, INVOICE = {"path": "billing/tax.py"}, {"path": "billing/invoice.py"}
SCRIPTS = {
    "You fix bugs. Ask the investigator for the cause.": stand_in.in_order(
        ("run_tests", {}),
        ("investigate", {"question": "Why are half cents lost?"}),
        ("read_file", TAX),
        ("search", {"text": "ROUND_"}),
        ("read_file", TAX),
        ("edit_file", TAX | {"old": repository.BUG, "new": repository.FIX}),
        ("search", {"text": "ROUND_DOWN"}),
        ("run_tests", {}),
        "to_cents() rounded down. It now rounds half up, and the tests pass.",
    ),
    "You find the cause of a bug, and change nothing.": stand_in.in_order(
        ("run_tests", {}),
        ("read_file", INVOICE),
        ("read_file", TAX),
        ("search", {"text": "quantize"}),
        ("read_file", INVOICE),
        ("read_file", TAX),
        "to_cents() in billing/tax.py rounds down.",
    ),
}
FIXER, INVESTIGATOR = SCRIPTS


def trim(messages, cuts):
    """Applies cuts, given as (kind of finding, tool), to what is about to be sent. The agent's state keeps it all."""
    targets = {call["id"]: (call["name"], call["args"]) for m in messages if m.type == "ai" for call in m.tool_calls}
    trimmed = []
    for at, message in enumerate(messages):
        if message.type == "tool":
            later, target = messages[at + 1 :], targets.get(message.tool_call_id)
            newer = [m for m in later if m.type == "tool" and targets.get(m.tool_call_id) == target]
            note = None
            if ("duplicate", message.name) in cuts and any(m.content == message.content for m in trimmed):
                note = "Unchanged since the earlier result above."
            elif ("stale", message.name) in cuts and any(m.content != message.content for m in newer):
                note = "Outdated; see the later result."
            elif ("long_lived", message.name) in cuts and any(m.type == "ai" for m in later):
                note = f"Trimmed. It ended: {message.content.splitlines()[-1]}"
            message = message.model_copy(update={"content": note or message.content})
        trimmed.append(message)
    return trimmed


def build(name, system, tools, findings):
    cuts = {(finding.kind, finding.subject) for finding in findings if finding.agent == name}

    @wrap_model_call
    def follow_advice(request, send):
        return send(request.override(messages=trim(request.messages, cuts)))

    tools = [tool for tool in tools if ("unused_tool", tool.__name__) not in cuts]
    return create_agent(chat, tools, system_prompt=system, middleware=[follow_advice], name=name)


def fix_the_bug(version, findings=()):
    def investigate(question: str) -> str:
        """Have a sub-agent find the cause of a bug."""
        investigator = build("investigator", INVESTIGATOR, repository.TOOLS, findings)
        return investigator.invoke({"messages": question}, {"recursion_limit": 60})["messages"][-1].text

    repository.reset()
    fixer = build("fixer", FIXER, [*repository.TOOLS, investigate], findings)
    with otel_tokens.run("coding-agent", labels={"version": version}) as run:
        fixer.invoke({"messages": repository.TASK}, {"recursion_limit": 60})
    return run, repository.run_tests().splitlines()[-1]


instrument()
langsmith.configure(enabled=False)  # Whatever the environment says, the example uploads nothing.
client, model = stand_in.connect(lambda request: SCRIPTS[request["messages"][0]["content"]](request))
chat = ChatOpenAI(
    model=model,
    api_key=client.api_key,
    base_url=str(client.base_url),
    root_client=client,
    client=client.chat.completions,
    use_responses_api=False,
)

before, tests_before = fix_the_bug("before")
print(before.report())
after, tests_after = fix_the_bug("after", before.findings)

table(
    ("Version", "calls", "tokens", "cost", "tests"),
    ("before", before.calls, before.usage.total_tokens, money(before.cost), tests_before),
    ("after", after.calls, after.usage.total_tokens, money(after.cost), tests_after),
)
promised = sum(finding.saving_tokens for finding in before.findings)
saved = before.usage.total_tokens - after.usage.total_tokens
print(f"The report promised {promised:,} tokens; the cuts saved {saved:,}.")
