"""Files as users have them give the report of a clean one, or a message that names the cause."""

import gzip
import json
import random
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_tokens.report.sources import files
from otel_tokens.report.sources.load import load
from tests.report.support import as_json, cli, flat, otlp, save


def jaeger(spans, as_text=False):
    def convert(span):
        ids = {"traceID": f"{span.context.trace_id:x}", "spanID": f"{span.context.span_id:016x}"}
        parents = [ids | {"refType": "CHILD_OF", "spanID": f"{span.parent.span_id:016x}"}] if span.parent else []
        tags = [
            {
                "key": key,
                "value": json.dumps(value) if type(value) is tuple or (as_text and type(value) is not str) else value,
            }
            for key, value in span.attributes.items()
        ]
        times = {"startTime": span.start_time // 1000, "duration": (span.end_time - span.start_time) // 1000}
        return ids | times | {"operationName": span.name, "references": parents, "tags": tags}

    return json.dumps({"data": [{"traceID": "1", "spans": [convert(span) for span in spans]}], "errors": None}).encode()


def each_line(change):
    return lambda data: b"".join(change(line) for line in data.splitlines(keepends=True))


SAME = {
    "gzip": gzip.compress,
    "gzip in parts": each_line(gzip.compress),
    "byte order mark": lambda data: b"\xef\xbb\xbf" + data,
    "joined files with byte order marks": each_line(lambda line: b"\xef\xbb\xbf" + line),
    "CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "CR": lambda data: data.replace(b"\n", b"\r"),
    "blank lines": lambda data: b"\n" + data.replace(b"\n", b"\n \n\n"),
    "no last newline": bytes.rstrip,
    "zeros after a crash": lambda data: data + bytes(4096),
    "pretty-printed": each_line(lambda line: json.dumps(json.loads(line), indent=2).encode() + b"\n"),
    "an array": lambda data: json.dumps([json.loads(line) for line in data.splitlines()], indent=1).encode(),
    "delivered twice": lambda data: data + data,
    "with metrics": lambda data: b'{"resourceMetrics":[]}\n' + data + b'{"resourceLogs":[]}\n',
}


@pytest.mark.parametrize("kind", SAME)
def test_a_file_saved_another_way_gives_the_live_report(coder, tmp_path, kind):
    (tmp_path / "f").write_bytes(SAME[kind](coder.path.read_bytes()))
    assert cli("report", tmp_path / "f").stdout == coder.run.report()


def test_spans_in_any_order_over_several_files(coder, tmp_path):
    spans = random.Random(1).sample(coder.spans, len(coder.spans))
    paths = save(tmp_path / "a", spans[:9], 1), save(tmp_path / "b", spans[5:], 2)
    assert cli("report", *paths).stdout == coder.run.report()


@pytest.mark.parametrize("arguments", [["-"], []])
def test_standard_input(coder, arguments):
    assert cli("report", *arguments, input=gzip.compress(coder.path.read_bytes())).stdout == coder.run.report()


@pytest.mark.parametrize("as_text", [False, True])
def test_a_jaeger_download(coder, tmp_path, as_text):
    (tmp_path / "trace.json").write_bytes(jaeger(coder.spans, as_text))
    assert cli("report", tmp_path / "trace.json", coder.path).stdout == coder.run.report()
    assert cli("report", tmp_path / "trace.json").stdout == coder.run.report()


def test_a_jaeger_url(coder):
    seen = []

    class Jaeger(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append((self.path, self.headers["Authorization"]))
            self.send_response(404 if self.path.endswith("dead") else 200)
            self.send_header("content-type", "application/json" if "/api/" in self.path else "text/html")
            self.end_headers()
            self.wfile.write(jaeger(coder.spans))

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Jaeger) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        base = f"http://ann:s3cret@127.0.0.1:{server.server_port}/jaeger"
        found, gone, page = (cli("report", base + path) for path in ("/trace/ab12?uiFind=x", "/trace/dead", "/"))
        server.shutdown()
    assert found.stdout == coder.run.report()
    assert seen[0] == ("/jaeger/api/traces/ab12", "Basic YW5uOnMzY3JldA==")
    assert (gone.exit_code, page.exit_code) == (2, 2)
    assert "no such trace" in gone.stderr and "s3cret" not in gone.stderr
    assert "this is a web page" in page.stderr


def test_a_last_line_may_be_cut_off_anywhere(coder, tmp_path):
    whole = otlp(coder.spans[:1]).encode()
    last = '{"resourceSpans":[{"é":"\\u00e9\\n","a":[true,null,-1.5e3,{}],"scopeSpans":[]}]}'.encode()
    for length in range(1, len(last)):
        (tmp_path / "f").write_bytes(whole + last[:length])
        recording = load([str(tmp_path / "f")])
        assert len(recording.turns) == 1
        assert "line 2 is cut off" in recording.notes[0]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_crashed_run_is_reported_and_passes_no_gate(coder, tmp_path, pack):
    (tmp_path / "f").write_bytes(pack(coder.path.read_bytes())[:-40])
    result = cli("report", tmp_path / "f")
    assert result.exit_code == 0
    assert "is cut off, as by a crash" in flat(result.stdout) and result.stdout.startswith("coder")
    assert cli("report", tmp_path / "f", "--max-tokens", "1m").exit_code == 1


def test_spans_that_were_dropped_are_noticed(coder, tmp_path):
    assert "2 calls whose spans are not here" in as_json("report", save(tmp_path / "f", coder.spans[2:]))["notes"][0]


def with_input(value):
    item = {"key": "gen_ai.usage.input_tokens", "value": {"intValue": value}}
    return json.dumps(
        {"resourceSpans": [{"scopeSpans": [{"spans": [{"name": "chat", "attributes": [item]}]}]}]}
    ).encode()


GOOD = with_input("5") + b"\n"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "f: empty"),
        (b"hello\n", "f, line 1: not JSON at column 1, 'hello'"),
        (GOOD + b"\nWARNING: retrying\n" + GOOD, "f, line 3: not JSON"),
        (GOOD + GOOD[:30] + b"\n" + GOOD, "f, line 2: ends in the middle of a value"),
        (GOOD + b'{"resourceSpans": [x]}\n', "f, line 2: not JSON at column 20"),
        (GOOD[:30], "f: line 1 is cut off"),
        (b'{\n"resourceSpans": [\n oops\n]}', "f, line 3: not JSON"),
        (GOOD.decode().encode("utf-16"), "f, line 1: not UTF-8"),
        (b'{"name": "package"}', "f, line 1: JSON, but not OTLP spans"),
        (GOOD + b"[1]", "f, line 2: cannot read a span: neither OTLP"),
        (with_input("-5"), "line 1: cannot read span 'chat': gen_ai.usage.input_tokens must be a number, zero or more"),
        (with_input("n/a"), "gen_ai.usage.input_tokens must be a number, zero or more, not 'n/a'"),
        (b"[" * 1_000_000, "f, line 1: nested too deeply"),
        (b"[" + b"1" * 5000 + b"]", "too many digits"),
        (b"\x1f\x8bnot gzip at all", "f: Unknown compression"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_the_file_the_line_and_the_cause(tmp_path, data, message):
    (tmp_path / "f").write_bytes(data)
    result = cli("report", tmp_path / "f")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_missing_file_and_a_folder(tmp_path):
    assert "No such file" in cli("report", tmp_path / "none").stderr
    assert cli("report", tmp_path).exit_code == 2


@pytest.mark.parametrize("limit", ["MAX_VALUE_BYTES", "MAX_SOURCE_BYTES", "MAX_LINES"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_limits_hold_after_unzipping(tmp_path, monkeypatch, limit, pack):
    monkeypatch.setattr(files, limit, 1000)
    (tmp_path / "f").write_bytes(pack(b"\n" * 2000 + GOOD.replace(b"chat", b"x" * 2000)))
    result = cli("report", tmp_path / "f")
    assert result.exit_code == 2
    assert "larger than the limit of" in result.stderr and "1,000" in result.stderr


def places(value):
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(child, dict | list):
            yield from places(child)


@given(data=st.data(), in_record=st.booleans())
def test_any_damage_gives_a_report_or_a_message(coder, tmp_path_factory, data, in_record):
    batch = json.loads(otlp([*coder.spans[:3], coder.spans[-1]]))
    holder = next(
        at["value"] for at, _ in places(batch) if isinstance(at, dict) and at.get("key") == "otel_tokens.record"
    )
    record = json.loads(holder["stringValue"])
    at, key = data.draw(st.sampled_from(list(places(record if in_record else batch))))
    at[key] = data.draw(st.sampled_from([None, "", "x", -1, 0, 1.5, 10**400, float("nan"), [], [[]], {}, True]))
    if in_record:
        holder["stringValue"] = json.dumps(record)
    result = cli("report", "--html", tmp_path_factory.getbasetemp() / "damaged.html", input=json.dumps(batch))
    assert result.exit_code == 0 or (result.exit_code == 2 and "stdin, line 1" in result.stderr)


@pytest.mark.parametrize(
    ("pack", "item", "message"),
    [(gzip.compress, b"{},", "more items"), (bytes, b"[],", "more items"), (gzip.compress, b" " * 60, "unpacks to")],
)
@pytest.mark.parametrize("start", [b'{"data":[', b'{"data":[\n'])
def test_a_small_file_that_would_grow_into_gigabytes_is_refused(tmp_path, monkeypatch, pack, item, message, start):
    monkeypatch.setattr(files, "FREE_ITEMS", 1000)
    monkeypatch.setattr(files, "FREE_BYTES", 1_000_000)
    (tmp_path / "f").write_bytes(pack(start + item * 100_000 + b"{}]}"))
    result = cli("report", tmp_path / "f")
    assert result.exit_code == 2 and message in result.stderr
