"""Time and memory of `otel-tokens report` and `diff` on large files, and how soon the command line answers.

    python benchmarks/reports.py [CALLS ...]

It records a real agent against a loopback server, then writes that trace again and again under new ids. The file has
the spans of the calls, the runs and the tools.
"""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import otel_tokens
from otel_tokens.conversations.blocks import next_serial
from otel_tokens.testing import capture
from tests.report.support import TOOLS, otlp, source_code, work
from tests.support.model_server import ModelServer

# Calls in a run, tokens that its first call reads from a cache, and tools. Each run's first call lists every tool.
SHAPES = {
    "in runs of 25": (25, 0, TOOLS),
    "in runs of one": (1, 0, TOOLS),
    "in runs of one, cached": (1, 2048, TOOLS),
    "in runs of one, with 20 tools": (1, 0, [f"{name}_{n}" for name in TOOLS for n in range(4)]),
}
COMMAND = str(Path(sys.executable).with_name("otel-tokens"))


def record(turns: int, cached: int, tools: Sequence[str]) -> tuple[str, set[str]]:
    """One run as a line of OTLP JSON, and the ids in it."""
    fetch = otel_tokens.tool(source_code)
    steps = [
        (TOOLS[n % 3], f"file {n % 10}", lambda n=n: fetch(f"f{n % 10}", 5 + n * 7 % 90)) for n in range(turns - 1)
    ]
    for _ in range(1000):
        next_serial()  # Python shares small integers, and the blocks of a long recording have large ids.
    with ModelServer() as server, capture() as captured, otel_tokens.run("coder") as run:
        if cached:
            server.script(input=cached + 300, cache_read=cached)
        work(server, steps, tools=tools)
    conversations = {turn.delta.conversation for turn in run.turns if turn.delta}
    return otlp(captured.spans), {run.id, f"{captured.spans[0].context.trace_id:032x}", *conversations}


def write(path: Path, line: str, ids: set[str], copies: int) -> None:
    pieces = re.split(f"({'|'.join(ids)})", json.dumps(json.loads(line), separators=(",", ":")) + "\n")
    originals = pieces[1::2]
    with path.open("w") as file:
        for copy in range(copies):
            pieces[1::2] = [f"{original[:-6]}{copy:06x}" for original in originals]
            file.write("".join(pieces))


def measure(*arguments: str) -> tuple[float, float, float, str]:
    """Seconds of CPU, seconds on the clock, peak megabytes, and the output."""
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen([COMMAND, *arguments], stdout=output, stderr=output)
        _, _, usage = os.wait4(process.pid, 0)
        output.seek(0)
        megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        return usage.ru_utime + usage.ru_stime, time.perf_counter() - started, megabytes, output.read(2000)


def show(what: str, *arguments: str, expect: str) -> None:
    cpu, clock, megabytes, output = measure(*arguments)
    if expect not in output:
        raise SystemExit(f"{what}: expected {expect!r} in\n{output}")
    print(f"{what:<44} {cpu:6.2f} s CPU {clock:7.2f} s {megabytes:6.0f} MB", flush=True)


def main() -> None:
    for command in (["--help"], ["report", "--help"]):
        print(f"{' '.join(command):<44} {statistics.median(measure(*command)[0] for _ in range(9)) * 1000:6.0f} ms CPU")
    with tempfile.TemporaryDirectory() as folder:
        path, page = Path(folder, "spans.jsonl"), str(Path(folder, "page.html"))
        for calls in map(int, sys.argv[1:] or [100_000]):
            for shape, (turns, cached, tools) in list(SHAPES.items())[: None if calls <= 100_000 else 1]:
                run, expect = record(turns, cached, tools), f"in {calls:,} calls"
                write(path, *run, calls // turns)
                print(f"{calls:,} calls {shape}, {path.stat().st_size / 1e6:,.0f} MB")
                show("  report", "report", str(path), expect=expect)
                if calls <= 100_000:
                    show("  with --html", "report", str(path), "--html", page, expect=expect)
                    show("  with --json", "report", str(path), "--json", expect=f'"calls":{calls},')
                    write(path, *run, calls // turns // 2)
                    show("  diff, half on each side", "diff", str(path), str(path), expect="as many tokens")
        path.write_text("[" * 10_000_000)
        show("refusing ten million brackets", "report", str(path), expect="nested too deeply")
        os.truncate(path, 2_000_000_000)
        show("refusing a 2 GB line", "report", str(path), expect="larger than the limit")


if __name__ == "__main__":
    main()
