"""The model servers and the OTLP receiver, which share a process of their own."""

import json
import re
import time
from types import SimpleNamespace

from benchmarks.soak.fates import ABANDONED, fate_of
from tests.export.receiver import Receiver
from tests.support.gemini import GeminiServer
from tests.support.model_server import ModelServer, Script, _Handler
from tests.support.providers import ProviderServer

_SLOW = SimpleNamespace(wait=lambda _: time.sleep(0.5))
# No provider stalls for ever. Until a connection ends, aiohttp keeps a response that the app has dropped.
_HANG_UP_SECONDS = 30


def _number(body):
    return int(re.findall(r"call (\d+)", json.dumps(body))[-1])


def _respond(body):
    number = _number(body)
    script = Script(output=20 + number % 50)
    match fate_of(number):
        case "rejected":
            script.status = 400 if number % 2 else 500
        case "failed":
            script.fail_after = 4
        case "broken":
            script.drop_after = 4
        case "cancelled":
            script.hold = _SLOW
        case "cancelled stream":
            script.stall_after = 4
        case fate if fate in ABANDONED and number % 2:  # For the rest, the bill is on its way as the app lets go.
            script.stall_after = 4
    return script


class _Log(dict):
    """The bills of each call, in place of the server's list of whole requests."""

    def append(self, received):
        bills = self.setdefault(_number(received.body), [])
        if received.bill:
            bills.append((received.bill.input, received.bill.output))


class _StallingReceiver(Receiver):
    """Keeps the ids of spans and the latest metrics. While it stalls, it takes connections and never answers."""

    def __init__(self, protocol):
        super().__init__(protocol)
        self.span_ids, self.stalled_until, self.stalled_requests = set(), 0, 0

    def _take(self, signal, data, headers):
        self.stalled_requests += time.monotonic() < self.stalled_until
        while time.monotonic() < self.stalled_until:
            time.sleep(0.05)
        status = super()._take(signal, data, headers)
        while signal == "traces" and self.requests[signal]:
            groups = self.requests[signal].pop().resource_spans
            self.span_ids.update(span.span_id.hex() for g in groups for scope in g.scope_spans for span in scope.spans)
        self.requests["logs"].clear()
        del self.requests["metrics"][:-1]
        return status


def serve(pipe, protocol):
    """Sends its addresses, stalls the receiver for each number of seconds that it is sent, and reports on None."""
    log, _Handler.timeout = _Log(), _HANG_UP_SECONDS
    with (
        ModelServer() as models,
        GeminiServer() as gemini,
        ProviderServer() as others,
        _StallingReceiver(protocol) as receiver,
    ):
        for server in (models, gemini, others):
            server.respond, server.received = _respond, log
        pipe.send((models.url, gemini.url, others.url, receiver.variables))
        while (seconds := pipe.recv()) is not None:
            receiver.stalled_until = time.monotonic() + seconds
        counters = receiver.total("otel_tokens.calls"), receiver.total("otel_tokens.tokens")
        pipe.send((dict(log), receiver.span_ids, counters, receiver.stalled_requests))
