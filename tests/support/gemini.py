"""A loopback server that speaks the Gemini API and Vertex AI, scripted like ModelServer."""

import json
import re
import ssl
from contextlib import suppress

from tests.support.model_server import Bill, ModelServer, Received, Script, _Handler

PROMPT_KEYS = ("systemInstruction", "contents", "tools", "requests", "instances", "content")


def tokenizer(body):
    return 2 + len(json.dumps([body[key] for key in PROMPT_KEYS if key in body])) // 5


class GeminiServer(ModelServer):
    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = _GeminiHandler
        self.tokenizer = tokenizer

    def gemini(self, **options):
        return gemini_client(self.url, **options)


def gemini_client(url, vertexai=False, **options):
    """With a key, Vertex AI looks for no other credentials. Loading certificates would take longer than a test."""
    from google import genai

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    arguments = {"client_args": {"verify": context}, "async_client_args": {"verify": context, "ssl": context}}
    options = {"base_url": url, "timeout": 20_000} | arguments | options
    return genai.Client(vertexai=vertexai, api_key="test", http_options=options)


def reply(parts, usage=None, reason="STOP", model="gemini-2.5-flash", **candidate):
    candidate = (
        {"content": {"role": "model", "parts": parts}} | candidate | ({"finishReason": reason} if reason else {})
    )
    return {"candidates": [candidate], "modelVersion": model} | ({"usageMetadata": usage} if usage else {})


def _generated(path, script, bill):
    model = re.search(r"([^/]+):\w+", path)[1]

    def usage(output):
        counts = {
            "promptTokenCount": bill.input,
            "candidatesTokenCount": max(0, output - script.reasoning),
            "thoughtsTokenCount": script.reasoning,
            "cachedContentTokenCount": script.cache_read,
            "totalTokenCount": bill.input + output,
        }
        return {name: tokens for name, tokens in counts.items() if tokens} if script.usage else None

    calls = [{"functionCall": {"name": name, "args": given}} for name, given in script.tool_calls]
    reason, identity = "MAX_TOKENS" if bill.truncated else "STOP", {"responseId": f"gemini-{bill.id}"}
    if ":stream" not in path:
        return reply(calls or [{"text": script.text}], usage(bill.output), reason, model) | identity
    pieces = [calls] if calls else [[{"text": piece}] for piece in re.findall(r"\s*\S+", script.text)]
    running = [reply(parts, usage(n + 1), None, model) | identity for n, parts in enumerate(pieces[:-1])]
    return [*running, reply(pieces[-1], usage(bill.output), reason, model) | identity]


def _embedded(path, script, bill):
    vector = {"values": [0.5, 0.25]}
    if ":predict" in path:
        return {"predictions": [{"embeddings": vector | {"statistics": {"token_count": bill.input}}}]}
    counts = {"usageMetadata": {"promptTokenCount": bill.input}} if script.usage else {}
    return ({"embeddings": [vector]} if ":batch" in path else {"embedding": vector}) | counts


class _GeminiHandler(_Handler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        server = self.server
        script: Script = server.scripts.popleft() if server.scripts else server.respond(body)
        received = Received(self.path, {key.lower(): value for key, value in self.headers.items()}, body)
        answer = script.body
        if answer is None and script.status != 200:
            answer = {"error": {"code": script.status, "status": "INVALID_ARGUMENT", "message": json.dumps(body)}}
        elif answer is None:
            generates = "enerateContent" in self.path
            wanted = len(script.text.split()) + script.reasoning if script.output is None else script.output
            cap = body.get("generationConfig", {}).get("maxOutputTokens", wanted)
            tokens = server.tokenizer(body) if script.input is None else script.input
            received.bill = Bill(next(server.ids), tokens, min(cap, wanted) if generates else 0, cap < wanted)
            answer = (_generated if generates else _embedded)(self.path, script, received.bill)
        server.received.append(received)
        if script.hold:
            script.hold.wait(20)
        with suppress(ConnectionError):
            if isinstance(answer, list):
                self._stream(answer, script)
            else:
                self._send(script.status, answer if isinstance(answer, bytes) else json.dumps(answer).encode())

    do_GET = do_POST

    def date_time_string(self, timestamp=None):
        return "Thu, 01 Jan 2026 00:00:00 GMT"  # The SDK's replies carry their headers, and tests compare replies.

    def _frames(self, events):
        return [f"data: {json.dumps(event)}\r\n\r\n".encode() for event in events]

    def _overloaded(self):
        return {"error": {"code": 503, "status": "UNAVAILABLE", "message": "Overloaded"}}
