"""The arithmetic of a price, in integers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct

from otel_tokens.model import EMPTY, Cost, Usage

FINE = 10**6  # Rates are in millionths of a picodollar, because some list prices have many decimals.
# The counts in `Usage.details` that are billed for each use, with their names among a tariff's fees.
FEE_DETAILS = {"web_searches": "web_search", "storage_searches": "file_search", "rerank_searches": "rerank"}
AUDIO_SECOND = "audio_second"


class MediaRates(NamedTuple):
    """What a token of audio, images or video costs on top of one of text, each with its key in `Usage.details`."""

    input_detail: str
    input: int
    cached_detail: str
    cached: int
    output_detail: str
    output: int


class Rates(Struct, frozen=True):
    above: int  # Applies to calls with more input tokens than this.
    input: int
    output: int
    reasoning: int
    cache_read: int
    cache_write: int
    cache_write_1h: int
    cache_write_12h: int
    request: int
    media: tuple[MediaRates, ...] = ()


@dataclass(slots=True)
class Tariff:
    """What one model costs, from one seller, in one service tier and region."""

    tiers: tuple[Rates, ...] = ()  # By the prompt's length, longest first; empty when tokens have no known price.
    window: int = 0
    fees: Mapping[str, int] = EMPTY  # The rate for each use of a hosted tool, by name.
    unknown: tuple[str, ...] = ()  # What applies to every call and has no price, in words for the log.
    unpriced_details: frozenset[str] = frozenset()  # Kinds of token that are dearer than text by an unknown amount.
    free_refusals: frozenset[str] = frozenset()
    by_time: bool = False  # It is billed by the length of the audio, so tokens say nothing about the cost.
    free: bool = False  # Nothing is billed, as with a local model.
    since: float = float("-inf")  # The time for which it holds.
    until: float = float("inf")

    @property
    def partial(self) -> bool:
        """Whether the cost of every call leaves something out."""
        return bool(self.unknown)

    def rates(self, input_tokens: int) -> Rates | None:
        for rates in self.tiers:
            if input_tokens > rates.above:
                return rates
        return None

    def cost(self, usage: Usage, fees: Mapping[str, int] = EMPTY) -> Cost | None:
        rates = self.rates(usage.input_tokens)
        if rates is None or (self.by_time and AUDIO_SECOND not in _uses(usage, fees)):
            return None
        sent, received = usage.input_tokens, usage.output_tokens
        for_input, rest = sent * rates.input, received * rates.output + rates.request
        # Some hosts report parts that add up to more than their whole.
        if read := usage.cache_read_tokens and min(usage.cache_read_tokens, sent):
            for_input += read * (rates.cache_read - rates.input)
        if written := usage.cache_write_tokens and min(usage.cache_write_tokens, sent - read):
            for_input += written * (rates.cache_write - rates.input)
        if usage.reasoning_tokens:
            rest += min(usage.reasoning_tokens, received) * (rates.reasoning - rates.output)
        partial = bool(self.unknown)
        if usage.details or fees is not EMPTY:
            get = usage.details.get
            if written:
                for_input += min(written, get("cache_write_1h_tokens", 0)) * (rates.cache_write_1h - rates.cache_write)
                for_input += min(written, get("cache_write_12h_tokens", 0)) * (
                    rates.cache_write_12h - rates.cache_write
                )
            for media in rates.media:
                of_kind = min(get(media.input_detail, 0), sent)
                cached = min(max(get(media.cached_detail, 0), of_kind - (sent - read)), of_kind, read)
                for_input += (of_kind - cached) * media.input + cached * media.cached
                rest += min(get(media.output_detail, 0), received) * media.output
            if uses := _uses(usage, fees):
                rest += self.fees_for(uses) * FINE
            if uses or not self.unpriced_details.isdisjoint(usage.details):
                partial = bool(self.left_out(usage, fees))
        cached_rate = rates.cache_read // FINE if rates.cache_read < rates.input else None
        return Cost((for_input + rest + FINE // 2) // FINE, for_input // FINE, cached_rate, partial)

    def fees_for(self, uses: Mapping[str, int]) -> int:
        return sum(count * self.fees.get(name, 0) for name, count in uses.items()) // FINE

    def left_out(self, usage: Usage, fees: Mapping[str, int] = EMPTY) -> list[str]:
        """Name all that makes the cost of this usage partial."""
        if self.free:
            return []
        tokens = [repr(detail) for detail in self.unpriced_details if usage.details.get(detail)]
        return [*self.unknown, *tokens, *(f"the fee {name!r}" for name in _uses(usage, fees) if name not in self.fees)]


def _uses(usage: Usage, fees: Mapping[str, int]) -> dict[str, int]:
    uses = {} if fees is EMPTY else {name: count for name, count in fees.items() if count}
    for detail, count in usage.details.items():
        if count and detail in FEE_DETAILS:
            uses[FEE_DETAILS[detail]] = count
        elif count and detail in ("audio_seconds", "input_audio_seconds"):  # The second is a part of the first.
            uses[AUDIO_SECOND] = max(count, uses.get(AUDIO_SECOND, 0))
    return uses
