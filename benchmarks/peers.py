"""CPU that otel-tokens and the official OpenTelemetry GenAI packages add to a call: `make bench-peers`.

Each runs at its defaults, and again with content captured on spans. They get the same kind of providers: metrics go to
an in-memory reader, and spans are counted and dropped. `benchmarks.twins` has the method.
"""

import argparse
import os
import platform
import sys
from collections import Counter
from functools import partial
from importlib.metadata import version

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

from benchmarks import twins, workloads

TURNS = 50
# A name, the workload, and the calls in one of its conversations.
CASES = (
    ("small chat call", workloads.chat, 1),
    (f"{TURNS}-turn agent, 20 tools", partial(workloads.agent, turns=TURNS), TURNS),
    ("stream of 500 chunks", partial(workloads.chat_stream, stream_options={"include_usage": True}), 1),
    ("LangGraph agent", workloads.langgraph, 2),
)
PACKAGES = ("otel-tokens", "opentelemetry-instrumentation-genai-openai", "opentelemetry-sdk", "openai", "langgraph")
_USAGE, _CONTENT = "gen_ai.usage.input_tokens", "gen_ai.input.messages"


class Tally(SpanProcessor):
    """Counts the spans of model calls, since instrumentation that failed to record them would look cheap."""

    def __init__(self, captures):
        self.captures, self.spans = captures, Counter()

    def on_end(self, span):
        if _USAGE in (attributes := span.attributes) and attributes["gen_ai.operation.name"] == "chat":
            self.spans[_CONTENT in attributes] += 1

    def check(self, calls):
        if self.spans != {self.captures: calls}:
            sys.exit(f"{calls} calls gave {self.spans[True]} spans with content and {self.spans[False]} without.")


def ours(**providers):
    import otel_tokens

    otel_tokens.instrument(**providers)


def official(**providers):
    """A LangGraph app gets LangChain's package alone. With OpenAI's as well, it would pay for two."""
    if "langgraph" in sys.modules:
        from opentelemetry.instrumentation.genai.langchain import LangChainInstrumentor as Instrumentor
    else:
        from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor as Instrumentor
    Instrumentor().instrument(**providers)


def start(instrument, captures):
    if captures:
        os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
    tracers, tally = TracerProvider(), Tally(captures)
    tracers.add_span_processor(tally)
    instrument(tracer_provider=tracers, meter_provider=MeterProvider([InMemoryMetricReader()]))
    return tally.check


def run_case(name, workload, conversation, seconds):
    starts = [partial(start, instrument, captures) for captures in (False, True) for instrument in (ours, official)]
    alone, added = twins.measure(workload, starts, seconds, conversation)
    pairs = "".join(f"{mine:>14,.0f}{theirs:>10,.0f}{mine / theirs:>7.2f}" for mine, theirs in (added[:2], added[2:]))
    print(f"{name:25}{alone:>10,.0f}{pairs}", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers")
    parser.add_argument("--seconds", type=float, default=15, help="how long to measure each workload")
    seconds = parser.parse_args().seconds
    for name in [name for name in os.environ if name.startswith(("OTEL_", "LANGSMITH_", "LANGCHAIN_"))]:
        del os.environ[name]
    print(", ".join([f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in PACKAGES)]))
    print(f"\n{'':35}{'added at the defaults':>31}{'added with content captured':>31}")
    print(f"{'microseconds a call':25}{'SDK alone':>10}" + f"{'otel-tokens':>14}{'official':>10}{'ratio':>7}" * 2)
    sys.exit(sum(not twins.in_a_fork(run_case, *case, seconds) for case in CASES) > 0)


if __name__ == "__main__":
    main()
