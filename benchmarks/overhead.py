"""CPU that otel-tokens adds to a call, through each interface: `python -m benchmarks.overhead [NAME...]`.

`benchmarks.twins` has the method.
"""

import os
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider

import otel_tokens
from benchmarks import client_workloads, twins, workloads
from tests.budgets.support import RedisServer
from tests.export.receiver import Receiver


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


def run_case(name):
    workload, set_up = CASES[name]
    with ExitStack() as stack:
        alone, (added,) = twins.measure(workload, [set_up(stack)])
    print(f"{name:34}{alone:>10,.0f}{added:>10,.0f}{added / alone:>9.1%}", flush=True)


if __name__ == "__main__":
    print(f"{'microseconds a call':34}{'SDK alone':>10}{'added':>10}")
    chosen = [case for case in CASES if not sys.argv[1:] or any(word in case for word in sys.argv[1:])]
    sys.exit(sum(not twins.in_a_fork(run_case, case) for case in chosen) > 0)
