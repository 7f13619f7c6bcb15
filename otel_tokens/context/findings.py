"""Finds waste in the lifetimes of blocks. Each token that was sent is claimed by one finding at most."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

from otel_tokens.context.cache_breaks import find_cache_breaks, merge_cache_breaks
from otel_tokens.context.claims import Claims, added_up, subject_of
from otel_tokens.context.claims import Finding as Finding
from otel_tokens.context.lifetimes import Life, Thread
from otel_tokens.model import COMMAND_OUTPUT, MEDIA, PICO, RESULTS, TOOL_CALLS, TOOL_DEFINITIONS, dollars

MIN_BLOCK = 200  # Tokens; smaller blocks are never reported.
MIN_WASTE = 500  # Tokens at stake in a duplicate, stale or refetched block.
LONG_LIVED_SIZE, LONG_LIVED_SENDS, LONG_LIVED_TOKENS = 500, 6, 10_000
UNUSED = ((2, 2000), (3, 500), (5, 100))  # After so many calls, unused tools are reported if they cost so many tokens.


def find(threads: Sequence[Thread]) -> list[Finding]:
    """Largest saving first."""
    claims = [Claims(thread) for thread in threads]
    findings = list(_unused_tools(claims))
    refetches = [_duplicates(each) for each in claims]
    for each in claims:
        _stale(each)
    _long_lived(claims)
    uncaching = 0.0
    for each, refetched in zip(claims, refetches, strict=True):
        claimed = list(accumulate(each.steps))
        uncaching += each.uncaching(claimed)
        _refetches(each, refetched, claimed)
        find_cache_breaks(each, claimed)
        findings += each.findings
    findings = merge_cache_breaks(_less(findings, uncaching / PICO))
    return sorted(findings, key=lambda finding: (-(finding.saving_cost or 0), -finding.saving_tokens, -finding.tokens))


def _less(findings: list[Finding], side_effect: float) -> list[Finding]:
    """Take what the cuts would cost together out of their savings, in proportion."""
    total = sum(finding.saving_cost or 0 for finding in findings if finding.saving_tokens)
    if not (side_effect and total):
        return findings
    kept = max(0.0, 1 - side_effect / total)
    return [
        replace(each, saving_cost=round(each.saving_cost * kept, 12))
        if each.saving_cost and each.saving_tokens
        else each
        for each in findings
    ]


def _duplicates(claims: Claims) -> list[tuple[Life, Life]]:
    """Returns the (evicted, fetched again) pairs that it meets."""
    latest: dict[int, Life] = {}  # Of each content, the copy that stays longest.
    refetched = []
    for life in claims.thread.lives:
        if not life.block.content or life.block.tokens < MIN_BLOCK:
            continue
        earlier = latest.setdefault(life.block.content, life)
        if earlier is life:
            continue
        end = min(earlier.end, life.end)
        if end <= life.first:
            if not life.block.tool:
                continue
            # An old result that the app puts back was not fetched. Some servers give every call the same id.
            asked_for = life.block.tool in claims.thread.turns[life.first - 1].called
            if life.block.call_id != earlier.block.call_id or asked_for:
                refetched.append((earlier, life))
        elif life.block.tokens * (end - life.first) >= MIN_WASTE:
            detail = f"{life.block.tokens:,} tokens that the context has held since turn {earlier.first + 1}"
            cut = "Return a short pointer to the earlier copy instead of the content."
            claims.findings.append(claims.finding("duplicate", life, life.first, end, detail, cut))
            claims.last_used[earlier] = life.first
        if life.end > earlier.end:
            latest[life.block.content] = life
    return refetched


def _stale(claims: Claims) -> None:
    current: dict[int, list[Life]] = {}
    for life in claims.thread.lives:
        block = life.block
        if not block.target:
            continue
        earlier = current.get(block.target, [])
        current[block.target] = still = [life]
        for old in earlier:
            if not _supersedes(life, old):
                still.append(old)
            elif (
                old not in claims.free_until
                and old.block.tokens >= MIN_BLOCK
                and old.block.tokens * (old.end - life.first) >= MIN_WASTE
            ):
                detail = f"{old.block.tokens:,} tokens, superseded on turn {life.first + 1} and still sent"
                cut = "Drop the earlier result when a newer one for the same target arrives."
                claims.findings.append(claims.finding("stale", old, life.first, old.end, detail, cut))


def _supersedes(new: Life, old: Life) -> bool:
    if new.first == old.first or (new.block.content and new.block.content == old.block.content):
        return False  # A part of the same result, a parallel call, or a duplicate.
    # A few words in place of a file are an error, or a pointer to the earlier copy. From a command they are news.
    return new.block.category == COMMAND_OUTPUT or new.block.tokens >= min(MIN_BLOCK, old.block.tokens / 10)


def _long_lived(claims: list[Claims]) -> None:
    stays: dict[tuple[str, int, str], list[tuple[Claims, Life, int]]] = {}  # Branches share their blocks.
    for each in claims:
        for life in each.thread.lives:
            block = life.block
            if block.tokens >= LONG_LIVED_SIZE and (block.category in RESULTS or block.category == MEDIA):
                end = each.free_until.get(life, life.end)
                stays.setdefault((each.thread.agent, block.id, block.call_id), []).append((each, life, end))
    for shared in stays.values():
        size, sends = shared[0][1].block.tokens, sum(end - life.first for _, life, end in shared)
        if sends < LONG_LIVED_SENDS or size * sends < LONG_LIVED_TOKENS:
            continue
        found = []
        for place, (each, life, end) in enumerate(shared):
            used = each.last_used.get(life, life.first - bool(place))  # Only the first branch needed it.
            if used + 1 < end:
                cut = f"Replace it with a one-line note after turn {max(used, life.first) + 1}, which used it."
                detail = f"{size:,} tokens sent {sends} times"
                found.append(each.finding("long_lived", life, life.first, end, detail, cut, used + 1 - life.first))
        if found:
            shared[0][0].findings.append(added_up(found))


def _refetches(claims: Claims, refetched: list[tuple[Life, Life]], claimed: list[int]) -> None:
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
                subject_of(again),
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


def _unused_tools(claims: list[Claims]) -> Iterator[Finding]:
    by_agent: dict[str, list[Claims]] = {}
    for each in claims:
        by_agent.setdefault(each.thread.agent, []).append(each)
    for agent, group in by_agent.items():
        excused: set[str] = set()
        defined: dict[str, list[tuple[Claims, Life]]] = {}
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
            if not any(sends >= calls and total >= least for calls, least in UNUSED):
                continue
            taken = [each.take(life, life.first, life.end) for each, life in stays]
            tokens = sum(tokens for tokens, _ in taken)
            cost = dollars(round(sum(cost for _, cost in taken))) if all(each.priced for each, _ in stays) else None
            turns = (1, max(life.end for _, life in stays))
            detail = f"{tokens // sends:,} tokens sent on {sends} calls, and never called"
            cut = f"Leave {name} out of this agent's tools, or load it on demand."
            if tokens:
                yield Finding("unused_tool", name, turns, tokens, cost, tokens, cost, detail, cut, agent)
