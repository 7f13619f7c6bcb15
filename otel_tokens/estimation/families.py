"""Which models share a tokenizer and a chat template. The numbers for each family are in `fitted`."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec import Struct

from otel_tokens.estimation import schemas


class Framing(NamedTuple):
    """Tokens that a family's template adds."""

    request: float = 0
    message: float = 0  # Around a user's message.
    system: float = 0
    assistant: float = 0
    further_text: float = 0  # Between two texts of one message.
    call: float = 0
    further_call: float = 0  # Around a tool call that does not open its message.
    call_name: float = 0  # Times that the tool's name is written for a call and its result.
    argument: float = 0
    result: float = 0
    further_result: float = 0
    tools: float = 0  # Once, when there are any.
    tools_in_responses: float = 0  # In place of `tools`, in OpenAI's Responses API.
    shared_system: float = 0  # Saved when the tools go into the app's own system message.
    tool: float = 0
    forced: float = 0  # A call is required.
    named: float = 0  # On top of that, the tool is named.
    named_name: float = 0  # Times that its name is then written.
    serial: float = 0  # Parallel calls are switched off.
    thinking: float = 0
    schema: float = 0
    schema_text: float = 0  # Times that the output schema is written.


class Style(Struct, frozen=True):
    tool: Callable[[str, str, Any], str]
    schema: Callable[[Any], str]
    bare_arguments: bool = False  # A call's arguments are not written as JSON.
    hosted_tool: int = 300  # The usual size of a tool that the provider defines.


class Family(Struct, frozen=True):
    name: str
    pattern: str
    vocabulary: str
    style: Style
    keeps_reasoning: bool = False
    envelope: int | None = 1000  # Characters of sealed reasoning that hold no tokens; None when it is all free.
    open_weights: bool = False  # Each server brings its own template, so the constants are only a first guess.


_OPENAI = Style(schemas.signature, schemas.without_enforced)
_CLAUDE = Style(schemas.claude_tool, schemas.ascii_json, True, 700)
_GEMINI = Style(schemas.gemini_tool, schemas.compact_json, True, 0)
_BARE_GEMINI = Style(schemas.bare_tool, schemas.compact_json, True, 0)
_COHERE = Style(schemas.bare_tool, schemas.compact_json, True)  # Cohere does not charge for its template.
_TEMPLATE = Style(schemas.template_tool, schemas.spaced_json)


def _claude(name: str, versions: str, vocabulary: str = "claude-3", keeps_reasoning: bool = False) -> Family:
    return Family(name, rf"claude-(?:[a-z]+-)?(?:{versions})", vocabulary, _CLAUDE, keeps_reasoning, 300)


# The first match wins, and a version that is newer than any here gets its maker's latest family.
FAMILIES = (
    _claude("claude-4", r"3-5-sonnet|3-7|4(?!-[5-9](?!\d))"),
    _claude("claude-3", r"v?[123]"),
    _claude("claude-4.6", r"4-6|opus-4-5", keeps_reasoning=True),
    _claude("claude-4.5", r"4-5"),
    _claude("claude-4.7", r"4-7", "claude-4.7", True),
    _claude("claude-4.8", "", "claude-4.7", True),
    Family("gemini-2.0", r"gemini-(?:1|2-0)", "gemma", _BARE_GEMINI, envelope=None),
    Family("gemini-2.5", r"gemini-2", "gemma", _GEMINI, envelope=None),
    Family("gemini-3", r"gemini", "gemma", _GEMINI, True, 100),
    Family("gpt-oss", r"gpt-oss", "o200k", _OPENAI, open_weights=True),
    Family("gpt-4o", r"gpt-(?:4o|4-[15](?!\d)|41|audio|realtime)", "o200k", _OPENAI),
    Family("gpt-4", r"gpt-[34]|text-embedding-(?:3|ada)", "cl100k", _OPENAI),
    Family("gpt-5", r"gpt-\d|\bo[1-9]\b|codex", "o200k", _OPENAI),
    Family("nova-1", r"\bnova-(?:micro|lite|pro|premier)", "generic", _TEMPLATE),
    Family("nova-2", r"\bnova-\d", "generic", _TEMPLATE),
    Family("command", r"\bcommand\b", "generic", _COHERE, open_weights=True),
    Family("generic", "", "generic", _TEMPLATE, open_weights=True),
)


def plain_name(model: str) -> str:
    """Gateways spell one version as 4.5, 4-5 or 4_5."""
    return model[:200].lower().replace(".", "-").replace("_", "-")


@lru_cache(maxsize=256)
def family_of(model: str, host: str = "") -> Family:
    name = plain_name(model)
    if "gemini" in name and "aiplatform." in host:
        name = "gemini-2-0"  # Vertex AI counts every generation's prompt in the older way.
    return next(family for family in FAMILIES if re.search(family.pattern, name))
