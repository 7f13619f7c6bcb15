"""One change to make, with what it would save and at what risk."""

from dataclasses import dataclass

from otel_tokens.advice.policy import SURE


@dataclass(frozen=True, slots=True)
class Finding:
    kind: str
    subject: str  # A tool's name, or else a category. Of several, the one with the most at stake.
    turns: tuple[int, ...]  # In `conversation`, from 1: the first and the last, or for cache_break each one hit.
    tokens: int  # At stake, in all the conversations.
    cost: float | None  # Dollars paid for those tokens; None without a price.
    saving_tokens: int  # Input that would not be sent. A mended cache saves dollars and no tokens.
    saving_cost: float | None  # Under the provider's prompt cache.
    detail: str
    cut: str
    agent: str = ""
    conversation: str = ""  # The one with the most at stake.
    call_id: str = ""  # Of the largest block there.
    cause: str = ""  # For cache_break.
    net_tokens: int = 0  # For refetch: what the evictions gained, or lost if negative.
    risk: str = SURE  # "none": the model gets the same information. "behavior": it sees less, so the saving is a bet.
    policy: str = ""  # The flags with which `whatif` tries the change, where it has any.
    needed_later: float | None = None  # The share of what a bet removes that a later reply quoted.
    conversations: int = 1  # How many it applies to.
