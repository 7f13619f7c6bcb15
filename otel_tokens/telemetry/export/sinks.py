"""Sends each of our spans wherever it goes besides its provider, and remembers those that are open."""

from collections.abc import Callable, Sequence

from otel_tokens.telemetry.export import save
from otel_tokens.telemetry.export.manager import ExportManager
from otel_tokens.telemetry.spans import OpenSpan


class Sinks:
    def __init__(self, manager: ExportManager, files: Sequence[str], live: bool) -> None:
        self._manager = manager
        self._local: list[Callable[[OpenSpan], None]] = []
        self._relayed = self._local
        files = [*files, *save.run_files()]
        if not (files or live):
            return
        from otel_tokens.telemetry.export import copies  # It brings in the SDK, which budgets alone do without.

        self._ensure_ids = copies.ensure_ids
        if files:
            saver = save.SpanSaver(files)
            self._local.append(lambda ended: saver.save(copies.copy_of(ended)))
        if live:
            from otel_tokens.telemetry.export.live import LivePrinter

            printer = LivePrinter()
            self._local.append(lambda ended: printer.show(ended.attributes))
        if manager.typed_endpoint:
            from otel_tokens.telemetry.export.relay import Relay

            self._relayed = [*self._local, Relay(manager).send]

    def on_start(self, opened: OpenSpan, exported: bool) -> None:
        manager = self._manager
        if self._local:
            self._ensure_ids(opened)
            goes_to_app = self._relayed is not self._local and (not exported or manager.app_provider("traces"))
            opened.sinks = self._relayed if goes_to_app else self._local
            manager.use()
        if manager.in_use and opened.is_recording():
            manager.open_spans[id(opened)] = opened
