"""Write session logs the way that Claude Code and Codex do, billed by a tokenizer that is not our estimator."""

import json
import random
import re
from datetime import UTC, datetime, timedelta
from itertools import count

from otel_tokens.advice.analysis import Analysis
from otel_tokens.pricing import Prices
from otel_tokens.report.sources import transcripts

CLAUDE, GPT = "claude-sonnet-4-5", "gpt-5"
UNWRITTEN = 15_000  # The system prompt and tools, which are billed and not logged.
EPOCH = datetime(2026, 3, 1, 9, tzinfo=UTC)
_WORDS = [
    "ledger",
    "parse",
    "return",
    "value",
    "total",
    "invoice",
    "round",
    "cents",
    "import",
    "class",
    "when",
    "amount",
    "error",
    "line",
    "item",
    "tax",
]
_serial = count(1)


def prose(words, seed=0):
    chosen = random.Random(seed).choices(_WORDS, k=words)
    return "\n".join(" ".join(chosen[at : at + 10]) for at in range(0, words, 10))


def tokens(text):
    return len(re.findall(r"\w{1,4}|[^\w\s]", text))


def read(lines, model=""):
    # Through JSON, so that nothing is shared by identity.
    reader = transcripts.Transcripts(Prices(), model)
    reader.add(enumerate(json.loads(json.dumps(lines)), 1), "log.jsonl")
    return reader.finish()


def findings(recording):
    return {(finding.kind, finding.subject) for finding in Analysis(recording.turns).findings}


class _Clock:
    def __init__(self):
        self.lines, self.bills, self.seconds = [], [], 0

    def stamp(self, seconds):
        self.seconds += seconds
        return (EPOCH + timedelta(seconds=self.seconds)).isoformat().replace("+00:00", "Z")


class ClaudeLog(_Clock):
    def __init__(self, session="s1", **every_line):
        super().__init__()
        self.common = {"sessionId": session, "isSidechain": False, "version": "2.1.0"} | every_line
        self.tip, self.context, self.cached = None, UNWRITTEN, 0

    def line(self, kind, **fields):
        identity = f"line-{next(_serial)}"
        record = {"parentUuid": self.tip, **self.common, "type": kind, "uuid": identity, "timestamp": self.stamp(1)}
        self.lines.append(record | fields)
        self.tip = identity
        return identity

    def user(self, text, **fields):
        self.context += tokens(text) + 4
        return self.line("user", message={"role": "user", "content": text}, **fields)

    def reply(self, text="Done.", *uses, finished=True):
        """`uses` are (tool, arguments). Returns their ids. Only the last line has the final output count."""
        blocks = [{"type": "text", "text": text}]
        blocks += [{"type": "tool_use", "id": f"toolu_{next(_serial)}", "name": n, "input": i} for n, i in uses]
        output = tokens(text) + sum(tokens(json.dumps(arguments)) for _, arguments in uses) + 4
        identity, cached = f"msg_{next(_serial)}", min(self.cached, self.context - 3)
        for block in blocks:
            last = finished and block is blocks[-1]
            usage = {
                "input_tokens": 3,
                "cache_read_input_tokens": cached,
                "cache_creation_input_tokens": self.context - cached - 3,
                "output_tokens": output if last else 1,
                "service_tier": "standard",
            }
            reason = ("tool_use" if uses else "end_turn") if last else None
            message = {"id": identity, "role": "assistant", "model": CLAUDE, "content": [block]}
            self.line("assistant", message=message | {"stop_reason": reason, "usage": usage})
        self.bills.append((self.context, output))
        self.cached, self.context = self.context - 3, self.context + output
        return [block["id"] for block in blocks[1:]]

    def result(self, call_id, text, **fields):
        self.context += tokens(text) + 4
        block = {"type": "tool_result", "tool_use_id": call_id, "content": text}
        return self.line("user", message={"role": "user", "content": [block]}, **fields)

    def use(self, tool, arguments, result, **fields):
        (call_id,) = self.reply("Looking.", (tool, arguments))
        self.result(call_id, result, **fields)
        return call_id

    def compact(self, summary, **metadata):
        boundary = {"parentUuid": None, "logicalParentUuid": self.tip, "compactMetadata": metadata}
        self.line("system", subtype="compact_boundary", **boundary)
        self.context = self.cached = UNWRITTEN
        self.user(summary, isCompactSummary=True)


class CodexLog(_Clock):
    """`order` puts a call's count "before" its items, "between" them and the results, or "after" both."""

    def __init__(self, identity="019c0000-0000-7000-8000-000000000001", order="after", **meta):
        super().__init__()
        self.order, self.info = order, None
        self.total = dict.fromkeys(("input_tokens", "cached_input_tokens", "output_tokens"), 0)
        instructions = prose(1000, "instructions")
        self.base = self.context = UNWRITTEN + tokens(instructions)
        self.cached = 0
        self.line("session_meta", {"id": identity, "base_instructions": {"text": instructions}} | meta)

    def line(self, kind, payload, seconds=0.01):
        self.lines.append({"timestamp": self.stamp(seconds), "type": kind, "payload": payload})

    def user(self, text, **turn):
        self.context += tokens(text) + 4
        self.line("turn_context", {"model": GPT} | turn)
        self.line("response_item", message("user", text))
        self.line("event_msg", {"type": "user_message", "message": text})

    def count(self):
        self.line("event_msg", {"type": "token_count", "info": self.info, "rate_limits": {}})

    def reply(self, text="Done.", *commands):
        """`commands` are (command, output)."""
        calls = [
            {"type": "function_call", "name": "shell", "arguments": json.dumps({"command": command})}
            | {"call_id": f"call_{next(_serial)}"}
            for command, _ in commands
        ]
        results = [
            {"type": "function_call_output", "call_id": call["call_id"], "output": output}
            for call, (_, output) in zip(calls, commands, strict=True)
        ]
        output = tokens(text) + sum(tokens(call["arguments"]) for call in calls) + 4
        last = {"input_tokens": self.context, "cached_input_tokens": self.cached, "output_tokens": output}
        if self.order == "before":
            self.line("turn_context", {"model": GPT})
            calls, results = [item for pair in zip(calls, results, strict=True) for item in pair], []
        self.count()  # Repeats the previous call's, or has none.
        self.total = {name: self.total[name] + last[name] for name in last}
        self.info = {"total_token_usage": self.total, "last_token_usage": last, "model_context_window": 258_400}
        self.seconds += 3
        for place, items in (("before", [message("assistant", text), *calls]), ("between", results), ("after", [])):
            if place == self.order:
                self.count()
            for item in items:
                self.line("response_item", item)
        self.bills.append((self.context, output))
        self.cached = self.context
        self.context += output + sum(tokens(output) + 4 for _, output in commands)


def message(role, text):
    kind = "output_text" if role == "assistant" else "input_text"
    return {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}


def bills(recording):
    return [(turn.usage.input_tokens, turn.usage.output_tokens) for turn in recording.turns]
