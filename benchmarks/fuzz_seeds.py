"""Well-formed cases for each target of `benchmarks.fuzz` to start from."""

import json
import struct
from contextlib import suppress

import otel_tokens
from otel_tokens.testing import capture
from tests.report import support
from tests.report.test_files import jaeger
from tests.support import gemini, payloads
from tests.support.model_server import Bill, ModelServer, Script
from tests.transcripts.writers import ClaudeLog, CodexLog, prose

_RECORDED_FORMATS = {
    "openai.chat": "openai_chat",
    "openai.responses": "openai_responses",
    "openai.embeddings": "openai_embeddings",
    "anthropic.messages": "anthropic_messages",
    "google.generate_content": "gemini",
}
_SCHEMA = {
    "type": "object",
    "properties": {"path": {"type": ["string", "null"], "enum": ["a"]}, "next": {"anyOf": [{"$ref": "#/$defs/a"}]}},
    "$defs": {"a": {"type": "array", "items": {"$ref": "#"}, "description": "More."}},
    "required": ["path"],
}
_LOG = "".join(f"2026-01-01 10:00:{n:02} step {n} took 0.{n}s\n" for n in range(20))


def _history():
    call = {"id": "c", "type": "function", "function": {"name": "read_file", "arguments": '{"path": "a.log"}'}}
    exchange = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "c", "content": _LOG}]
    return [{"role": "user", "content": "Why?"}, *exchange, exchange[0], exchange[1] | {"content": _LOG + "."}]


def recorded(exchange):
    reply = exchange["response"]
    with suppress(ValueError):
        lines = [line[5:] for line in reply.splitlines() if line.startswith("data:") and "{" in line]
        reply = [json.loads(line) for line in lines[:8] + lines[8:][-8:]] if lines else json.loads(reply)
    return [_RECORDED_FORMATS[exchange["api"]], "agent", exchange["request"], reply]


def call():
    cases, bill, script = [], Bill(1, 300, 20, False), Script("Yes, so.", [("read_file", {"path": "a"})])
    tool = {"name": "read_file", "description": "Reads.", "parameters": _SCHEMA}
    for model in ("gpt-4o", "claude-sonnet-4-5", "gemini-2.5-flash", "llama-3"):
        for stream in (False, True):
            common = {"model": model, "stream": stream, "stream_options": {"include_usage": True}}
            for name, path, body in (
                ("openai_chat", "/chat/completions", {"messages": _history(), "tools": [{"function": tool}]}),
                ("openai_responses", "/responses", {"input": "Why?", "tools": [tool | {"type": "function"}]}),
                ("openai_completions", "/completions", {"prompt": ["Why?", [1, 2]]}),
                ("openai_embeddings", "/embeddings", {"input": ["Why?"]}),
                ("anthropic_messages", "/messages", {"messages": _history()[:1], "system": "Be brief."}),
            ):
                cases.append([name, "agent", common | body, payloads.build(path, common | body, script, bill)])
    contents = {"contents": [{"parts": [{"text": "Why?"}]}], "tools": [{"functionDeclarations": [tool]}]}
    usage = {"input_tokens": 9, "output_tokens": 3, "total_input_tokens": 9, "total_output_tokens": 3, "seconds": 2}
    text = {"type": "text", "text": "Yes."}
    reply = {"id": "a", "usage": usage, "status": "completed", "steps": [{"type": "model_output", "content": [text]}]}
    request = {"model": "m", "prompt": "Why?", "input": [text], "messages": _history(), "content": {"parts": [text]}}
    others = ("gemini_interactions", "gemini_embeddings", "langchain_messages")
    for name in (*others, "openai_images", "openai_transcriptions", "openai_decisions"):
        cases += [[name, "agent", request, each] for each in (reply, [reply | {"type": "done", "delta": text}])] * 20
    return [*cases, ["gemini", "agent", contents, gemini.reply([text], {"promptTokenCount": 9})]]


def media():
    files = (
        ("image", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 800, 600)),
        ("image", b"GIF89a" + struct.pack("<HH", 800, 600)),
        ("image", b"\xff\xd8\xff\xe0\0\x04ab\xff\xc0\0\x11\x08" + struct.pack(">HH", 600, 800)),
        *(("image", b"RIFF\0\0\0\0WEBPVP8" + kind + bytes(range(20))) for kind in (b" ", b"L", b"X")),
        ("audio", b"RIFF\0\0\0\0WAVEfmt " + bytes(12) + struct.pack("<I", 32_000)),
        ("audio", b"ID3\x04\0\0\0\0\0\x02ab\xff\xfb\x90\0Xing\0\0\0\x01\0\0\x01\0"),
        ("document", b"%PDF-1.4 <</Linearized 1 /N 3>>"),
        ("document", b"%PDF-1.4 <</Type /Pages /Kids [] /Count 3>> <</Count 2 /Type /Pages>>"),
        ("video", b"\0\0\0\x18ftypmp42"),
    )
    models = ("gpt-4o", "gpt-5-4", "claude-sonnet-4-5", "gemini-2-0-flash")
    return [[kind, model, content.decode("latin-1")] for kind, content in files for model in models]


def report():
    with ModelServer() as server, capture() as captured:
        with otel_tokens.run("agent", labels={"design": "a"}), otel_tokens.budget(calls=2, action="warn"):
            support.work(server, [("read_file", "a", _LOG * 2)] * 2)
        spans = captured.spans
    claude, codex = ClaudeLog(), CodexLog()
    for log in (claude, codex):
        log.user("Why?")
    claude.use("Read", {"file_path": "a"}, prose(300))
    claude.compact("So far.", preTokens=100)
    claude.reply()
    codex.reply("Looking.", ("ls", prose(300)))
    codex.reply()
    foreign = json.loads(jaeger(spans))
    for span in foreign["data"][0]["spans"]:
        span["tags"] = [tag for tag in span["tags"] if not tag["key"].startswith("otel_tokens.")]
    chat = [*_history(), {"role": "assistant", "content": "So."}]
    ours = [json.loads(support.otlp([span])) for span in spans]
    return [ours, [json.loads(jaeger(spans))], [foreign], claude.lines, codex.lines, [chat], [call()[0][2]]]


def prices():
    entry = {"input": 1, "output": 2.5, "cache_read": "0.1", "context_window": 8000}
    return [["[mine]", *(f"{key} = {json.dumps(value)}" for key, value in entry.items())], [{"m*": entry}]]


def settings():
    budget = {"tokens": "100", "usd": "0.5", "warn_at": "0.5", "name": "a", "key": "b", "per": "day", "strict": "true"}
    others = {"tool_categories": "a=file_reads", "live": "false", "capture_content": "SPAN_ONLY", "budget_scope": "run"}
    return [[{f"budget_{name}": value for name, value in budget.items()}], [others | {"budget_calls": "3"}]]
