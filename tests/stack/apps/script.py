"""Does RUNS runs of up to CALLS calls each, in each of its processes. It forks FORKS times after a run of its own."""

import os
import sys
from contextlib import suppress

import openai

import otel_tokens


def work(runs):
    client = openai.OpenAI(max_retries=0)
    for _ in range(runs):
        with suppress(otel_tokens.BudgetExceeded), otel_tokens.run("nightly"):
            for call in range(int(os.environ.get("CALLS", 1))):
                client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": f"Row {call}"}])
        if os.environ.get("FLUSH"):
            otel_tokens.flush()


runs, forks = int(os.environ.get("RUNS", 1)), int(os.environ.get("FORKS", 0))
work(runs)
for _ in range(forks):
    if os.fork() == 0:
        work(runs)
        sys.exit()
for _ in range(forks):
    assert os.wait()[1] == 0
