"""What otel-tokens adds to the calls that cost it most: `python -m benchmarks.pauses`.

Every call of a case is such a call, with new text. `benchmarks.twins` has the method.
"""

import json
import statistics
import sys
import time
from functools import partial
from itertools import count, islice

import httpx2
import openai

from benchmarks import twins
from benchmarks.overhead import instrument
from benchmarks.workloads import SCHEMA, URL, question, rng, text


def answer(request):
    usage = {"prompt_tokens": len(request.content) // 4, "completion_tokens": 2}
    choice = {"index": 0, "message": {"role": "assistant", "content": "Done."}, "finish_reason": "stop"}
    return httpx2.Response(200, json={"id": "a", "model": "gpt-4o", "choices": [choice], "usage": usage})


def log(lines):
    return "\n".join(f"10:{rng.randrange(60):02} worker {rng.getrandbits(20)} {text(8)}" for _ in range(lines))


def rows(number):
    return [{"id": rng.getrandbits(30), "tags": [1, 2], "text": text(6)} for _ in range(number)]


def turn(result, arguments=None):
    call_id = f"call_{rng.getrandbits(40)}"
    function = {"name": "search", "arguments": json.dumps(arguments or {"query": text(3)})}
    return [
        {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": call_id, "content": result},
    ]


def adding(make_turn):
    """A conversation that keeps its last two turns."""
    opening, turns = question(), []
    while True:
        turns = turns[-2:] + make_turn()
        yield {"messages": opening + turns}


def new_histories():
    while True:
        yield {"messages": question() + [message for _ in range(150) for message in turn(log(30))]}


def new_tools():
    while True:
        functions = ({"name": f"{text(1)}_{n}", "description": text(20), "parameters": SCHEMA} for n in range(200))
        yield {"messages": question(), "tools": [{"type": "function", "function": each} for each in functions]}


def changing_system():
    rules, messages = log(1500), question()[1:]
    for number in count():
        messages = messages[:1] + messages[1:][-18:] + turn("ok")
        yield {"messages": [{"role": "system", "content": f"This is call {number}.\n{rules}"}, *messages]}


CASES = {
    "a turn that adds a 190 KB log": partial(adding, lambda: turn(log(3000))),
    "a turn that adds 60 KB of JSON": partial(adding, lambda: turn(json.dumps(rows(750)))),
    "a turn with 1 MB of tool arguments": partial(adding, lambda: turn("ok", {"rows": rows(12_000)})),
    "a 100 KB system prompt that changes": changing_system,
    "300 messages, at first sight": new_histories,
    "200 tools, at first sight": new_tools,
}


def through_sdk(http):
    return partial(
        openai.OpenAI(base_url=URL, api_key="none", http_client=http).chat.completions.create, model="gpt-4o"
    )


def through_httpx(http):
    return lambda **body: http.post(f"{URL}/chat/completions", json=body | {"model": "gpt-4o"}).json()


def calls(bodies, client):
    send = client(httpx2.Client(transport=httpx2.MockTransport(answer)))
    for body in bodies():
        send(**body)
        yield 1


def milliseconds_alone(bodies, client):
    """The twins' own time includes making up the text."""
    send, times = client(httpx2.Client(transport=httpx2.MockTransport(answer))), []
    for body in islice(bodies(), 15):
        started = time.process_time()
        send(**body)
        times.append(time.process_time() - started)
    return statistics.median(times) * 1000


def report(name, bodies, client):
    _, [added] = twins.measure(partial(calls, bodies, client), [instrument], seconds=3)
    title = f"{name}, {client.__name__.replace('_', ' ')}"
    print(f"{title:52}{milliseconds_alone(bodies, client):8.1f} ms{added / 1000:8.1f} ms", flush=True)


if __name__ == "__main__":
    print(f"{'':52}{'alone':>11}{'added':>11}")
    passed = [
        twins.in_a_fork(report, *case, client) for case in CASES.items() for client in (through_sdk, through_httpx)
    ]
    sys.exit(not all(passed))
