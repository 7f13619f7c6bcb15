"""Keeps Claude Code within its budgets: admits each call while a hook of ours keeps it waiting, and caps it."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import anyio

from otel_tokens import engine
from otel_tokens.budgets.errors import BudgetExceeded
from otel_tokens.calls.claude_code_holds import CallHold
from otel_tokens.formats.values import count, mapping, mappings, text
from otel_tokens.integrations.frameworks.hooks import has_budget
from otel_tokens.integrations.sdks.claude_agent_calls import AgentCalls
from otel_tokens.integrations.sdks.claude_agent_controls import STOP_EVENTS, Controls, Declined
from otel_tokens.integrations.sdks.claude_agent_session import Session
from otel_tokens.model import Json

EVENTS = ("UserPromptSubmit", "PreToolUse", "PostToolBatch", "SubagentStart", "PostCompact", *STOP_EVENTS)
_TOOLS_WITH_A_MODEL = ("WebFetch", "WebSearch")
_AT_CONTEXT_LIMIT = "Prompt is too long"
_LOG_SECONDS = 3  # How long the log may lag behind a reply that has ended.
_REPLY_SECONDS = 600
_TOTALS_INTERVAL = 0.1
_MAX_DELEGATIONS = 200
_FIRST_REMINDERS, _REMINDERS = 1_000, 200  # Tokens that Claude Code adds to an agent's first request, and to others.
_KEPT_FREE = 33_000  # Claude Code compacts a context that is this close to the window.


class Limits:
    """The methods that admit a call raise BudgetExceeded."""

    def __init__(self, session: Session, controls: Controls, spawn: Callable[[Any], object]) -> None:
        self._session, self._controls, self._spawn = session, controls, spawn
        self._admitting = anyio.Lock()
        self._delegations: dict[str, Json] = {}  # The arguments of tool calls that start sub-agents, by their ids.
        self._capped: AgentCalls | None = None  # Whose call the cap was set for.
        self._stopper: CallHold | None = None  # The one that the limit on the context was set for.
        self._preamble = 0  # The main agent's system prompt and tools, in tokens.
        self._compacts_at = math.inf

    async def before_prompt(self, prompt: object) -> None:
        session, controls, main = self._session, self._controls, self._session.main
        if main.holds and not main.holds[-1].answer:
            return  # It goes with a call that has been admitted.
        if controls.is_steerable is None and (_has_budget(main) or not session.totals.has_start):
            totals = await controls.connect()
            if controls.is_steerable:
                session.totals.start_from(totals)
        await self.finish_call(main)
        if controls.is_steerable and _has_budget(main):
            await self._measure(main)
        main.start_prompt()
        await self.admit(main, prompt, _FIRST_REMINDERS)

    async def _measure(self, main: AgentCalls) -> None:
        if not (usage := await self._controls.context_usage()):
            return
        main.model, main.context_tokens = text(usage.get("model")) or main.model, count(usage.get("totalTokens"))
        messages = (
            count(each.get("tokens")) for each in mappings(usage.get("categories")) if each.get("name") == "Messages"
        )
        self._preamble = max(0, main.context_tokens - sum(messages))
        self._compacts_at = count(usage.get("autoCompactThreshold")) or math.inf

    async def on_hook(self, given: Json) -> None:
        event, identity = given.get("hook_event_name"), text(given.get("agent_id"))
        if event == "PostCompact" and given.get("trigger") != "auto":
            return
        if event not in ("SubagentStart", "PostToolBatch") and not self._session.knows(identity):
            return  # A helper of Claude Code's own, such as the one that writes a summary.
        agent = self._session.agent(identity, text(given.get("agent_type")))
        agent.model = text(given.get("model")) or agent.model
        agent.window = count(mapping(given.get("context_window")).get("context_window_size")) or agent.window
        if event == "UserPromptSubmit":
            await self.before_prompt(given.get("prompt"))
        elif not (self._controls.is_steerable and _has_budget(agent)):
            return
        elif event == "PreToolUse":
            await self._before_tool(agent, given)
        elif event == "PostToolBatch":
            await self.finish_call(agent)
            await self.admit(agent, agent.add_round(mappings(given.get("tool_calls"))))
        elif event == "SubagentStart":
            await self._before_sub_agent(agent, text(given.get("agent_type")))
        elif event == "PostCompact":  # The call that was admitted went to the summary.
            agent.release()
            agent.context_tokens = self._preamble
            await self.admit(agent, given.get("compact_summary"), _FIRST_REMINDERS)
        elif self._controls.may_extend_turn or given.get("stop_hook_active"):
            await self.finish_call(agent)
            await self.admit(agent, "", is_certain=False)
        elif not self._session.has_log:
            await self.finish_call(agent)

    async def _before_tool(self, agent: AgentCalls, given: Json) -> None:
        if self._capped is agent:
            await self._controls.lift_cap()  # The tool and the check of its permission may ask other models.
        if "prompt" in (arguments := mapping(given.get("tool_input"))):
            self._delegations[text(given.get("tool_use_id"))] = arguments
            if len(self._delegations) > _MAX_DELEGATIONS:  # Other tools take a prompt too, and start no sub-agent.
                del self._delegations[next(iter(self._delegations))]
        if given.get("tool_name") in _TOOLS_WITH_A_MODEL:
            # The agent's next call follows the tool in any case, so without room for that the tool need not run.
            await self.finish_call(agent, _REPLY_SECONDS)
            (await _make_hold(agent, "", _REMINDERS, self._controls, math.inf)).release()
        elif not self._session.has_log and agent.holds:
            self._spawn(partial(self._await_bill, agent, _REPLY_SECONDS))

    async def _before_sub_agent(self, agent: AgentCalls, agent_type: str) -> None:
        arguments, main = self._delegations.pop(agent.started_by, {}), self._session.main
        agent.model = self._controls.model_for(agent_type, text(arguments.get("model"))) or agent.model
        if agent_type == "fork":
            agent.context_tokens = main.context_tokens
        unseen = 0 if agent.context_tokens else self._preamble + len(self._controls.prompt_of(agent_type)) // 4
        await self.admit(agent, arguments.get("prompt"), unseen + _FIRST_REMINDERS)

    async def halt(self, seconds: float) -> None:
        if self._session.is_working and any(map(_has_budget, self._session.agents)):
            await self._controls.halt(seconds)

    async def finish_call(self, agent: AgentCalls, seconds: float = _LOG_SECONDS) -> None:
        """Wait until the agent's last call has been charged, and hold nothing more for it."""
        if agent.holds:
            await self._await_bill(agent, seconds)
            if agent.holds and agent.holds[-1].is_spent:
                raise agent.holds[-1].refusal()
            agent.release()

    async def _await_bill(self, agent: AgentCalls, seconds: float) -> None:
        with anyio.move_on_after(seconds):
            while agent.awaits_bill and self._session.has_log:
                await anyio.sleep(0.01)
            while agent.awaits_bill and self._controls.is_steerable:
                await self.catch_up()
                if not agent.has_open_reply:
                    break
                await anyio.sleep(_TOTALS_INTERVAL)

    async def catch_up(self) -> None:
        """Charge what only Claude Code's totals show. While the log lags behind them, that cannot be told."""
        session = self._session
        if self._controls.is_steerable and not (
            session.has_log and (self._controls.is_subscription or session.awaits_bills)
        ):
            session.take_totals(await self._controls.totals())

    async def admit(self, agent: AgentCalls, added: object, unseen: int = _REMINDERS, is_certain: bool = True) -> None:
        """Hold room for the agent's next call, and steer Claude Code so that it keeps to that.

        `added` is the content that the call adds to the context, and `unseen` the tokens that we cannot see.
        """
        async with self._admitting:
            if not _has_budget(agent):
                if not self._session.holds:
                    await self._steer(agent, None)
                return
            # A capped call has nearly all that is left. To wait for it here does not use up the budget's `wait`.
            await _wait_until(lambda: not any(hold.tightest for hold in self._session.holds))
            await self.catch_up()
            compacts_at = min(self._compacts_at, agent.window - _KEPT_FREE if agent.window else math.inf)
            hold = await _make_hold(agent, added, unseen, self._controls, compacts_at, is_certain)
            agent.holds.append(hold)
            await _wait_until(lambda: _can_run_together(self._session.holds))
            await self._steer(agent, hold)
            hold.is_sent = not self._controls.is_halted

    async def _steer(self, agent: AgentCalls, hold: CallHold | None) -> None:
        stopper = min(self._session.holds, key=lambda each: each.max_context_limit, default=None)
        self._stopper = stopper if stopper and stopper.max_context_limit < math.inf else None
        cap = hold.output if hold and hold.tightest else 0
        self._capped = agent if cap else None
        try:
            await self._controls.steer(agent.model, cap, int(self._stopper.max_context_limit) if self._stopper else 0)
        except Declined:  # A policy can forbid the settings.
            if hold and (cap or self._stopper is hold):
                raise hold.refusal(is_steerable=False) from None

    def refusal_in(self, message: Json) -> BudgetExceeded | None:
        """Return the refusal if the message shows that Claude Code has come to the limit that we gave its context."""
        if self._stopper and (message.get("error") or message.get("subtype") in ("task_updated", "task_notification")):
            said = message.get("message") or message.get("patch") or (message.get("status") == "failed" and message)
            if _AT_CONTEXT_LIMIT in str(said):
                return self._stopper.refusal()
        return next((hold.refusal() for hold in self._session.holds if hold.is_spent), None)


def _has_budget(agent: AgentCalls) -> bool:
    return bool(engine.active) and has_budget(agent.frame.scope)


async def _make_hold(
    agent: AgentCalls, added: object, unseen: int, controls: Controls, compacts_at: float, is_certain: bool = True
) -> CallHold:
    lowest_cap = controls.lowest_cap(agent.model) if controls.is_steerable else 0
    hold, context = agent.next_call(added, unseen, controls.longest_reply(agent.model), lowest_cap)
    hold.is_tentative = not is_certain
    try:
        await hold.reserve_with_passes(context, agent.doubtful_tokens, may_compact=context > 0.9 * compacts_at)
    except BudgetExceeded:
        if is_certain:
            raise
        hold.min_context_limit = hold.max_context_limit = 1  # If the call does come, Claude Code will not send it.
    return hold


def _can_run_together(holds: list[CallHold]) -> bool:
    """The cap and the limit on the context are the same for all of a process's agents."""
    return len(holds) < 2 or (
        max(hold.min_context_limit for hold in holds) <= min(hold.max_context_limit for hold in holds)
        and not any(hold.tightest for hold in holds)
    )


async def _wait_until(is_ready: Callable[[], bool]) -> None:
    with anyio.move_on_after(_REPLY_SECONDS):
        while not is_ready():
            await anyio.sleep(0.01)
