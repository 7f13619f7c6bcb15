"""How much of an agent's first prompt is the same in every conversation, which needs no named section."""

from collections.abc import Sequence
from statistics import median_low
from typing import NamedTuple

from otel_tokens.advice.lifetimes import ConversationHistory


class Opening(NamedTuple):
    """The tokens are medians over the conversations."""

    agent: str
    conversations: int
    fixed_tokens: int
    varying_tokens: int
    fixed_first_tokens: int  # The fixed ones that come before anything varies, which are all that a cache can serve.


def openings_of(histories: Sequence[ConversationHistory]) -> list[Opening]:
    """Return those of the agents with several conversations that open alike, the most tokens first."""
    compared: dict[str, list[tuple[int, int, int]]] = {}
    for history in histories:
        if (first := history.deltas[0]).family and first.number == 1:
            fixed = first.change.reusable if first.change else first.shared
            varying = max(0, history.turns[0].usage.input_tokens - fixed)
            compared.setdefault(history.agent, []).append((fixed, varying, first.shared))
    openings = [
        Opening(agent, len(sizes) + 1, *(median_low(column) for column in zip(*sizes, strict=True)))
        for agent, sizes in compared.items()
    ]
    return sorted(openings, key=lambda each: -each.conversations * (each.fixed_tokens + each.varying_tokens))
