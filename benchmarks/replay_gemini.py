"""Recorded Gemini traffic through the real google-genai SDK: `python benchmarks/replay_gemini.py FOLDER`.

FOLDER holds *.jsonl.gz files with one exchange a line: `api` ("google.generate_content"), `id`, `host`, `path`,
`request`, `stream`, `status`, `response` (the body's text), `countable`, and the bill as `usage` (`input`, `output`,
`cache_read`, `cache_write`, `reasoning`) or null. Nothing is sent anywhere.

Each exchange is answered from memory, sync and async, without us and then with us. It is right when the app and the
server see the same both times, one span ended, its five counts equal the bill, its categories add up to the billed
input, and no fault of ours was caught.
"""

import argparse
import asyncio
import gzip
import json
import logging
import statistics
import sys
import warnings
from collections import Counter
from pathlib import Path

import httpx
from google import genai

from otel_tokens.runtime import guard
from otel_tokens.telemetry import names
from otel_tokens.testing import capture

COUNTS = {
    "input": names.INPUT_TOKENS,
    "output": names.OUTPUT_TOKENS,
    "cache_read": names.CACHE_READ_TOKENS,
    "cache_write": names.CACHE_WRITE_TOKENS,
    "reasoning": names.REASONING_TOKENS,
}


def load(folder):
    files = (gzip.decompress(path.read_bytes()) for path in sorted(folder.glob("*.jsonl.gz")))
    lines = (line for data in files for line in data.splitlines())
    return [record for record in map(json.loads, lines) if record["api"] == "google.generate_content"]


class Player:
    def __init__(self):
        self.loop = asyncio.new_event_loop()
        self.clients = {}
        self.record, self.seen = None, []

    def client(self, host):
        if host not in self.clients:
            transport = {"transport": httpx.MockTransport(self.answer)}
            options = {"base_url": f"https://{host}/", "client_args": transport, "async_client_args": transport}
            self.clients[host] = genai.Client(vertexai="aiplatform" in host, api_key="none", http_options=options)
        return self.clients[host]

    def answer(self, request):
        self.seen.append(request.content)
        return httpx.Response(self.record["status"], content=self.record["response"].encode())

    def play(self, record, is_async):
        """All that the server and the app saw."""
        self.record, self.seen = record, []
        client = self.client(record["host"])
        # The recorded body goes out as it was, whatever today's types would make of it.
        arguments = {
            "model": record["path"].rpartition("/")[2].partition(":")[0],
            "contents": "replaced",
            "config": {"http_options": {"extra_body": record["request"]}},
        }
        try:
            if is_async:
                self.loop.run_until_complete(self.play_async(client.aio.models, arguments))
            elif record["stream"]:
                self.seen.extend(chunk for chunk in client.models.generate_content_stream(**arguments))
            else:
                self.seen.append(client.models.generate_content(**arguments))
        except Exception as error:
            self.seen.append(f"{type(error).__name__}: {error}")
        return self.seen

    async def play_async(self, models, arguments):
        if self.record["stream"]:
            async for chunk in await models.generate_content_stream(**arguments):
                self.seen.append(chunk)
        else:
            self.seen.append(await models.generate_content(**arguments))


def categories_of(span):
    return {category: span.attributes[name] for category, name in names.CATEGORY.items() if name in span.attributes}


def problems_with(record, spans):
    if len(spans) != 1:
        return [f"{len(spans)} spans"]
    attributes, bill = spans[0].attributes, record["usage"]
    if bill is None:
        return [f"{kind} without a bill" for kind, name in COUNTS.items() if name in attributes]
    problems = [
        f"{kind}={attributes.get(name)} (billed {bill[kind]})"
        for kind, name in COUNTS.items()
        if attributes.get(name, 0) != bill[kind]
    ]
    categories = categories_of(spans[0]).values()
    if sum(categories) != bill["input"] or min(categories) <= 0:
        problems.append("categories")
    return problems


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    records = load(parser.parse_args().folder)
    if not records:
        parser.error("the folder has no *.jsonl.gz file with Gemini exchanges")
    warnings.simplefilter("ignore")
    logging.disable()
    player, wrong, faults = Player(), {}, []
    totals, categories, errors = Counter(), Counter(), {}
    guard.fault_listeners.append(lambda stage, _: faults.append(f"fault while {stage}"))
    for is_async in (False, True):
        plain = [player.play(record, is_async) for record in records]
        with capture() as captured:
            for record, saw in zip(records, plain, strict=True):
                before = len(captured.spans)
                problems = [] if player.play(record, is_async) == saw else ["the app or the server saw something else"]
                if json.loads(saw[0]) | record["request"] != json.loads(saw[0]):
                    problems.append("not sent as recorded")
                spans = captured.spans[before:]
                problems += problems_with(record, spans) + faults
                faults.clear()
                if problems:
                    wrong[record["id"]] = problems
                elif record["usage"] and not is_async:
                    attributes, billed = spans[0].attributes, record["usage"]["input"]
                    totals.update(categories_add_up=1, priced=names.COST in attributes)
                    categories.update(categories_of(spans[0]))
                    if record["countable"]:
                        prompt = json.dumps([record["request"].get(key) for key in ("contents", "tools")])
                        errors.setdefault(prompt, 100 * abs(attributes[names.ESTIMATE_INPUT] - billed) / billed)
    report = {
        "right": len(records) - len(wrong),
        "total": len(records),
        "billed": sum(bool(record["usage"]) for record in records),
        **totals,
        "categories": dict(categories.most_common()),
        "median_estimate_error_percent": round(statistics.median(errors.values()), 1) if errors else None,
        "wrong": wrong,
    }
    print(json.dumps(report, indent=1))
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
