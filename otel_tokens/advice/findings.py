"""Finds waste in the lifetimes of blocks. Each token that was sent is claimed by one finding at most."""

from collections.abc import Sequence

from otel_tokens.advice.cache_breaks import CacheBreaks
from otel_tokens.advice.lifetimes import BlockLifetime, ConversationHistory, token_rates
from otel_tokens.advice.savings import MIN_CACHED, Cut, FindingBuilder, FindingCollector, TrimmedConversation
from otel_tokens.advice.savings import Finding as Finding
from otel_tokens.model import COMMAND_OUTPUT, MEDIA, RESULTS, STATIC, TOOL_CALLS, TOOL_DEFINITIONS, CallRecord

MIN_BLOCK = 200  # Tokens; smaller blocks are never reported.
MIN_WASTE = 500  # Tokens at stake in a duplicate, stale or refetched block.
LONG_LIVED_SIZE, LONG_LIVED_SENDS, LONG_LIVED_TOKENS = 500, 6, 10_000
UNUSED = ((2, 2000), (3, 500), (5, 100))  # After so many calls, unused tools are reported if they cost so many tokens.


def worth_searching(turns: Sequence[CallRecord]) -> bool:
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


def find(histories: Sequence[ConversationHistory]) -> list[Finding]:
    """Largest saving first."""
    collector, breaks = FindingCollector(), CacheBreaks()
    unused = _unused_tools(histories, collector)
    refetched = {history: pairs for history in histories if (pairs := _duplicates(history, collector))}
    for history in histories:
        _stale(history, collector)
    _long_lived(histories, collector)
    for history in histories:
        cuts = collector.cuts.pop(history, [])
        if idle := unused.get(history.agent):
            cuts += [
                Cut(idle[lifetime.block.tool], lifetime, 0, 0, lifetime.end)
                for lifetime in history.lifetimes
                if lifetime.block.category == TOOL_DEFINITIONS and lifetime.block.tool in idle
            ]
        trimmed = TrimmedConversation(history, cuts)
        trimmed.add_up()
        if history in refetched:
            _refetches(trimmed, refetched[history], collector)
        breaks.add(trimmed)
    findings = [builder.finding() for builder in (*collector.made, *breaks.builders())]
    return sorted(findings, key=lambda finding: (-(finding.saving_cost or 0), -finding.saving_tokens, -finding.tokens))


def _duplicates(history: ConversationHistory, collector: FindingCollector) -> list[tuple[BlockLifetime, BlockLifetime]]:
    """Returns the (evicted, fetched again) pairs that it meets."""
    latest: dict[int, BlockLifetime] = {}  # Of each content, the copy that stays longest.
    refetched = []
    for lifetime in history.lifetimes:
        if not lifetime.block.content or lifetime.block.tokens < MIN_BLOCK:
            continue
        earlier = latest.setdefault(lifetime.block.content, lifetime)
        if earlier is lifetime:
            continue
        end = min(earlier.end, lifetime.end)
        if end <= lifetime.first:
            if not lifetime.block.tool:
                continue
            # An old result that the app puts back was not fetched. Some servers give every call the same id.
            asked_for = lifetime.block.tool in history.turns[lifetime.first - 1].called
            if lifetime.block.call_id != earlier.block.call_id or asked_for:
                refetched.append((earlier, lifetime))
        elif lifetime.block.tokens * (end - lifetime.first) >= MIN_WASTE:
            detail = f"{lifetime.block.tokens:,} tokens that the context has held since turn {earlier.first + 1}"
            advice = "Return a short pointer to the earlier copy instead of the content."
            builder = collector.open("duplicate", history, lifetime, (lifetime.first + 1, end), detail, advice)
            collector.take(history, Cut(builder, lifetime, lifetime.first, lifetime.first, end))
            collector.last_used[earlier] = lifetime.first
        if lifetime.end > earlier.end:
            latest[lifetime.block.content] = lifetime
    return refetched


def _stale(history: ConversationHistory, collector: FindingCollector) -> None:
    current: dict[int, list[BlockLifetime]] = {}
    for lifetime in history.lifetimes:
        block = lifetime.block
        if not block.target:
            continue
        earlier = current.get(block.target, [])
        current[block.target] = still = [lifetime]
        for old in earlier:
            if old.block.tokens < MIN_BLOCK or old in collector.free_until:
                continue
            if not _supersedes(lifetime, old):
                still.append(old)
            elif old.block.tokens * (old.end - lifetime.first) >= MIN_WASTE:
                detail = f"{old.block.tokens:,} tokens, superseded on turn {lifetime.first + 1} and still sent"
                advice = "Drop the earlier result when a newer one for the same target arrives."
                builder = collector.open("stale", history, old, (lifetime.first + 1, old.end), detail, advice)
                collector.take(history, Cut(builder, old, lifetime.first, lifetime.first, old.end))


def _supersedes(new: BlockLifetime, old: BlockLifetime) -> bool:
    if new.first == old.first or (new.block.content and new.block.content == old.block.content):
        return False  # A part of the same result, a parallel call, or a duplicate.
    # A few words in place of a file are an error, or a pointer to the earlier copy. From a command they are news.
    return new.block.category == COMMAND_OUTPUT or new.block.tokens >= min(MIN_BLOCK, old.block.tokens / 10)


def _long_lived(histories: Sequence[ConversationHistory], collector: FindingCollector) -> None:
    stays: dict[
        tuple[str, int, str], list[tuple[ConversationHistory, BlockLifetime, int]]
    ] = {}  # Branches share their blocks.
    for history in histories:
        for lifetime in history.lifetimes:
            block = lifetime.block
            if block.tokens >= LONG_LIVED_SIZE and (block.category in RESULTS or block.category == MEDIA):
                end = collector.free_until.get(lifetime, lifetime.end)
                stays.setdefault((history.agent, block.id, block.call_id), []).append((history, lifetime, end))
    for shared in stays.values():
        size, sends = shared[0][1].block.tokens, sum(end - lifetime.first for _, lifetime, end in shared)
        if sends < LONG_LIVED_SENDS or size * sends < LONG_LIVED_TOKENS:
            continue
        builder = None
        for place, (history, lifetime, end) in enumerate(shared):
            used = collector.last_used.get(lifetime, lifetime.first - bool(place))  # Only the first branch needed it.
            if used + 1 < end:
                advice = f"Replace it with a one-line note after turn {max(used, lifetime.first) + 1}, which used it."
                detail = f"{size:,} tokens sent {sends:,} times"
                builder = builder or collector.open(
                    "long_lived", history, lifetime, (lifetime.first + 1, end), detail, advice
                )
                collector.take(history, Cut(builder, lifetime, lifetime.first, used + 1, end))


def _refetches(
    trimmed: TrimmedConversation, refetched: list[tuple[BlockLifetime, BlockLifetime]], collector: FindingCollector
) -> None:
    """Evicting saved the block on each turn without it, and cost the extra call that asked for it again."""
    history = trimmed.history
    arrivals: dict[int, set[str]] = {}
    for lifetime in history.lifetimes:
        if lifetime.block.category in RESULTS:
            arrivals.setdefault(lifetime.first, set()).add(lifetime.block.call_id)
    claimed = [sum(parts) for parts in trimmed.removed]
    for evicted, again in refetched:
        if again.first == 0 or evicted.end == again.first:
            continue  # Replaced on the spot, so the model never went without it.
        size, asking = again.block.tokens, history.turns[again.first - 1]
        share = 1 / (len(arrivals.get(again.first, ())) or 1)
        extra = round(asking.usage.total_tokens * share)
        net = size * (again.first - 1 - evicted.end) - extra
        outcome = f"saved {net:,} tokens all the same" if net >= 0 else f"lost {-net:,} tokens"
        detail = f"{size:,} tokens evicted on turn {evicted.end + 1}, back on turn {again.first + 1}; that {outcome}"
        advice = "Keep a summary of it, to spare the extra call." if net >= 0 else "Keep this result when trimming."
        builder = collector.open("refetch", history, again, (evicted.end + 1, again.first + 1), detail, advice)
        builder.tokens, builder.cost = size, again.cost(history.paid, again.first, again.first + 1)
        builder.net_tokens, builder.priced = net, history.priced
        builder.saving_tokens = loss = max(0, -net - round(claimed[again.first - 1] * share))
        claimed[again.first - 1] += loss
        if loss and asking.cost:
            cached_rate, full_rate = token_rates(asking)
            cached = trimmed.read(again.first, history.turns[again.first].usage.cache_read_tokens).served[1]
            discount = cached * (full_rate - cached_rate)  # On a token of the history.
            # The next call gets the discount on the block, and loses it on what the extra call was the first to send.
            new = asking.usage.input_tokens - asking.usage.cache_read_tokens
            avoided = (asking.cost.total - new * discount) * share + size * discount
            builder.saving_cost = avoided - (extra - loss) * (full_rate - discount)


def _enough_unused(sends: int, tokens: int) -> bool:
    return any(sends >= calls and tokens >= least for calls, least in UNUSED)


def _unused_tools(
    histories: Sequence[ConversationHistory], collector: FindingCollector
) -> dict[str, dict[str, FindingBuilder]]:
    """By agent and tool."""
    by_agent: dict[str, list[ConversationHistory]] = {}
    for history in histories:
        by_agent.setdefault(history.agent, []).append(history)
    found: dict[str, dict[str, FindingBuilder]] = {}
    for agent, group in by_agent.items():
        excused: set[str] = {""}
        defined: dict[str, list[BlockLifetime]] = {}
        for history in group:
            for turn in history.turns:
                excused.update(turn.called)
            for lifetime in history.lifetimes:
                if lifetime.block.category == TOOL_DEFINITIONS and lifetime.sends == len(history.turns):
                    defined.setdefault(lifetime.block.tool, []).append(lifetime)
                elif lifetime.block.category in (TOOL_DEFINITIONS, TOOL_CALLS):
                    excused.add(lifetime.block.tool)
        excused |= {f"{name.rpartition('__')[0]}__*" for name in excused}  # Stands for all of a hosted MCP server.
        unused = {
            name: sum(lifetime.tokens for lifetime in lifetimes)
            for name, lifetimes in defined.items()
            if name not in excused
        }
        total = sum(unused.values())
        for name, tokens in unused.items():
            ends = [lifetime.end for lifetime in defined[name]]
            if tokens and _enough_unused(sends := sum(ends), total):
                detail = f"{tokens // sends:,} tokens sent on {sends:,} calls, and never called"
                advice = f"Leave {name} out of this agent's tools, or load it on demand."
                collector.made.append(FindingBuilder("unused_tool", name, (1, max(ends)), detail, advice, agent))
                found.setdefault(agent, {})[name] = collector.made[-1]
    return found
