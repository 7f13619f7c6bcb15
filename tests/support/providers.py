"""A loopback server that also speaks Bedrock's, Cohere's and Ollama's APIs, scripted like ModelServer."""

import gzip
import json
import os
import re
import struct
import zlib
from base64 import b64encode
from contextlib import suppress
from dataclasses import replace
from functools import cache

from otel_tokens.formats.values import compact
from tests.support import payloads
from tests.support.model_server import Bill, ModelServer, Received, _Handler

AWS_EVENTS = "application/vnd.amazon.eventstream"
AWS_OPTIONS = {"region_name": "us-east-1", "aws_access_key_id": "test", "aws_secret_access_key": "test"}
_LIMIT = re.compile(r'"(?:max_tokens|max_completion_tokens|maxTokens|num_predict|maxTokenCount|max_gen_len)": (\d+)')


class ProviderServer(ModelServer):
    """It takes chunked and gzip bodies too, and redirects whatever is under /moved."""

    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = _ProviderHandler
        self.compresses = False
        self.headers = {}  # Added to each response.

    def boto3(self, service="bedrock-runtime", **config):
        from botocore.config import Config

        config = Config(**{"retries": {"total_max_attempts": 1}} | config)
        return _session("botocore").create_client(service, endpoint_url=self.url, config=config, **AWS_OPTIONS)

    def aiobotocore(self, **config):
        from aiobotocore.config import AioConfig

        config = AioConfig(retries={"total_max_attempts": 1}, **config)
        session = _session("aiobotocore")
        return session.create_client("bedrock-runtime", endpoint_url=self.url, config=config, **AWS_OPTIONS)


@cache
def _session(package):
    """A new one would load the service's description again. It reads none of the developer's own settings."""
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true", AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull
    )
    return __import__(f"{package}.session").session.get_session()


def aws_frame(kind, payload, message_type="event"):
    headers = {f":{message_type}-type": kind, ":content-type": "application/json", ":message-type": message_type}
    encoded = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    data = json.dumps(payload).encode()
    prelude = struct.pack(">II", len(encoded) + len(data) + 16, len(encoded))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + encoded + data
    return frame + struct.pack(">I", zlib.crc32(frame))


def aws_frames(events, is_converse):
    if is_converse:
        return [aws_frame(*next(iter(event.items()))) for event in events]
    return [aws_frame("chunk", {"bytes": b64encode(compact(event).encode()).decode()}) for event in events]


def metered(script, bill):
    return {
        "inputTokenCount": bill.input - script.cache_read - script.cache_write,
        "outputTokenCount": bill.output,
        "cacheReadInputTokenCount": script.cache_read,
        "cacheWriteInputTokenCount": script.cache_write,
    }


def converse(request, script, bill):
    usage = {name.replace("Count", "s"): tokens for name, tokens in metered(script, bill).items()}
    ending = {"metrics": {"latencyMs": 1}} | ({"usage": usage} if script.usage else {})
    uses = [{"toolUseId": f"use_{bill.id}", "name": name, "input": given} for name, given in script.tool_calls]
    stop = {"stopReason": "max_tokens" if bill.truncated else "tool_use" if uses else "end_turn"}
    if not request["stream"]:
        content = [{"text": script.text}, *({"toolUse": use} for use in uses)]
        return {"output": {"message": {"role": "assistant", "content": content}}} | stop | ending
    words = [{"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": word}}} for word in _words(script)]
    for use in uses:
        arguments = {"toolUse": {"input": json.dumps(use.pop("input"))}}
        words.append({"contentBlockStart": {"contentBlockIndex": 1, "start": {"toolUse": use}}})
        words += [{"contentBlockDelta": {"contentBlockIndex": 1, "delta": arguments}}]
        words += [{"contentBlockStop": {"contentBlockIndex": 1}}]
    return [{"messageStart": {"role": "assistant"}}, *words, {"messageStop": stop}, {"metadata": ending}]


def invoke(request, script, bill):
    if "anthropic_version" in request:
        return payloads.build("/messages", request, script, bill)
    reason = "length" if bill.truncated else "stop"
    if not request["stream"]:
        return {"generation": script.text, "stop_reason": reason}
    return [*({"generation": word} for word in _words(script)), {"generation": "", "stop_reason": reason}]


def cohere(request, script, bill):
    ending = {"finish_reason": "MAX_TOKENS" if bill.truncated else "COMPLETE"}
    if script.usage:
        units = {"input_tokens": bill.input, "output_tokens": bill.output}
        ending["usage"] = {"billed_units": units, "tokens": units | {"input_tokens": bill.input + 66}}
    calls = [
        {"id": f"call_{bill.id}", "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
        for name, given in script.tool_calls
    ]
    if not request.get("stream"):
        message = {"role": "assistant", "content": [{"type": "text", "text": script.text}], "tool_calls": calls}
        return {"id": f"cohere-{bill.id}", "message": message} | ending
    return [
        {"type": "message-start", "id": f"cohere-{bill.id}", "delta": {"message": {"role": "assistant"}}},
        *({"type": "content-delta", "delta": {"message": {"content": {"text": word}}}} for word in _words(script)),
        *({"type": "tool-call-start", "delta": {"message": {"tool_calls": call}}} for call in calls),
        {"type": "message-end", "delta": ending},
    ]


def ollama(request, script, bill):
    def said(text, **more):
        return {"model": request["model"], "message": {"role": "assistant", "content": text} | more, "done": False}

    ending = {"done": True, "done_reason": "length" if bill.truncated else "stop"}
    ending |= {"prompt_eval_count": bill.input, "eval_count": bill.output} if script.usage else {}
    calls = [{"function": {"name": name, "arguments": given}} for name, given in script.tool_calls]
    if request.get("stream") is False:
        return said(script.text, tool_calls=calls) | ending
    return [*map(said, _words(script)), *(said("", tool_calls=[call]) for call in calls), said("") | ending]


def _words(script):
    return re.findall(r"\s*\S+", script.text)


def _build(path, request, script, bill):
    if "/model/" in path:
        return (converse if "/converse" in path else invoke)(request | {"stream": "stream" in path}, script, bill)
    if path.endswith(("/v2/chat", "/api/chat")):
        return (cohere if "/v2/" in path else ollama)(request, script, bill)
    return payloads.build(path, request, script, bill)


class _ProviderHandler(_Handler):
    def _read(self):
        data = self.rfile.read(int(self.headers.get("content-length", 0)))
        while "transfer-encoding" in self.headers and (
            chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]
        ):
            data += chunk
        return gzip.decompress(data) if "content-encoding" in self.headers else data

    def do_POST(self):
        data, server = self._read(), self.server
        server.last_data = data
        self._extra = dict(server.headers)
        if self.path.startswith("/moved"):
            self._extra["location"] = self.path.removeprefix("/moved")
            self._send(307, b"")
            return
        body = json.loads(data) if data.startswith(b"{") else {}
        script = server.scripts.popleft() if server.scripts else server.respond(body)
        received = Received(self.path, {key.lower(): value for key, value in self.headers.items()}, body)
        reply = script.body
        if reply is None and script.status != 200:
            reply = {"message": json.dumps(body), "error": "invalid"}
            self._extra["x-amzn-errortype"] = "ValidationException"
        elif reply is None:
            wanted = len(script.text.split()) + script.reasoning if script.output is None else script.output
            cap = int(limit[1]) if (limit := _LIMIT.search(json.dumps(body))) else wanted
            tokens = server.tokenizer(body) if script.input is None else script.input
            received.bill = Bill(next(server.ids), tokens, min(cap, wanted), cap < wanted)
            reply = _build(self.path.partition("?")[0], body, script, received.bill)
            if "/invoke" in self.path and script.usage:
                self._meter(reply, metered(script, received.bill))
        server.received.append(received)
        if script.hold:
            script.hold.wait(20)
        with suppress(ConnectionError):
            if isinstance(reply, list):
                self._stream(reply, script)
            else:
                data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
                self._send(script.status, self._encoded([data])[0])

    do_GET = do_POST

    def _meter(self, reply, counts):
        if isinstance(reply, list):
            reply[-1] = reply[-1] | {"amazon-bedrock-invocationMetrics": counts}
            return
        for name, tokens in counts.items():
            self._extra["x-amzn-bedrock-" + re.sub("([A-Z])", r"-\1", name).lower()] = str(tokens)

    def _encoded(self, pieces):
        if not self.server.compresses:
            return pieces
        self._extra["content-encoding"] = "gzip"
        return [gzip.compress(b"".join(pieces), mtime=0)]

    def _stream(self, events, script):
        if script.fail_after is not None:
            events, script = [*events[: script.fail_after], None], replace(script, fail_after=None)
        super()._stream(events, script)

    def _frames(self, events):
        """None stands for an error."""
        fails, events = events[-1] is None, list(filter(None, events))
        if "/model/" in self.path:
            self._extra["content-type"] = AWS_EVENTS
            error = aws_frame("throttlingException", {"message": "Slow down"}, "exception")
            frames = aws_frames(events, "/converse" in self.path) + [error] * fails
        elif "/api/chat" in self.path:
            self._extra["content-type"] = "application/x-ndjson"
            frames = [json.dumps(event).encode() + b"\n" for event in events + [{"error": "out of memory"}] * fails]
        elif "/v2/chat" in self.path:
            frames = payloads.frames(events + [{"type": "message-end", "delta": {"finish_reason": "ERROR"}}] * fails)
            if "litellm" in self.headers.get("user-agent", ""):  # It expects JSON lines.
                frames = [frame.partition(b"data: ")[2][:-1] for frame in frames]
        else:
            frames = payloads.frames(events + [self._overloaded()] * fails)
        return self._encoded(frames)

    def send_header(self, name, value):
        super().send_header(name, self._extra.pop(name, value))

    def end_headers(self):
        for name in list(self._extra):
            self.send_header(name, "")
        super().end_headers()

    def date_time_string(self, timestamp=None):
        return "Thu, 01 Jan 2026 00:00:00 GMT"  # boto3's replies carry their headers, and tests compare replies.
