"""Claude Code's session logs: a tree of lines, in which one reply takes a line for each of its blocks."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from otel_tokens.formats import anthropic_messages
from otel_tokens.formats.values import count, mapping, mappings, sequence, text
from otel_tokens.model import SERVER, SYSTEM, Json, Request
from otel_tokens.report.recording import RunInfo, SourceError
from otel_tokens.report.sources.files import read_values
from otel_tokens.report.sources.transcripts.records import (
    BadRecord,
    checked_counts,
    feed,
    first_record,
    seconds_of,
    sent_at,
)
from otel_tokens.report.sources.transcripts.replay import Agent, Replay

_CLEARED = "[Old tool result content cleared]"


@dataclass(slots=True, eq=False)
class _Step:
    """What the context gains at one point of the tree: a message, or a reply with the results of its tools."""

    parent: "_Step | None"
    depth: int
    messages: list[Json] = field(default_factory=list)
    waiting: set[str] = field(default_factory=set)  # Tool calls that have no result yet.
    clears: frozenset[str] = frozenset()  # Tool calls whose results are blanked from here on.


@dataclass(slots=True)
class _Call:
    step: _Step
    body: Json  # The reply, as the API returned it.
    start: float
    end: float


@dataclass(slots=True, eq=False)
class _Chain:
    """The main agent of a session, or one sub-agent."""

    run: RunInfo
    calls: list[_Call] = field(default_factory=list)
    tip: _Step | None = None
    clock: float = 0.0
    prompt: str = ""  # A sub-agent's task.
    kept: list[_Step] = field(default_factory=list)  # What a compaction puts back after its summary.
    is_resumed: bool = False  # It goes on from messages that are in another file.


def recognises(value: Any) -> bool:
    """Return whether a value opens a log. That may be a title, a queue entry, a snapshot, or a kind yet to come."""
    record = first_record(value)
    return "type" in record and not record.keys().isdisjoint(("sessionId", "parentUuid", "leafUuid", "snapshot"))


def read(values: Iterable[tuple[int, Any]], source: str, replay: Replay) -> None:
    log = _Log()
    feed(values, source, log.add)
    for path in _sub_agent_files(Path(source), log, replay):
        feed(read_values(str(path), replay.gaps), str(path), log.add)
    log.add_progress(source)
    for chain in log.chains.values():
        chain.run = replay.recording.runs.get(chain.run.id, chain.run)
        log.name(chain)
        unwritten, session = SERVER if chain.is_resumed else SYSTEM, chain.run.id.partition("/")[0]
        _replay(chain, Agent(replay, chain.run, "anthropic", unwritten, client="claude-code", conversation_id=session))
        if chain.is_resumed and chain.calls:
            replay.note('This session was resumed: "server" is its earlier history, with the system prompt and tools.')
    replay.note(
        'Claude Code logs neither its system prompt nor its tools: "system" is both, measured from the first bill.'
    )
    if log.compacted and not any("/acompact-" in identity for identity in log.chains):
        replay.note("The calls that wrote Claude Code's summaries are not in its log, so the totals leave them out.")
    replay.awaited |= dict.fromkeys(map(_agent_id, log.delegates), source)
    replay.found.update(map(_agent_id, log.chains))


def _sub_agent_files(session: Path, log: "_Log", replay: Replay) -> list[Path]:
    """Find the sub-agents' logs, in a folder named after the session. Older versions put them beside it."""
    if not session.is_file():
        return []
    if session.parent not in replay.folders:
        replay.folders[session.parent] = {path: _session_of(path) for path in session.parent.glob("agent-*.jsonl")}
    # Warm-ups and interrupted sub-agents are billed, and no line of the session names them.
    named = {f"agent-{_agent_id(identity)}.jsonl" for identity in log.delegates}
    beside = [
        path for path, owner in replay.folders[session.parent].items() if owner in log.chains or path.name in named
    ]
    folder = session.parent / session.name.partition(".")[0] / "subagents"
    return sorted([*beside, *folder.rglob("agent-*.jsonl")])


def _agent_id(run_id: str) -> str:
    """Return an agent's id without its session's, which a fork changes."""
    return run_id.rpartition("/")[2]


def _session_of(path: Path) -> str:
    try:
        _, first = next(read_values(str(path), []), (0, None))
    except SourceError:
        return ""  # It may be nothing to do with this session.
    return text(first_record(first).get("sessionId"))


class _Log:
    def __init__(self) -> None:
        self.chains: dict[str, _Chain] = {}
        self.compacted = False
        self.delegates: dict[str, str] = {}  # From a sub-agent's run id to the tool call that started it.
        self._lines: dict[str, tuple[_Chain, _Step | None]] = {}
        self._calls: dict[str, _Call] = {}
        self._tool_steps: dict[str, _Step] = {}
        self._tasks: dict[str, tuple[_Chain, str]] = {}  # By tool call and by prompt: who asked, and for what agent.
        self._progress: list[Json] = []  # Sub-agents' lines that came inside the session's own.

    def add(self, record: Json, at: float) -> None:
        kind, identity, message = record["type"], text(record.get("uuid")), mapping(record.get("message"))
        if identity in self._lines or not (identity or message):
            return  # A resumed session repeats earlier lines, and bookkeeping lines have no place in the tree.
        chain, step = self._place(record)
        if kind == "progress":
            self._note_progress(record)
        if kind == "assistant":
            # Claude Code writes its own notices and API errors as replies from "<synthetic>".
            if message.get("model") != "<synthetic>":
                step = self._add_reply(chain, step, record, at or chain.clock)
        elif kind == "user":
            step = self._add_user(chain, step, record)
        elif rendered := mappings(record.get("rendered")):
            blocks = [{"type": "text", "text": text(item.get("content"))} for item in rendered]
            step = _extend(step, {"role": "user", "content": blocks})
        elif record.get("subtype") == "compact_boundary":
            self.compacted = True
            chain.kept, step = self._preserved(mapping(record.get("compactMetadata"))), None
        elif cleared := sequence(mapping(record.get("microcompactMetadata")).get("compactedToolIds")):
            step = _after(step)
            step.clears = frozenset(map(text, cleared))
        chain.tip, chain.clock = step, at or chain.clock
        if identity:
            self._lines[identity] = chain, step

    def _note_progress(self, record: Json) -> None:
        data, started_by = mapping(record.get("data")), text(record.get("parentToolUseID"))
        line, agent = mapping(data.get("message")), text(data.get("agentId")) or started_by
        if line.get("type") in ("user", "assistant") and mapping(line.get("message")):
            session = text(record.get("sessionId")) or "session"
            place = {"sessionId": session, "isSidechain": True, "agentId": agent or "sub-agent", "parentUuid": ""}
            self._progress.append({"timestamp": record.get("timestamp")} | line | place)
            if agent:
                self.delegates.setdefault(f"{session}/{agent}", started_by)

    def add_progress(self, source: str) -> None:
        """Add a sub-agent's progress line. Where it has a file, only the replies that the file lacks count."""
        logged = set(map(_agent_id, self.chains))
        for line in self._progress:
            is_new_reply = line["type"] == "assistant" and text(line["message"].get("id")) not in self._calls
            if is_new_reply or line["agentId"] not in logged:
                try:
                    self.add(line, seconds_of(line["timestamp"]))
                except BadRecord as error:
                    raise SourceError(f"{source}, in a progress line: {error}") from None

    def _place(self, record: Json) -> tuple[_Chain, _Step | None]:
        """Return the agent that a line belongs to, and the context that it adds to."""
        session, side = text(record.get("sessionId")) or "session", bool(record.get("isSidechain"))
        agent = text(record.get("agentId")) if side else ""
        parent = self._lines.get(text(record.get("parentUuid") or record.get("logicalParentUuid")))
        if parent and bool(parent[0].run.parent_id) == side and (not agent or parent[0].run.id.endswith(agent)):
            return parent
        # Older versions give sub-agents no id, so each is known by its first line.
        identity = f"{session}/{agent or text(record.get('uuid'))}" if side else session
        if (chain := self.chains.get(identity)) is None:
            run = RunInfo(identity, "sub-agent", session) if side else RunInfo(identity, "claude-code")
            chain = self.chains[identity] = _Chain(run, is_resumed=bool(record.get("parentUuid")) and not parent)
        if parent:
            return chain, parent[1]
        return chain, None if record.get("parentUuid", "") is None else chain.tip

    def _add_reply(self, chain: _Chain, parent: _Step | None, record: Json, at: float) -> _Step:
        message = mapping(record.get("message"))
        identity = text(message.get("id") or record.get("requestId"))
        if (call := self._calls.get(identity)) is None:
            step, content = _after(parent), list[Json]()
            step.messages.append({"role": "assistant", "content": content})
            call = _Call(step, {"content": content}, sent_at(chain.clock, at), at)
            chain.calls.append(call)
            if identity:
                self._calls[identity] = call
        body, blocks = call.body, _blocks(message)
        if _output_tokens(message) >= _output_tokens(body):  # The count rises from line to line.
            body.update({key: value for key, value in message.items() if value and key != "content"})
        call.end = max(call.end, at)
        for block in blocks:
            call_id, arguments = text(block.get("id")), mapping(block.get("input"))
            if call_id in self._tool_steps or block in body["content"][-1:]:
                continue  # A fork of the session has the same reply under other line ids.
            body["content"].append(block)
            if block.get("type") == "tool_use" and call_id:
                call.step.waiting.add(call_id)
                self._tool_steps[call_id] = call.step
                if block.get("name") in ("Task", "Agent"):
                    task = chain, text(arguments.get("subagent_type"))
                    self._tasks[call_id] = self._tasks[text(arguments.get("prompt"))] = task
        if chain.run.parent_id and (name := text(record.get("attributionAgent"))):
            chain.run.name = name
        return call.step

    def _add_user(self, chain: _Chain, step: _Step | None, record: Json) -> _Step | None:
        blocks = _blocks(mapping(record.get("message")))
        message = {"role": "user", "content": blocks}
        if answered := [text(block.get("tool_use_id")) for block in blocks if block.get("type") == "tool_result"]:
            if agent := text(mapping(record.get("toolUseResult")).get("agentId")):
                self.delegates[f"{text(record.get('sessionId'))}/{agent}"] = answered[0]
            # Results of parallel calls are siblings in the tree, and the next call is sent all of them.
            if (asked := self._tool_steps.get(answered[0])) and answered[0] not in asked.waiting:
                return asked
            step = _extend(asked or step, message)
            step.waiting.difference_update(answered)
            return step
        if blocks and not chain.prompt:
            chain.prompt = text(blocks[0].get("text"))
        step = _extend(step, message)
        if record.get("isCompactSummary") and chain.kept:
            step.messages += [kept for each in chain.kept for kept in each.messages]
            chain.kept = []
        return step

    def _preserved(self, metadata: Json) -> list[_Step]:
        segment = mapping(metadata.get("preservedSegment"))
        head, step = (self._lines.get(text(segment.get(end)), (None, None))[1] for end in ("headUuid", "tailUuid"))
        kept = []
        while head and step and step.depth >= head.depth:
            kept.append(step)
            step = step.parent
        return kept[::-1]

    def name(self, chain: _Chain) -> None:
        """Give a sub-agent its name and its parent, from the tool call that started it."""
        run = chain.run
        key = self.delegates.get(run.id) or chain.prompt
        if run.parent_id and key and (task := self._tasks.get(key)) and task[0] is not chain:
            run.parent_id, run.name = task[0].run.id, task[1] or run.name


def _blocks(message: Json) -> list[Json]:
    content = message.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else mappings(content)


def _output_tokens(message: Json) -> int:
    return count(checked_counts(message.get("usage")).get("output_tokens"))


def _after(parent: _Step | None) -> _Step:
    return _Step(parent, parent.depth + 1 if parent else 0)


def _extend(step: _Step | None, message: Json) -> _Step:
    step = step if step and step.waiting else _after(step)
    step.messages.append(message)
    return step


def _replay(chain: _Chain, agent: Agent) -> None:
    path: list[tuple[_Step, int]] = []  # The steps in the context, each with the place of its first message.
    history: list[Json] = []
    for call in chain.calls:
        # Walk up only as far as the last call's context: all the way after a summary, part of it after a rewind.
        step, new = call.step.parent, []
        while step and not (step.depth < len(path) and path[step.depth][0] is step):
            new.append(step)
            step = step.parent
        if (shared := step.depth + 1 if step else 0) < len(path):
            del history[path[shared][1] :], path[shared:]
            if not shared and chain.is_resumed:  # A summary has replaced the earlier history too.
                agent.measure_again(SYSTEM)
        for step in reversed(new):
            if step.clears:
                history = [_clear(message, step.clears) for message in history]
            path.append((step, len(history)))
            history += step.messages
        reply = anthropic_messages.read_reply(call.body)
        reply.final = bool(reply.finish_reasons)
        agent.call(Request(anthropic_messages.FORMAT, reply.model, history), reply, call.start, call.end)


def _clear(message: Json, calls: frozenset[str]) -> Json:
    blocks = message["content"]
    cleared = [block | {"content": _CLEARED} if text(block.get("tool_use_id")) in calls else block for block in blocks]
    return message | {"content": cleared}
