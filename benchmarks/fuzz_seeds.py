"""Well-formed cases for each target of `benchmarks.fuzz` to start from."""

import base64
import json
import struct
import tempfile
from contextlib import suppress
from functools import cache

import otel_tokens
from otel_tokens.calls.framings import aws_event_stream
from otel_tokens.testing import capture
from tests.report import support
from tests.report.test_files import jaeger
from tests.support import gemini, payloads, providers
from tests.support.model_server import Bill, ModelServer, Script
from tests.transcripts.test_mini_swe_agent import trajectory
from tests.transcripts.writers import ClaudeLog, CodexLog, prose

_RECORDED_FORMATS = {
    "openai.chat": "openai_chat",
    "openai.responses": "openai_responses",
    "openai.embeddings": "openai_embeddings",
    "anthropic.messages": "anthropic_messages",
    "google.generate_content": "gemini",
    "bedrock.converse": "bedrock_converse",
    "bedrock.converse_stream": "bedrock_converse",
    "cohere.chat": "cohere.CHAT",
    "cohere.chat_v1": "cohere_v1.CHAT",
    "cohere.generate": "cohere_v1.GENERATION",
    "cohere.embed": "cohere.EMBEDDINGS",
    "ollama.chat": "ollama.CHAT",
    "ollama.generate": "ollama.GENERATION",
    "ollama.embeddings": "ollama.EMBEDDINGS",
}
_BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model"
_NO_DAMAGE = [[40, ""], [0, ""]]  # Mutation gives these their text.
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


def _recorded_reply(exchange):
    """Return the framing, and the body or the first and last events."""
    text = exchange["response"]
    if exchange.get("base64"):
        framing = "aws" if "converse" in exchange["api"] else "chunks"
        lines = aws_event_stream(base64.b64decode(text))[0]
    elif lines := [line[5:] for line in text.splitlines() if line.startswith("data:") and "{" in line]:
        framing = "sse"
    else:
        framing, lines = "lines", text.splitlines()
        with suppress(ValueError):
            return "json", json.loads(text)
    with suppress(ValueError):
        return framing, [json.loads(line) for line in lines[:8] + lines[8:][-8:]]
    return "json", text


def recorded_call(exchange):
    name = _RECORDED_FORMATS.get(exchange["api"])
    return name and [name, "agent", exchange["request"], _recorded_reply(exchange)[1]]


def recorded_http(exchange):
    """Only what the `call` target lacks: other framings, and replies that gateways have added to."""
    framing, reply = _recorded_reply(exchange)
    if "headers" not in exchange and "cost" not in exchange["response"]:
        return None
    url = f"https://{exchange['host']}{exchange['path']}"
    return [url, exchange["request"], exchange.get("headers") or {}, framing, reply, _NO_DAMAGE, 70]


def _other_providers():
    """Yield a format's name, a URL, a request, the framing of its streams, and a reply."""
    bill, script = Bill(1, 300, 20, False), Script("Yes, so.", [("read_file", {"path": "a"})], cache_read=100)
    tool = {"name": "read_file", "description": "Reads.", "parameters": _SCHEMA}
    chat = {"messages": _history(), "tools": [{"type": "function", "function": tool}]}
    use = {"toolUse": {"toolUseId": "c", "name": "read_file", "input": {"path": "a"}}}
    result = {"toolResult": {"toolUseId": "c", "content": [{"text": _LOG}, {"json": {"a": 1}}]}}
    media = [{kind: {"format": "png", "source": {"bytes": "aGk="}}} for kind in ("image", "document", "video")]
    turns = (("user", [{"text": "Why?"}, *media]), ("assistant", [use]), ("user", [result, {"cachePoint": {}}]))
    converse = {
        "system": [{"text": "Be brief."}],
        "messages": [{"role": role, "content": content} for role, content in turns],
        "toolConfig": {"tools": [{"toolSpec": {"name": "read_file", "inputSchema": {"json": _SCHEMA}}}]},
        "inferenceConfig": {"maxTokens": 50},
    }
    claude = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 50, "messages": _history()[:1]}
    sonnet, llama = f"{_BEDROCK}/us.anthropic.claude-sonnet-4-5-20250929-v1:0", f"{_BEDROCK}/meta.llama3-8b-instruct-v1"
    for stream in (False, True):
        invoke = "invoke-with-response-stream" if stream else "invoke"
        for name, url, body, framing in (
            ("bedrock_converse", f"{sonnet}/converse{'-stream' * stream}", converse, "aws"),
            ("bedrock_invoke.CLAUDE", f"{sonnet}/{invoke}", claude, "chunks"),
            ("bedrock_invoke.LLAMA", f"{llama}/{invoke}", {"prompt": "Why?", "max_gen_len": 50}, "chunks"),
            ("cohere.CHAT", "https://api.cohere.com/v2/chat", chat | {"model": "command-r", "stream": stream}, "sse"),
            ("ollama.CHAT", "https://ollama.com/api/chat", chat | {"model": "llama3", "stream": stream}, "lines"),
        ):
            reply = providers._build(url, body, script, bill)
            if framing == "chunks" and stream:
                reply[-1] = reply[-1] | {"amazon-bedrock-invocationMetrics": providers.metered(script, bill)}
            yield name, url, body, framing if stream else "json", reply
    units = {"meta": {"billed_units": {"input_tokens": 9, "output_tokens": 2}}, "finish_reason": "COMPLETE"}
    said, done = units | {"text": "Yes."}, {"done": True, "prompt_eval_count": 9, "eval_count": 2}
    asked = {"model": "command-r", "message": "Why?", "chat_history": [{"role": "USER", "message": "Hi"}]}
    events = [{"event_type": "text-generation", "text": "Yes."}, {"is_finished": True, "response": said}]
    prompt, texts = {"model": "m", "prompt": "Why?"}, {"model": "m", "texts": ["Why?"], "input_type": "search_query"}
    titan = {"inputTextTokenCount": 3, "results": [{"outputText": "Yes.", "tokenCount": 2, "completionReason": "x"}]}
    cohere, ollama, amazon = "https://api.cohere.com", "https://ollama.com/api", f"{_BEDROCK}/amazon.titan"
    yield "cohere_v1.CHAT", f"{cohere}/v1/chat", asked, "json", said
    yield "cohere_v1.CHAT", f"{cohere}/v1/chat", asked | {"stream": True}, "lines", events
    yield "cohere_v1.GENERATION", f"{cohere}/v1/generate", prompt, "json", units | {"generations": [said]}
    yield "cohere.EMBEDDINGS", f"{cohere}/v2/embed", texts, "json", units
    yield "ollama.GENERATION", f"{ollama}/generate", prompt | {"context": [1]}, "lines", [{"response": "Yes."}, done]
    yield "ollama.EMBEDDINGS", f"{ollama}/embed", {"model": "m", "input": ["Why?"]}, "json", done
    yield "bedrock_invoke.TEXT", f"{amazon}-text-lite-v1/invoke", {"inputText": "Why?"}, "json", titan
    yield "bedrock_invoke.EMBEDDINGS", f"{amazon}-embed-text-v1/invoke", {"inputText": "Why?"}, "json", titan


def http():
    metered = {f"x-amzn-bedrock-{side}-token-count": "20" for side in ("input", "output", "cache-read-input")}
    cases = [
        [url, body, metered if "/invoke" in url else {}, framing, reply, _NO_DAMAGE, 70]
        for _, url, body, framing, reply in _other_providers()
    ]
    headers = {"x-litellm-response-cost": "0.002", "x-litellm-model-name": "gpt-4o", "cf-aig-cache-status": "MISS"}
    byok = {"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}}
    for added in (byok, {"cost": {"total_cost": 0.01}}, {"estimated_cost": 0.01}, {"cost_in_usd_ticks": 500}, {}):
        for stream in (False, True):
            body = {"model": "gpt-4o", "messages": _history()[:1], "stream": stream}
            asked = body | {"stream_options": {"include_usage": True}}
            reply = payloads.build("/chat/completions", asked, Script(), Bill(1, 300, 20, False))
            (last := reply[-1] if stream else reply)["usage"] |= added
            last["provider_metadata"] = {"gateway": {"cost": "0.003", "marketCost": "0.004"}}
            url = "https://openrouter.ai/api/v1/chat/completions"
            cases.append([url, body, headers, "sse" if stream else "json", reply, _NO_DAMAGE, 70])
    return cases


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
    cases += [[name, "agent", body, reply] for name, _, body, _, reply in _other_providers()] * 15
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


@cache
def recorded_spans():
    with ModelServer() as server, capture() as captured:
        support.coding_agent(server)
        return support.otlp(captured.spans)


def records():
    spans = json.loads(recorded_spans())["resourceSpans"][0]["scopeSpans"][0]["spans"]
    pairs = [pair for span in spans for pair in span["attributes"] if pair["key"] == "otel_tokens.record"]
    return [[json.loads(pair["value"]["stringValue"]) for pair in pairs]]


def trajectories():
    usage = {"input_tokens": 9, "output_tokens": 2}
    call = {"type": "function_call", "call_id": "c", "name": "bash", "arguments": '{"command": "ls"}'}
    reply = {"object": "response", "created_at": 1_775_000_000, "output": [call], "usage": usage, "extra": {}}
    result = {"type": "function_call_output", "call_id": "c", "output": _LOG}
    responses = trajectory(2) | {"instance_id": "a", "messages": [_history()[0], reply, result, reply]}
    return [[trajectory(1)], [trajectory(2)], [responses], [[responses, responses]]]


def batch():
    body = {"model": "gpt-4o", "messages": _history(), "max_tokens": 9, "n": 2}
    return [
        [{"url": "/v1/chat/completions", "body": body}, {"url": "/v1/embeddings", "body": {"input": ["Why?"]}}],
        [{"url": "/v1/responses", "body": {"model": "gpt-5", "input": "Why?", "tools": [{"type": "web_search"}]}}],
        [{"params": body | {"model": "claude-sonnet-4-5", "fallbacks": [{"model": "claude-haiku-4-5"}]}}],
        [{"request": {"contents": [{"parts": [{"text": "Why?"}]}], "generationConfig": {"maxOutputTokens": 9}}}],
    ]


def carrier():
    with tempfile.TemporaryDirectory() as folder, capture():
        stored = otel_tokens.budget(usd=5, key="acme", per="day", wait=0, store=f"sqlite:///{folder}/budgets.db")
        run = otel_tokens.run("agent", labels={"tenant": "acme"}, conversation_id="c")
        with run, stored, otel_tokens.budget(tokens=10**9, repeats=4, key=7, ttl=60, name="user"):
            carried = otel_tokens.carrier()
    return [[carried | {"otel-tokens": json.loads(carried["otel-tokens"]), "baggage": "a=b", "tracestate": "a=b"}]]


def times():
    typed = "now|24h|1h30m ago|now-2d|last 3 weeks|yesterday 09:00|last monday|1800000000.5|2027-01|31 Jan 2027 utc"
    return [
        [each] for each in (*typed.split("|"), "2027-01-31T09:00:00+02:00", "9999-12-31 23:59 -12:00", "0001-01-01")
    ]


def prices():
    entry = {"input": 1, "output": 2.5, "cache_read": "0.1", "context_window": 8000}
    return [["[mine]", *(f"{key} = {json.dumps(value)}" for key, value in entry.items())], [{"m*": entry}]]


def settings():
    budget = {"tokens": "100", "usd": "0.5", "warn_at": "0.5", "name": "a", "key": "b", "per": "day", "strict": "true"}
    others = {"tool_categories": "a=file_reads", "live": "false", "capture_content": "SPAN_ONLY", "budget_scope": "run"}
    return [[{f"budget_{name}": value for name, value in budget.items()}], [others | {"budget_calls": "3"}]]
