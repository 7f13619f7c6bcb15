"""One assistant built three ways: the data in its prompt, behind tools, or behind one tool that runs code."""

import json
import random
import sqlite3

import stand_in
from agent import solve
from common import instrument, money, table

import otel_tokens

REQUESTS_A_DAY = 30_000
ROLE = "You answer questions about a shop's orders. Amounts are in cents."
QUESTION = "How much has customer C7 spent in all, less refunds?"
SQL = "SELECT sum(amount - refunded) FROM orders WHERE customer = 'C7'"
COLUMNS = ("id", "customer", "product", "status", "city", "month", "amount", "refunded")

pick = random.Random(1).choice
VALUES = {
    "customer": [f"C{number}" for number in range(20)],
    "product": ("kettle", "toaster", "lamp", "radio"),
    "status": ("paid", "shipped", "delivered"),
    "city": ("Lyon", "Graz", "Cork", "Turku"),
    "month": ("January", "February", "March"),
    "amount": range(1500, 9000),
    "refunded": (0, 0, 0, 500),
}
ORDERS = [{"id": number} | {name: pick(values) for name, values in VALUES.items()} for number in range(1, 201)]
database = sqlite3.connect(":memory:")
database.execute(f"CREATE TABLE orders ({', '.join(COLUMNS)})")
database.executemany(f"INSERT INTO orders VALUES ({', '.join(':' + name for name in COLUMNS)})", ORDERS)
READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION)
database.set_authorizer(lambda action, *_: sqlite3.SQLITE_OK if action in READING else sqlite3.SQLITE_DENY)


def run_code(sql):
    """Run one SQLite query on orders(id, customer, product, status, city, month, amount, refunded)."""
    return json.dumps(database.execute(sql).fetchmany(50))


def lookup(records, column, rows=()):
    def tool(value):
        return json.dumps([row for row in rows if str(row[column]) == str(value)])

    tool.__name__ = f"{records}_by_{column}"
    tool.__doc__ = f"List the {records} whose {column} equals the given value, with all of their fields, as JSON."
    return tool


EIGHT = [lookup("orders", column, ORDERS) for column in COLUMNS]
KINDS = "invoices payments refunds parcels tickets reviews coupons carts quotes returns claims alerts"
OTHERS = [lookup(records, column) for records in KINDS.split() for column in COLUMNS]
CSV = "\n".join([",".join(COLUMNS), *(",".join(map(str, order.values())) for order in ORDERS)])
DESIGNS = {
    "prompt": (f"{ROLE}\n\n{CSV}", []),
    "8-tools": (ROLE, EIGHT),
    "100-tools": (ROLE, (EIGHT + OTHERS)[:100]),
    "code": (ROLE, [run_code]),
}
ANSWER = f"C7 has spent {database.execute(SQL).fetchone()[0]:,} cents."


def script(request):
    tools = len(request.get("tools", ()))
    if not tools or request["messages"][-1]["role"] == "tool":
        return ANSWER
    return ("run_code", {"sql": SQL}) if tools == 1 else ("orders_by_customer", {"value": "C7"})


instrument()
client, model = stand_in.connect(script)

runs = {}
for design, (system, tools) in DESIGNS.items():
    with otel_tokens.run("assistant", labels={"design": design}) as runs[design]:
        solve(client, model, system, QUESTION, tools)

rows = []
for design, run in runs.items():
    change = run.usage.total_tokens / runs["prompt"].usage.total_tokens - 1
    daily = None if run.cost is None else run.cost * REQUESTS_A_DAY
    largest = max(run.categories, key=run.categories.get)
    rows.append((design, run.calls, run.usage.total_tokens, f"{change:+.0%}", largest, money(daily, 0)))
table(("Design", "calls", "tokens", "vs prompt", "largest part", f"{REQUESTS_A_DAY:,} a day"), *rows)
