"""Divides a bill among blocks. What a call adds to the last bill is the size of its new blocks."""

from collections.abc import Sequence

from otel_tokens.context.align import Alignment
from otel_tokens.context.blocks import Block, tally
from otel_tokens.model import REASONING, USER, Hosted, Media, Reply, Sealed

_PLAUSIBLE = 2.5  # A bill further than this factor from the estimate has another cause than a tokenizer.
_SLACK = 40  # Tokens by which an unknown chat template may differ, however small the blocks.
_UNSEEN = (Media, Sealed, Hosted)


class Sizes:
    """The sizes of an aligned prompt: first expected, then settled against the bill."""

    __slots__ = ("aligned", "totals", "kept", "estimate", "expected", "server", "resized")

    def __init__(self, aligned: Alignment) -> None:
        base, sizer = aligned.base, aligned.prompt.sizer
        self.aligned = aligned
        self.totals = base.totals.copy()
        self.kept = base.tokens
        if aligned.dropped:
            tally(self.totals, aligned.dropped, -1)
            self.kept = sum(self.totals.values())
        self.estimate = _estimate(aligned.fresh)
        self.server = base.server
        self.resized = False  # Blocks that were already settled have changed size.
        spent = 0 if sizer.keeps_reasoning else self._spent_reasoning()
        self.expected = max(0, round(self.kept - spent + self.server + self.estimate * sizer.scale))

    def _spent_reasoning(self) -> int:
        """Reasoning that most providers stop billing once the user has spoken again."""
        carried = self.totals.get(REASONING, 0)
        return carried if carried and any(block.category == USER for block in self.aligned.fresh) else 0

    def settle(self, billed: int | None, reply: Reply, history_unknown: bool) -> None:
        """Afterwards the blocks and `server` add up to `billed`, or to the estimate when there is no bill."""
        aligned = self.aligned
        sizer, fresh = aligned.prompt.sizer, aligned.fresh
        likely = self.estimate * sizer.scale
        if billed is None:
            billed = self.expected
            if not sizer.keeps_reasoning and self._spent_reasoning():
                self._drop_reasoning()
        elif spent := self._spent_reasoning():
            growth = billed - self.kept - self.server
            sizer.keeps_reasoning = abs(growth - likely) <= abs(growth + spent - likely)
            if not sizer.keeps_reasoning:
                self._drop_reasoning()
        room = billed - self.kept
        if self.server and abs(room - likely) < abs(room - self.server - likely):
            self.server = 0  # What the provider added last time is gone.
        room -= self.server

        hidden = history_unknown or (reply.server_work and not reply.prompt_tokens)
        if aligned.base.guessed and reply.usage and not hidden and billed <= self.expected * _PLAUSIBLE + _SLACK:
            self._resize_all(billed)
        elif room < 0 or room < likely / _PLAUSIBLE - _SLACK:
            self._resize_all(billed)  # The provider dropped something, and we cannot tell what.
        else:
            self.server += room - self._size_fresh(room, likely, hidden, bool(reply.usage))
            tally(self.totals, fresh)

    def _size_fresh(self, room: int, likely: float, hidden: bool, from_bill: bool) -> int:
        """Returns how much of `room` the new blocks explain."""
        fresh, sizer = self.aligned.fresh, self.aligned.prompt.sizer
        if not self.estimate:
            return 0
        unseen = [block for block in fresh if type(block.part.detail) in _UNSEEN and block.estimate]
        if unseen and not hidden:
            # Text is far easier to estimate than media or ciphertext, so those take what the text leaves.
            seen = [block for block in fresh if type(block.part.detail) not in _UNSEEN or not block.estimate]
            for_text = round(_estimate(seen) * sizer.scale)
            if for_text < room and _estimate(seen):
                _spread(seen, for_text)
                _spread(unseen, room - for_text)
                return room
        elif hidden or room > likely * _PLAUSIBLE + _SLACK:
            room = min(room, round(likely))
        elif from_bill:
            sizer.learn(self.estimate, room)
        _spread(fresh, room)
        return room

    def _drop_reasoning(self) -> None:
        aligned, fresh = self.aligned, set(self.aligned.fresh)
        aligned.blocks = blocks = aligned.blocks.copy()
        for index, block in enumerate(blocks):
            if block.category == REASONING and block.tokens and block not in fresh:
                blocks[index] = block.copy()
                blocks[index].tokens, blocks[index].estimate = 0, 0
        self.kept -= self.totals.pop(REASONING)
        self.resized = True

    def _resize_all(self, billed: int) -> None:
        aligned, fresh = self.aligned, set(self.aligned.fresh)
        scale = aligned.prompt.sizer.scale
        weights = [
            (block.estimate + block.frame_estimate) * scale if block in fresh else block.tokens + block.framing
            for block in aligned.blocks
        ]
        aligned.blocks = [block if block in fresh else block.copy() for block in aligned.blocks]
        self.server = min(self.server, max(0, billed - round(sum(weights)))) if any(weights) else billed
        _spread(aligned.blocks, billed - self.server, weights)
        self.totals = {}
        tally(self.totals, aligned.blocks)
        self.resized = True


def _estimate(blocks: Sequence[Block]) -> float:
    total = 0.0
    for block in blocks:
        total += block.estimate + block.frame_estimate
    return total


def _spread(blocks: Sequence[Block], tokens: int, weights: Sequence[float] | None = None) -> None:
    """Share out `tokens` in whole numbers that add up."""
    weights = weights or [block.estimate + block.frame_estimate for block in blocks]
    per_weight = tokens / (sum(weights) or 1)
    running, given = 0.0, 0
    for block, weight in zip(blocks, weights, strict=True):
        running += weight
        share = round(running * per_weight) - given
        given += share
        block.framing = min(share, round(block.frame_estimate))
        block.tokens = share - block.framing
