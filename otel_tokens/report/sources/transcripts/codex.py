"""Codex's rollout files: Responses items in order, with token counts reported somewhere among them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from otel_tokens.formats import openai_responses
from otel_tokens.formats.openai_common import joined_text
from otel_tokens.formats.values import count, mapping, mappings, text
from otel_tokens.model import SYSTEM, TOOL_DEFINITIONS, Json, Part, Request, Usage
from otel_tokens.report.recording import RunInfo
from otel_tokens.report.sources.transcripts.messages import is_reply
from otel_tokens.report.sources.transcripts.records import BadRecord, checked_counts, feed, first_record, sent_at
from otel_tokens.report.sources.transcripts.replay import Agent, Replay

_KINDS = ("session_meta", "turn_context", "response_item", "event_msg", "compacted", "token_usage_record")
_COUNTS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")
_INJECTED = ("<", "# AGENTS.md")  # How the user messages that Codex writes itself begin.
_COPY_GAP = 1.0  # Seconds. A fork copies its parent's lines in one burst; a model call takes longer.


@dataclass(slots=True)
class _Call:
    sent: int  # How many items of the history it was sent.
    start: float
    model: str
    end: float = 0.0
    output: list[Json] = field(default_factory=list)
    usage: Usage | None = None
    id: str = ""
    closed: bool = False  # Further output is another call's.


def recognises(value: Any) -> bool:
    record = first_record(value)
    return record.get("type") in _KINDS and isinstance(record.get("payload"), dict)


def read(values: Iterable[tuple[int, Any]], source: str, replay: Replay) -> None:
    session: _Session | None = None

    def add(record: Json, at: float) -> None:
        nonlocal session
        kind, payload = record["type"], mapping(record.get("payload"))
        if session and at and abs(at - session.clock) > _COPY_GAP:
            session.inherited = False
        if session is None or (kind == "session_meta" and not session.inherited and payload.get("id") != session.id):
            if session:
                session.flush()
            session = _Session(replay, payload if kind == "session_meta" else {}, source, at)
        session.add(text(payload.get("type")) if kind == "event_msg" else kind, payload, at or session.clock)

    feed(values, source, add)
    if session:
        session.flush()


class _Session:
    def __init__(self, replay: Replay, meta: Json, source: str, at: float) -> None:
        self.id, self.clock = text(meta.get("id")) or source, at
        self.inherited = bool(meta.get("forked_from_id"))  # The lines are still a copy of the parent's.
        instructions = text(mapping(meta.get("base_instructions")).get("text"))
        self._preamble = [Part(SYSTEM, instructions)] if instructions else []
        provider = text(meta.get("model_provider")) or "openai"
        unwritten = TOOL_DEFINITIONS if instructions else SYSTEM
        self._agent = Agent(replay, _run(self.id, meta), provider, unwritten, client="codex", conversation_id=self.id)
        self._replay = replay
        replay.note(
            'Codex does not log its tools: "tool_definitions" is measured from the first bill.'
            if instructions
            else 'This Codex log has neither instructions nor tools: "system" is both, measured from the first bill.'
        )
        self._history: list[Json] = []
        self._call: _Call | None = None
        self._model, self._window = "", 0
        self._ready = at  # When the next call's input was complete.
        self._total: Json = {}
        self._unpaired: tuple[str, Usage] | None = None  # The last count, and the kind of record that gave it.
        self._calls = 0

    def add(self, kind: str, payload: Json, at: float) -> None:
        self.clock = at
        if kind == "response_item":
            self._add_item(payload)
        elif kind in ("turn_context", "task_started"):
            self._open_turn(payload)
        elif kind == "token_count":
            self._add_count(mapping(payload.get("info")))
        elif kind == "token_usage_record":
            self._add_bill(kind, checked_counts(payload.get("usage")), text(payload.get("response_id")))
        elif kind == "compacted":
            self.flush()
            summary = {"role": "user", "content": text(payload.get("message"))}
            prompts = [item for item in self._history if item.get("role") in ("user", "developer")]
            self._history = mappings(payload.get("replacement_history")) or [*prompts, summary]
        elif kind == "thread_rolled_back":
            self.flush()
            prompts_at = [index for index, item in enumerate(self._history) if _is_prompt(item)]
            if prompts_at and (turns := count(payload.get("num_turns"))):
                del self._history[prompts_at[-min(turns, len(prompts_at))] :]

    def _open_turn(self, payload: Json) -> None:
        self._model, self._ready = text(payload.get("model")) or self._model, self.clock
        self._window = count(payload.get("model_context_window")) or self._window
        turn = text(payload.get("turn_id"))
        if turn[14:15] == self.id[14:15] == "7" and turn[:13] >= self.id[:13]:  # Version 7 UUIDs start with the time.
            self.inherited = False
        if self._call:
            self._call.closed = True

    def _add_item(self, item: Json) -> None:
        if item.get("type") == "ghost_snapshot":
            return  # For undo, and never sent.
        if is_reply(item):
            if not self._call or self._call.closed:
                self._call = self._next_call()
            self._call.output.append(item)
            self._call.end = self.clock if not self._call.usage else self._call.end
        else:
            self._ready = self.clock
            if self._call and "role" in item:
                self._call.closed = True
        self._history.append(item)

    def _next_call(self) -> _Call:
        self.flush()
        return _Call(len(self._history), sent_at(self._ready, self.clock), self._model, self.clock)

    def _add_count(self, info: Json) -> None:
        """Bill a call if the running total is new. The event is repeated whenever the rate limits change."""
        self._window = count(info.get("model_context_window")) or self._window
        total, before = checked_counts(info.get("total_token_usage")), self._total
        if total and total.get("input_tokens") is None:
            raise BadRecord('"total_token_usage" has no "input_tokens"')
        if total and total == before:
            return
        self._total = total or before
        growth = {name: count(total[name]) - count(before.get(name)) for name in total}
        self._add_bill("token_count", checked_counts(info.get("last_token_usage")) or growth, "")

    def _add_bill(self, kind: str, counts: Json, identity: str) -> None:
        sent, received, read, written = (count(counts.get(name)) for name in _COUNTS)
        usage = Usage(sent, received, read, written, count(counts.get("reasoning_output_tokens")))
        if identity and self._call and self._call.id == identity:
            return
        if not sent:
            return  # After a summary, Codex reports its own guess at the context as a count with no input.
        # Newer versions report each call in both kinds of record, in either order.
        twin, self._unpaired = self._unpaired, None
        if twin and twin[0] != kind and twin[1] == usage:
            return
        self._unpaired = kind, usage
        if self.inherited:
            self._replay.note("Calls that a fork copied from its parent session are left to that session's bill.")
            self._call = None
            return
        call = self._call
        if call and not call.usage:
            call.closed = True
        else:  # Older versions write the count first, and the reply after it.
            call = self._call = self._next_call()
        call.usage, call.id = usage, identity

    def flush(self) -> None:
        call, self._call = self._call, None
        if not (call and call.usage):
            return  # A reply with no count was copied from a parent, or broken off before it was billed.
        reply = openai_responses.read_reply({"output": call.output})
        self._calls += 1
        # An archived session is a second copy of its calls.
        reply.usage, reply.id = call.usage, call.id or f"{self.id}:{self._calls}"
        request = Request(
            openai_responses.FORMAT, call.model or self._model, self._history[: call.sent], (), self._preamble
        )
        self._agent.call(request, reply, call.start, call.end, self._window)


def _run(identity: str, meta: Json) -> RunInfo:
    origin = mapping(meta.get("source")).get("subagent")
    if not origin:
        return RunInfo(identity, "codex")
    spawn = mapping(mapping(origin).get("thread_spawn"))
    name = text(meta.get("agent_role") or spawn.get("agent_role") or origin) or "sub-agent"
    return RunInfo(identity, name, text(spawn.get("parent_thread_id") or meta.get("parent_thread_id")))


def _is_prompt(item: Json) -> bool:
    return item.get("role") == "user" and not joined_text(item.get("content")).startswith(_INJECTED)
