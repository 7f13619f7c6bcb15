"""Asks a running Claude Code about its session, and sets the variables by which it caps or stops its next request."""

import json
import os
import re
from contextlib import suppress
from typing import Any

from claude_agent_sdk import ClaudeSDKError  # type: ignore[import-not-found, unused-ignore]

from otel_tokens.formats.values import count, mapping, mappings, text
from otel_tokens.model import Json

HOOK_SECONDS = 24 * 3600  # Claude Code would go on without our answer, and a budget may make a call wait.
STOP_EVENTS = ("Stop", "SubagentStop")
_FIRST_ANSWER_SECONDS = 30
# Claude Code reads these for each request. It reads CLAUDE_CODE_MAX_OUTPUT_TOKENS only when an agent starts.
_BODY, _CONTEXT_LIMIT, _NO_COMPACTION = _VARIABLES = (
    "CLAUDE_CODE_EXTRA_BODY",
    "CLAUDE_CODE_BLOCKING_LIMIT_OVERRIDE",
    "DISABLE_AUTO_COMPACT",  # The limit applies only with this.
)
_takes_thinking_budget = re.compile(r"claude-(3-7|\w+-4(-[015])?(?!-\d\b))").search  # Later models think adaptively.
_LONGEST_BUDGETED_REPLY = 32_000
_SMALLEST_THINKING_BUDGET = 1024


def is_on(value: object) -> bool:
    return str(value).lower() in ("1", "true", "yes", "on")


class Declined(Exception):
    """Claude Code turned a request down, or did not answer it in time."""


class Disconnected(Exception):
    """The process is gone. The SDK tells the app so by itself."""


class Controls:
    is_steerable: bool | None = None  # Not known until `connect`.
    is_subscription = False  # Asking for its totals also makes it ask Anthropic for the plan's limits.
    is_halted = False
    _is_in_doubt = False  # Whether the latest settings were applied, since the wait for the answer was broken off.

    def __init__(self, query: Any) -> None:
        self._query, self._options = query, getattr(query.transport, "_options", None)
        has_schema = bool(getattr(self._options, "output_format", None))
        # Something may answer the end of a turn with a further call.
        self.may_extend_turn = has_schema or any(map(query.hooks.get, STOP_EVENTS))
        self.variables: Json = {**os.environ, **getattr(self._options, "env", {})}  # The app's own.
        self._settings: Json = {}
        self._longest: dict[str, int] = {}  # By model.
        self._applied: dict[str, str] = {}

    @property
    def greeting(self) -> Json:
        return mapping(self._query._initialization_result)

    async def ask(self, subtype: str, seconds: float = HOOK_SECONDS, **fields: object) -> Json:
        try:
            return mapping(await self._query._send_control_request({"subtype": subtype, **fields}, timeout=seconds))
        except ClaudeSDKError as error:
            raise Disconnected from error
        except Exception as error:  # The SDK raises nothing narrower.
            raise Declined from error

    async def connect(self) -> Json:
        """Find out whether this release can be steered. Return its totals by model, if it can."""
        if "claude_code_version" not in self.greeting:  # Releases from before that ignore some requests.
            self.is_steerable = False
            return {}
        try:
            totals = await self.totals(_FIRST_ANSWER_SECONDS)
            self._settings = mapping((await self.ask("get_settings", _FIRST_ANSWER_SECONDS)).get("effective"))
        except Declined:
            self.is_steerable = False
            return {}
        self.is_steerable = self.greeting.get("hooks_applied") is not False
        variables = mapping(self._settings.get("env"))
        if variables.get(_CONTEXT_LIMIT) and variables.get(_NO_COMPACTION):  # Ours, from an earlier connection.
            self._applied = {name: variables.pop(name, "") for name in _VARIABLES}
        self.variables |= variables
        hooks = mapping(self._settings.get("hooks"))
        plugins = self._settings.get("enabledPlugins") or getattr(self._options, "plugins", None)
        self.may_extend_turn |= any(map(hooks.get, STOP_EVENTS)) or bool(plugins)
        return totals

    async def totals(self, seconds: float = HOOK_SECONDS) -> Json:
        answer = await self.ask("get_usage", seconds, skip_behaviors=True)
        self.is_subscription = bool(answer.get("rate_limits_available"))
        totals = mapping(mapping(answer.get("session")).get("model_usage"))
        self._longest = {model: count(mapping(counts).get("maxOutputTokens")) for model, counts in totals.items()}
        return totals

    async def context_usage(self) -> Json:
        try:
            return await self.ask("get_context_usage", detail="summary")  # It asks no server for this.
        except Declined:  # A call of unknown size cannot be kept within a limit.
            self.is_steerable = False
            return {}

    def model_for(self, agent_type: str, asked: str) -> str:
        """Return the model that a sub-agent will use, or nothing if it is its parent's."""
        defined = next((each for each in mappings(self.greeting.get("agents")) if each.get("name") == agent_type), {})
        name = text(self.variables.get("CLAUDE_CODE_SUBAGENT_MODEL")) or asked or text(defined.get("model"))
        listed = next((each for each in mappings(self.greeting.get("models")) if each.get("value") == name), {})
        return text(listed.get("resolvedModel")) or (name if "claude" in name else "")

    def prompt_of(self, agent_type: str) -> str:
        return text(mapping(mapping(self._query._agents).get(agent_type)).get("prompt"))

    def longest_reply(self, model: str) -> int:
        """Return the `max_tokens` that it sends by itself, or 0 for the model's own limit."""
        own = str(self.variables.get("CLAUDE_CODE_MAX_OUTPUT_TOKENS"))
        return (
            count(self._own_body().get("max_tokens"))
            or (int(own) if own.isdecimal() else self._longest.get(model))
            or (_LONGEST_BUDGETED_REPLY if _takes_thinking_budget(model) else 0)
        )

    def lowest_cap(self, model: str) -> int:
        """Thinking cannot be switched off, since other fields of the request depend on it."""
        return _SMALLEST_THINKING_BUDGET + 1 if self._thinking(model) else 1

    def _thinking(self, model: str) -> Json:
        """Return the request's `thinking`, if it has a budget, which must stay below the cap."""
        own = mapping(self._own_body().get("thinking") or getattr(self._options, "thinking", None))
        variable = str(self.variables.get("MAX_THINKING_TOKENS"))
        budget = own.get("budget_tokens", getattr(self._options, "max_thinking_tokens", None))
        if budget is None and not own:
            is_off = self._settings.get("alwaysThinkingEnabled") is False
            budget = int(variable) if variable.isdecimal() else 0 if is_off else None
        is_off = (
            budget == 0 or own.get("type") == "disabled" or is_on(self.variables.get("CLAUDE_CODE_DISABLE_THINKING"))
        )
        if is_off or not _takes_thinking_budget(model):
            return {}
        return own | {"type": "enabled", "budget_tokens": budget or _LONGEST_BUDGETED_REPLY}

    def _own_body(self) -> Json:
        with suppress(ValueError):
            return mapping(json.loads(self.variables.get(_BODY) or "{}"))
        return {}

    async def steer(self, model: str, cap: int, context_limit: int) -> None:
        """Set the cap of the requests to come, and the context at which it sends none. Zero leaves either alone."""
        wanted = {_CONTEXT_LIMIT: str(context_limit), _NO_COMPACTION: "1"} if context_limit else {}
        if cap:
            body = self._own_body() | {"max_tokens": cap}
            if (thinking := self._thinking(model)) and thinking["budget_tokens"] >= cap:
                # Each change of this budget breaks the prompt cache, so it goes by powers of two.
                body["thinking"] = thinking | {"budget_tokens": 1 << (cap - 1).bit_length() - 1}
            wanted[_BODY] = json.dumps(body)
        await self._apply(wanted)

    async def lift_cap(self) -> None:
        await self._apply({name: value for name, value in self._applied.items() if name != _BODY})

    async def halt(self, seconds: float) -> None:
        """Keep every agent from making a further call, even once our hooks are gone. Wait so long for the answer."""
        was_halted, self.is_halted = self.is_halted, True
        if self.is_steerable and not was_halted:
            with suppress(Declined, Disconnected):
                settings = {"env": {_CONTEXT_LIMIT: "1", _NO_COMPACTION: "1"}}
                await self.ask("apply_flag_settings", seconds, settings=settings)

    async def _apply(self, wanted: dict[str, str]) -> None:
        if (wanted != self._applied or self._is_in_doubt) and not self.is_halted:
            own = {name: self.variables.get(name, "") for name in _VARIABLES}  # One that is left out keeps its value.
            self._is_in_doubt = True
            await self.ask("apply_flag_settings", settings={"env": own | wanted})
            self._applied, self._is_in_doubt = wanted, False
