"""Divides a bill among blocks. What a call adds to the last bill is the size of its new blocks."""

from collections.abc import Sequence
from copy import copy
from itertools import accumulate, islice

from otel_tokens.conversations.align import Alignment
from otel_tokens.conversations.blocks import Block
from otel_tokens.estimation.calibration import FRAMING, Forecast
from otel_tokens.model import MEDIA, OVERHEAD, REASONING, TOOL_DEFINITIONS, USER, Reply

_PLAUSIBLE = 2.5  # A bill further than this factor from the estimate has another cause than a tokenizer.
_SLACK = 40  # Tokens by which an unknown chat template may differ, however small the blocks.


class Sizes:
    """The sizes of an aligned prompt: first expected, then settled against the bill."""

    __slots__ = ("aligned", "totals", "kept", "forecast", "expected", "server", "resized", "recounted", "spent")

    def __init__(self, aligned: Alignment) -> None:
        base, sizer = aligned.base, aligned.prompt.sizer
        totals, kept = base.totals.copy(), base.tokens
        if aligned.dropped:
            _deduct(totals, aligned.dropped)
            kept = sum(totals.values())
        self.aligned, self.totals, self.server = aligned, totals, base.server
        self.resized = False  # Blocks that were already settled have changed size.
        self.recounted = base.sizer is not sizer and self._counts_differently()
        if self.recounted:
            self.totals, kept = {}, 0
        self.forecast = forecast = Forecast(sizer.calibration, _recount(aligned) if self.recounted else aligned.fresh)
        self.kept, self.spent, expected = kept, 0, kept + forecast.tokens
        if REASONING in self.totals:
            self.spent = self._spent_reasoning()
            expected -= 0 if sizer.keeps_reasoning else self.spent
        if base.server and base.sizer is sizer and not (aligned.dropped and _starts_anew(aligned)):
            expected += base.server
        self.expected = round(expected) if expected > 0 else 0

    def _counts_differently(self) -> bool:
        """Do this call's model and server size the blocks otherwise than those that settled them?"""
        family, before = self.aligned.prompt.sizer.family, self.aligned.base.sizer
        return before is not None and (
            family is not before.family or family.open_weights or bool(self.totals.get(MEDIA))
        )

    def _spent_reasoning(self) -> int:
        """Reasoning that most providers stop billing once the user has spoken again."""
        return self.totals[REASONING] if any(block.part.category == USER for block in self.aligned.fresh) else 0

    def settle(self, billed: int | None, reply: Reply, history_unknown: bool) -> None:
        """Afterwards the blocks and `server` add up to `billed`, or to the estimate when there is no bill."""
        aligned, forecast = self.aligned, self.forecast
        base, likely, from_bill = aligned.base, forecast.tokens, billed is not None
        hidden = history_unknown or (reply.server_work and not reply.prompt_tokens)
        if self.recounted:
            aligned.blocks, self.resized = list(forecast.blocks), True
        spent, self.spent = self.spent, 0
        if spent:
            self._settle_reasoning(spent, None if hidden else billed)
        if billed is None:
            billed = self.expected
        room = billed - self.kept
        if self.server and abs(room - likely) < abs(room - self.server - likely):
            self.server = 0  # What the provider added last time is gone.
        room -= self.server

        if not (room or forecast.blocks):
            return  # The same prompt, and the same bill.
        if from_bill and not hidden and self._kept_in_doubt(billed, room):
            self._resize_all(billed)
        elif room < 0 or room < (likely - forecast.unseen) / _PLAUSIBLE - _SLACK:
            self._resize_all(billed)  # The provider dropped something, and we cannot tell what.
        else:
            if not likely:
                explained = 0
            elif hidden or not (forecast.unseen or room <= likely * _PLAUSIBLE + max(_SLACK, forecast.margin)):
                explained = min(room, round(likely))
            else:
                explained = room
            self._spread(forecast.blocks, explained, *forecast.weights(explained - likely))
            self.server += room - explained
            # Only a bill that grew by nothing but these blocks says what they cost.
            unmixed = self.recounted or not (spent or aligned.dropped or base.guessed)
            if from_bill and reply.usage and unmixed and not hidden and explained == room > 0:
                forecast.calibration.learn(forecast, room)

    def _settle_reasoning(self, spent: int, billed: int | None) -> None:
        sizer, forecast = self.aligned.prompt.sizer, self.forecast
        keeps, gap = sizer.keeps_reasoning, -float(spent)
        if billed is not None:
            gap = billed - self.kept - self.server - forecast.tokens
            keeps = abs(gap) <= abs(gap + spent)
            if spent > forecast.margin:  # Less would be lost in the error of the estimate.
                sizer.keeps_reasoning = keeps
        if not keeps:
            self._drop_reasoning(gap + spent)

    def _kept_in_doubt(self, billed: int, room: int) -> bool:
        """Were the older blocks never billed, or does the bill differ a little with nothing new to explain it?"""
        if self.aligned.base.guessed and not self.recounted:
            return billed <= self.expected * _PLAUSIBLE + _SLACK
        return not self.forecast.tokens and 0 < room <= _SLACK

    def _drop_reasoning(self, gap: float) -> None:
        """`gap` is what the bill holds beyond the forecast, once the reasoning is gone."""
        aligned, fresh = self.aligned, set(self.aligned.fresh)
        aligned.blocks = blocks = aligned.blocks.copy()
        left, beside = self.totals[REASONING], []
        for index in range(len(blocks) - 1, -1, -1):
            if not left:
                break
            if (block := blocks[index]) in fresh or not block.tokens:
                continue
            if block.category == REASONING:
                left -= block.tokens
                blocks[index] = copy(block)
                blocks[index].tokens, blocks[index].estimate = 0, 0
            else:
                beside.append(index)
        spent = self.totals.pop(REASONING)
        self.kept -= spent
        self.resized = True
        # The reasoning shared its bills with these blocks, so they were sized wrongly by as much as it was.
        weights = [blocks[index].tokens + blocks[index].framing for index in beside]
        if weights and abs(gap) > self.forecast.margin and -sum(weights) < gap <= spent:
            _deduct(self.totals, [blocks[index] for index in beside])
            twins = [copy(blocks[index]) for index in beside]
            self._spread(twins, sum(weights) + round(gap), weights, self.forecast.calibration.factors[FRAMING])
            self.kept += round(gap)
            for index, twin in zip(beside, twins, strict=True):
                blocks[index] = twin

    def _resize_all(self, billed: int) -> None:
        aligned = self.aligned
        expected, framing = self.forecast.weights(0 if self.kept else min(0, billed - self.forecast.tokens))
        fresh = dict(zip(self.forecast.blocks, expected, strict=True))
        weights = [fresh.get(block, block.tokens + block.framing) for block in aligned.blocks]
        aligned.blocks = [block if block in fresh else copy(block) for block in aligned.blocks]
        self.server = min(self.server, max(0, billed - round(sum(weights)))) if any(weights) else billed
        self.totals, self.resized = {}, True
        self._spread(aligned.blocks, billed - self.server, weights, framing)

    def _spread(self, blocks: Sequence[Block], tokens: int, weights: Sequence[float], framing: float) -> None:
        """Share out `tokens` in whole numbers that add up, and add them to the totals."""
        totals, per_weight = self.totals, tokens / (sum(weights) or 1)
        framing *= min(1.0, per_weight)
        running, given, all_framing = 0.0, 0, 0
        for block, weight in zip(blocks, weights, strict=True):
            running += weight
            share = round(running * per_weight) - given
            given += share
            block.framing = around = min(share, round(block.frame_estimate * framing))
            block.tokens = share - around
            all_framing += around
            totals[block.category] = totals.get(block.category, 0) + share - around
        totals[OVERHEAD] = totals.get(OVERHEAD, 0) + all_framing


def _deduct(totals: dict[str, int], blocks: Sequence[Block]) -> None:
    for block in blocks:
        totals[block.category] = totals.get(block.category, 0) - block.tokens
    totals[OVERHEAD] = totals.get(OVERHEAD, 0) - sum([block.framing for block in blocks])


def _starts_anew(aligned: Alignment) -> bool:
    """Return whether a tool or the history's end was dropped. What the provider added is then unlikely to recur."""
    return any(block.category == TOOL_DEFINITIONS or block is aligned.base.blocks[-1] for block in aligned.dropped)


def _recount(aligned: Alignment) -> list[Block]:
    """Every block, the older ones as copies with estimates for this call's model."""
    sizer, fresh, blocks = aligned.prompt.sizer, set(aligned.fresh), aligned.blocks.copy()
    starts = set(islice(accumulate(aligned.counts, initial=0), aligned.prompt.first_message, None))
    for index, block in enumerate(blocks):
        if block not in fresh:
            blocks[index] = twin = copy(block)
            twin.estimate = block.estimate and sizer.part(block.part)
            twin.frame_estimate = sizer.framing(block.part, index in starts)
    return blocks
