"""Collects what a reply may be billed for beyond its tokens, so that nothing unknown passes as free."""

import re
from collections.abc import Set
from typing import Any

from otel_tokens.formats.values import code, count
from otel_tokens.model import Json, Reply

_MAX_FEES = 16
_MAX_DEPTH = 3
# Servers put timings, rates and prices among their counts.
_NOT_A_QUANTITY = re.compile(
    r"(?:^|_)(?:time|times|timings?|latency|duration|ms|ns|per|speed|tps|ttft|rate|ratio|percent|costs?|price)(?:_|$)"
)


def add_fee(reply: Reply, name: str, uses: int = 1) -> None:
    name = code(name).lower() or "other"
    if uses and (name in reply.fees or len(reply.fees) < _MAX_FEES):
        reply.fees = {**reply.fees, name: reply.fees.get(name, 0) + uses}


def add_unknown(reply: Reply, counts: Json, known: Set[str]) -> None:
    """Add each count above zero whose name is not `known`, as a fee of that name."""
    if not counts.keys() <= known:
        for name in counts.keys() - known:
            add_fee(reply, name, _quantity(str(name), counts[name], _MAX_DEPTH))


def _quantity(name: str, value: Any, depth: int) -> int:
    if not value or not depth or _NOT_A_QUANTITY.search(name.lower()):
        return 0
    if isinstance(value, dict):
        return max(_quantity(str(key), inner, depth - 1) for key, inner in value.items())
    if isinstance(value, list):
        return sum(_quantity("", inner, depth - 1) for inner in value)
    return count(value) or int(type(value) is float and 0 < value < 1)
