"""A chat of nothing but "ok". Each turn sends all the earlier ones again, so the total grows with the square."""

import stand_in
from common import instrument, money, table

import otel_tokens

instrument()
client, model = stand_in.connect(lambda request: "ok")

messages, rows = [], []
with otel_tokens.run("ok-chat") as run:
    for turn in range(1, 81):
        messages.append({"role": "user", "content": "ok"})
        reply = client.chat.completions.create(model=model, messages=messages)
        messages.append({"role": "assistant", "content": reply.choices[0].message.content})
        if turn in (10, 20, 40, 80):
            rows.append((f"{turn} turns", run.usage.input_tokens, run.usage.output_tokens, money(run.cost)))

table(("Total after", "in", "out", "cost"), *rows)
print(f"Twice the turns, {rows[-1][1] / rows[-2][1]:.1f} times the input.")
