"""Takes the trace, the run, its labels and its shared budgets to a queue's worker or another service."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Self

from msgspec.structs import replace
from opentelemetry import propagate
from opentelemetry.context import Context

from otel_tokens import engine
from otel_tokens.budgets.budget import BudgetState
from otel_tokens.runtime.errors import ConfigurationError
from otel_tokens.runtime.guard import warn_once
from otel_tokens.scope.budget import Budget
from otel_tokens.scope.current import Scope, current
from otel_tokens.scope.frames import Frame
from otel_tokens.scope.labels import as_labels, merged
from otel_tokens.scope.run_state import RunState, context_under, labels_under
from otel_tokens.scope.scoped import Scoped
from otel_tokens.scope.sharing import is_temporary
from otel_tokens.scope.workers import scope_for_carrier
from otel_tokens.telemetry.record import encodable

KEY = "otel-tokens"
_VERSION = 1
_MAX_LENGTH = 2**18
_NEVER_CARRIED = ("store", "on_event")  # A URL may hold a password, and a message must not name code to run.


def pack(budgets: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """Return the current trace and run, with the budgets that these options make."""
    scope = current.get()
    run, context = scope.run, context_under(scope.run)
    labels = labels_under(run, engine.active.settings, context) if engine.active else {}
    fields = {"v": _VERSION, "labels": dict(labels), "conversation": scope.conversation_id, "budgets": budgets}
    if run:
        fields |= {"run": run.id, "agent": run.name}
    carrier = {KEY: json.dumps(fields, separators=(",", ":"), default=str)}
    propagate.inject(carrier, context)
    return carrier


def make_carrier() -> dict[str, str]:
    budgets = []
    for budget in current.get().budgets:
        is_stored = not is_temporary(budget)
        if not is_stored:
            warn_once(f"budget {budget.name!r} has no `store`, so a carrier cannot share it with another process.")
        if is_stored or budget.terms.key or budget.terms.per:
            options = {name: value for name, value in worker_options(budget).items() if name not in _NEVER_CARRIED}
            budgets.append(options | {"stored": is_stored})
    return pack(budgets)


def worker_options(budget: BudgetState) -> dict[str, Any]:
    """Return a budget's options without the app's own objects, which another process may be unable to load."""
    key = None if budget.options["key"] is None else budget.terms.key
    return budget.options | {"key": key, "ttl": budget.terms.ttl or None, "on_event": None}


def binding_budgets() -> list[BudgetState]:
    """Return every budget that a call made now would answer to."""
    active = engine.active
    outer = (*active.imposed_budgets, active.process_budget) if active else ()
    return [*filter(None, outer), *current.get().budgets]


class Resumed(Scoped):
    """The scope that a carrier was made in, as a block or a decorator."""

    def __init__(self, carrier: Mapping[str, str] | None, store: str | None) -> None:
        super().__init__()
        self._carrier = carrier or {}
        self._run: RunState | None = None
        self._conversation_id = ""
        self.budgets: tuple[Budget, ...] = ()
        if text := self._carrier.get(KEY):
            try:
                self._read(text, store)
            except ConfigurationError:
                raise
            except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
                raise ConfigurationError(f"the carrier's {KEY!r} is damaged, or from a later release") from None

    def _read(self, text: str, store: str | None) -> None:
        if len(text) > _MAX_LENGTH or (fields := json.loads(text))["v"] != _VERSION:
            raise ValueError
        labels: Mapping[str, str] = {}
        for key, value in fields["labels"].items():
            labels = merged(labels, as_labels({key: value}))
        self._conversation_id = encodable(fields["conversation"])
        if labels or "run" in fields:
            # It stands in for the sender's run: calls carry its id, and the sender emits its span.
            self._run = RunState(encodable(fields.get("agent", "")), dict(labels))
            self._run.id = encodable(fields.get("run", ""))
        self.budgets = tuple(_budget(options, store) for options in fields["budgets"])

    def fresh(self) -> Self:
        return self

    def open(self, scope: Scope, context: Context) -> Frame:
        scope = scope_for_carrier(scope, self.budgets)
        budgets = (*scope.budgets, *self.budgets)
        if self._run and not (scope.run and scope.run.id == self._run.id):
            if engine.active and engine.active.run_budget and not scope.run:
                budgets = (*budgets, engine.active.run_budget.fresh())
            scope = replace(scope, run=self._run)
        scope = replace(scope, budgets=budgets, conversation_id=self._conversation_id or scope.conversation_id)
        return Frame(scope, propagate.extract(self._carrier, context))


def _budget(carried: dict[str, Any], store: str | None) -> Budget:
    options = {name: value for name, value in carried.items() if name not in _NEVER_CARRIED}
    if not options.pop("stored"):
        return Budget(**options)
    if not (store := store or (engine.active.settings.budget_store if engine.active else None)):
        raise ConfigurationError(f"budget {options.get('name')!r} is in a store; give its URL as resume(store=...)")
    return Budget(**options, store=store)
