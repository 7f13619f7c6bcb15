"""A web service with a daily budget for each tenant: one tenant runs out, and the other is still served."""

import threading
from collections import Counter
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import stand_in
from common import instrument, table

import otel_tokens

DAILY_TOKENS = 2000
TICKET = "The export to CSV stops after the first thousand rows, and nobody gets an error message. " * 12


def daily_budget(tenant):
    # With several processes, add store="redis://..." so that they share the count.
    return otel_tokens.budget(tokens=DAILY_TOKENS, name="tenant", key=tenant, per="day")


class Summarise(BaseHTTPRequestHandler):
    def do_POST(self):
        tenant = self.headers["X-Tenant"]  # A real service takes this from its authentication.
        ticket = self.rfile.read(int(self.headers["Content-Length"])).decode()
        try:
            with otel_tokens.run("summarise", labels={"tenant": tenant}), daily_budget(tenant):
                messages = [{"role": "user", "content": f"Summarise this ticket in one line:\n{ticket}"}]
                reply = client.chat.completions.create(model=model, messages=messages)
            status, text = 200, reply.choices[0].message.content
        except otel_tokens.BudgetExceeded:
            status, text = 429, "Today's allowance is used up."
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def post(tenant):
    connection = HTTPConnection(*service.server_address)
    connection.request("POST", "/", TICKET, {"X-Tenant": tenant})
    with connection.getresponse() as response:
        response.read()
        return response.status


instrument()
client, model = stand_in.connect(lambda request: "CSV exports stop silently after 1,000 rows.")
service = ThreadingHTTPServer(("127.0.0.1", 0), Summarise)
threading.Thread(target=service.serve_forever, daemon=True).start()

rows = []
for tenant, requests in (("busy", 12), ("quiet", 3)):
    statuses, budget = Counter(post(tenant) for _ in range(requests)), daily_budget(tenant)
    rows.append((tenant, statuses[200], statuses[429], budget.used.tokens, budget.remaining.tokens))
table(("Tenant", "served", "refused", "tokens used", "left today"), *rows)
