"""One question, sent with more and more around it: you pay for the context, not for the question."""

import stand_in
from common import instrument, money, table

import otel_tokens

QUESTION = {"role": "user", "content": "Can I return a kettle that I bought three weeks ago?"}
POLICY = " ".join(
    f"For {goods}, explain the {topic} rules plainly, quote the order number, and never promise an exception."
    for goods in ("kettles", "toasters", "blenders", "lamps", "fans", "radios", "scales", "irons")
    for topic in ("return", "warranty", "delivery", "repair", "discount")
)
SYSTEM = {"role": "system", "content": POLICY}


def history(length, first_order=4100):
    asked = "I have a question about order {}. It came on Tuesday in a dented box, and the lid does not close well."
    answered = (
        "I am sorry about order {}. Please keep the box and send us a photograph of the damage. We will then "
        "send a new one, or refund the full price to your card within five working days, whichever you prefer."
    )
    sides = (("assistant", answered), ("user", asked))
    return [{"role": sides[n % 2][0], "content": sides[n % 2][1].format(first_order + n)} for n in range(length)]


def script(request):
    return "Yes. You have thirty days to return it."


def ask(name, client, *context):
    with otel_tokens.run("support", labels={"context": name}) as run:
        client.chat.completions.create(model=model, messages=[*context, QUESTION])
    source = "estimated" if run.estimated else "reported"
    return name, run.usage.input_tokens, run.usage.output_tokens, money(run.cost), source


instrument()
client, model = stand_in.connect(script)
COLUMNS = ("in", "out", "cost", "counts")

rows, refusal = [], None
with otel_tokens.budget(tokens=2000, name="demo") as budget:
    try:
        rows.append(ask("bare", client))
        rows.append(ask("long system prompt", client, SYSTEM))
        rows.append(ask("and 15 messages", client, SYSTEM, *history(15)))
    except otel_tokens.BudgetExceeded as error:
        refusal = error
table(("Under a budget of 2,000 tokens", *COLUMNS), *rows)
if refusal:
    print(f"The next call, with 15 messages of history too, was never sent:\n{refusal}\n")

table(("History", *COLUMNS), *(ask(f"{length} messages", client, *history(length)) for length in (5, 15, 50)))

# Some servers report no usage. A stand-in plays one here, whatever the endpoint, and the count is marked.
reporting, silent, model = stand_in.start(script), stand_in.start(script, reports_usage=False), stand_in.MODEL
unseen = history(30, first_order=7_250_000)
table(("30 new messages", *COLUMNS), ask("usage omitted", silent, *unseen), ask("usage given", reporting, *unseen))
