"""Fuzzes our parsers with atheris: `python -m benchmarks.fuzz TARGET [--seconds N] [--recordings DIR] [--case FILE]`.

A case fails if the guard catches a fault, anything but a clear refusal is raised, a span is lost, categories do not
add up, or it takes over a second of CPU. The first case of each kind of failure is printed and kept in `--keep`.
"""

import argparse
import gzip
import json
import logging
import os
import pkgutil
import random
import signal
import sys
import tempfile
import time
import traceback
from contextlib import nullcontext, suppress
from importlib import import_module
from pathlib import Path

from benchmarks.mutations import Mutator, words_in

# Each target's seeds, and the parts of the package whose strings make good words for it.
TARGETS = {
    "formats": ("call", "formats conversations"),
    "call": ("call", "formats conversations"),
    "framings": ("http", "calls"),
    "http": ("http", "formats calls"),
    "media": ("media", "estimation"),
    "report": ("report", "report telemetry formats"),
    "records": ("records", "telemetry conversations"),
    "trajectories": ("trajectories", "report/sources formats"),
    "batch": ("batch", "formats"),
    "carrier": ("carrier", "scope budgets"),
    "times": ("times", "cli"),
    "prices": ("prices", "pricing"),
    "settings": ("settings", "."),
}
PACKAGE = Path(__file__).parents[1] / "otel_tokens"
MAX_CASE_BYTES = 60_000
SLOW_SECONDS = 1
_LOADED_LATE = ("report", "advice", "cli", "calls")  # Imported at the start, so that their coverage guides the search.


class TooSlow(BaseException):
    """Not an Exception, which the guard would catch."""


def _too_slow(*_):
    raise TooSlow


class Checker:
    """Runs cases until its CPU time is up, and then ends the process, as libFuzzer never returns."""

    def __init__(self, target, folder, seconds):
        self.target, self.folder, self.seconds = target, folder, seconds
        self.cases, self.failures, self.started = 0, set(), None

    def note(self, data, error):
        frames = traceback.extract_tb(error.__traceback__)
        place = next((frame for frame in reversed(frames) if frame.filename.startswith(str(PACKAGE))), frames[-1])
        kind = f"{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
        if kind not in self.failures:
            self.failures.add(kind)
            (kept := Path(f"{self.folder}-{kind}.json")).write_bytes(data)
            print(f"FAILED {kept}: {str(error)[:150]!a}", flush=True)

    def __call__(self, data):
        if not data.strip():
            return
        self.started = self.started or time.process_time()
        sys.modules["otel_tokens.runtime.guard"].fault_listeners[:] = [lambda stage, error: self.note(data, error)]
        case = json.loads(data)
        signal.setitimer(signal.ITIMER_VIRTUAL, SLOW_SECONDS)
        try:
            self.target(case, self.folder)
        except (Exception, TooSlow) as error:
            self.note(data, error)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        self.cases += 1
        if time.process_time() - self.started > self.seconds:
            print(f"{self.target.__name__}: {self.cases:,} cases, {len(self.failures)} kinds of failure", flush=True)
            os._exit(bool(self.failures))


def _mutating(words, seeds):
    def mutate(data, most, seed):
        chance = random.Random(seed)
        case = json.loads(data if data.strip() and chance.random() < 0.8 else chance.choice(seeds))
        with suppress(RecursionError):
            for _ in range(chance.choice((1, 1, 2, 4))):
                Mutator(words, chance).mutate(case)
            if len(changed := json.dumps(case).encode()) <= most and changed.count(b"[") < 5000:
                json.loads(f"{'[' * 300}{changed.decode()}{']' * 300}")  # Leaves the harness some stack.
                return changed
        return chance.choice(seeds)

    return mutate


def _seeds(kind, recordings):
    from benchmarks import fuzz_seeds

    cases = getattr(fuzz_seeds, kind)()
    read = {"call": fuzz_seeds.recorded_call, "http": fuzz_seeds.recorded_http}.get(kind)
    for path in sorted(recordings.rglob("*.jsonl.gz")) if recordings and read else ():
        with gzip.open(path) as lines:
            cases += filter(None, (read(json.loads(line)) for line in lines))
    return [seed for case in cases if len(seed := json.dumps(case).encode()) < MAX_CASE_BYTES // 2]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fuzz")
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=float, default=60, help="of CPU time")
    parser.add_argument("--recordings", type=Path, help="a folder of recorded exchanges, as *.jsonl.gz")
    parser.add_argument("--keep", type=Path, default=Path(tempfile.gettempdir(), "otel-tokens-fuzz"))
    parser.add_argument("--case", type=Path, help="run only this kept case, and show its traceback")
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        del os.environ[name]
    logging.disable()
    (folder := options.keep / options.target).mkdir(parents=True, exist_ok=True)  # libFuzzer exits without clean-up.
    atheris = None if options.case else import_module("atheris")
    with atheris.instrument_imports(include=["otel_tokens"]) if atheris else nullcontext():
        import otel_tokens
        from benchmarks import fuzz_targets
        from otel_tokens.runtime import guard

        for part in _LOADED_LATE:
            for module in pkgutil.walk_packages([str(PACKAGE / part)], f"otel_tokens.{part}."):
                import_module(module.name)
    target, (kind, parts) = getattr(fuzz_targets, options.target), TARGETS[options.target]
    seeds = _seeds(kind, options.recordings)
    otel_tokens.instrument(save=folder / "spans.jsonl", capture_content="SPAN_ONLY")
    target(json.loads(seeds[0]), folder)  # Imports are not slowness.
    if options.case:
        guard.fault_listeners.append(lambda stage, error: traceback.print_exception(error))
        return target(json.loads(options.case.read_bytes()), folder)
    signal.signal(signal.SIGVTALRM, _too_slow)
    words = words_in(*(PACKAGE / part for part in parts.split()))
    flags = [f"-max_len={MAX_CASE_BYTES}", f"-artifact_prefix={folder}/"]
    flags += ["-len_control=0", "-cross_over=0", "-verbosity=0", "-timeout=120"]
    atheris.Setup(
        [sys.argv[0], *flags], Checker(target, folder, options.seconds), custom_mutator=_mutating(words, seeds)
    )
    return atheris.Fuzz()


if __name__ == "__main__":
    main()
