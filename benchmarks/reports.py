"""Time and memory of `otel-tokens report`, `diff` and `whatif` on large files, and how soon the command line answers.

    python benchmarks/reports.py [--all] [CALLS ...]

It records a real agent against a loopback server with `save=`, then writes that trace again and again under new ids,
for 50 tenants over 30 days. The file has the spans of the calls, the runs and the tools. Memory is the most that the
command and its worker processes held together, read from /proc, so this needs Linux.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import otel_tokens
from otel_tokens.conversations.blocks import next_serial
from tests.report.support import TOOLS, source_code, work
from tests.support.model_server import ModelServer

# Calls in a run, and tools. Each run's first call lists every tool.
SHAPES = {
    "in runs of 25, with 5 tools": (25, TOOLS),
    "in runs of one, with 20 tools": (1, [f"{name}_{n}" for name in TOOLS for n in range(4)]),
}
TENANTS, DAYS, RUNS_IN_A_CONVERSATION = 50, 30, 4
TENANT, CONVERSATION = "tenant-000000", "chat-000000"
MOST_LISTED = 200_000  # Calls. To list each one takes several kilobytes of memory for it.
COMMAND = str(Path(sys.executable).with_name("otel-tokens"))


def record(path: Path, turns: int, tools: Sequence[str]) -> tuple[str, set[str]]:
    """Return the saved spans of one run, and the ids in them."""
    fetch = otel_tokens.tool(source_code)
    steps = [
        (TOOLS[n % 3], f"file {n % 10}", lambda n=n: fetch(f"f{n % 10}", 5 + n * 7 % 90)) for n in range(turns - 1)
    ]
    for _ in range(1000):
        next_serial()  # Python shares small integers, and the blocks of a long recording have large ids.
    path.unlink(missing_ok=True)
    os.environ.update({f"OTEL_{signal}_EXPORTER": "none" for signal in ("TRACES", "METRICS", "LOGS")})
    otel_tokens.instrument(save=str(path))
    with (
        ModelServer() as server,
        otel_tokens.run("coder", labels={"tenant": TENANT}, conversation_id=CONVERSATION) as run,
    ):
        work(server, steps, tools=tools)
    otel_tokens.uninstrument()
    text = path.read_text()
    followed = {turn.delta.conversation for turn in run.turns if turn.delta}
    return text, {run.id, *re.findall(r'"traceId":"(\w+)"', text), *followed}


def write(path: Path, text: str, ids: set[str], copies: int) -> None:
    times = set(re.findall(r'(?<=TimeUnixNano":")\d{10}', text))
    pieces = re.split(f'({"|".join([*ids, TENANT, CONVERSATION])}|(?<=TimeUnixNano":")\\d{{10}})', text)
    originals = pieces[1::2]
    with path.open("w") as file:
        for copy in range(copies):
            conversation, earlier = copy // RUNS_IN_A_CONVERSATION, (copies - copy) * DAYS * 86_400 // copies
            new = {TENANT: f"tenant-{conversation % TENANTS}", CONVERSATION: f"chat-{conversation}"}
            new |= {each: f"{each[:-6]}{copy:06x}" for each in ids} | {each: str(int(each) - earlier) for each in times}
            pieces[1::2] = map(new.__getitem__, originals)
            file.write("".join(pieces))


def held(pid: int) -> int:
    """Return the kilobytes of a process and its children. Pages that they share count once."""
    with suppress(OSError, TypeError):
        own = int(re.search(r"Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[1])
        children = [
            child for task in Path(f"/proc/{pid}/task").glob("*/children") for child in task.read_text().split()
        ]
        return own + sum(held(int(child)) for child in children)
    return 0


def measure(*arguments: str) -> tuple[float, float, float, str]:
    """Seconds of CPU in all processes, seconds on the clock, peak megabytes, and the output."""
    started, peak, ticks = time.perf_counter(), 0, count()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen([COMMAND, *arguments], stdout=output, stderr=output)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            if next(ticks) % 50 == 0:  # Reading it walks every page, on a core that the command needs.
                peak = max(peak, held(process.pid))
            time.sleep(0.01)
        usage = ended[2]
        output.seek(0)
        megabytes = max(peak, usage.ru_maxrss) / 1e3
        return usage.ru_utime + usage.ru_stime, time.perf_counter() - started, megabytes, output.read(2000)


def show(what: str, *arguments: str, expect: str) -> None:
    cpu, clock, megabytes, output = measure(*arguments)
    if expect not in output:
        raise SystemExit(f"{what}: expected {expect!r} in\n{output}")
    print(f"{what:<44} {cpu:6.2f} s CPU {clock:7.2f} s {megabytes:6.0f} MB", flush=True)


def show_the_rest(path: str, calls: int, folder: str) -> None:
    expect = f"in {calls:,} calls"
    show(
        "  --by tenant --by day --csv", "report", path, "--by", "tenant,day", "--csv", f"{folder}/a.csv", expect=expect
    )
    show("  --by conversation", "report", path, "--by", "conversation", expect=expect)
    show("  --label, one tenant", "report", path, "--label", "tenant=tenant-0", expect="tenant=tenant-0")
    show("  --html", "report", path, "--html", f"{folder}/page.html", expect=expect)
    show("  diff, half on each side", "diff", path, "--at", f"{DAYS // 2}d", expect="the noise")
    show("  whatif", "whatif", path, expect="As recorded")
    if calls <= MOST_LISTED:
        show("  --json, which lists each call", "report", path, "--json", expect=f'"calls":{calls},')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("calls", nargs="*", type=int, default=[100_000])
    parser.add_argument("--all", action="store_true", help="also time CSV, HTML, JSON, a filter, diff and whatif")
    arguments = parser.parse_args()
    for command in (["--help"], ["report", "--help"]):
        print(f"{' '.join(command):<44} {statistics.median(measure(*command)[0] for _ in range(9)) * 1000:6.0f} ms CPU")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "spans.jsonl")
        for calls in arguments.calls:
            for shape, (turns, tools) in SHAPES.items():
                run, expect = record(path, turns, tools), f"in {calls:,} calls"
                write(path, *run, calls // turns)
                print(f"{calls:,} calls {shape}, {path.stat().st_size / 1e6:,.0f} MB")
                show("  --by tenant --by day", "report", str(path), "--by", "tenant", "--by", "day", expect=expect)
                show("  report", "report", str(path), expect=expect)
                if arguments.all:
                    show_the_rest(str(path), calls, folder)
        path.write_text("[" * 10_000_000)
        show("refusing ten million brackets", "report", str(path), expect="more items than the limit")
        os.truncate(path, 2_000_000_000)
        show("refusing a 2 GB line", "report", str(path), expect="larger than the limit")


if __name__ == "__main__":
    main()
