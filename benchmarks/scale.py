"""How our own work grows with the input: `python benchmarks/scale.py [NAME...]`.

Calls go through everything that we do (context, pricing, span, metrics) without an SDK, whose own cost for a long
history would drown ours. Each case runs at two sizes, ten times apart. Times are CPU.
"""

import base64
import json
import random
import resource
import sys
import time

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider

import otel_tokens
from benchmarks.direct import Direct
from otel_tokens.calls import driver
from otel_tokens.formats import openai_chat
from otel_tokens.model import Reply, Usage

WORDS = "def return self import value error line test file path result None config request user 404 2027".split()
rng = random.Random(0)


def text(characters):
    return " ".join(rng.choices(WORDS, k=characters // 6))


def send(messages, tokens, tools=()):
    """Seconds spent on one call."""
    started = time.process_time()
    request = openai_chat.read_request({"model": "gpt-4.1", "messages": messages, "tools": tools})
    driver.send(Direct(request, Reply("id", "gpt-4.1", Usage(tokens, 20), ["stop"])))
    return time.process_time() - started


def opening():
    return [{"role": "system", "content": "You mend code."}, {"role": "user", "content": text(200)}]


def tool_turn(turn, result):
    function = {"name": "read_file", "arguments": json.dumps({"path": f"src/{turn}.py"})}
    return [
        {"role": "assistant", "tool_calls": [{"id": f"call_{turn}", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": f"call_{turn}", "content": result},
    ]


def conversation(turns, prepare=lambda messages: messages):
    messages, spent = opening(), 0.0
    for turn in range(turns):
        sent = prepare(messages)
        spent += send(sent, 60 + 260 * (len(sent) - 2))
        messages += tool_turn(turn, text(2400))
    return spent / turns


def in_a_run(turns):
    run = otel_tokens.run("long").__enter__()
    spent = conversation(turns) * turns
    started = time.process_time()
    run.__exit__(None, None, None)
    return (spent + time.process_time() - started) / turns


def rebuilt(turns):
    return conversation(turns, lambda messages: json.loads(json.dumps(messages)))


def sliding_window(messages_kept):
    return conversation(messages_kept, lambda messages: messages[:2] + messages[2:][-messages_kept:])


def one_prompt(tokens):
    return min(send([{"role": "user", "content": text(4 * tokens)}], tokens) for _ in range(3))


def one_image(kilobytes):
    def message():
        url = "data:image/png;base64," + base64.b64encode(rng.randbytes(kilobytes * 750)).decode()
        return {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}

    return min(send([message()], 800) for _ in range(3))


def tools(number):
    schema = {"type": "object", "properties": {name: {"type": "string", "description": text(60)} for name in "abc"}}
    defined = [
        {"type": "function", "function": {"name": f"tool_{n}", "description": text(150), "parameters": schema}}
        for n in range(number)
    ]
    return sum(send(opening(), 60 + 90 * number, defined) for _ in range(50)) / 50


def open_conversations(number):
    spent = 0.0
    for _ in range(number):
        messages = opening()
        spent += send(messages, 60) + send(messages + tool_turn(0, text(2400)), 580)
    return spent / number / 2


CASES = {  # What is timed is one call, on average.
    "conversation": (conversation, 100, "turns"),
    "in_a_run": (in_a_run, 100, "turns, findings included"),
    "rebuilt": (rebuilt, 100, "turns, messages rebuilt each turn"),
    "sliding_window": (sliding_window, 100, "messages kept"),
    "one_prompt": (one_prompt, 100_000, "tokens"),
    "one_image": (one_image, 2000, "KB"),
    "tools": (tools, 20, "tools, each call a new conversation"),
    "open_conversations": (open_conversations, 10_000, "conversations that never end"),
}

if __name__ == "__main__":
    otel_tokens.instrument(tracer_provider=TracerProvider(), meter_provider=MeterProvider([InMemoryMetricReader()]))
    conversation(5)
    for name in sys.argv[1:] or CASES:
        case, small, unit = CASES[name]
        for size in (small, 10 * small):
            micros = case(size) * 1e6
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(f"{name:20}{size:>10,} {unit:38}{micros:>9,.0f} us a call   peak {peak:,.0f} MB")
