"""Serves two tenants. It prints what its runs could surely save, and each request says whose it is."""

import json
import os
from contextlib import suppress

import openai

import otel_tokens

client = openai.OpenAI(max_retries=0)
RULES = "Answer briefly, and name the order that you mean. " * 40
LOG = "".join(f"order {n} was packed and sent\n" for n in range(300))


def ask(tenant, agent, model, messages):
    whose = json.dumps([os.environ["OTEL_SERVICE_NAME"], tenant, agent])
    client.chat.completions.create(model=model, messages=messages, user=whose)


savings = 0
for tenant, turns in (("north", 3), ("south", 2)):
    with otel_tokens.run("support", labels={"tenant": tenant}) as run:
        messages = [{"role": "system", "content": RULES}, {"role": "user", "content": "Where is my order?"}]
        for turn in range(turns):
            call = {"id": f"call_{turn}", "type": "function", "function": {"name": "orders", "arguments": "{}"}}
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": LOG})
            ask(tenant, "support", "gpt-4o", messages)
        with otel_tokens.run("titles"):
            ask(tenant, "titles", "gpt-4o-mini", [{"role": "user", "content": "Name this chat."}])
    savings += sum(finding.saving_cost for finding in run.findings if finding.risk == "none")

with suppress(otel_tokens.BudgetExceeded), otel_tokens.run("nightly"), otel_tokens.budget(calls=2, name="per-night"):
    for row in range(3):
        ask("", "nightly", "gpt-4o-mini", [{"role": "user", "content": f"Row {row}"}])
client.audio.speech.create(model="tts-1", voice="alloy", input="Your order is on its way.")
print(savings)
