"""The model that the examples talk to: a scripted stand-in on loopback, unless you pass --base-url and --model."""

import argparse
import json
import os
import re
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai

MODEL = "stand-in/gpt-4o"  # The part after the slash selects a list price and a context window.
_TOKEN = re.compile(r" ?[A-Za-z]{1,8}| ?\d{1,3}| ?[^A-Za-z\d\s]{1,2}|\s+")
_SHORTEST_CACHED, _PAGE = 1024, 128
_cache = set()  # The hashes of the starts of earlier prompts, a page at a time.


def connect(script):
    """Returns an openai client and a model name. `script(request)` gives the stand-in's replies."""
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("--base-url", help="an OpenAI-compatible endpoint; its key comes from OPENAI_API_KEY")
    parser.add_argument("--model", help="the model to ask for there")
    options = parser.parse_args()
    if bool(options.base_url) != bool(options.model):
        parser.error("--base-url and --model go together")
    if options.base_url:
        key = os.environ.get("OPENAI_API_KEY") or "none"
        return openai.OpenAI(base_url=options.base_url, api_key=key), options.model
    print("The model is a local stand-in: scripted replies, priced and cached as gpt-4o is.\n", flush=True)
    return start(script), MODEL


def start(script, reports_usage=True):
    """Starts a stand-in and returns a client for it, which takes no address, key or proxy from the environment."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.script, server.reports_usage = script, reports_usage
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return openai.OpenAI(
        base_url=f"http://127.0.0.1:{server.server_port}/v1",
        api_key="none",
        http_client=openai.DefaultHttpxClient(trust_env=False),
    )


def in_order(*replies):
    """A script that gives these replies one after another. Each is text, or (tool, arguments)."""
    return lambda request: replies[sum(message["role"] == "assistant" for message in request["messages"])]


def empty_cache():
    """So that one version of an agent does not profit from the prompts of another."""
    _cache.clear()


def _message_tokens(message):
    tokens = ["<start>", message["role"], "<text>", *_TOKEN.findall(message.get("content") or ""), "<end>"]
    for call in message.get("tool_calls") or ():
        tokens += ["<call>"] * 4 + _TOKEN.findall(call["function"]["name"] + call["function"]["arguments"])
    return tokens


def _usage(request, reply):
    """As OpenAI bills: the longest start that an earlier prompt had too is read from the cache, in whole pages."""
    prompt = _TOKEN.findall("".join(json.dumps(tool["function"]).replace('"', "") for tool in request.get("tools", ())))
    prompt += [token for message in request["messages"] for token in _message_tokens(message)] + ["<reply>"] * 3
    start, cached = 0, 0
    for end in range(_PAGE, len(prompt) + 1, _PAGE):
        start = hash((start, *prompt[end - _PAGE : end]))
        cached = end if start in _cache and end >= _SHORTEST_CACHED else cached
        _cache.add(start)
    written = len(_message_tokens(reply)) - 3
    counts = {"prompt_tokens": len(prompt), "completion_tokens": written, "total_tokens": len(prompt) + written}
    return counts | {"prompt_tokens_details": {"cached_tokens": cached}}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply, identity = self.server.script(request), uuid.uuid4().hex[:24]
        if isinstance(reply, str):
            message, reason = {"role": "assistant", "content": reply}, "stop"
        else:
            function = {"name": reply[0], "arguments": json.dumps(reply[1])}
            call = {"id": f"call_{identity}", "type": "function", "function": function}
            message, reason = {"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls"
        choice = {"index": 0, "message": message, "finish_reason": reason}
        body = {"id": f"chatcmpl-{identity}", "object": "chat.completion", "model": MODEL, "choices": [choice]}
        if self.server.reports_usage:
            body["usage"] = _usage(request, message)
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
