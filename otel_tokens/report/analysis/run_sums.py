"""The sums of each top-level run of a bill, as columns, so that a million runs take little memory."""

from array import array
from collections.abc import Sequence
from operator import add

from otel_tokens.model import PICO
from otel_tokens.report.analysis.bill import Bill
from otel_tokens.report.analysis.keys import key_column
from otel_tokens.report.analysis.noise import Unit
from otel_tokens.telemetry import bill_lines

_PLACES = {
    "input_tokens": bill_lines.INPUT,
    "cache_read_tokens": bill_lines.CACHE_READ,
    "cache_write_tokens": bill_lines.CACHE_WRITE,
    "output_tokens": bill_lines.OUTPUT,
    "reasoning_tokens": bill_lines.REASONING,
    "cost_usd": bill_lines.COST,
    "calls": bill_lines.CALLS,
}


class RunSums:
    """Calls outside any run count as one more run. Unless it is `per_run`, so do all the calls together."""

    def __init__(self, bill: Bill, per_run: bool) -> None:
        sums = {measure: array("d") for measure in _PLACES}
        self._conversations = array("q")  # The hash of the id that each run's first call has.
        places: dict[int, int] = {}
        for lines, positions in bill.batches():
            runs = map(hash, key_column("run", lines, positions)) if per_run else [0] * len(positions)
            found = [places.setdefault(run, len(places)) for run in runs]
            for place, conversation in zip(found, lines.conversation_id, strict=True):
                if place == len(self._conversations):
                    self._conversations.append(hash(conversation))
            for measure, column in sums.items():
                column.extend([0] * (len(places) - len(column)))
                if any(amounts := lines.amounts[_PLACES[measure]]):
                    for place, amount in zip(found, amounts, strict=True):
                        column[place] += amount
        total = array("d", map(add, sums["input_tokens"], sums["output_tokens"]))
        sums["cost_usd"] = array("d", (cost / PICO for cost in sums["cost_usd"]))
        self.count = len(places)
        self.measures: dict[str, Sequence[float]] = {"total_tokens": total, **sums}

    def units(self, measure: str) -> list[Unit]:
        """Return a measure of each conversation's runs together, and of each other run by itself."""
        alone: list[Unit] = []
        together: dict[int, Unit] = {}
        for conversation, amount in zip(self._conversations, self.measures[measure], strict=True):
            if not conversation:
                alone.append(Unit(amount, 1))
            elif earlier := together.get(conversation):
                together[conversation] = Unit(earlier.amount + amount, earlier.runs + 1)
            else:
                together[conversation] = Unit(amount, 1)
        return [*together.values(), *alone]
