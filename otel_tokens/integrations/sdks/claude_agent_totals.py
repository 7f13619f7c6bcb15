"""Finds, in Claude Code's own totals, the calls that no message shows, such as those that write its summaries."""

from collections import Counter
from collections.abc import Iterator

from otel_tokens.formats.values import count, mapping
from otel_tokens.model import Json, Reply, Usage

_FIELDS = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")


class SessionTotals:
    def __init__(self, is_resumed: bool) -> None:
        self.counted: list[Reply] = []  # Since the latest totals.
        # A resumed session's totals start from what was spent before, which we cannot tell from the rest.
        self._before: dict[str, Counter[str]] | None = None if is_resumed else {}

    def unseen(self, totals: Json) -> Iterator[Reply]:
        """Take a result's running totals by model. Yield a reply for each model whose bill is more than we counted."""
        before, counted = self._before, self.counted.copy()
        self._before = {
            model: Counter({field: count(mapping(counts).get(field)) for field in _FIELDS})
            for model, counts in totals.items()
        }
        self.counted.clear()
        if before is None or not totals:
            return
        left = {model: counts - before.get(model, Counter()) for model, counts in self._before.items()}
        for reply in counted:
            # The totals go by the name that was asked for, and a reply by the name that answered.
            names = [model for model in left if _plain(reply.model) in model or _plain(model) in reply.model]
            for model in names or list(left):
                if reply.usage:
                    left[model] -= _counts_of(reply.usage)
        for model, counts in left.items():
            plain, read, written, output = (counts[field] for field in _FIELDS)
            if sent := plain + read + written:
                yield Reply(model=_plain(model), usage=Usage(sent, output, read, written), finish_reasons=("end_turn",))


def _plain(model: str) -> str:
    return model.removesuffix("[1m]")


def _counts_of(usage: Usage) -> Counter[str]:
    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    counts = (usage.input_tokens - read - written, read, written, usage.output_tokens)
    return Counter(dict(zip(_FIELDS, counts, strict=True)))
