"""Finds waste in the lifetimes of blocks. Each token that was sent is claimed by one finding at most."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from otel_tokens.context.lifetimes import Life, Thread, token_rates
from otel_tokens.model import MEDIA, RESULTS, TOOL_CALLS, TOOL_DEFINITIONS, dollars

MIN_BLOCK = 200  # Tokens; smaller blocks are never reported.
MIN_WASTE = 500  # Tokens at stake in a duplicate, stale or refetched block.
LONG_LIVED_SIZE, LONG_LIVED_SENDS, LONG_LIVED_TOKENS = 500, 6, 10_000
UNUSED_CALLS, UNUSED_TOKENS = 5, 2000  # Unused tools are reported after this many calls, or once they cost this much.
MIN_CACHED = 1024  # Providers cache no shorter prefix.

_CACHE_CUTS = {
    "system_numbers": "A clock, date or id in the system prompt changes between calls; move it to the last message.",
    "system_changed": "Keep the system prompt fixed, and put what changes in the last message.",
    "schema_changed": "Keep the output schema the same on every turn.",
    "tool_removed": "Keep {subject} in the tool list, and limit its use with tool_choice.",
    "tool_added": "Define {subject} from the first turn on, or load it as a deferred tool.",
    "tool_changed": "Keep the description and schema of {subject} fixed.",
    "tools_reordered": "Send the tools in a fixed order.",
    "settings_changed": "Keep tool_choice and the thinking settings the same on every turn.",
    "history_edited": "Append to the history; trim it in a few large steps, not on every turn.",
    "model_changed": "Keep one model for the whole conversation.",
    "unknown": "The prompt's start did not change; check cache markers, the cache key and the time between calls.",
}


@dataclass(frozen=True, slots=True)
class Finding:
    kind: str
    subject: str  # A tool's name, or else a category.
    turns: tuple[int, ...]  # First and last turn of the conversation, from 1; for cache_break, each turn hit.
    tokens: int  # At stake.
    cost: float | None  # Dollars paid for those tokens; None without a price.
    saving_tokens: int  # What the cut saves.
    saving_cost: float | None
    detail: str
    cut: str
    agent: str = ""
    conversation: str = ""
    call_id: str = ""
    cause: str = ""  # For cache_break.
    net_tokens: int = 0  # For refetch: what the eviction gained, or lost if negative.


class _Claims:
    """Findings of one conversation, and the tokens that they have claimed on each turn."""

    def __init__(self, thread: Thread) -> None:
        self.thread = thread
        self.priced = thread.priced
        self.findings: list[Finding] = []
        self.steps = [0] * (len(thread.turns) + 1)
        self.free_until: dict[Life, int] = {}
        self.last_used: dict[Life, int] = {}  # For a block that was asked for again: the turn of the last request.
        self._cached: dict[int, int] = {}  # What is left of a turn's cache read after the cuts so far.

    def take(self, life: Life, first: int, end: int) -> tuple[int, float]:
        tokens = 0
        for start, stop, size in life.stretches(first, end):
            self.steps[start] += size
            self.steps[stop] -= size
            tokens += size * (stop - start)
        return tokens, self.thread.cost(life, first, end)

    def _rebilling(self, life: Life, turn: int) -> float:
        """Cutting a block out on this turn stops the cache there, and what follows it is billed in full once."""
        call = self.thread.turns[turn]
        offset = self.thread.turns[life.first].usage.input_tokens
        cached = self._cached.get(turn, call.usage.cache_read_tokens)
        self._cached[turn] = min(cached, offset)
        cached_rate, full_rate = token_rates(call)
        return max(0, cached - offset) * (full_rate - cached_rate)

    def money(self, picodollars: float) -> float | None:
        return dollars(round(picodollars)) if self.priced else None

    def report(self, kind: str, life: Life, first: int, end: int, detail: str, cut: str, needed: int = 0) -> None:
        """`needed` is how many of the sends the cut keeps."""
        tokens, cost = self.take(life, first, end)
        kept = sum(size * (stop - start) for start, stop, size in life.stretches(first, first + needed))
        saving = self.thread.cost(life, first + needed, end)
        if first + needed > life.first:
            saving = max(0.0, saving - self._rebilling(life, first + needed))
        self.free_until[life] = first
        self.findings.append(
            Finding(
                kind,
                _subject(life),
                (first + 1, end),
                tokens,
                self.money(cost),
                tokens - kept,
                self.money(saving),
                detail,
                cut,
                self.thread.agent,
                self.thread.id,
                life.block.call_id,
            )
        )


def find(threads: Sequence[Thread]) -> list[Finding]:
    """Largest saving first."""
    claims = [_Claims(thread) for thread in threads]
    findings = list(_unused_tools(claims))
    for each in claims:
        large = [life for life in each.thread.lives if life.block.tokens >= MIN_BLOCK]
        refetched = _duplicates(each, large)
        _stale(each)
        _long_lived(each, large)
        claimed = list(accumulate(each.steps))
        _refetches(each, refetched, claimed)
        _cache_breaks(each, claimed)
        findings += each.findings
    findings = _merge_cache_breaks(findings)
    return sorted(findings, key=lambda finding: (-(finding.saving_cost or 0), -finding.saving_tokens, -finding.tokens))


def _subject(life: Life) -> str:
    return life.block.tool or life.block.category


def _duplicates(claims: _Claims, large: list[Life]) -> list[tuple[Life, Life]]:
    """Returns the (evicted, fetched again) pairs that it meets."""
    latest: dict[int, Life] = {}  # Of each content, the copy that stays longest.
    refetched = []
    for life in large:
        if not life.block.content:
            continue
        earlier = latest.setdefault(life.block.content, life)
        if earlier is life:
            continue
        end = min(earlier.end, life.end)
        if end <= life.first:
            if life.block.call_id != earlier.block.call_id and life.block.call_id:
                refetched.append((earlier, life))
        elif life.block.tokens * (end - life.first) >= MIN_WASTE:
            detail = f"{life.block.tokens:,} tokens that the context has held since turn {earlier.first + 1}"
            cut = "Return a short pointer to the earlier copy instead of the content."
            claims.report("duplicate", life, life.first, end, detail, cut)
            claims.last_used[earlier] = life.first
        if life.end > earlier.end:
            latest[life.block.content] = life
    return refetched


def _stale(claims: _Claims) -> None:
    current: dict[int, list[Life]] = {}
    for life in claims.thread.lives:
        block = life.block
        if not block.target:
            continue
        earlier = current.get(block.target, [])
        current[block.target] = still = [life]
        for old in earlier:
            if old.block.call_id == block.call_id or (block.content and old.block.content == block.content):
                still.append(old)  # Another part of the same result, or a duplicate.
            elif (
                old not in claims.free_until
                and old.block.tokens >= MIN_BLOCK
                and old.block.tokens * (old.end - life.first) >= MIN_WASTE
            ):
                detail = f"{old.block.tokens:,} tokens, superseded on turn {life.first + 1} and still sent"
                cut = "Drop the earlier result when a newer one for the same target arrives."
                claims.report("stale", old, life.first, old.end, detail, cut)


def _long_lived(claims: _Claims, large: list[Life]) -> None:
    for life in large:
        block, end = life.block, claims.free_until.get(life, life.end)
        sends, used = end - life.first, claims.last_used.get(life, life.first)
        if (
            (block.category in RESULTS or block.category == MEDIA)
            and block.tokens >= LONG_LIVED_SIZE
            and sends >= LONG_LIVED_SENDS
            and block.tokens * sends >= LONG_LIVED_TOKENS
            and used + 1 < end
        ):
            cut = f"Replace it with a one-line note after turn {used + 1}, which used it."
            detail = f"{block.tokens:,} tokens sent {sends} times"
            claims.report("long_lived", life, life.first, end, detail, cut, used + 1 - life.first)


def _refetches(claims: _Claims, refetched: list[tuple[Life, Life]], claimed: list[int]) -> None:
    """Evicting saved the block on each turn without it, and cost the extra call that asked for it again."""
    thread = claims.thread
    arrivals: dict[int, set[str]] = {}
    for life in thread.lives if refetched else ():
        if life.block.category in RESULTS:
            arrivals.setdefault(life.first, set()).add(life.block.call_id)
    for evicted, again in refetched:
        if again.first == 0 or evicted.end == again.first:
            continue  # Replaced on the spot, so the model never went without it.
        size, asking = again.block.tokens, thread.turns[again.first - 1]
        share = 1 / (len(arrivals.get(again.first, ())) or 1)
        saved = size * (again.first - 1 - evicted.end)
        extra = round(asking.usage.total_tokens * share)
        net = saved - extra
        loss = max(0, -net - round(claimed[again.first - 1] * share))
        extra_cost = (asking.cost.total if asking.cost else 0) * share
        claimed[again.first - 1] += loss
        outcome = f"saved {net:,} tokens all the same" if net >= 0 else f"lost {-net:,} tokens"
        claims.findings.append(
            Finding(
                "refetch",
                _subject(again),
                (evicted.end + 1, again.first + 1),
                size,
                claims.money(thread.cost(again, again.first, again.first + 1)),
                loss,
                claims.money(extra_cost * loss / (extra or 1)),
                f"{size:,} tokens evicted on turn {evicted.end + 1}, back on turn {again.first + 1}; that {outcome}",
                "Keep a summary of it, to spare the extra call." if net >= 0 else "Keep this result when trimming.",
                thread.agent,
                thread.id,
                again.block.call_id,
                net_tokens=net,
            )
        )


def _unused_tools(claims: list[_Claims]) -> Iterator[Finding]:
    by_agent: dict[str, list[_Claims]] = {}
    for each in claims:
        by_agent.setdefault(each.thread.agent, []).append(each)
    for agent, group in by_agent.items():
        excused: set[str] = set()
        defined: dict[str, list[tuple[_Claims, Life]]] = {}
        for each in group:
            excused.update(name for turn in each.thread.turns for name in turn.called)
            for life in each.thread.lives:
                if life.block.category == TOOL_DEFINITIONS and life.sends == len(each.thread.turns):
                    defined.setdefault(life.block.tool, []).append((each, life))
                elif life.block.category in (TOOL_DEFINITIONS, TOOL_CALLS):
                    excused.add(life.block.tool)
        excused |= {f"{name.rpartition('__')[0]}__*" for name in excused}  # Stands for all of a hosted MCP server.
        unused = {name: stays for name, stays in defined.items() if name and name not in excused}
        total = sum(life.tokens for stays in unused.values() for _, life in stays)
        for name, stays in unused.items():
            sends = sum(life.sends for _, life in stays)
            if sends < (2 if total >= UNUSED_TOKENS else UNUSED_CALLS):
                continue
            taken = [each.take(life, life.first, life.end) for each, life in stays]
            tokens = sum(tokens for tokens, _ in taken)
            cost = dollars(round(sum(cost for _, cost in taken))) if all(each.priced for each, _ in stays) else None
            turns = (1, max(life.end for _, life in stays))
            detail = f"{tokens // sends:,} tokens sent on {sends} calls, and never called"
            cut = f"Leave {name} out of this agent's tools, or load it on demand."
            if tokens:
                yield Finding("unused_tool", name, turns, tokens, cost, tokens, cost, detail, cut, agent)


def _cache_breaks(claims: _Claims, claimed: list[int]) -> None:
    thread = claims.thread
    caching = any(turn.usage.cache_read_tokens or turn.usage.cache_write_tokens for turn in thread.turns)
    changes = [turn.delta.change if turn.delta else None for turn in thread.turns]
    if not caching and any(not change and n >= MIN_CACHED for change, n in zip(changes, thread.resent, strict=True)):
        return  # It served nothing even from an unchanged prefix, so there is no cache to break.
    for index, (turn, change) in enumerate(zip(thread.turns, changes, strict=True)):
        # Anthropic caches only when asked; the others do it unasked for models that have a cached price.
        automatic = turn.provider != "anthropic" and "claude" not in turn.model
        if not (caching or turn.cache_diagnosis or (automatic and turn.cost and turn.cost.cached_rate is not None)):
            continue
        reusable = min(change.reusable if change else thread.resent[index], turn.usage.input_tokens)
        missed = reusable - turn.usage.cache_read_tokens
        # Caches work in whole pages, and stop at the app's last marker.
        if missed < MIN_CACHED or (not change and missed < reusable / 2):
            continue
        cause, subject = change[:2] if change else ("unknown", "unknown")
        cached_rate, full_rate = token_rates(turn)
        unclaimed = max(0, min(missed, turn.usage.input_tokens - turn.usage.cache_read_tokens - claimed[index]))
        diagnosis = f"; the provider says {turn.cache_diagnosis}" if turn.cache_diagnosis else ""
        claims.findings.append(
            Finding(
                "cache_break",
                subject,
                (index + 1,),
                missed,
                claims.money(missed * full_rate),
                0,
                claims.money(unclaimed * (full_rate - cached_rate)),
                f"billed again at the full price ({cause.replace('_', ' ')}){diagnosis}",
                _CACHE_CUTS.get(cause, _CACHE_CUTS["unknown"]).format(subject=subject),
                thread.agent,
                thread.id,
                cause=cause,
            )
        )


def _merge_cache_breaks(findings: list[Finding]) -> list[Finding]:
    """One cause that strikes on every turn is one finding."""
    groups: dict[tuple[str, str, str], list[Finding]] = {}
    for finding in findings:
        if finding.kind == "cache_break":
            subject = "" if finding.cause == "history_edited" else finding.subject
            groups.setdefault((finding.agent, finding.cause, subject), []).append(finding)
    merged = [finding for finding in findings if finding.kind != "cache_break"]
    for group in groups.values():
        tokens, priced = sum(each.tokens for each in group), all(each.cost is not None for each in group)
        merged.append(
            replace(
                group[0],
                turns=tuple(sorted({each.turns[0] for each in group})),
                tokens=tokens,
                cost=round(sum(each.cost or 0 for each in group), 12) if priced else None,
                saving_cost=round(sum(each.saving_cost or 0 for each in group), 12) if priced else None,
                detail=f"{tokens:,} tokens {max((each.detail for each in group), key=len)}",
            )
        )
    return merged
