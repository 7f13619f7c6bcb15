"""Follows the messages of one Claude Code process. Each prompt is a run, and each sub-agent a run inside it."""

import time

from msgspec.structs import replace
from opentelemetry import context as otel_context

from otel_tokens.calls import driver
from otel_tokens.calls.claude_code_holds import CallHold
from otel_tokens.formats import anthropic_messages
from otel_tokens.formats.values import mapping, mappings, text
from otel_tokens.integrations.frameworks.hooks import as_name
from otel_tokens.integrations.sdks.claude_agent_calls import AgentCalls, PastCall
from otel_tokens.integrations.sdks.claude_agent_totals import SessionTotals
from otel_tokens.model import Endpoint, Json, Request
from otel_tokens.scope.current import current
from otel_tokens.scope.frames import Frame
from otel_tokens.scope.run import Run
from otel_tokens.scope.tools import ToolFrame, is_same_agent

_MAIN_AGENT = "claude-code"
_MAX_OPEN = 1000
_ASKS_FOR_THE_REST = "Output token limit hit"


class Session:
    def __init__(self, endpoint: Endpoint, model: str, is_resumed: bool) -> None:
        self._endpoint, self.totals = endpoint, SessionTotals(is_resumed)
        self._caller = Frame(current.get(), otel_context.get_current())  # Where the latest prompt came from.
        self.main = AgentCalls(self._caller, endpoint, model, is_resumed, self.totals)
        self._turn: Frame | None = None
        self._sub_agents: dict[str, AgentCalls] = {}  # By their ids.
        self._finished: set[str] = set()  # Those of them that only wait for their last bill.
        self._started_by: dict[str, str] = {}  # Their ids, by the tool calls that started them.
        self._tools: dict[str, ToolFrame] = {}
        self._session_id = ""
        self.has_log = self.is_working = False

    @property
    def agents(self) -> tuple[AgentCalls, ...]:
        return self.main, *self._sub_agents.values()

    @property
    def holds(self) -> list[CallHold]:
        return [hold for agent in self.agents for hold in agent.holds]

    @property
    def awaits_bills(self) -> bool:
        return any(agent.awaits_bill for agent in self.agents)

    def knows(self, identity: str) -> bool:
        return not identity or identity in self._sub_agents

    def start_turn(self) -> None:
        """Note a prompt, in the scope of the code that sends it."""
        if self._turn is None:
            self._caller = Frame(current.get(), otel_context.get_current())
            self.agent()

    def take_prompt(self, message: Json) -> None:
        self.is_working = True
        self._take_live(message)

    def drop_prompt(self, error: BaseException) -> None:
        """End the run of a prompt that will not be sent, unless it shares that with one that was."""
        if not self.is_working:
            self.end_turn(error)

    def agent(self, identity: str = "", name: str = "", tool_call: str = "") -> AgentCalls:
        """Return the main agent or a sub-agent, with its run open."""
        if self._turn is None:
            scope, context = self._caller.scope, self._caller.context
            has_run = is_same_agent(scope.run, _MAIN_AGENT, context)
            self._turn = Frame(scope, context) if has_run else Run(_MAIN_AGENT).open(scope, context)
            self._name_conversation()
        if identity and identity not in self._sub_agents:
            if len(self._sub_agents) >= _MAX_OPEN:
                self._end_sub_agent(next(iter(self._sub_agents)))
            above = self._tools.get(tool_call) or self._turn
            scope = replace(above.scope, conversation_id=self._turn.scope.conversation_id)
            frame = Run(as_name(name) or "sub-agent").open(scope, above.context)
            self._sub_agents[identity] = AgentCalls(frame, self._endpoint, self.main.model, False, self.totals)
        return self._sub_agents[identity] if identity else self.main

    def _name_conversation(self) -> None:
        if turn := self._turn:
            scope = replace(turn.scope, conversation_id=turn.scope.conversation_id or self._session_id)
            self.main.frame = Frame(scope, turn.context)

    def agent_of(self, message: Json) -> AgentCalls:
        tool_call = text(message.get("parent_tool_use_id"))
        identity = tool_call and (text(message.get("agent_id")) or self._started_by.get(tool_call, tool_call))
        return self.agent(identity, text(message.get("subagent_type")), tool_call)

    def take(self, message: Json, refusal: BaseException | None) -> None:
        kind = message.get("type")
        if kind == "transcript_mirror":
            self._take_log(mappings(message.get("entries")))
        elif kind in ("assistant", "user"):
            self._take_live(message)
        elif kind == "system":
            self._take_notice(message)
        elif kind == "result":
            self._take_result(message, refusal)

    def _take_log(self, lines: list[Json]) -> None:
        """Count the replies in the session's log.

        The log has every reply with its final counts, a moment after the live message.
        """
        if not self.has_log:
            self.has_log = True
            for each in self.agents:
                each.start_over()
        for line in lines:
            identity = text(line.get("agentId"))
            if line.get("type") == "assistant":
                self.agent(identity, text(line.get("attributionAgent"))).add(line)
            elif agent := self._sub_agents.get(identity) if identity else self.main:
                agent.add(line)
        self._end_finished()

    def _take_live(self, message: Json) -> None:
        if not self.has_log:
            agent = self.agent_of(message)
            if message.get("isSynthetic") and agent.holds and agent.open_reply() and _ASKS_FOR_THE_REST in str(message):
                agent.complete(agent.holds[0].output)
            agent.add(message)
        elif message.get("type") == "assistant":
            self.agent_of(message).note_reply(message)
        for block in mappings(mapping(message.get("message")).get("content")):
            if block.get("type") == "tool_use" and len(self._tools) < _MAX_OPEN:
                frame, call_id = self.agent_of(message).frame, text(block.get("id"))
                with Frame(frame.scope, frame.context):
                    self._tools[call_id] = ToolFrame(text(block.get("name")), block.get("input"), call_id)
            elif tool := self._tools.pop(text(block.get("tool_use_id")), None):
                tool.span.failure = "ToolError" if block.get("is_error") else ""
                tool.close(None, block.get("content"))

    def _take_notice(self, message: Json) -> None:
        kind, task = message.get("subtype"), text(message.get("task_id"))
        if kind == "init":
            self.main.model = text(message.get("model")) or self.main.model
            if self._session_id not in ("", message.get("session_id")):  # After /clear.
                self.main.forget_history()
            self._session_id = text(message.get("session_id"))
            self._name_conversation()
        elif kind == "task_started" and (name := text(message.get("subagent_type"))):
            tool_call = text(message.get("tool_use_id"))
            self._started_by[tool_call] = task
            self.agent(task, name, tool_call).started_by = tool_call
        elif kind == "task_notification" and task in self._sub_agents:
            self._finished.add(task)
            if message.get("status") == "stopped":
                self._sub_agents[task].release(is_lost=True)
            self._end_finished()
        elif kind == "compact_boundary" and not self.has_log:
            self.main.forget_history()

    def _end_finished(self) -> None:
        for identity in list(self._finished):
            if not self.has_log or self._sub_agents[identity].has_answered:
                self._end_sub_agent(identity)

    def _end_sub_agent(self, identity: str, error: BaseException | None = None, is_lost: bool = False) -> None:
        agent = self._sub_agents.pop(identity)
        self._finished.discard(identity)
        self._started_by = {call: task for call, task in self._started_by.items() if task != identity}
        agent.settle()
        agent.release(is_lost)
        agent.frame.close(error)

    def _take_result(self, message: Json, refusal: BaseException | None) -> None:
        self.agent()
        totals = mapping(message.get("modelUsage"))
        self._complete_replies(totals)
        self.main.settle()
        # The totals have an interrupted call once its reply has begun.
        self.main.release(message.get("subtype") == "error_during_execution" and not self.totals.has_unseen(totals))
        for identity in list(self._finished):
            self._end_sub_agent(identity)
        if self._sub_agents:
            return  # They go on in the background, and the main agent will answer again.
        self.take_totals(totals)
        self.end_turn(refusal or (_ResultError() if message.get("is_error") else None))

    def _complete_replies(self, totals: Json) -> None:
        for agent in () if self.has_log else self.agents:
            if (reply := agent.open_reply()) and (output := self.totals.output_of(reply, totals)) is not None:
                agent.complete(output)

    def take_totals(self, totals: Json) -> None:
        """Count what Claude Code's running totals have beyond the calls that we know of."""
        self._complete_replies(totals)
        frame = self.main.frame
        for reply in self.totals.unseen(totals):
            request, now = Request(anthropic_messages.FORMAT, reply.model, (), hidden_input=True), time.time()
            with Frame(replace(frame.scope, conversation_id=self._caller.scope.conversation_id), frame.context):
                driver.send(PastCall(request, self._endpoint, reply, now, now))

    def end_turn(self, error: BaseException | None) -> None:
        """Any call that is still under way is broken off."""
        for identity in reversed(list(self._sub_agents)):
            self._end_sub_agent(identity, error, is_lost=True)
        self.main.settle()
        self.main.release(is_lost=True)
        while self._tools:
            self._tools.popitem()[1].close(error)
        turn, self._turn, self.is_working = self._turn, None, False
        if turn:
            turn.close(error)


class _ResultError(Exception):
    """Names the failure of a turn that ended with an error result, as the SDK does."""

    __qualname__ = "ResultError"
