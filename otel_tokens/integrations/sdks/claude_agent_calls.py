"""One Claude Code agent's model calls. Each is sized before it is made, and accounted for once its bill is known."""

import time
from collections import deque
from dataclasses import dataclass
from datetime import datetime

from otel_tokens import engine
from otel_tokens.accounting import CallAccounting
from otel_tokens.calls import driver
from otel_tokens.calls.claude_code_holds import CallHold
from otel_tokens.calls.exchange import Exchange
from otel_tokens.formats import anthropic_messages
from otel_tokens.formats.values import mapping, mappings, sequence, text
from otel_tokens.integrations.sdks.claude_agent_totals import SessionTotals
from otel_tokens.model import SERVER, SYSTEM, TOOL_DEFINITIONS, Endpoint, Fixed, Json, Part, Reply, Request
from otel_tokens.runtime.guard import fault
from otel_tokens.scope.frames import Frame

_MAX_REMEMBERED = 200  # Replies that may yet gain a block.
_LONGEST_REPLY = 128_000


class PastCall(driver.Adapter):
    is_tentative = True
    can_change_body = needs_admission = False

    def __init__(self, request: Request, endpoint: Endpoint, reply: Reply, start: float, end: float) -> None:
        self._request, self._endpoint, self._reply, self._times = request, endpoint, reply, (min(start, end), end)

    def describe(self, match: object) -> Request:
        return self._request

    def endpoint(self, match: object) -> Endpoint:
        return self._endpoint

    def send(self, exchange: Exchange | None) -> None:
        if exchange:
            exchange.happened(*self._times)
            exchange.answered().replied(self._reply)


@dataclass(slots=True)
class _Answer:
    body: Json  # As the API returned it. It comes a block at a time.
    start: float
    end: float
    prompt: list[Json] | None = None  # Kept from when it has a place in the history until it is counted.
    has_place: bool = False
    is_counted: bool = False


class AgentCalls:
    """Takes the lines of an agent's log, or its live messages, which lack the final output count."""

    def __init__(self, frame: Frame, endpoint: Endpoint, model: str, is_resumed: bool, totals: SessionTotals) -> None:
        self.frame, self.model = frame, model
        self.holds: deque[CallHold] = deque()
        self.rounds: deque[Json] = deque(maxlen=_MAX_REMEMBERED)  # Its latest tool calls and results, to find loops in.
        self.started_by = ""  # The id of a tool call.
        self.context_tokens = self.window = 0
        self.doubtful_tokens = 0  # Output in its context that a model may drop, as it does earlier thinking.
        self._turn_output = 0
        self.is_due = True  # Its next call is still to be admitted.
        self.has_answered = False  # Its latest reply asks for no tool.
        self._endpoint, self._is_resumed, self._totals = endpoint, is_resumed, totals
        self._history: list[Json] = []
        self._answers: dict[str, _Answer] = {}
        self._system: list[Part] = []
        self._preamble: list[Part] | None = None
        self._clock = time.time()

    @property
    def has_open_reply(self) -> bool:
        return not all(answer.is_counted for answer in self._answers.values())

    @property
    def awaits_bill(self) -> bool:
        return self.has_open_reply or any(hold.is_sent and not (hold.bills or hold.is_tentative) for hold in self.holds)

    def start_prompt(self) -> None:
        self.rounds.clear()
        self.doubtful_tokens, self._turn_output = self._turn_output, 0

    def add_round(self, tool_calls: list[Json]) -> list[Json]:
        """Take a hook's tool calls. Return their results, as the next request will have them."""
        uses, results = [], []
        for call in tool_calls:
            name, identity = call.get("tool_name"), call.get("tool_use_id")
            uses.append({"type": "tool_use", "id": identity, "name": name, "input": call.get("tool_input")})
            results.append({"type": "tool_result", "tool_use_id": identity, "content": call.get("tool_response")})
        self.rounds += ({"role": "assistant", "content": uses}, {"role": "user", "content": results})
        return results

    def next_call(self, added: object, unseen: int, longest: int, lowest_cap: int) -> tuple[CallHold, int]:
        """Return the hold to make for a call that adds this content, and the size of the context with it."""
        active, scope, self.is_due = engine.active, self.frame.scope, False
        assert active
        model = self.model.removesuffix("[1m]")
        longest = longest or active.prices.facts(self._endpoint, model).max_output or _LONGEST_REPLY
        request = Request(anthropic_messages.FORMAT, model, list(self.rounds), stream=True, max_output=longest)
        if scope.on_call:
            scope.on_call()
        call = self._accounting(active, request)
        context = self.context_tokens + call.size_of(Reply(output=[{"role": "user", "content": added}]))
        call.estimate = context + unseen
        return CallHold(active, call, self.frame, lowest_cap), context

    def release(self, is_lost: bool = False) -> None:
        while self.holds:
            self.holds.popleft().release(is_lost)

    def note_reply(self, line: Json) -> _Answer | None:
        """Take a block of a reply, without giving it a place in the history."""
        message = mapping(line.get("message"))
        if message.get("model") == "<synthetic>" or not (identity := text(message.get("id"))):
            return None  # Claude Code's own notices and API errors.
        at = _time_of(line)
        if (answer := self._answers.get(identity)) is None:
            answer = self._answers[identity] = _Answer({"content": []}, self._clock, at)
            if len(self._answers) > _MAX_REMEMBERED:
                self._count(self._answers.pop(next(iter(self._answers))))
            if usage := anthropic_messages.read_reply(message).usage:
                self.context_tokens = usage.input_tokens
            if self.holds:
                self.holds[0].answer = answer.body
            self.model, self.is_due = text(message.get("model")), True
        body, answer.end = answer.body, max(answer.end, at)
        body["content"] += [block for block in mappings(message.get("content")) if block not in body["content"]]
        if not body.get("stop_reason"):
            body.update((key, value) for key, value in message.items() if key != "content")
        return answer

    def add(self, line: Json) -> None:
        kind, attachment = line.get("type"), mapping(line.get("attachment"))
        if kind == "assistant":
            if answer := self.note_reply(line):
                self._place(answer)
            elif line.get("isApiErrorMessage") and not any(hold.is_spent for hold in self.holds):
                self.release()
        elif kind == "user":
            self._history.append({"role": "user", "content": mapping(line.get("message")).get("content")})
            self._clock = _time_of(line)
        elif rendered := mappings(line.get("rendered")):
            role = "system" if line.get("renderedRole") == "system" else "user"
            self._history += ({"role": role, "content": text(item.get("content"))} for item in rendered)
        elif attachment.get("type") == "prompt_snapshot":
            self._system = [Part(SYSTEM, text(each)) for each in sequence(attachment.get("systemPrompt"))]
        elif line.get("subtype") == "compact_boundary":
            self.forget_history()

    def forget_history(self) -> None:
        self._history = []

    def start_over(self) -> None:
        """Forget the messages so far. The log has begun, and will repeat what the live messages have shown."""
        self.forget_history()
        for answer in self._answers.values():
            answer.prompt, answer.has_place = None, False

    def _place(self, answer: _Answer) -> None:
        if not answer.has_place:
            for earlier in self._answers.values():
                if earlier.has_place:
                    self._count(earlier)
            answer.has_place, answer.start = True, self._clock
            answer.prompt = None if answer.is_counted else self._history.copy()
            self._history.append({"role": "assistant", "content": answer.body["content"]})
        if answer.body.get("stop_reason"):
            self._count(answer)

    def open_reply(self) -> Reply | None:
        answer = next(reversed(self._answers.values()), None)
        return anthropic_messages.read_reply(answer.body) if answer and not answer.is_counted else None

    def complete(self, output: int) -> None:
        """Count the open reply, with the output that its live messages lack."""
        answer = next(reversed(self._answers.values()))
        uses_tools = any(block.get("type") == "tool_use" for block in answer.body["content"])
        is_cut = bool(self.holds) and output == self.holds[0].output
        answer.body["stop_reason"] = "tool_use" if uses_tools else "max_tokens" if is_cut else "end_turn"
        answer.body["usage"] = mapping(answer.body.get("usage")) | {"output_tokens": output}
        self._place(answer)

    def settle(self) -> None:
        """Count what is still waiting for its final figures."""
        for answer in list(self._answers.values()):
            self._place(answer)
            self._count(answer)

    def _count(self, answer: _Answer) -> None:
        if answer.is_counted:
            return
        prompt, answer.prompt, answer.is_counted = answer.prompt or [], None, True
        reply = anthropic_messages.read_reply(answer.body)
        reply.final = bool(reply.finish_reasons)
        self.has_answered = reply.final and not reply.called
        self._totals.add(reply)
        request = Request(anthropic_messages.FORMAT, reply.model, prompt, stream=True, hidden_input=self._is_resumed)
        request.preamble = self._preamble = self._preamble or self._first_preamble(request, reply)
        with Frame(self.frame.scope, self.frame.context):
            driver.send(PastCall(request, self._endpoint, reply, answer.start, answer.end))
        if reply.usage and answer is next(reversed(self._answers.values()), None):
            self.context_tokens = reply.usage.total_tokens
            self.doubtful_tokens = reply.usage.output_tokens
            self._turn_output += reply.usage.output_tokens
        if self.holds and self.holds[0].take_bill(reply):
            self.holds.popleft().release()

    def _first_preamble(self, request: Request, reply: Reply) -> list[Part]:
        """What the first bill has beyond the log is the tools' definitions, or else all that we were not shown."""
        if not (engine.active and reply.usage):
            return []
        request.preamble = self._system
        sized = self._accounting(engine.active, request)
        sized.size_prompt(None, "")
        unseen = round(((reply.prompt_tokens or reply.usage.input_tokens) - sized.estimate) / sized.sizer.scale)
        category = SERVER if self._is_resumed else TOOL_DEFINITIONS if self._system else SYSTEM
        return [Part(category, detail=Fixed(max(unseen, 0))), *self._system]

    def _accounting(self, active: engine.Engine, request: Request) -> CallAccounting:
        endpoint = self._endpoint
        sizer = active.tracker.sizer(endpoint.host, request.model, endpoint.port)
        return CallAccounting(
            request, endpoint, sizer=sizer, tracker=active.tracker, prices=active.prices, on_fault=fault
        )


def _time_of(line: Json) -> float:
    try:
        return datetime.fromisoformat(text(line.get("timestamp"))).timestamp()
    except ValueError:
        return time.time()
