"""Puts a transcript's calls through the context engine and the price list, as if they were being made now."""

import time
from collections import Counter
from pathlib import Path

from msgspec.structs import replace

from otel_tokens.accounting import CallAccounting
from otel_tokens.conversations.store import ConversationOwner
from otel_tokens.conversations.tracker import ConversationTracker
from otel_tokens.estimation.sizing import Sizer
from otel_tokens.model import (
    ESTIMATED,
    SERVER,
    Endpoint,
    Fixed,
    Part,
    Reply,
    Request,
)
from otel_tokens.pricing import Prices
from otel_tokens.report.recording import Recording, RunInfo
from otel_tokens.report.wording import plural

_PLAUSIBLE = 2.5  # No tokenizer makes a reply this many times shorter than its estimate.


class Replay:
    """What the conversations of all the transcripts share."""

    def __init__(self, prices: Prices, model: str) -> None:
        self.prices, self.model = prices, model
        self.recording = Recording()
        self.now = time.time()
        self.counted: set[str] = set()  # The ids of replies.
        self.gaps: list[str] = []  # Notes that say that calls are missing.
        self.awaited: dict[str, str] = {}  # Sub-agents that were started, each with the file that says so.
        self.found: set[str] = set()  # The agents whose lines were read.
        self.folders: dict[Path, dict[Path, str]] = {}  # The sub-agents' files in each, with their sessions.
        self._sizers = ConversationTracker()

    def sizer(self, model: str) -> Sizer:
        return self._sizers.sizer("", model)

    def note(self, text: str) -> None:
        if text not in self.recording.notes:
            self.recording.notes.append(text)

    def finish(self) -> Recording:
        recording = self.recording
        recording.turns.sort(key=lambda turn: turn.start)
        for source, missing in Counter(source for run, source in self.awaited.items() if run not in self.found).items():
            self.gaps.append(f"{source}: no agent-*.jsonl file was found beside it for {plural(missing, 'sub-agent')}.")
        recording.notes += self.gaps
        recording.incomplete = bool(self.gaps)
        # A context that outgrew the listed window had a larger one, such as a beta's, and the file does not say which.
        outgrown = {
            turn.model for turn in recording.turns if turn.source != ESTIMATED and turn.context_size > turn.window
        }
        for turn in recording.turns:
            turn.agent = recording.runs[turn.run_id].name  # A later file may have named it.
            if turn.model in outgrown:
                turn.window = 0
        return recording


class Agent:
    """One agent's calls, in the order that it made them."""

    def __init__(
        self,
        replay: Replay,
        run: RunInfo,
        provider: str,
        unwritten: str = "",
        *,
        client: str = "",
        conversation_id: str = "",
    ) -> None:
        """`unwritten` is the category for what every call of a session sends and its log leaves out."""
        self._client, self._given_id = client, conversation_id
        self.replay, self.run, self.endpoint = replay, run, Endpoint(provider)
        self._tracker, self._owner = ConversationTracker(is_live=False), ConversationOwner(run.name, client)
        self._unwritten = unwritten
        self._unlogged: list[Part] = []
        # A session is one conversation, even where a summary shares no message with the history that it replaces.
        self._conversation_id = run.id if unwritten else ""

    def call(self, request: Request, reply: Reply, start: float = 0.0, end: float = 0.0, window: int = 0) -> None:
        """Record a call. Times are 0 where unknown, and a reply is not `final` if its count may be a placeholder."""
        replay = self.replay
        if reply.id in replay.counted:
            return
        if reply.id:
            replay.counted.add(reply.id)
        run = replay.recording.runs.setdefault(self.run.id, self.run)
        model = request.model = request.model or replay.model
        sizer = replay.sizer(model)
        billed = reply.usage.input_tokens if reply.usage else 0
        accounting, calibrates = self._sized(request, sizer), True
        if billed and self._unwritten:
            missing = round((min(reply.prompt_tokens or billed, billed) - accounting.estimate) / sizer.scale)
            self._unlogged = [Part(self._unwritten, detail=Fixed(missing))] if missing > 0 else []
            self._unwritten = ""
            # A size that was taken from this bill says nothing about the tokenizer, so nothing is learnt from it.
            accounting, calibrates = self._sized(request, sizer), False
        if reply.usage and not reply.final:
            reply.final = bool(billed) and reply.usage.output_tokens * _PLAUSIBLE >= accounting.size_of(reply)
        reply.model = model
        turn = accounting.record(reply, start or replay.now, max(0.0, end - start), calibrates)
        turn.start, turn.window, turn.run_id = start, window or turn.window, run.id
        turn.conversation_id, turn.service = self._given_id, self._client

        replay.recording.turns.append(turn)
        if start:
            run.cover(start, end)
        if SERVER in turn.categories:
            replay.note('"server" is input that was billed and that the file does not show.')

    def measure_again(self, unwritten: str) -> None:
        """Have the next bill say how large the part that the log leaves out is, since that has changed."""
        self._unwritten, self._unlogged = unwritten, []

    def _sized(self, request: Request, sizer: Sizer) -> CallAccounting:
        request = replace(request, preamble=[*self._unlogged, *request.preamble])
        accounting = CallAccounting(
            request, self.endpoint, sizer=sizer, tracker=self._tracker, prices=self.replay.prices, on_fault=_raise_again
        )
        accounting.size_prompt(self._owner, self._conversation_id)
        return accounting


def _raise_again(stage: str) -> None:
    """Refuse a file that cannot be accounted for, where a live call would go on."""
    raise
