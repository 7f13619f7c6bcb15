"""A loopback server that speaks the OpenAI and Anthropic APIs, and logs what it billed."""

import json
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

from tests.support import payloads

PROMPT_KEYS = ("system", "instructions", "messages", "input", "prompt", "tools")
CAP_KEYS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


@dataclass
class Script:
    """How to answer one request. Counts left as None come from the size of the request and of `text`."""

    text: str = "The answer is forty-two, as it always has been."
    tool_calls: list = field(default_factory=list)  # (name, arguments) pairs
    input: int | None = None  # With both cache counts in it.
    output: int | None = None  # With reasoning in it. The request's cap cuts it short.
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0
    usage: bool = True
    status: int = 200
    body: dict | list | bytes | None = None  # Sent as it is: a JSON body, stream events or bytes.
    hold: threading.Event | None = None  # Answer only once this is set.
    stall_after: int | None = None  # Send this many events, then wait for the client to leave.
    fail_after: int | None = None  # Send this many events, then an error event.
    drop_after: int | None = None  # Send this many events, then break the connection.


@dataclass
class Bill:
    id: int
    input: int
    output: int
    truncated: bool


@dataclass
class Received:
    path: str
    headers: dict
    body: dict
    bill: Bill | None = None


def default_tokenizer(body):
    return 5 + len(json.dumps([body.get(key) for key in PROMPT_KEYS if key in body])) // 4


class ModelServer(ThreadingHTTPServer):
    """Answers from `script(...)` in order, and otherwise from `respond(body)`, which a test may replace."""

    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.received = []
        self.scripts = deque()
        self.respond = lambda body: Script()
        self.tokenizer = default_tokenizer
        self.ids = count(1)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass  # Clients hang up on purpose.

    def script(self, **options):
        self.scripts.append(Script(**options))

    @property
    def bills(self):
        return [received.bill for received in self.received if received.bill]

    def _options(self, path, options):
        return {"base_url": self.url + path, "api_key": "test", "max_retries": 0, "timeout": 20} | options

    def openai(self, **options):
        import openai

        return openai.OpenAI(**self._options("/v1", options))

    def async_openai(self, **options):
        import openai

        return openai.AsyncOpenAI(**self._options("/v1", options))

    def anthropic(self, **options):
        import anthropic

        return anthropic.Anthropic(**self._options("", options))

    def async_anthropic(self, **options):
        import anthropic

        return anthropic.AsyncAnthropic(**self._options("", options))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        data = self.rfile.read(int(self.headers.get("content-length", 0)))
        body = json.loads(data) if data.startswith(b"{") else {}
        server = self.server
        script = server.scripts.popleft() if server.scripts else server.respond(body)
        received = Received(self.path, {key.lower(): value for key, value in self.headers.items()}, body)
        reply = script.body
        if reply is None and script.status != 200:
            reply = {"type": "error", "error": {"type": "invalid_request_error", "message": json.dumps(body)}}
        elif reply is None:
            wanted = len(script.text.split()) + script.reasoning if script.output is None else script.output
            cap = next((body[key] for key in CAP_KEYS if body.get(key)), wanted)
            tokens = server.tokenizer(body) if script.input is None else script.input
            is_embedding = "embeddings" in self.path
            received.bill = Bill(next(server.ids), tokens, 0 if is_embedding else min(cap, wanted), cap < wanted)
            reply = payloads.build(self.path.partition("?")[0], body, script, received.bill)
        server.received.append(received)
        if script.hold:
            script.hold.wait(20)
        with suppress(ConnectionError):
            if isinstance(reply, list):
                self._stream(reply, script)
            else:
                self._send(script.status, reply if isinstance(reply, bytes) else json.dumps(reply).encode())

    do_GET = do_POST

    def _send(self, status, data):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(data)

    def _frames(self, events):
        return payloads.frames(events)

    def _overloaded(self):
        return {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}

    def _stream(self, events, script):
        cut = next((n for n in (script.stall_after, script.fail_after, script.drop_after) if n is not None), None)
        frames = self._frames(events)[:cut]
        if script.fail_after is not None:
            frames += self._frames([self._overloaded()])
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        self.wfile.write(b"".join(b"%x\r\n%s\r\n" % (len(frame), frame) for frame in frames))
        if script.stall_after is not None:
            self.rfile.read(1)
        if script.stall_after is None and script.drop_after is None:
            self.wfile.write(b"0\r\n\r\n")
        else:
            self.close_connection = True

    def log_message(self, *_):
        pass
