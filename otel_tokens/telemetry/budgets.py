"""The signals of budgets: a span and a log event for each trip, and metrics that no sampler can drop."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opentelemetry.context import Context
from opentelemetry.metrics import CallbackOptions, Meter, Observation

from otel_tokens.budgets.ledger import Account, AccountTotals, BudgetTerms
from otel_tokens.model import PICO, BudgetEvent, Spend
from otel_tokens.runtime.guard import LOCK
from otel_tokens.telemetry import names
from otel_tokens.telemetry.emitter import Emitter
from otel_tokens.telemetry.otel_internals import is_suppressed
from otel_tokens.telemetry.per_meter import PerMeter
from otel_tokens.telemetry.record import encodable
from otel_tokens.telemetry.spans import Attributes

MAX_SERIES = 1000  # For each metric. Trips past it are counted under the name "other".
_MAX_RECENT = 256
_PEAK_SECONDS = 120  # How long the gauges remember a budget; longer than the default export interval.
_NAME, _UNIT, _EVENT = (names.BUDGET + label for label in ("name", "unit", "event"))


def emit(emitter: Emitter, event: BudgetEvent, message: str, context: Context, run_id: str, agent: str) -> None:
    if is_suppressed(context):
        return
    fields = event._asdict()
    kind = fields.pop("kind")
    attributes: Attributes = {names.BUDGET + key: value for key, value in fields.items() if value != ""}
    if run_id:
        attributes[names.RUN_ID] = run_id
    if agent:
        attributes[names.AGENT_NAME] = agent
    span = emitter.start(f"budget.{kind}", context, attributes)
    span.end({}, "BudgetExceeded" if kind == "exceeded" else "")
    emitter.event(names.BUDGET + kind, span.context, attributes, message)


class _Level(NamedTuple):
    account: Account
    used: int
    limit: int
    seen: float


class BudgetMetrics(PerMeter):
    """A call only notes its totals in `recent`; they are sorted into series when the metrics are read."""

    def __init__(self, meter: Meter) -> None:
        super().__init__(meter)
        self._recent: dict[tuple[Account, str], Sequence[int]] = {}  # By account and agent.
        self._alerts: dict[tuple[str, str, str, str], int] = {}  # By name, unit, event and agent.
        self._levels: dict[tuple[str, str], _Level] = {}  # By name and unit: the fullest of that name.
        self._lasting: BudgetTerms | None = None  # The process's budget, whose gauges stay while it is idle.
        meter.create_observable_counter(
            names.BUDGET + "trips", [self._observe_trips], "{trip}", "Budget warnings, and limits exceeded."
        )
        meter.create_observable_gauge(
            names.BUDGET + "used", [self._observe_used], "", "Spend of the fullest recent budget of a name."
        )
        meter.create_observable_gauge(names.BUDGET + "limit", [self._observe_limits], "", "That budget's limit.")

    def note(self, totals: AccountTotals, agent: str) -> None:
        recent = self._recent  # No lock: at worst a gauge misses one call, until the next.
        for account, used in totals:
            recent[account, agent] = used
        if len(recent) > _MAX_RECENT:
            with LOCK:
                self._sort()

    def declare(self, terms: BudgetTerms, lasting: bool) -> None:
        """For a budget that is known before any call."""
        with LOCK:
            self._lasting = terms if lasting else None
            self._start_at_zero(terms, "")

    def count(self, event: BudgetEvent, agent: str) -> None:
        key = (event.name, event.unit, event.kind, agent)
        with LOCK:
            if key not in self._alerts and len(self._alerts) >= MAX_SERIES:
                key = ("other", event.unit, event.kind, "")
            self._alerts[key] = self._alerts.get(key, 0) + 1

    def start_from_zero(self) -> None:
        self._recent.clear()
        self._alerts = dict.fromkeys(self._alerts, 0)

    def _sort(self) -> None:
        now, recent, self._recent = time.time(), self._recent.copy(), {}
        for (account, agent), used in recent.items():
            terms = account.terms
            self._start_at_zero(terms, agent)
            for limit in account.limits:
                unit, most = limit.unit, limit.most
                key = (terms.name, Spend._fields[unit])
                level = self._levels.get(key)
                if level is None:
                    replaces = len(self._levels) < MAX_SERIES
                else:
                    fuller = used[unit] * level.limit >= level.used * most
                    replaces = fuller or now - level.seen > _PEAK_SECONDS or 0 < level.account.ends <= now
                if replaces:
                    self._levels[key] = _Level(account, used[unit], most, now)

    def _start_at_zero(self, terms: BudgetTerms, agent: str) -> None:
        """Prometheus sees no increase in a counter that first appears at 1."""
        possible = [(Spend._fields[limit.unit], kind) for limit in terms.limits for kind in ("warning", "exceeded")]
        if terms.call_input is not None:
            possible.append(("call_input_tokens", "exceeded"))
        for unit, kind in possible:
            if len(self._alerts) < MAX_SERIES:
                self._alerts.setdefault((terms.name, unit, kind, agent), 0)

    def _observe_trips(self, options: CallbackOptions) -> Iterator[Observation]:
        with LOCK:
            self._sort()
            trips = self._alerts.copy()
        for (name, unit, kind, agent), count in trips.items():
            labels = {_NAME: encodable(name), _UNIT: unit, _EVENT: kind}
            yield Observation(count, labels | {names.AGENT_NAME: agent} if agent else labels)

    def _observe_used(self, options: CallbackOptions) -> list[Observation]:
        now = time.time()
        return [_point(key, 0 if 0 < level.account.ends <= now else level.used) for key, level in self._current()]

    def _observe_limits(self, options: CallbackOptions) -> list[Observation]:
        return [_point(key, level.limit) for key, level in self._current()]

    def _current(self) -> list[tuple[tuple[str, str], _Level]]:
        with LOCK:
            self._sort()
            oldest = time.time() - _PEAK_SECONDS
            self._levels = {
                key: level
                for key, level in self._levels.items()
                if level.seen >= oldest or level.account.terms is self._lasting
            }
            return list(self._levels.items())


def _point(key: tuple[str, str], amount: int) -> Observation:
    name, unit = key
    return Observation(amount / PICO if unit == "usd" else float(amount), {_NAME: encodable(name), _UNIT: unit})
