"""A hand-written coding agent that knows nothing of otel-tokens. See its bill with:

otel-tokens run -- python examples/agent.py
"""

import inspect
import json
from datetime import datetime

import repository
import stand_in

TAX = {"path": "billing/tax.py"}
SCRIPT = stand_in.in_order(
    ("run_tests", {}),
    ("search", {"text": "invoice.total"}),
    ("read_file", {"path": "billing/invoice.py"}),
    ("read_file", TAX),
    ("search", {"text": "ROUND_"}),
    ("read_file", TAX),
    ("edit_file", TAX | {"old": repository.BUG, "new": repository.FIX}),
    ("run_tests", {}),
    "to_cents() rounded down. It now rounds half up, and the tests pass.",
)


def definition(function):
    names = list(inspect.signature(function).parameters)
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in names}, "required": names}
    details = {"name": function.__name__, "description": inspect.getdoc(function), "parameters": schema}
    return {"type": "function", "function": details}


def solve(client, model, system, task, tools=(), max_turns=20):
    """Calls the model, runs the tools that it asks for, and sends everything again until it answers."""
    by_name = {tool.__name__: tool for tool in tools}
    offered = {"tools": [definition(tool) for tool in tools]} if tools else {}
    messages = [{"role": "system", "content": system}, {"role": "user", "content": task}]
    for _ in range(max_turns):
        messages[0]["content"] = system.replace("{now}", datetime.now().isoformat(timespec="microseconds"))
        reply = client.chat.completions.create(model=model, messages=messages, **offered).choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply.to_dict())
        for call in reply.tool_calls:
            try:
                result = by_name[call.function.name](**json.loads(call.function.arguments or "{}"))
            except Exception as error:  # A real model makes mistakes, and can correct them.
                result = repr(error)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return f"No answer after {max_turns} turns."


if __name__ == "__main__":
    client, model = stand_in.connect(SCRIPT)
    print(solve(client, model, "You are a careful coding agent. It is {now}.", repository.TASK, repository.TOOLS))
