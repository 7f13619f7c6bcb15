"""A model server that bills one token a word, with a prompt cache that follows OpenAI's or Anthropic's rules."""

import json
from itertools import takewhile
from operator import eq
from typing import NamedTuple

from tests.support.model_server import ModelServer, Script

SHORTEST, PAGE, LOOKBACK = 1024, 128, 20
PREAMBLE = 500  # What Anthropic adds to a prompt that has tools.
TOOL_FRAMING = 22  # And around each call and result.


class Piece(NamedTuple):
    tokens: tuple[str, ...]
    marked: bool


def pieces_of(body):
    """The prompt's blocks, in the order that a cache sees them."""
    body = json.loads(json.dumps(body))
    system = [{"role": "system", "content": body["system"]}] if "system" in body else []
    blocks = [{"text": "Use tools. " * (PREAMBLE // 2)}] * ("claude" in body["model"]) + body.get("tools", [])
    for message in system + body["messages"]:
        content = message.get("content") or []
        blocks += [{"role": message["role"], "text": content}] if isinstance(content, str) else content
        blocks += message.get("tool_calls", ())
    marks = [block.pop("cache_control", None) for block in blocks]
    return [Piece(tokens_of(block), bool(mark)) for block, mark in zip(blocks, marks, strict=True)]


def tokens_of(block):
    framing = TOOL_FRAMING if block.get("type", "").startswith("tool_") else 0
    return ("<tool>",) * framing + tuple(json.dumps(block).replace("\\n", " ").split())


def joined(pieces):
    return tuple(token for piece in pieces for token in piece.tokens)


def shared_start(one, other):
    return len(list(takewhile(bool, map(eq, one, other))))


class CachingServer(ModelServer):
    def __init__(self):
        super().__init__()
        self.respond, self.tool_calls = self._respond, []
        self._stored = set()

    def expire(self):
        self._stored.clear()

    def _respond(self, body):
        pieces = pieces_of(body)
        read, written = self._marked(pieces) if "claude" in body["model"] else self._automatic(joined(pieces))
        return Script(tool_calls=self.tool_calls, input=len(joined(pieces)), cache_read=read, cache_write=written)

    def _automatic(self, prompt):
        """The longest start that any earlier prompt shares, in whole pages. Writing is free."""
        shared = max((shared_start(prompt, earlier) for earlier in self._stored), default=0)
        self._stored.add(prompt)
        return shared // PAGE * PAGE if shared >= SHORTEST else 0, 0

    def _marked(self, pieces):
        """Entries are written at markers only, and looked for a few blocks back from each."""
        markers = [end for end, piece in enumerate(pieces, 1) if piece.marked]
        tried = (joined(pieces[:end]) for marker in markers for end in range(marker, max(0, marker - LOOKBACK), -1))
        read = max((len(start) for start in tried if start in self._stored), default=0)
        entries = [start for marker in markers if len(start := joined(pieces[:marker])) >= SHORTEST]
        self._stored.update(entries)
        return read, max(map(len, entries), default=0) - read
