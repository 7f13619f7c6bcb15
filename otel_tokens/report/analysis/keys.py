"""What a bill can be split by, and each call's value of such a key."""

import time
from collections.abc import Sequence
from typing import Any

from otel_tokens.report.analysis.run_tree import RunPosition
from otel_tokens.telemetry.bill_lines import (
    BillLines,
)

TIME_KEYS = {"day": (86_400, "%Y-%m-%d"), "hour": (3600, "%Y-%m-%dT%H:00Z")}
BUILT_IN_KEYS = (*TIME_KEYS, "model", "agent", "service", "conversation", "run")
LABEL_PREFIX = "label."  # Reaches a label whose key is also one of ours.


def key_column(key: str, lines: BillLines, positions: Sequence[RunPosition]) -> list[str]:
    """Return each call's value of a key, which is empty where it has none."""
    if key in TIME_KEYS:
        length, pattern = TIME_KEYS[key]
        periods = [start // length if start else None for start in lines.start]
        names = {
            each: "" if each is None else time.strftime(pattern, time.gmtime(each * length)) for each in set(periods)
        }
        return list(map(names.__getitem__, periods))
    if key == "run":
        return [position.top_id or run_id for position, run_id in zip(positions, lines.run_id, strict=True)]
    if key in BUILT_IN_KEYS:
        return list(getattr(lines, "conversation_id" if key == "conversation" else key))
    return label_column(key.removeprefix(LABEL_PREFIX), lines, positions, "")


def label_column(label: str, lines: BillLines, positions: Sequence[RunPosition], absent: Any) -> list[Any]:
    pairs = zip(lines.labels, positions, strict=True)
    return [own[label] if label in own else position.labels.get(label, absent) for own, position in pairs]
