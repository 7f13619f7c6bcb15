"""Estimates tokens without a tokenizer. Bills correct these estimates; see `calibration` and `settle`."""

from collections.abc import Callable, Sequence, Sized
from functools import lru_cache
from typing import Any

from otel_tokens.estimation import fitted
from otel_tokens.estimation.calibration import TEXT, Calibration
from otel_tokens.estimation.families import Framing, family_of, plain_name
from otel_tokens.estimation.media import media_tokens
from otel_tokens.estimation.schemas import bare_arguments
from otel_tokens.estimation.text_model import TextModel
from otel_tokens.model import (
    ASSISTANT,
    OUTPUT_SCHEMA,
    OVERHEAD,
    REASONING,
    SYSTEM,
    TOOL_CALLS,
    TOOL_DEFINITIONS,
    TOOL_RESULTS,
    Fixed,
    Hosted,
    Json,
    Media,
    Part,
    Request,
    Sealed,
)

_CHARACTERS_PER_SEALED_TOKEN = 4.7
_HELD_BY_SERVER = 200  # An item that the request names only by its id.
_MANY_PARTS = 100
_TOOL_SETTINGS = frozenset(("tool_choice", "function_call", "toolConfig", "parallel_tool_calls"))
_TOO_DEEP = 1000  # A schema or arguments that the JSON library gives up on.
# Rounded from recorded bills. The first prefix that matches wins.
_HOSTED_TOOLS = {
    "web_search_2": 1700,
    "web_fetch_2": 500,
    "code_execution_2025": 1300,
    "code_execution_2": 4100,
    "memory_2": 1050,
    "tool_search_tool": 200,
    "bash_2": 245,
}


class Sizer:
    """Estimates for one model on one host, and what its bills have taught us."""

    def __init__(
        self,
        model: str,
        tokenizer: Callable[[str], Any] | None = None,
        host: str = "",
        framing: Framing | None = None,
    ) -> None:
        self.host = host
        self.family = family = family_of(model, host)
        self.keeps_reasoning = family.keeps_reasoning  # Whether reasoning before the last user message is billed.
        self.text: Callable[[str], float] = _counter(tokenizer) if tokenizer else _text_model(family.vocabulary).count
        self._tool_name = lru_cache(256)(self.text)
        self._model = plain_name(model)
        self._frame = frame = framing or Framing(**fitted.FRAMING[family.name])
        self._opening = {
            SYSTEM: frame.system,
            ASSISTANT: frame.assistant,
            TOOL_CALLS: frame.call,
            TOOL_RESULTS: frame.result,
            REASONING: 0,  # It may be dropped, and must then leave nothing behind.
        }
        self._further = {TOOL_CALLS: frame.further_call, TOOL_RESULTS: frame.further_result, REASONING: 0}
        known_text = bool(tokenizer) or family.vocabulary != "generic"
        self.calibration = Calibration(known_text, not family.open_weights, frame)
        self._plain = _fixed_parts(round(frame.request), 0)

    @property
    def scale(self) -> float:
        """What the bills say that plain text costs, over our estimate."""
        return self.calibration.factors[TEXT]

    def part(self, part: Part) -> float:
        """Before scaling."""
        detail = part.detail
        if detail is None and part.category != TOOL_CALLS:
            return self.text(part.text)
        if isinstance(detail, Fixed):
            return detail.tokens
        if isinstance(detail, Media):
            return media_tokens(detail, self._model, self.text)
        if isinstance(detail, Sealed):
            return self._sealed(part, detail.length)
        if isinstance(detail, Hosted):
            known = (tokens for prefix, tokens in _HOSTED_TOOLS.items() if detail.kind.startswith(prefix))
            return next(known, self.family.style.hosted_tool)
        try:
            return self._structured(part)
        except RecursionError:
            return _TOO_DEEP

    def total(self, parts: Sequence[Part]) -> float:
        """Size parts that need no sizes of their own. Many texts, as for embeddings, are sampled as one."""
        if len(parts) <= _MANY_PARTS or any(part.detail is not None for part in parts):
            return sum(map(self.part, parts))
        return self.text(" ".join([part.text for part in parts]))

    def _structured(self, part: Part) -> float:
        style, frame = self.family.style, self._frame
        if part.category == TOOL_CALLS:
            arguments, count = bare_arguments(part.text) if style.bare_arguments else (part.text, 0)
            return self.text(arguments) + frame.argument * count + frame.call_name * self._tool_name(part.tool)
        if part.category == OUTPUT_SCHEMA:
            return frame.schema + frame.schema_text * self.text(part.text + style.schema(part.detail))
        return max(1, frame.tool + self.text(style.tool(part.tool, part.text, part.detail)))

    def _sealed(self, part: Part, length: int) -> float:
        envelope = self.family.envelope if part.category == REASONING else 0
        if envelope is None:
            return 0
        if not length:
            return _HELD_BY_SERVER
        return self.text(part.text) + max(5, (length - envelope) / _CHARACTERS_PER_SEALED_TOKEN)

    def framing(self, part: Part, first: bool) -> float:
        """What the chat template puts around a part; `first` is set for the first part of a message."""
        if first:
            return self._opening.get(part.category, self._frame.message)
        if part.detail is not None:
            return 0
        if part.category == SYSTEM:  # It stands outside the messages.
            return self._frame.system
        return self._further.get(part.category, self._frame.further_text)

    def request_parts(self, request: Request) -> Sequence[Part]:
        """What the provider adds once to every request."""
        body, frame = request.body, self._frame
        thinking = body.get("thinking")
        if isinstance(on_bedrock := body.get("additionalModelRequestFields"), dict):
            thinking = on_bedrock.get("thinking")
        if not (request.tools or thinking):
            return self._plain
        overhead, preamble = frame.request, 0.0
        if isinstance(thinking, dict) and thinking.get("type") == "enabled":
            overhead += frame.thinking
        if request.tools:
            preamble = frame.tools_in_responses if "input" in body else frame.tools
            preamble += 0 if _TOOL_SETTINGS.isdisjoint(body) else self._tool_choice(body)
        return _fixed_parts(round(overhead), round(preamble))

    def _tool_choice(self, body: Json) -> float:
        frame, choice = self._frame, body.get("tool_choice") or body.get("function_call")
        if isinstance(on_bedrock := body.get("toolConfig"), dict):
            choice = on_bedrock.get("toolChoice")
        if isinstance(choice, dict):
            named = choice.get("function") or choice.get("tool") or choice
            if isinstance(named, dict) and isinstance(name := named.get("name"), str):
                return frame.forced + frame.named + frame.named_name * self._tool_name(name)
            choice = "any" if "any" in choice else choice.get("type")
        serial = frame.serial if body.get("parallel_tool_calls") is False else 0
        return serial + (frame.forced if choice in ("required", "any") else 0)


@lru_cache(maxsize=256)
def _fixed_parts(overhead: int, preamble: int) -> tuple[Part, ...]:
    """The same objects each time, so that comparing two prompts skips them."""
    request = Part(OVERHEAD, detail=Fixed(max(0, overhead)))
    return (request, Part(TOOL_DEFINITIONS, detail=Fixed(preamble))) if preamble > 0 else (request,)


def _text_model(vocabulary: str) -> TextModel:
    pairs, high, foreign = fitted.TEXT[vocabulary]
    return TextModel(bytes.fromhex(pairs), bytes.fromhex(high), foreign)


def _counter(tokenizer: Callable[[str], Any]) -> Callable[[str], float]:
    """A user's tokenizer returns the tokens or their number."""

    def count(text: str) -> float:
        tokens = tokenizer(text) if text else 0
        return len(tokens) if isinstance(tokens, Sized) else float(tokens)

    return count
