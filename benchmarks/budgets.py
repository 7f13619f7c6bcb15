"""What budgets add to a call: `python -m benchmarks.budgets`. Needs redis-server.

A call's whole life is driven without an SDK, whose own cost would drown a few microseconds. Rounds with and without
three nested budgets alternate, and the median difference in process CPU time is reported. The cost of waiting
is measured through the openai SDK.
"""

import asyncio
import signal
import statistics
import tempfile
import time
from contextlib import ExitStack

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider

import otel_tokens
from benchmarks.direct import Direct
from otel_tokens.calls import driver
from otel_tokens.formats import openai_chat
from otel_tokens.model import Reply, Usage
from tests.budgets.support import RedisServer
from tests.support.model_server import ModelServer, Script

BODY = {"model": "gpt-4o", "messages": [{"role": "user", "content": "What is the capital of Peru?"}]}


class Unanswered(Direct):
    def send(self, exchange):
        return exchange.answered()


def begin():
    return driver.send(Unanswered(openai_chat.read_request(BODY), None))


def call_once():
    reply = Reply(model="gpt-4o", usage=Usage(14, 8), finish_reasons=("stop",))
    driver.send(Direct(openai_chat.read_request(BODY), reply))


def nested(tokens=10**12, **options):
    stack = ExitStack()
    for name in ("tenant", "task", "step"):
        stack.enter_context(otel_tokens.budget(tokens=tokens, usd=10**6, calls=10**9, name=name, **options))
    return stack


def microseconds(calls, clock):
    start = clock()
    for _ in range(calls):
        call_once()
    return (clock() - start) / calls * 1e6


def added(rounds, calls, clock=time.process_time, **options):
    differences = []
    for _ in range(rounds):
        without = microseconds(calls, clock)
        with nested(**options):
            differences.append(microseconds(calls, clock) - without)
    return statistics.median(differences)


def round_trips(redis, calls=500):
    """Replies that the server wrote, by its own count."""
    with redis.client() as admin, nested(store=redis.url):
        call_once()
        before = admin.info("stats")["total_writes_processed"]
        microseconds(calls, time.process_time)
        return (admin.info("stats")["total_writes_processed"] - before - 1) / calls


def seconds_to_refuse(redis):
    start = time.perf_counter()
    try:
        with nested(store=redis.url):
            call_once()
    except otel_tokens.BudgetExceeded:
        return time.perf_counter() - start
    raise AssertionError("the call went through")


def _slow_reply(body):
    time.sleep(0.5)
    return Script(output=100)


def burst(server, usd, **options):
    """Seconds for 50 calls at once, through the openai SDK, whose replies each take half a second."""

    async def ask(client):
        reply = await client.chat.completions.create(**BODY | {"model": "gpt-5"}, **options)
        if options.get("stream"):
            async for _ in reply:
                pass

    async def together():
        async with server.async_openai() as client:
            start = time.perf_counter()
            await asyncio.gather(*(ask(client) for _ in range(50)))
            return time.perf_counter() - start

    with otel_tokens.budget(usd=usd) if usd else ExitStack():
        return asyncio.run(together())


def main():
    otel_tokens.instrument(tracer_provider=TracerProvider(), meter_provider=MeterProvider([InMemoryMetricReader()]))
    microseconds(500, time.process_time)
    print(f"memory                       {added(101, 200):7.1f} µs of CPU a call")
    print(f"memory, shared by key        {added(101, 200, key='acme', per='day'):7.1f} µs")
    print(f"memory, strict=False         {added(101, 200, strict=False):7.1f} µs")
    # Less than the model's longest reply, so that each request gets a cap.
    print(f"memory, capping              {added(101, 200, tokens=15_000):7.1f} µs")
    with ModelServer() as server:
        server.respond = _slow_reply
        burst(server, None)
        for stream in (False, True):
            for usd, max_tokens in ((None, None), (1000, None), (1, None), (1, 2000)):
                label = f"50 {'streams' if stream else 'calls'}, usd={usd}, max_tokens={max_tokens}"
                print(f"{label:42} {burst(server, usd, stream=stream, max_completion_tokens=max_tokens):5.1f} s")
    with tempfile.TemporaryDirectory() as folder, RedisServer(folder) as redis:
        for label, store in (("SQLite", f"sqlite://{folder}/budgets.db"), ("Redis", redis.url)):
            cpu, wall = (added(11, 50, clock, store=store) for clock in (time.process_time, time.perf_counter))
            print(f"{label:28} {cpu:7.0f} µs of CPU, {wall:.0f} µs on the clock")
        print(f"Redis round trips            {round_trips(redis):7.2f} a call")
        for count in (100, 1000):
            with nested(store=redis.url):
                in_flight = [begin() for _ in range(count)]
            wall = added(11, 50, time.perf_counter, store=redis.url)
            print(f"Redis, {count:4} calls in flight  {wall:7.0f} µs on the clock")
            for call in in_flight:
                call.replied(None)
        redis.process.send_signal(signal.SIGSTOP)
        print(f"Redis frozen: refused after  {seconds_to_refuse(redis):7.3f} s")
        redis.stop()
        print(f"Redis stopped: refused after {seconds_to_refuse(redis):7.3f} s")


if __name__ == "__main__":
    main()
