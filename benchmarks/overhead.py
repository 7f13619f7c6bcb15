"""CPU that otel-tokens adds to a call, through each interface: `python -m benchmarks.overhead [NAME...]`.

Two forks of one warm process, one of them instrumented, take the same steps in turn on one core. The figure is the
median, over rounds, of the difference in process CPU time, so work on other threads and garbage collection count.
"""

import gc
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from pathlib import Path

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider

import otel_tokens
from benchmarks import client_workloads, workloads
from tests.budgets.support import RedisServer
from tests.export.receiver import Receiver

SECONDS = 4
ROUND_SECONDS = 0.15
FORK = multiprocessing.get_context("fork")


def instrument(**options):
    otel_tokens.instrument(
        tracer_provider=TracerProvider(), meter_provider=MeterProvider([InMemoryMetricReader()]), **options
    )


def plain(stack):
    return instrument


def capturing(stack):
    return partial(instrument, capture_content="SPAN_ONLY")


def saving(stack):
    return partial(instrument, save=Path(stack.enter_context(tempfile.TemporaryDirectory()), "spans.jsonl"))


def budgeted(stack):
    return partial(instrument, budget_usd=1000)


def on_redis(stack):
    redis = stack.enter_context(RedisServer(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
    return partial(instrument, budget_usd=1000, budget_name="benchmark", budget_store=redis.url)


def exporting(stack):
    receiver = stack.enter_context(Receiver("http/protobuf"))

    def start():
        os.environ.update(receiver.variables, OTEL_BSP_SCHEDULE_DELAY="50")  # So that every round has its share.
        otel_tokens.instrument()

    return start


CASES = {
    "chat": (workloads.chat, plain),
    "chat async": (workloads.chat_async, plain),
    "Responses": (workloads.responses, plain),
    "embeddings, 100 texts": (workloads.embeddings, plain),
    "Gemini embeddings, 100 texts": (workloads.gemini_embeddings, plain),
    "Anthropic": (workloads.anthropic, plain),
    "Gemini": (workloads.gemini_call, plain),
    "chat stream, 500 chunks": (workloads.chat_stream, plain),
    "chat stream without usage": (workloads.chat_stream_without_usage, plain),
    "Responses stream, 500 chunks": (workloads.responses_stream, plain),
    "Anthropic stream, 500 chunks": (workloads.anthropic_stream, plain),
    "Gemini stream, 50 chunks": (workloads.gemini_stream, plain),
    "agent, 20 tools": (workloads.agent, plain),
    "agent, messages rebuilt": (partial(workloads.agent, rebuilt=True), plain),
    "agent, 200 tools": (partial(workloads.agent, 200), plain),
    "agent, content captured": (workloads.agent, capturing),
    "Anthropic agent, cached": (workloads.anthropic_agent, plain),
    "Responses agent, history held": (workloads.held_agent, plain),
    "LangGraph": (workloads.langgraph, plain),
    "LangGraph stream, 500 chunks": (workloads.langgraph_stream, plain),
    "Agents SDK": (workloads.agents_sdk, plain),
    "chat, budget in memory": (workloads.chat, budgeted),
    "chat, budget in Redis": (workloads.chat, on_redis),
    "chat, saved to a file": (workloads.chat, saving),
    "chat, exported over OTLP": (workloads.chat, exporting),
    **{name: (workload, plain) for name, workload in client_workloads.WORKLOADS.items()},
}


def serve(workload, start, pipe):
    start()
    steps = workload()
    while pipe.recv():
        calls = next(steps)
        pipe.send((calls, time.process_time()))


def measure(workload, start):
    """Microseconds a call: without us, and what we add."""
    pipes, twins = [], []
    for each in (lambda: None, start):
        ours, theirs = FORK.Pipe()
        twins.append(FORK.Process(target=serve, args=(workload, each, theirs), daemon=True))
        twins[-1].start()
        theirs.close()
        pipes.append(ours)
    marks, calls, deadline = [], 0, None
    while deadline is None or time.monotonic() < deadline or len(marks) < 6:
        round_end = time.monotonic() + ROUND_SECONDS
        while True:
            answers = [(pipe.send(True), pipe.recv())[1] for pipe in pipes]
            calls += answers[0][0]
            if time.monotonic() > round_end:
                break
        marks.append((calls, answers[0][1], answers[1][1]))
        deadline = deadline or time.monotonic() + SECONDS
    for pipe, twin in zip(pipes, twins, strict=True):
        pipe.send(False)
        twin.join()
    rounds = [[b - a for a, b in zip(*pair, strict=True)] for pair in pairwise(marks[1:])]
    base = statistics.median(without / calls for calls, without, _ in rounds)
    return base * 1e6, statistics.median((with_us - without) / calls for calls, without, with_us in rounds) * 1e6


def run_case(name):
    workload, set_up = CASES[name]
    with ExitStack() as stack:
        start = set_up(stack)
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        next(workload())
        gc.collect()
        gc.freeze()
        base, added = measure(workload, start)
    print(f"{name:34}{base:>10,.0f}{added:>10,.0f}{added / base:>9.1%}", flush=True)


if __name__ == "__main__":
    print(f"{'microseconds a call':34}{'SDK alone':>10}{'added':>10}")
    for case in CASES:
        if not sys.argv[1:] or any(word in case for word in sys.argv[1:]):
            process = FORK.Process(target=run_case, args=(case,))
            process.start()
            process.join()
