"""Applies a selection, and says so where a label or a value in it is in no call."""

from collections.abc import Collection, Sequence

from otel_tokens.report.analysis.bill import Bill, labels_of
from otel_tokens.report.recording import Recording, SourceError
from otel_tokens.report.selection import Selection
from otel_tokens.report.wording import listing

_MOST_LISTED = 10


def selected(recording: Recording, selection: Selection) -> Recording:
    """Return the selected calls, which may be none. A label that no call at any time has is refused as a typo."""
    chosen = recording.select(selection)
    for key, value in () if chosen.turns or chosen.uncounted or chosen.budget_events else selection.labels.items():
        if value not in (values := label_values(recording, key, value)):
            raise SourceError(f"no call has {key}={value}; the values of {key} are {listing(values, _MOST_LISTED)}")
    return chosen


def label_values(recording: Recording, key: str, stop_at: str | None = None) -> Sequence[str]:
    """Return a label's values in the order of their first calls. Raises SourceError if there are none."""
    values: dict[str, None] = {}
    keys: set[str] = set()
    for entry in Bill(recording):
        keys.update(labels := labels_of(*entry))
        if key in labels:
            values[labels[key]] = None
            if labels[key] == stop_at:
                break
    if not values:
        raise SourceError(no_such_label(key, keys))
    return list(values)


def no_such_label(key: str, known: Collection[str]) -> str:
    if known:
        return f"no call has the label {key!r}; the labels are {listing(sorted(known), _MOST_LISTED)}"
    return f"no call has the label {key!r}; give runs labels with otel_tokens.run(labels=...)"
