"""One line on stderr after each model call."""

import sys
from collections.abc import Mapping
from typing import Any

from otel_tokens.model import PICO, REPORTED, CallRecord, Totals
from otel_tokens.runtime.guard import LOCK
from otel_tokens.telemetry import record
from otel_tokens.telemetry.pending import PendingEstimates

_MAX_PENDING = 1000
_MAX_NAME = 40


class LivePrinter:
    def __init__(self) -> None:
        self._totals = Totals()
        self._estimates = PendingEstimates(_MAX_PENDING)

    def show(self, attributes: Mapping[str, Any]) -> None:
        """Takes the attributes of any of our spans."""
        if not record.is_billed_call(attributes):
            return
        turn = record.decode(attributes, 0, 0)
        with LOCK:
            if estimate := self._estimates.replaced_by(turn):
                self._totals.add(estimate, -1)
            self._totals.add(turn)
            line = self._line(turn)
        try:
            print(line, end="", file=sys.stderr, flush=True)
        except (OSError, ValueError):
            pass  # Nobody is reading.

    def _line(self, turn: CallRecord) -> str:
        totals, usage = self._totals, turn.usage
        about = "" if turn.source == REPORTED else "~"
        spent = totals.known_cost / PICO
        cost = f"{'~' if totals.estimated_calls else ''}${spent:,.{6 if 0 < spent < 0.001 else 4}f}"
        if totals.unpriced_calls:
            cost = "cost unknown" if totals.unpriced_calls == totals.calls else f"{cost} + unpriced"
        parts = [f"call {totals.calls:,}", f"{about}{usage.input_tokens:,} in / {about}{usage.output_tokens:,} out"]
        parts.append(f"session {cost}")
        if turn.window:
            fullness = turn.context_size / turn.window
            parts.append(f"context {fullness:.0%}" if fullness >= 0.005 else "context <1%")
        parts.append(repr(turn.model[:_MAX_NAME])[1:-1])  # Control characters come out as their escapes.
        return f"otel-tokens: {' | '.join(parts)}\n"
