"""Finds waste in the lifetimes of blocks. Each token that was sent is claimed by one finding at most."""

from collections.abc import Sequence

from otel_tokens.context.cache_breaks import CacheBreaks
from otel_tokens.context.claims import MIN_CACHED, Claim, Claims, Cut, Trimmed
from otel_tokens.context.claims import Finding as Finding
from otel_tokens.context.lifetimes import Life, Thread, token_rates
from otel_tokens.model import COMMAND_OUTPUT, MEDIA, RESULTS, STATIC, TOOL_CALLS, TOOL_DEFINITIONS, Turn

MIN_BLOCK = 200  # Tokens; smaller blocks are never reported.
MIN_WASTE = 500  # Tokens at stake in a duplicate, stale or refetched block.
LONG_LIVED_SIZE, LONG_LIVED_SENDS, LONG_LIVED_TOKENS = 500, 6, 10_000
UNUSED = ((2, 2000), (3, 500), (5, 100))  # After so many calls, unused tools are reported if they cost so many tokens.


def worth_searching(turns: Sequence[Turn]) -> bool:
    """False where no threshold can be reached. Most short runs end here, before any block is followed."""
    sent = definitions = 0
    large = False
    for turn in turns:
        sent += turn.usage.input_tokens
        if not (delta := turn.delta):
            continue
        reuses = delta.number > 1 or delta.origin or delta.change
        if reuses and turn.usage.input_tokens - turn.usage.cache_read_tokens >= MIN_CACHED:
            return True
        for block in delta.added:
            if block.tokens >= MIN_BLOCK and block.category not in STATIC:
                large = True
        definitions += turn.categories.get(TOOL_DEFINITIONS, 0)
    return sent >= MIN_WASTE and (large or _enough_unused(len(turns), definitions))


def find(threads: Sequence[Thread]) -> list[Finding]:
    """Largest saving first."""
    claims, breaks = Claims(), CacheBreaks()
    unused = _unused_tools(threads, claims)
    refetched = {thread: pairs for thread in threads if (pairs := _duplicates(thread, claims))}
    for thread in threads:
        _stale(thread, claims)
    _long_lived(threads, claims)
    for thread in threads:
        cuts = claims.cuts.pop(thread, [])
        if idle := unused.get(thread.agent):
            cuts += [
                Cut(idle[life.block.tool], life, 0, 0, life.end)
                for life in thread.lives
                if life.block.category == TOOL_DEFINITIONS and life.block.tool in idle
            ]
        trimmed = Trimmed(thread, cuts)
        trimmed.add_up()
        if thread in refetched:
            _refetches(trimmed, refetched[thread], claims)
        breaks.add(trimmed)
    findings = [claim.finding() for claim in (*claims.made, *breaks.claims())]
    return sorted(findings, key=lambda finding: (-(finding.saving_cost or 0), -finding.saving_tokens, -finding.tokens))


def _duplicates(thread: Thread, claims: Claims) -> list[tuple[Life, Life]]:
    """Returns the (evicted, fetched again) pairs that it meets."""
    latest: dict[int, Life] = {}  # Of each content, the copy that stays longest.
    refetched = []
    for life in thread.lives:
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
            asked_for = life.block.tool in thread.turns[life.first - 1].called
            if life.block.call_id != earlier.block.call_id or asked_for:
                refetched.append((earlier, life))
        elif life.block.tokens * (end - life.first) >= MIN_WASTE:
            detail = f"{life.block.tokens:,} tokens that the context has held since turn {earlier.first + 1}"
            advice = "Return a short pointer to the earlier copy instead of the content."
            claim = claims.open("duplicate", thread, life, (life.first + 1, end), detail, advice)
            claims.take(thread, Cut(claim, life, life.first, life.first, end))
            claims.last_used[earlier] = life.first
        if life.end > earlier.end:
            latest[life.block.content] = life
    return refetched


def _stale(thread: Thread, claims: Claims) -> None:
    current: dict[int, list[Life]] = {}
    for life in thread.lives:
        block = life.block
        if not block.target:
            continue
        earlier = current.get(block.target, [])
        current[block.target] = still = [life]
        for old in earlier:
            if old.block.tokens < MIN_BLOCK or old in claims.free_until:
                continue
            if not _supersedes(life, old):
                still.append(old)
            elif old.block.tokens * (old.end - life.first) >= MIN_WASTE:
                detail = f"{old.block.tokens:,} tokens, superseded on turn {life.first + 1} and still sent"
                advice = "Drop the earlier result when a newer one for the same target arrives."
                claim = claims.open("stale", thread, old, (life.first + 1, old.end), detail, advice)
                claims.take(thread, Cut(claim, old, life.first, life.first, old.end))


def _supersedes(new: Life, old: Life) -> bool:
    if new.first == old.first or (new.block.content and new.block.content == old.block.content):
        return False  # A part of the same result, a parallel call, or a duplicate.
    # A few words in place of a file are an error, or a pointer to the earlier copy. From a command they are news.
    return new.block.category == COMMAND_OUTPUT or new.block.tokens >= min(MIN_BLOCK, old.block.tokens / 10)


def _long_lived(threads: Sequence[Thread], claims: Claims) -> None:
    stays: dict[tuple[str, int, str], list[tuple[Thread, Life, int]]] = {}  # Branches share their blocks.
    for thread in threads:
        for life in thread.lives:
            block = life.block
            if block.tokens >= LONG_LIVED_SIZE and (block.category in RESULTS or block.category == MEDIA):
                end = claims.free_until.get(life, life.end)
                stays.setdefault((thread.agent, block.id, block.call_id), []).append((thread, life, end))
    for shared in stays.values():
        size, sends = shared[0][1].block.tokens, sum(end - life.first for _, life, end in shared)
        if sends < LONG_LIVED_SENDS or size * sends < LONG_LIVED_TOKENS:
            continue
        claim = None
        for place, (thread, life, end) in enumerate(shared):
            used = claims.last_used.get(life, life.first - bool(place))  # Only the first branch needed it.
            if used + 1 < end:
                advice = f"Replace it with a one-line note after turn {max(used, life.first) + 1}, which used it."
                detail = f"{size:,} tokens sent {sends:,} times"
                claim = claim or claims.open("long_lived", thread, life, (life.first + 1, end), detail, advice)
                claims.take(thread, Cut(claim, life, life.first, used + 1, end))


def _refetches(trimmed: Trimmed, refetched: list[tuple[Life, Life]], claims: Claims) -> None:
    """Evicting saved the block on each turn without it, and cost the extra call that asked for it again."""
    thread = trimmed.thread
    arrivals: dict[int, set[str]] = {}
    for life in thread.lives:
        if life.block.category in RESULTS:
            arrivals.setdefault(life.first, set()).add(life.block.call_id)
    claimed = [sum(parts) for parts in trimmed.removed]
    for evicted, again in refetched:
        if again.first == 0 or evicted.end == again.first:
            continue  # Replaced on the spot, so the model never went without it.
        size, asking = again.block.tokens, thread.turns[again.first - 1]
        share = 1 / (len(arrivals.get(again.first, ())) or 1)
        extra = round(asking.usage.total_tokens * share)
        net = size * (again.first - 1 - evicted.end) - extra
        outcome = f"saved {net:,} tokens all the same" if net >= 0 else f"lost {-net:,} tokens"
        detail = f"{size:,} tokens evicted on turn {evicted.end + 1}, back on turn {again.first + 1}; that {outcome}"
        advice = "Keep a summary of it, to spare the extra call." if net >= 0 else "Keep this result when trimming."
        claim = claims.open("refetch", thread, again, (evicted.end + 1, again.first + 1), detail, advice)
        claim.tokens, claim.cost = size, again.cost(thread.paid, again.first, again.first + 1)
        claim.net_tokens, claim.priced = net, thread.priced
        claim.saving_tokens = loss = max(0, -net - round(claimed[again.first - 1] * share))
        claimed[again.first - 1] += loss
        if loss and asking.cost:
            cached_rate, full_rate = token_rates(asking)
            cached = trimmed.read(again.first, thread.turns[again.first].usage.cache_read_tokens).served[1]
            discount = cached * (full_rate - cached_rate)  # On a token of the history.
            # The next call gets the discount on the block, and loses it on what the extra call was the first to send.
            new = asking.usage.input_tokens - asking.usage.cache_read_tokens
            avoided = (asking.cost.total - new * discount) * share + size * discount
            claim.saving_cost = avoided - (extra - loss) * (full_rate - discount)


def _enough_unused(sends: int, tokens: int) -> bool:
    return any(sends >= calls and tokens >= least for calls, least in UNUSED)


def _unused_tools(threads: Sequence[Thread], claims: Claims) -> dict[str, dict[str, Claim]]:
    """By agent and tool."""
    by_agent: dict[str, list[Thread]] = {}
    for thread in threads:
        by_agent.setdefault(thread.agent, []).append(thread)
    found: dict[str, dict[str, Claim]] = {}
    for agent, group in by_agent.items():
        excused: set[str] = {""}
        defined: dict[str, list[Life]] = {}
        for thread in group:
            for turn in thread.turns:
                excused.update(turn.called)
            for life in thread.lives:
                if life.block.category == TOOL_DEFINITIONS and life.sends == len(thread.turns):
                    defined.setdefault(life.block.tool, []).append(life)
                elif life.block.category in (TOOL_DEFINITIONS, TOOL_CALLS):
                    excused.add(life.block.tool)
        excused |= {f"{name.rpartition('__')[0]}__*" for name in excused}  # Stands for all of a hosted MCP server.
        unused = {name: sum(life.tokens for life in lives) for name, lives in defined.items() if name not in excused}
        total = sum(unused.values())
        for name, tokens in unused.items():
            ends = [life.end for life in defined[name]]
            if tokens and _enough_unused(sends := sum(ends), total):
                detail = f"{tokens // sends:,} tokens sent on {sends:,} calls, and never called"
                advice = f"Leave {name} out of this agent's tools, or load it on demand."
                claims.made.append(Claim("unused_tool", name, (1, max(ends)), detail, advice, agent))
                found.setdefault(agent, {})[name] = claims.made[-1]
    return found
