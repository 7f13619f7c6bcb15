"""An exporter that says one line about an outage, in place of a page, and that survives a fork."""

import logging
import os
import re
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from otel_tokens.runtime.guard import LOCK, log
from otel_tokens.telemetry.export.destinations import GRPC, Destination, otlp_variable

# Exporters return only "failure". The cause is in what they log, and these find it there, best first.
_CAUSES = (
    (r"Connection refused", "connection refused"),
    (r"(?i)timed out|DEADLINE_EXCEEDED", "no answer"),
    (r"(?i)NameResolution|DNS resolution|errors resolving", "unknown host"),
    (r"(?i)certificate|handshake|SSLError", "TLS failed"),
    (r"StatusCode\.(\w+)", r"gRPC status \1"),
    (r"code: (\d{3})", r"HTTP status \1"),
    (r"Transient error ([\w ]+) encountered", r"\1"),
)
_SECONDS_BEFORE_FORK = 1
_NOT_SERVED = ("gRPC status UNIMPLEMENTED", "HTTP status 404", "HTTP status 405", "HTTP status 501")


class _Diversion(threading.local, logging.Filter):
    """Keeps what is logged during one of our exports out of the app's log. Its own exporters are still heard."""

    messages: list[str] | None = None

    def watch(self, logger: str) -> None:
        filters = logging.getLogger(logger).filters
        if self not in filters:
            filters.insert(0, self)  # Ahead of the SDK's own, which drops a message that is like the last one.

    def filter(self, record: logging.LogRecord) -> bool:
        if self.messages is None or record.levelno < logging.WARNING:
            return True
        self.messages.append(record.getMessage())
        return False


diversion = _Diversion()
_failing: dict[str, set[str]] = {}  # The signals that each address is failing to take.


class QuietExporter:
    def __init__(
        self, destination: Destination, make: Callable[[], Any], is_wanted: Callable[[], bool] = lambda: True
    ) -> None:
        self.destination = destination
        self.last_success = 0.0
        self.messages: list[str] = []
        self._make, self._is_wanted = make, is_wanted
        self.header_problem = ""
        self._exporters = {os.getpid(): self._make_quietly()}  # A child neither uses nor closes its parent's.
        self._closed = False
        self.sending = threading.Lock()
        _all_exporters.add(self)
        for kind in type(self._exporter).__mro__:
            if kind.__module__.startswith("opentelemetry.exporter."):
                diversion.watch(kind.__module__)

    def _make_quietly(self) -> Any:
        """OpenTelemetry logs a header that it cannot parse, key and all."""
        diversion.watch("opentelemetry.util.re")
        said = diversion.messages = []
        try:
            exporter = self._make()
        finally:
            diversion.messages = None
        if any("Header format" in message for message in said):
            variable = otlp_variable(self.destination.signal, "HEADERS", os.environ)[0]
            self.header_problem = f"{variable} has an entry that is not name=value, which is not sent"
        return exporter

    @property
    def _exporter(self) -> Any:
        if os.getpid() not in self._exporters:
            self._exporters[os.getpid()] = self._make_quietly()
        return self._exporters[os.getpid()]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._exporter, name)

    def send(self, batch: Any) -> bool:
        diversion.messages = self.messages = []
        try:
            with self.sending:
                result = self._exporter.export(batch)
        except Exception as error:
            self.messages.append(repr(error))
            return False
        finally:
            diversion.messages = None
        return getattr(result, "name", "SUCCESS") == "SUCCESS"

    def export(self, batch: Any, **_: Any) -> None:
        if self._closed or not self._is_wanted():
            return
        signal, address = self.destination.signal, self.destination.address
        if self.send(batch):
            self.last_success = time.monotonic()
            _failing.get(address, set()).discard(signal)
        elif signal != "traces" and self.cause in _NOT_SERVED:
            self._closed = True
            log.info("otel-tokens: %s does not take %s, so no more are sent.", address, signal)
        elif not self._closed:
            self.complain(self.cause)

    @property
    def cause(self) -> str:
        """Return why the last export failed, or has yet to succeed."""
        said = "\n".join(self.messages)
        for pattern, cause in _CAUSES:
            if match := re.search(pattern, said):
                return match.expand(cause)
        return "the connection failed" if said else "no answer"

    def complain(self, cause: str) -> None:
        signal, _, address, protocol = self.destination
        with LOCK:
            failing = _failing.setdefault(address, set())
            is_news = not failing
            failing.add(signal)
        if is_news:
            where = f"{address} over {protocol}" if protocol else address
            advice = "Check the protocol too; `otel-tokens doctor --endpoint URL` tests both"
            log.warning("otel-tokens: %s could not be sent to %s: %s. %s.", signal, where, cause, advice)

    def shutdown(self, **_: Any) -> None:
        self._closed = True
        if exporter := self._exporters.pop(os.getpid(), None):
            exporter.shutdown()


class _Pause(threading.local):
    """gRPC does not work in a child that was forked in the middle of a call, so a fork lets an export finish."""

    paused: tuple[QuietExporter, ...] = ()

    def begin(self) -> None:
        for exporter in list(_all_exporters):
            is_healthy = not (exporter.messages or _failing.get(exporter.destination.address))
            patience = _SECONDS_BEFORE_FORK if is_healthy else 0
            if exporter.destination.protocol == GRPC and exporter.sending.acquire(timeout=patience):
                self.paused += (exporter,)

    def end(self) -> None:
        for exporter in self.paused:
            exporter.sending.release()
        self.paused = ()

    def end_in_child(self) -> None:
        self.paused = ()
        for exporter in _all_exporters:
            exporter.sending = threading.Lock()


_all_exporters: weakref.WeakSet[QuietExporter] = weakref.WeakSet()
_pause = _Pause()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause.begin, after_in_parent=_pause.end, after_in_child=_pause.end_in_child)
