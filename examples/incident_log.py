"""An incident logger that keeps its state in code, against one that rewrites a scratchpad in every reply."""

import stand_in
from common import instrument, money, table

import otel_tokens

UPDATES = (
    "Checkout has returned errors for about one request in five since 09:12.",
    "The errors are all timeouts from the payment service, in the Frankfurt region only.",
    "The payment service was deployed at 09:05, with a smaller database connection pool.",
    "Support has 140 tickets so far, and the status page now shows a partial outage.",
    "We started to roll the payment service back at 09:31.",
    "The rollback finished at 09:38, and the error rate is falling.",
    "Errors are back to normal. 2,300 payments failed, and none was charged twice.",
    "The incident is closed. The payments team will add a load test for the pool size.",
)
IN_CODE = "You log an incident. Reply with one timeline entry for the update, and nothing else."
SCRATCHPAD = "You log an incident. In every reply, write out the whole timeline so far, with the new update added."


def script(request):
    return "\n".join(f"- {message['content']}" for message in request["messages"] if message["role"] == "user")


def complete(system, *messages):
    reply = client.chat.completions.create(model=model, messages=[{"role": "system", "content": system}, *messages])
    return reply.choices[0].message.content


def state_in_code():
    """The timeline is a list, and the model sees one update at a time."""
    return "\n".join(complete(IN_CODE, {"role": "user", "content": update}) for update in UPDATES)


def scratchpad():
    """The timeline is the model's last reply. Each copy is paid for as output, then as input on every later turn."""
    messages = []
    for update in UPDATES:
        messages.append({"role": "user", "content": update})
        messages.append({"role": "assistant", "content": complete(SCRATCHPAD, *messages)})
    return messages[-1]["content"]


instrument()
client, model = stand_in.connect(script)

rows, timelines = [], set()
for logger in (state_in_code, scratchpad):
    with otel_tokens.run("logger", labels={"design": logger.__name__}) as run:
        timelines.add(logger())
    first, last = run.turns[0].usage.input_tokens, run.turns[-1].usage.input_tokens
    rows.append((logger.__name__, first, last, run.usage.input_tokens, run.usage.output_tokens, money(run.cost)))

table(("Design", "turn 1 in", "turn 8 in", "total in", "total out", "cost"), *rows)
same = "the same timeline" if len(timelines) == 1 else "its timeline"
print(f"The scratchpad took {sum(rows[1][3:5]) / sum(rows[0][3:5]):.1f} times the tokens to write {same}.")
