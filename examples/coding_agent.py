"""A LangGraph coding agent and its sub-agent, run as first written and with two changes, against what was foretold."""

import langsmith
import repository
import stand_in
from common import instrument, money, table
from langchain.agents import create_agent
from langchain.agents.middleware import ClearToolUsesEdit, ContextEditingMiddleware, wrap_model_call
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


@wrap_model_call
def point_to_duplicates(request, send):
    """The report's sure saving. It changes what is about to be sent; the agent's state keeps everything."""
    seen, messages = set(), []
    for message in request.messages:
        if message.type == "tool" and len(message.content) > 500 and message.content in seen:
            message = message.model_copy(update={"content": "Unchanged since the earlier result above."})
        seen.add(message.content)
        messages.append(message)
    return send(request.override(messages=messages))


def fix_the_bug(version, *middleware):
    def build(name, system, tools):
        return create_agent(chat, tools, system_prompt=system, middleware=middleware, name=name)

    def investigate(question: str) -> str:
        """Have a sub-agent find the cause of a bug."""
        investigator = build("investigator", INVESTIGATOR, repository.TOOLS)
        return investigator.invoke({"messages": question}, {"recursion_limit": 60})["messages"][-1].text

    repository.reset()
    stand_in.empty_cache()
    fixer = build("fixer", FIXER, [*repository.TOOLS, investigate])
    with otel_tokens.run("coding-agent", labels={"version": version}) as run:
        fixer.invoke({"messages": repository.TASK}, {"recursion_limit": 60})
    return run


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

before = fix_the_bug("before")
print(before.report())
pointers = fix_the_bug("pointers", point_to_duplicates)
clearing = fix_the_bug("clearing", ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=0, keep=3)]))

[bet] = before.whatif(keep_results=3).options
waste = before.analysis.waste_cost
sure = None if None in (before.cost, waste) else before.cost - waste
table(
    ("Version", "calls", "input", "cached", "foretold", "billed"),
    *(
        (run.labels["version"], run.calls, run.usage.input_tokens, run.usage.cache_read_tokens, *map(money, costs))
        for run, foretold in ((before, before.cost), (pointers, sure), (clearing, bet.cost))
        for costs in [(foretold, run.cost)]
    ),
)
print("Clearing old results sends far fewer tokens, but each clearing has what follows it billed in full again.")
