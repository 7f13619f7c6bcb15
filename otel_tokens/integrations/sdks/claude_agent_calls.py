"""One Claude Code agent's model calls. Each is admitted before it is made, and accounted for once its bill is known."""

import time
from collections import deque
from dataclasses import dataclass
from datetime import datetime

from otel_tokens import engine
from otel_tokens.accounting import CallAccounting
from otel_tokens.calls import driver
from otel_tokens.calls.exchange import Exchange
from otel_tokens.formats import anthropic_messages
from otel_tokens.formats.values import mapping, mappings, sequence, text
from otel_tokens.model import SERVER, SYSTEM, TOOL_DEFINITIONS, Endpoint, Fixed, Json, Part, Reply, Request
from otel_tokens.runtime.guard import fault
from otel_tokens.scope.frames import Frame

_MAX_REMEMBERED = 200  # Replies that may yet gain a block.
_CHARACTERS_PER_TOKEN = 4


class _Call(driver.Adapter):
    is_tentative = True
    can_change_body = False

    def __init__(self, request: Request, endpoint: Endpoint) -> None:
        self._request, self._endpoint = request, endpoint

    def describe(self, match: object) -> Request:
        return self._request

    def endpoint(self, match: object) -> Endpoint:
        return self._endpoint


class _NextCall(_Call):
    """Holds what the next call is likely to cost, until it is withdrawn. The model may be an alias, with no price."""

    is_soft = may_be_unpriced = True

    async def send(self, exchange: Exchange | None) -> Exchange | None:
        return exchange and exchange.answered()


class PastCall(_Call):
    needs_admission = False

    def __init__(self, request: Request, endpoint: Endpoint, reply: Reply, start: float, end: float) -> None:
        super().__init__(request, endpoint)
        self._reply, self._times = reply, (min(start, end), end)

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

    def __init__(self, frame: Frame, endpoint: Endpoint, model: str, is_resumed: bool, counted: list[Reply]) -> None:
        self.frame, self.model = frame, model
        self.holds: deque[Exchange] = deque()
        self.is_due = True  # Its next call is still to be admitted.
        self.has_answered = False  # Its latest reply asks for no tool.
        self._endpoint, self._is_resumed, self._counted = endpoint, is_resumed, counted
        self._history: list[Json] = []
        self._answers: dict[str, _Answer] = {}
        self._system: list[Part] = []
        self._preamble: list[Part] | None = None
        self._clock = time.time()
        self._context_tokens = 0

    async def admit(self, added: object) -> None:
        """Raise BudgetExceeded unless there is room for a call with the context so far and `added`."""
        self.is_due = False
        tokens = self._context_tokens + len(str(added)) // _CHARACTERS_PER_TOKEN
        request = Request(anthropic_messages.FORMAT, self.model, (), preamble=[Part(SYSTEM, detail=Fixed(tokens))])
        with Frame(self.frame.scope, self.frame.context):
            if hold := await driver.send_async(_NextCall(request, self._endpoint)):
                self.holds.append(hold)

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
                self._context_tokens = usage.input_tokens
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

    def settle(self) -> None:
        """Count what is still waiting for its final figures, and hold nothing more."""
        for answer in list(self._answers.values()):
            self._place(answer)
            self._count(answer)
        while self.holds:
            self.holds.popleft().withdraw()

    def _count(self, answer: _Answer) -> None:
        if answer.is_counted:
            return
        prompt, answer.prompt, answer.is_counted = answer.prompt or [], None, True
        reply = anthropic_messages.read_reply(answer.body)
        reply.final = bool(reply.finish_reasons)
        self.has_answered = reply.final and not reply.called
        self._counted.append(reply)
        request = Request(anthropic_messages.FORMAT, reply.model, prompt, stream=True, hidden_input=self._is_resumed)
        request.preamble = self._preamble = self._preamble or self._first_preamble(request, reply)
        with Frame(self.frame.scope, self.frame.context):
            driver.send(PastCall(request, self._endpoint, reply, answer.start, answer.end))
        if self.holds:
            self.holds.popleft().withdraw()

    def _first_preamble(self, request: Request, reply: Reply) -> list[Part]:
        """What the first bill has beyond the log is the tools' definitions, or else all that we were not shown."""
        if not (engine.active and reply.usage):
            return []
        active, endpoint, request.preamble = engine.active, self._endpoint, self._system
        sizer = active.tracker.sizer(endpoint.host, request.model, endpoint.port)
        sized = CallAccounting(
            request, endpoint, sizer=sizer, tracker=active.tracker, prices=active.prices, on_fault=fault
        )
        sized.size_prompt(None, "")
        unseen = round(((reply.prompt_tokens or reply.usage.input_tokens) - sized.estimate) / sizer.scale)
        category = SERVER if self._is_resumed else TOOL_DEFINITIONS if self._system else SYSTEM
        return [Part(category, detail=Fixed(max(unseen, 0))), *self._system]


def _time_of(line: Json) -> float:
    try:
        return datetime.fromisoformat(text(line.get("timestamp"))).timestamp()
    except ValueError:
        return time.time()
