"""Keeps a background response, which has two records, from being counted twice."""

from collections.abc import Sequence

from otel_tokens.model import CallRecord


class PendingEstimates:
    """Pairs a background response's estimate with its bill. Servers repeat ids, so each bill replaces just one."""

    def __init__(self, limit: float = float("inf")) -> None:
        self._limit = limit
        self._by_id: dict[str, list[CallRecord]] = {}

    def replaced_by(self, record: CallRecord) -> CallRecord | None:
        """Take the records in the order of their calls. Return the estimate that this one replaces, if any."""
        if record.pending:
            self._by_id.setdefault(record.response_id, []).append(record)
            if len(self._by_id) > self._limit:
                del self._by_id[next(iter(self._by_id))]
            return None
        estimates = self._by_id.get(record.response_id)
        return estimates.pop() if estimates else None

    @classmethod
    def resolve(cls, records: Sequence[CallRecord]) -> list[CallRecord]:
        """Return the records without the estimates that a bill has replaced."""
        awaited, estimates = {record.response_id for record in records if record.pending}, cls()
        involved = sorted((each for each in records if each.response_id in awaited), key=lambda each: each.start)
        replaced = {id(estimates.replaced_by(record)) for record in involved}
        return [record for record in records if id(record) not in replaced]
