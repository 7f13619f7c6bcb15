"""What `benchmarks.fuzz` runs. A target takes a case, which is any JSON array, and a folder for its files."""

import base64
import json
import math
import os
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from unittest import mock

import httpx
from msgspec.structs import astuple

import otel_tokens
from benchmarks.direct import Direct
from benchmarks.fuzz_seeds import recorded_spans
from otel_tokens import engine
from otel_tokens.calls import batch_sizes, driver
from otel_tokens.calls.framings import aws_event_stream, json_lines, server_sent_events
from otel_tokens.calls.reply_reader import ReplyReader, StreamReader
from otel_tokens.cli.times import parse_time
from otel_tokens.estimation.media import media_tokens
from otel_tokens.formats import batch_results
from otel_tokens.model import Endpoint, Format, Media, Usage
from otel_tokens.pricing import Prices
from otel_tokens.report.sources.load import load
from otel_tokens.runtime.errors import ConfigurationError
from otel_tokens.settings import PREFIX, Settings
from tests.report.support import cli
from tests.support.providers import AWS_EVENTS, aws_frame

PACKAGE = Path(otel_tokens.__file__).parent
# Every format, named as in the table of routes.
FORMATS = {
    f"{path.stem}.{name}".removesuffix(".FORMAT"): value
    for path in sorted(PACKAGE.glob("formats/[a-z]*.py"))
    for name, value in vars(import_module(f"otel_tokens.formats.{path.stem}")).items()
    if isinstance(value, Format)
}
_CONTENT_TYPES = {"sse": "text/event-stream", "lines": "application/x-ndjson", "aws": AWS_EVENTS, "chunks": AWS_EVENTS}
_NOW = 1_800_000_000.0
# These name code to import, a file to write or a server to call.
_NOT_FUZZED = ("TOKENIZER", "BUDGET_ON_EVENT", "BUDGET_STORE", "SAVE", "PRICES")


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


def _reader(wire_format, streamed, needs_every_event=False):
    return StreamReader(wire_format, server_sent_events, needs_every_event) if streamed else ReplyReader(wire_format)


def formats(case, folder):
    """Reading and sizing alone, which is many times quicker than a call."""
    if not (exchange := _exchange(case)):
        return
    wire_format, _, body, streamed, data = exchange
    request = wire_format.read_request(body)
    wire_format.cap_output(body, 10)
    if streamed:
        (in_pieces := _reader(wire_format, streamed)).feed(data[: len(data) // 2])
        in_pieces.finish(data[len(data) // 2 : -7])
    reply = _reader(wire_format, streamed).finish(data)
    parts = [part for item in (*request.messages, *reply.output) for part in wire_format.message_parts(item)]
    parts += [part for tool in request.tools for part in wire_format.tool_parts(tool)]
    sizer = engine.active.tracker.sizer("models.test", request.model)
    for part in (*request.preamble, *parts):
        assert {type(field) for field in astuple(part)[:4]} == {str}, "a part's field is not text"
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
            answer = _reader(wire_format, streamed, len(data) % 2).finish(data)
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


def _frame(framing, event):
    if framing == "chunks":
        return aws_frame("chunk", {"bytes": base64.b64encode(_bytes(event)).decode()})
    if framing == "aws":
        kind, payload = next(iter(event.items())) if event and isinstance(event, dict) else ("chunk", event)
        kind = kind.encode("ascii", "replace").decode()[:200]
        return aws_frame(kind, payload, "exception" if kind.endswith("Exception") else "event")
    return (b"data: %s\n\n" if framing == "sse" else b"%s\n") % _bytes(event)


def _response_bytes(framing, reply, damage):
    """A list is a stream's events. Each damage is an offset and the text that overwrites the bytes there."""
    data = bytearray(b"".join(_frame(framing, each) for each in reply) if isinstance(reply, list) else _bytes(reply))
    for each in damage:
        match each:
            case [int(offset), str(text)] if data:
                data[offset % len(data) : offset % len(data) + len(text)] = text.encode("latin-1", "replace")
    return bytes(data)


def _pieces(data, size):
    size = max(1 + size % 5000, len(data) // 200)
    return [data[at : at + size] for at in range(0, len(data), size)]


def framings(case, folder):
    """However a stream is cut into pieces, a framing finds the same events in it."""
    match case:
        case [_, _, _, str(framing), list(events), list(damage), int(size)]:
            data = _response_bytes(framing, events, damage)
            for split in (server_sent_events, json_lines, aws_event_stream):
                found, rest = [], b""
                for piece in _pieces(data, size):
                    more, rest = split(rest + piece)
                    found += more
                assert (found, rest) == split(data), "the pieces hold other events"


def http(case, folder):
    """A request and its response through httpx, so through routes, framings and gateways' headers. No socket opens."""
    match case:
        case [str(url), dict(body), dict(given), str(framing), reply, list(damage), int(size)]:
            data = _response_bytes(framing, reply, damage)
        case _:
            return
    headers = {"content-type": _CONTENT_TYPES.get(framing, "application/json")} | given
    headers = [(_bytes(name), _bytes(value)) for name, value in headers.items() if name.lower() != "content-encoding"]
    try:
        request = httpx.Request("POST", url, content=(sent := _bytes(body)))
    except (httpx.InvalidURL, ValueError):
        return

    def post(pieces):
        received = []

        def answer(request):
            received.append(request.read())
            return httpx.Response(200, headers=headers, content=iter(pieces))

        with otel_tokens.run() as run, otel_tokens.budget(usd=10**6, action="warn"):
            content = httpx.Client(transport=httpx.MockTransport(answer)).send(request).content
        assert content == data or received != [sent], "the app got other bytes"
        for turn in run.turns:
            assert not turn.categories or sum(turn.categories.values()) == turn.usage.input_tokens, "categories"
            assert min(turn.usage.input_tokens, turn.usage.output_tokens) >= 0, "a count is negative"
            assert not turn.cost or turn.cost.total >= 0, "a cost is negative"
        return [turn.source == "reported" and (turn.usage, turn.cost) for turn in run.turns]

    (folder / "spans.jsonl").write_bytes(b"")
    if request.url.is_absolute_url:
        assert post([data]) == post(_pieces(data, size)), "the bill depends on how the bytes arrive"


def batch(case, folder):
    endpoint = Endpoint("openai", "api.openai.com", 443, "https://api.openai.com/v1")
    lines = [line for line in case if isinstance(line, dict)]
    if (size := batch_sizes.size_of(engine.active, endpoint, lines)) is not None:
        expected = batch_sizes.bound_of(engine.active, endpoint, size, "").expected
        assert all(0 <= amount < math.inf for amount in expected.amounts(expected.most)), "not a bound"


def carrier(case, folder):
    """A worker refuses a carrier in so many words, or else can make a call under it and hand it on."""
    match case:
        case [dict(given)]:
            given = {name: _bytes(value).decode("utf-8", "surrogatepass") for name, value in given.items()}
        case _:
            return
    try:
        resumed = otel_tokens.resume(given, store=f"sqlite:///{folder}/budgets.db")
    except ConfigurationError:
        return
    wire_format = FORMATS["openai_chat"]
    request = wire_format.read_request({"model": "gpt-4o", "messages": [{"role": "user", "content": "Why?"}]})
    (saved := folder / "spans.jsonl").write_bytes(b"")
    with resumed, suppress(otel_tokens.BudgetExceeded):
        otel_tokens.resume(json.loads(json.dumps(otel_tokens.carrier())), store=f"sqlite:///{folder}/budgets.db")
        driver.send(Direct(request, wire_format.read_reply({"usage": {"prompt_tokens": 9, "completion_tokens": 2}})))
        assert len(load([str(saved)]).turns) == 1, "the call was not saved"


def times(case, folder):
    for typed in (item for item in case if isinstance(item, str)):
        try:
            assert math.isfinite(parse_time(typed, _NOW)), "not a time"
        except ValueError as error:
            assert "is not a time" in str(error), "an unclear refusal"


def report(case, folder):
    source = folder / "source.jsonl"
    source.write_bytes(data := b"\n".join(map(_bytes, case)))
    commands = (
        ["report", "--json"],
        ["report", "--html", folder / "page.html"],
        ["report", "--json", "--by", "day", "--by", "model", "--since", "2020-01-01"],
        ["whatif", "--json", "--cache", "on", "--keep-results", "1"],
        ["diff", source, "--max-increase=5"],
    )
    command = commands[len(data) % len(commands)]
    result = cli(*command, source)
    assert result.exit_code in (0, 1, 2), "exit code"
    if result.exit_code == 0 and "--json" in command:
        json.loads(result.stdout, parse_constant=int)  # Refuses NaN and Infinity.


def records(case, folder):
    """A report on sound spans, of which only `otel_tokens.record` is changed."""
    spans = json.loads(recorded_spans())
    values = [
        pair["value"]
        for span in spans["resourceSpans"][0]["scopeSpans"][0]["spans"]
        for pair in span["attributes"]
        if pair["key"] == "otel_tokens.record"
    ]
    for value, record in zip(values, case, strict=False):
        value["stringValue"] = json.dumps(record)
    report([spans], folder)


def trajectories(case, folder):
    report(case, folder)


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
