"""Runs the app and the servers in two processes, then holds what the app counted against the server's log."""

import argparse
import faulthandler
import json
import multiprocessing
import os
import sys
import tempfile
import time
from collections import Counter

from benchmarks.soak import locks
from benchmarks.soak.fates import CANCELLED, FIRST_NUMBER, MADE, NO_TEAM, NOT_MADE, REFUSED, TEAM_OUTPUT, WHOLE, fate_of

DEADLOCK_SECONDS = 300  # For a twentieth of the calls.
WARM_UP = 0.3  # The share of the calls in which caches and the outer run's list of turns fill up.
JUDGED_FROM = 150_000  # With fewer calls, they are still filling up after that.
MOST_GROWTH = 0.05  # In live blocks. Peak memory also rises once, as a stall fills the export queue.


def _serve(*arguments):
    from benchmarks.soak.servers import serve

    serve(*arguments)


def _drive(servers, results, options, folder):
    *urls, variables = servers.recv()
    for name in list(os.environ):
        if name.startswith(("OTEL_", "OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "AWS_")) or name.upper().endswith(
            "_PROXY"
        ):
            del os.environ[name]
    os.environ.update(variables)
    locks.install()
    from benchmarks.soak.app import App

    def on_sample(count):
        faulthandler.dump_traceback_later(DEADLOCK_SECONDS, exit=True)
        if options.calls >= 10_000:
            print(f"{app.memory[-1][0]:,} calls, {app.memory[-1][1]:.0f} MB", file=sys.stderr)
        # Twice for less than the exporter's timeout, and once for much longer.
        if seconds := {4: options.stall / 8, 8: options.stall, 14: options.stall / 8}.get(count):
            servers.send(seconds)

    faulthandler.dump_traceback_later(DEADLOCK_SECONDS, exit=True)
    app = App(options.calls, options.minutes * 60, urls, folder, on_sample)
    result = app.run()
    servers.send(0)
    sys.modules["otel_tokens"].flush()
    results.send(result)


def _saved_spans(path):
    with open(path, "rb") as file:
        for line in file:
            span = json.loads(line)["resourceSpans"][0]["scopeSpans"][0]["spans"][0]
            yield span, {pair["key"]: next(iter(pair["value"].values())) for pair in span["attributes"]}


def _counted(values, side):
    return int(values.get(f"gen_ai.usage.{side}_tokens", values.get(f"otel_tokens.estimate.{side}_tokens", 0)))


def _audit_call(values, fate, bills, figures):
    """What is wrong with one call's span, if anything."""
    if not values.get("otel_tokens.usage.billed", True):
        figures["not billed"] += 1
        return "a billed call counts as free" if bills else None
    source = values["otel_tokens.usage.source"]
    counted = _counted(values, "input"), _counted(values, "output")
    figures[source] += 1
    figures[f"{source} tokens"] += sum(counted)
    figures[f"{source} tokens in the server's log"] += sum(map(sum, bills))
    if sum(int(value) for key, value in values.items() if key.startswith("otel_tokens.context.tokens.")) != counted[0]:
        return "categories do not add up"
    if source == "reported":
        return None if counted in bills else "reported usage differs from the bill"
    if fate in WHOLE:
        return "a reply that was read to its end is estimated"
    if not bills:
        figures["cancelled before the server had it"] += 1
        return None if fate in CANCELLED else "a call without a bill is charged"
    is_wrong = "gen_ai.usage.input_tokens" in values and counted[0] != bills[0][0]
    return "a partial count differs from the bill" if is_wrong else None


def audit(path, app, log, exported, counters):
    figures, problems, seen = Counter(), Counter(app["faults"]), Counter()
    teams_output, teams_spend = Counter(), Counter()
    for span, values in _saved_spans(path):
        figures["spans"] += 1
        figures["spans that the receiver got"] += span["spanId"] in exported
        figures["runs"] += span["name"].startswith("invoke_agent")
        if "gen_ai.request.max_tokens" in values:
            number = int(values["gen_ai.request.max_tokens"])
            seen[number] += 1
            figures["waited for room in a budget"] += "otel_tokens.budget.waited" in values
            team, output = app["teams"][number - FIRST_NUMBER], _counted(values, "output")
            teams_output[team] += output
            # The servers stream their whole text under any cap, so a broken stream's estimate can pass its bill.
            teams_spend[team] += min(output, max((billed for _, billed in log.get(number, ())), default=0))
            if problem := _audit_call(values, fate_of(number), log.get(number, []), figures):
                problems[f"{problem} ({span['name']}, {fate_of(number)})"] += 1
    for number, outcome in enumerate(app["outcomes"], FIRST_NUMBER):
        may_not_have_begun = fate_of(number) in CANCELLED and number not in log
        bills = len(log.get(number, ()))
        # A call that a share of its team's budget cut short is charged, and then sent again or refused.
        is_resent = bills and app["teams"][number - FIRST_NUMBER] != NO_TEAM and seen[number] == bills
        problems["a call was billed twice"] += bills > 1 and not is_resent
        if outcome == MADE and seen[number] != 1 and not is_resent and not (may_not_have_begun and not seen[number]):
            problems[f"a call has {seen[number]} spans ({fate_of(number)})"] += 1
        problems["a refused call was sent"] += outcome == REFUSED and number in log and not is_resent
        problems["calls were not made in time"] += outcome == NOT_MADE
    figures["refused by a budget"] = app["outcomes"].count(REFUSED)
    figures |= Counter({f"calls through {api}": calls for api, calls in app["apis"].items()})
    for team, output in app["teams' output"].items():
        figures["budgets with waiting calls"] += 1
        figures["of those budgets were nine tenths spent"] += output > 0.9 * TEAM_OUTPUT
        problems["a team's budget differs from its spans"] += output != teams_output[team]
        problems["a team spent more than its limit"] += teams_spend[team] > TEAM_OUTPUT
    sources = ("reported", "partial", "estimated")
    expected = sum(figures[source] for source in sources), sum(figures[f"{source} tokens"] for source in sources)
    for name, totals in (app["totals"] | {"the exported counters": counters}).items():
        problems[f"{name}: {totals} calls and tokens, and the spans have {expected}"] += totals != expected
    problems["runs without a span"] += abs(app["runs"] - figures["runs"])
    problems["streams or holds left open"] += app["left open"]
    problems["the last span did not reach the receiver"] += span["spanId"] not in exported
    if len(app["outcomes"]) >= JUDGED_FROM:
        warm = app["memory"][round(len(app["memory"]) * WARM_UP) - 1 :]
        problems["memory grows after warm-up"] += warm[-1][2] > warm[0][2] * (1 + MOST_GROWTH)
    return figures, +problems


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak")
    parser.add_argument("--calls", type=int, default=200_000)
    parser.add_argument("--minutes", type=float, default=60, help="stop making calls after this long")
    parser.add_argument("--stall", type=float, default=40, help="the receiver's longest stall, in seconds")
    parser.add_argument("--protocol", choices=("grpc", "http/protobuf"), default="grpc")
    options, started = parser.parse_args(), time.monotonic()
    if options.calls < 100:
        parser.error("--calls is at least 100")
    spawn = multiprocessing.get_context("spawn")
    (servers, servers_end), (results, results_end) = spawn.Pipe(), spawn.Pipe()
    with tempfile.TemporaryDirectory() as folder:
        spawn.Process(target=_serve, args=(servers_end, options.protocol), daemon=True).start()
        driver = spawn.Process(target=_drive, args=(servers, results_end, options, folder), daemon=True)
        driver.start()
        results_end.close()
        servers_end.close()
        try:
            app = results.recv()
        except EOFError:
            sys.exit("The app crashed or deadlocked; its stacks are above.")
        driver.join()
        servers.send(None)
        log, exported, counters, stalled = servers.recv()
        figures, problems = audit(f"{folder}/spans.jsonl", app, log, exported, counters)
    problems += Counter({"the app did not exit cleanly": driver.exitcode != 0})
    print(f"{options.calls:,} calls in {time.monotonic() - started:.0f} s; {stalled} exports met a stalled receiver")
    for name, figure in sorted(figures.items()):
        print(f"{figure:>14,}  {name}")
    print("Collections forced inside a lock, by the module that made it:")
    for module, count in app["collections"].most_common():
        print(f"{count:>14,}  {module}")
    print(f"{app['reentries']:>14,}  times that httpx would have deadlocked on its own pool")
    for error, count in app["noise"].items():
        print(f"{count:>14,}  ignored while cleaning up dropped streams: {error}")
    for done, megabytes, blocks in app["memory"]:
        print(f"{done:>14,}  calls: {megabytes:.1f} MB at the peak, {blocks:,} allocated blocks")
    for problem, count in problems.items():
        print(f"PROBLEM, {count:,} times: {problem}")
    sys.exit(bool(problems))
