"""Requests that are billed in a way that we cannot read. Each leaves a span, so that no total passes for complete."""

from typing import Self

from otel_tokens.calls.admission import Leeway, admit_uncounted, admit_uncounted_async
from otel_tokens.calls.exchange import Exchange
from otel_tokens.engine import Engine
from otel_tokens.model import Json
from otel_tokens.runtime.guard import fault
from otel_tokens.scope.current import current
from otel_tokens.scope.run_state import context_under, labels_under
from otel_tokens.telemetry import uncounted as signals

_MODELS = ("model", "model_id", "agent_id")
_PROMPTS = ("messages", "message", "prompt", "input", "text", "texts", "query", "document", "contents", "image", "file")
_WORK = ("inputs", "input_file_id", "input_files", "training_file", "training_files")  # These need no model's name.


def looks_billed(body: Json) -> bool:
    """Return whether the body of a request to a provider gives a model something to work on."""
    if any(map(body.get, _WORK)) or isinstance(body.get("input"), dict):
        return True
    return any(map(body.get, _MODELS)) and any(map(body.get, _PROMPTS))


class Uncounted(Exchange):
    """It is reported unless it failed, since a provider does not charge for that."""

    _is_rejected = False

    def __init__(self, engine: Engine, name: str) -> None:
        super().__init__(engine)
        self._name = name

    def admit(self, leeway: Leeway) -> None:
        if self._name:
            admit_uncounted(self.engine, self._name)

    async def admit_async(self, leeway: Leeway) -> None:
        if self._name:
            await admit_uncounted_async(self.engine, self._name)

    def rejected(self, status: int) -> None:
        self._is_rejected = True

    def answered(self) -> Self:
        self._is_rejected = False
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        super().__exit__(kind, error, traceback)
        if self._name and not (self._is_rejected or isinstance(error, Exception)):
            try:
                self._report()
            except Exception:
                fault("reporting an uncounted call")

    def _report(self) -> None:
        run, settings, emitter = current.get().run, self.engine.settings, self.engine.emitter
        context = context_under(run)
        labels, agent = labels_under(run, settings, context), run.name if run else ""
        signals.emit(emitter, self._name, context, run_id=run.id if run else "", agent=agent, labels=labels)
        emitter.metrics.add_uncounted(self._name, agent, labels, settings.metric_labels)
        if run:
            run.note_uncounted(self._name, labels)
