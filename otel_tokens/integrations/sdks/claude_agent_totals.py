"""Finds, in Claude Code's own totals, the calls that no message shows, such as those that write its summaries."""

from collections import Counter
from collections.abc import Collection, Iterator

from otel_tokens.formats.values import count, mapping
from otel_tokens.model import Json, Reply, Usage

_FIELDS = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens", "webSearchRequests")


class SessionTotals:
    def __init__(self, is_resumed: bool) -> None:
        self._counted: dict[str, Counter[str]] = {}  # Since the latest totals, by the model that answered.
        self._is_exact = True  # Every reply in that had its final counts.
        # A resumed session's totals start from what was spent before.
        self._before: dict[str, Counter[str]] | None = None if is_resumed else {}

    @property
    def has_start(self) -> bool:
        return self._before is not None

    def add(self, reply: Reply) -> None:
        """Note a call that has been counted, so that its part of the totals is not counted again."""
        self._counted.setdefault(reply.model, Counter()).update(_counts_of(reply.usage) if reply.usage else ())
        self._is_exact &= reply.final

    def start_from(self, totals: Json) -> None:
        """Take the totals from before the first prompt."""
        if self._before is None and not self._counted:
            self._before = _read(totals)

    def output_of(self, reply: Reply, totals: Json) -> int | None:
        """Return the output of a reply that is not counted yet, or None if the totals do not tell."""
        if not (reply.usage and self._is_exact):
            return None
        left = self._left(totals)
        for model in _names_of(reply.model, left):
            if not _counts_of(reply.usage) - left[model] - Counter(outputTokens=reply.usage.output_tokens):
                return left[model]["outputTokens"]
        return None

    def has_unseen(self, totals: Json) -> bool:
        return any(self._left(totals).values())

    def unseen(self, totals: Json) -> Iterator[Reply]:
        """Take the running totals by model. Yield a reply for each model whose bill is more than we counted."""
        left, self._before = self._left(totals), _read(totals)
        self._counted, self._is_exact = {}, True
        for model, counts in left.items():
            plain, read, written, output, searches = (counts[field] for field in _FIELDS)
            if sent := plain + read + written:
                usage = Usage(sent, output, read, written, details={"web_searches": searches} if searches else {})
                yield Reply(model=_plain(model), usage=usage, finish_reasons=("end_turn",))

    def _left(self, totals: Json) -> dict[str, Counter[str]]:
        if (before := self._before) is None:
            return {}
        left = {model: counts - before.get(model, Counter()) for model, counts in _read(totals).items()}
        for answered, counts in self._counted.items():
            for model in _names_of(answered, left):
                left[model] -= counts
        return left


def _read(totals: Json) -> dict[str, Counter[str]]:
    return {
        model: Counter({field: count(mapping(counts).get(field)) for field in _FIELDS})
        for model, counts in totals.items()
    }


def _names_of(answered: str, models: Collection[str]) -> list[str]:
    """The totals go by the name that was asked for, and a reply by the name that answered."""
    return [model for model in models if _plain(answered) in model or _plain(model) in answered] or list(models)


def _plain(model: str) -> str:
    return model.removesuffix("[1m]")


def _counts_of(usage: Usage) -> Counter[str]:
    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    searches = usage.details.get("web_searches", 0)
    counts = (usage.input_tokens - read - written, read, written, usage.output_tokens, searches)
    return Counter(dict(zip(_FIELDS, counts, strict=True)))
