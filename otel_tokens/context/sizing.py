"""Estimates tokens without a tokenizer. Bills correct these estimates; see `settle`."""

import json
from collections.abc import Callable, Sequence, Sized
from typing import Any

from otel_tokens.model import OVERHEAD, TOOL_DEFINITIONS, Fixed, Media, Part, Request, Sealed

_PRIOR_TOKENS = 200.0
_MEMORY_TOKENS = 50_000.0


class Sizer:
    """Estimates for one model on one host, and the scale learnt from its bills."""

    def __init__(self, model: str, tokenizer: Callable[[str], Any] | None = None) -> None:
        self.scale = 1.0
        self.keeps_reasoning = False  # Whether reasoning from before the last user message is still billed.
        self._tokenizer = tokenizer
        self._evidence = _PRIOR_TOKENS
        self._claude = "claude" in model

    def text(self, text: str) -> float:
        if self._tokenizer:
            tokens = self._tokenizer(text)
            return len(tokens) if isinstance(tokens, Sized) else float(tokens)
        return len(text.encode("utf-8", "replace")) / 4

    def part(self, part: Part) -> float:
        """Before scaling."""
        detail = part.detail
        if detail is None:
            return self.text(part.text)
        if isinstance(detail, Fixed):
            return detail.tokens
        if isinstance(detail, Sealed):
            return detail.length / 6
        if isinstance(detail, Media):
            return 800
        return self.text(part.tool + part.text + json.dumps(detail, default=str))

    def framing(self, part: Part, first: bool) -> float:
        """What the chat template puts around a part; `first` is set for the first part of a message."""
        return 4 if first and part.detail is None else 0

    def request_parts(self, request: Request) -> Sequence[Part]:
        """What the provider adds once to every request."""
        parts = [Part(OVERHEAD, detail=Fixed(3))]
        if request.tools and self._claude:
            parts.append(Part(TOOL_DEFINITIONS, detail=Fixed(340)))
        return parts

    def learn(self, estimate: float, billed: int) -> None:
        self._evidence = min(self._evidence + estimate, _MEMORY_TOKENS)
        self.scale += (billed / estimate - self.scale) * min(1.0, estimate / self._evidence)
