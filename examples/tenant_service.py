"""A web service with tenants, from its traffic to who spent what, which chats were dear, and what a release changed."""

import json
import os
import random
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import stand_in
from common import instrument, table

import otel_tokens

DAILY_TOKENS = 60_000
RULES = "You help customers of a spreadsheet app. Be brief, and never promise a date. " * 6
PROMPTS = {"41": RULES, "42": RULES + "Here is an example of a good answer, in the tone that we want. " * 25}
COMPLAINT = "The export to CSV stops after the first thousand rows, and nobody gets an error message. "
chats = {}


def daily_budget(tenant):
    # With several processes, add store="redis://..." so that they share the count.
    return otel_tokens.budget(tokens=DAILY_TOKENS, name="tenant", key=tenant, per="day")


def answer(tenant, feature, chat_id, text):
    labels = {"tenant": tenant, "feature": feature, "release": release}
    with otel_tokens.run("support", labels=labels, conversation_id=chat_id), daily_budget(tenant):
        history = chats.setdefault(chat_id, []) if chat_id else []
        messages = [{"role": "system", "content": PROMPTS[release]}, *history, {"role": "user", "content": text}]
        reply = client.chat.completions.create(model=model, messages=messages).choices[0].message.content
        history += [messages[-1], {"role": "assistant", "content": reply}]
        return reply


class Support(BaseHTTPRequestHandler):
    def do_POST(self):
        tenant = self.headers["X-Tenant"]  # A real service takes this from its authentication.
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            status, text = 200, answer(tenant, self.path.strip("/"), body.get("chat"), body["text"])
        except otel_tokens.BudgetExceeded:
            status, text = 429, "Today's allowance is used up."
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def post(tenant, feature, **body):
    connection = HTTPConnection(*service.server_address)
    connection.request("POST", f"/{feature}", json.dumps(body), {"X-Tenant": tenant})
    with connection.getresponse() as response:
        response.read()
        statuses[tenant][response.status] += 1


def show(command, *options):
    print(f"$ otel-tokens {command} spans.jsonl {' '.join(options)}", flush=True)
    subprocess.run([sys.executable, "-m", "otel_tokens", command, spans, *options], check=True)
    print(flush=True)


scratch = tempfile.TemporaryDirectory()  # Set OTEL_TOKENS_SAVE to keep the spans.
spans = os.environ.setdefault("OTEL_TOKENS_SAVE", os.path.join(scratch.name, "spans.jsonl"))
instrument()
client, model = stand_in.connect(lambda request: "CSV exports stop silently after 1,000 rows. We are looking into it.")
service = ThreadingHTTPServer(("127.0.0.1", 0), Support)
threading.Thread(target=service.serve_forever, daemon=True).start()

statuses, chance = {tenant: Counter() for tenant in ("acme", "globex", "initech")}, random.Random(1)
for release in PROMPTS:
    for number in range(24):
        tenant = chance.choices(list(statuses), weights=(3, 2, 1))[0]
        if number % 3:
            post(tenant, "summarise", text=f"Summarise ticket {release}{number}: " + COMPLAINT * chance.randint(5, 20))
        else:
            for turn in range(chance.randint(2, 4)):
                post(
                    tenant,
                    "chat",
                    chat=f"chat-{release}{number:02}",
                    text=f"{turn}. " + COMPLAINT * chance.randint(1, 4),
                )
for turn in range(10):  # One customer pastes a log into every message.
    post("acme", "chat", chat="chat-pasted-logs", text="".join(f"row {turn}{n} was skipped\n" for n in range(200)))

budgets = {tenant: daily_budget(tenant) for tenant in statuses}
rows = [
    (name, n[200], n[429], budgets[name].used.tokens, budgets[name].remaining.tokens) for name, n in statuses.items()
]
table(("Tenant", "served", "refused", "tokens used", "left today"), *rows)

show("report", "--by", "tenant", "--by", "feature", "--since", "24h")
show("report", "--by", "conversation", "--label", "tenant=acme", "--label", "feature=chat")
show("diff", "--label", "release", "41", "42", "--label", "feature=summarise")
