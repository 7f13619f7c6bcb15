"""Fuzzes our parsers with atheris: `python -m benchmarks.fuzz TARGET [--seconds N] [--recordings DIR]`.

A case fails if the guard catches a fault, anything but a clear refusal is raised, a span is lost, categories do not
add up, or it takes over a second of CPU. The first case of each kind of failure is printed and kept in `--keep`.
"""

import argparse
import base64
import gzip
import json
import logging
import math
import os
import random
import signal
import sys
import tempfile
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from unittest import mock

import atheris

with atheris.instrument_imports(include=["otel_tokens"]):
    import otel_tokens
    from benchmarks.direct import Direct
    from otel_tokens import engine
    from otel_tokens.calls import driver
    from otel_tokens.calls.framings import server_sent_events
    from otel_tokens.calls.reply_reader import ReplyReader
    from otel_tokens.estimation.media import media_tokens
    from otel_tokens.formats import batch_results
    from otel_tokens.model import Endpoint, Media, Usage
    from otel_tokens.pricing import Prices
    from otel_tokens.report.render import (
        charts,  # noqa: F401
        contents,  # noqa: F401
        diff_contents,  # noqa: F401
        json_output,  # noqa: F401
        page,  # noqa: F401
        terminal,  # noqa: F401
    )
    from otel_tokens.report.sources.load import load
    from otel_tokens.runtime import guard
    from otel_tokens.runtime.errors import ConfigurationError
    from otel_tokens.settings import PREFIX, Settings

    PACKAGE = Path(otel_tokens.__file__).parent
    _MODULES = {
        path.stem: import_module(f"otel_tokens.formats.{path.stem}") for path in PACKAGE.glob("formats/[a-z]*.py")
    }

from benchmarks import fuzz_seeds
from benchmarks.mutations import Mutator, words_in
from tests.report.support import cli

FORMATS = {name: module.FORMAT for name, module in _MODULES.items() if hasattr(module, "FORMAT")}
MAX_CASE_BYTES = 60_000
SLOW_SECONDS = 1
# These name code to import, a file to write or a server to call.
_NOT_FUZZED = ("TOKENIZER", "BUDGET_ON_EVENT", "BUDGET_STORE", "SAVE", "PRICES")


class TooSlow(BaseException):
    """Not an Exception, which the guard would catch."""


def _bytes(value):
    return (value if isinstance(value, str) else json.dumps(value)).encode("utf-8", "surrogatepass")


def _exchange(case):
    """A format, a run's name, a request's body, whether the reply is streamed, and its bytes."""
    match case:
        case [str(name), str(label), dict(body), list(events)] if name in FORMATS:
            return FORMATS[name], label, body, True, b"".join(b"data: %s\n\n" % _bytes(event) for event in events)
        case [str(name), str(label), dict(body), reply] if name in FORMATS:
            return FORMATS[name], label, body, False, _bytes(reply)
    return None


def formats(case, folder):
    """Reading and sizing alone, which is many times quicker than a call."""
    if not (exchange := _exchange(case)):
        return
    wire_format, _, body, streamed, data = exchange
    request, in_pieces = (
        wire_format.read_request(body),
        ReplyReader(wire_format, server_sent_events if streamed else None),
    )
    wire_format.cap_output(body, 10)
    if streamed:
        in_pieces.feed(data[: len(data) // 2])
        in_pieces.finish(data[len(data) // 2 : -7])
    reply = ReplyReader(wire_format, server_sent_events if streamed else None).finish(data)
    parts = [part for item in (*request.messages, *reply.output) for part in wire_format.message_parts(item)]
    parts += [part for tool in request.tools for part in wire_format.tool_parts(tool)]
    sizer = engine.active.tracker.sizer("models.test", request.model)
    for part in (*request.preamble, *parts):
        assert {type(field) for field in part[:4]} == {str}, "a part's field is not text"
        assert 0 <= sizer.part(part) < math.inf, "not a size"
    batch_results.read_result({"response": {"body": case[-1]}}, 0)


def call(case, folder):
    """Two calls of one conversation, from the request's body to the saved spans and their report."""
    if not (exchange := _exchange(case)):
        return
    wire_format, label, body, streamed, data = exchange
    saved = folder / "spans.jsonl"
    saved.write_bytes(b"")
    with otel_tokens.run(label, labels={label: label}) as run, otel_tokens.budget(tokens=10**15, action="warn"):
        for _ in range(2):
            request = wire_format.read_request(body)
            answer = ReplyReader(wire_format, server_sent_events if streamed else None, len(data) % 2).finish(data)
            driver.send(Direct(request, answer, Endpoint("openai", "models.test", 443, "https://models.test/")))
            more = [*answer.output, *request.messages[-2:]]
            body = {key: [*value, *more] if value is request.messages else value for key, value in body.items()}
    for turn in run.turns:
        assert not turn.categories or sum(turn.categories.values()) == turn.usage.input_tokens, "categories"
        assert min(turn.categories.values(), default=0) >= 0, "a category is negative"
    assert saved.read_bytes().count(b"\n") == 3, "a span was not saved"
    if not answer.pending:
        assert sum(turn.usage.total_tokens for turn in load([str(saved)]).turns) == run.usage.total_tokens, "read back"
    if len(data) % 8 == 0:
        run.report().encode()


def media(case, folder):
    match case:
        case [str(kind), str(model), str(content)]:
            source = base64.b64encode(content.encode("latin-1", "replace").ljust(48)).decode()
            for each in (source, f"data:;base64,{source}", content):
                assert 0 <= media_tokens(Media(kind, each), model, len) < math.inf, "not a count"


def report(case, folder):
    source, commands = folder / "source.jsonl", (["report", "--json"], ["report", "--html", folder / "page.html"])
    source.write_bytes(data := b"\n".join(map(_bytes, case)))
    result = cli(*(*commands, ["diff", source, "--max-increase=5"])[len(data) % 3], source)
    assert result.exit_code in (0, 1, 2), "exit code"
    if result.exit_code == 0 and len(data) % 3 == 0:
        json.loads(result.stdout, parse_constant=int)  # Refuses NaN and Infinity.


def prices(case, folder):
    (path := folder / "prices.toml").write_bytes(b"\n".join(map(_bytes, case)))
    for source in (path, *(item for item in case if isinstance(item, dict))):
        with suppress(ConfigurationError):
            cost = Prices(source).tariff(Endpoint("openai"), "mine", 0).cost(Usage(1000, 100, 10, 10))
            assert cost is None or 0 <= cost.total / 1 < math.inf, "not a cost"


def settings(case, folder):
    for given in (item for item in case if isinstance(item, dict)):
        given = {name: value for name, value in given.items() if name.upper() not in _NOT_FUZZED}
        variables = {PREFIX + name.upper(): str(value) for name, value in given.items()}
        for options, environment in ((given, {}), ({}, variables)):
            with mock.patch.object(os, "environ", environment), suppress(ConfigurationError):
                engine.Engine(Settings.load(options))


TARGETS = {target.__name__: target for target in (formats, call, media, report, prices, settings)}


def _too_slow(*_):
    raise TooSlow


def _checked(target, folder, keep):
    failures = set()

    def note(data, error):
        frames = traceback.extract_tb(error.__traceback__)
        place = next((frame for frame in reversed(frames) if frame.filename.startswith(str(PACKAGE))), frames[-1])
        kind = f"{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
        if kind not in failures:
            failures.add(kind)
            (keep / f"{target.__name__}-{kind}.json").write_bytes(data)
            print(f"FAILED {kind}: {str(error)[:150]!a}", flush=True)

    def check(data):
        guard.fault_listeners[:] = [lambda stage, error: note(data, error)]
        case = json.loads(data)
        signal.setitimer(signal.ITIMER_VIRTUAL, SLOW_SECONDS)
        try:
            target(case, folder)
        except (Exception, TooSlow) as error:
            note(data, error)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    return check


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


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fuzz")
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--recordings", type=Path, help="a folder of recorded exchanges, as *.jsonl.gz")
    parser.add_argument("--keep", type=Path, default=Path(tempfile.gettempdir(), "otel-tokens-fuzz"))
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        del os.environ[name]
    logging.disable()
    (folder := options.keep / options.target).mkdir(parents=True, exist_ok=True)  # libFuzzer exits without clean-up.
    kind = "call" if options.target == "formats" else options.target
    cases = getattr(fuzz_seeds, kind)()
    for path in sorted(options.recordings.glob("*.jsonl.gz")) if options.recordings and kind == "call" else ():
        with gzip.open(path) as lines:
            cases += [fuzz_seeds.recorded(json.loads(line)) for line in lines]
    seeds = [seed for case in cases if len(seed := json.dumps(case).encode()) < MAX_CASE_BYTES // 2]
    otel_tokens.instrument(save=folder / "spans.jsonl", capture_content="SPAN_ONLY")
    TARGETS[options.target](cases[0], folder)  # Imports are not slowness.
    signal.signal(signal.SIGVTALRM, _too_slow)
    parts = {"call": ("formats", "context"), "report": ("report", "telemetry", "formats")}.get(kind, ("",))
    words = words_in(*(PACKAGE / part for part in parts))
    flags = [f"-max_total_time={options.seconds}", f"-max_len={MAX_CASE_BYTES}", f"-artifact_prefix={folder}/"]
    flags += ["-len_control=0", "-cross_over=0", "-verbosity=0", "-print_final_stats=1", "-timeout=60"]
    check = _checked(TARGETS[options.target], folder, options.keep)
    atheris.Setup(
        [sys.argv[0], *flags], lambda data: data.strip() and check(data), custom_mutator=_mutating(words, seeds)
    )
    atheris.Fuzz()


if __name__ == "__main__":
    main()
