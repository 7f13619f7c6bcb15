"""Work that an agent did more than once: the same content twice, a result fetched again, a call in a loop."""

from collections import Counter
from collections.abc import Iterator

from otel_tokens.advice.billing import PolicyBill, PricedConversation
from otel_tokens.advice.cuts import SMALLEST, duplicates
from otel_tokens.advice.finding import Finding
from otel_tokens.advice.finding_builder import WORTH_A_BET, WORTH_A_CHANGE, FindingBuilder
from otel_tokens.advice.lifetimes import BlockLifetime
from otel_tokens.advice.policy import BET, SURE, Policy
from otel_tokens.advice.wording import counted
from otel_tokens.advice.workload import Workload

LOOP = 4  # Times in a row. Fewer may be an honest retry.
_ALLOWED = 2
_LONGEST_CYCLE = 3  # Turns.


def duplicate(workload: Workload, base: Policy) -> Iterator[Finding]:
    found = [(each, cuts) for each in workload.conversations if (cuts := list(duplicates(each.timeline)))]
    least = WORTH_A_CHANGE * workload.bill().cost
    if not found or sum(each.weight * each.most_saved_by(cuts) for each, cuts in found) <= least:
        return
    before, after = workload.bill(base), workload.bill(base._replace(point_to_duplicates=True))
    if before.cost - after.cost <= least:
        return
    builder, is_exact = FindingBuilder(workload), True
    for each, cuts in found:
        for cut in cuts:
            builder.add_stay(each, stay := each.timeline.slots[cut.slots.start])
            is_exact &= stay.block.content > 0
    how = "to the letter" if is_exact else "perhaps with small changes"
    detail = f"{counted(builder.count, 'block')} repeated, {how}, one that the context still held"
    fix = "Return a short pointer to the earlier copy instead."
    yield builder.finding("duplicate", before, after, detail, fix, risk=SURE if is_exact else BET)


def loop(workload: Workload) -> Iterator[Finding]:
    if workload.longest <= LOOP:
        return
    builder, longest = FindingBuilder(workload), 0
    for each in workload.conversations:
        for result, needless, times in _loops(each) if len(each.turns) > LOOP else ():
            calls = each.turns[needless.start : needless.stop]
            tokens, cost = sum(turn.usage.input_tokens for turn in calls), sum(map(each.cost_of, needless))
            builder.add(each, result.block.tool or result.block.category, needless, tokens, cost, result.block.call_id)
            longest = max(longest, times)
    if builder:
        detail = f"The same call gave the same result up to {longest:,} times in a row"
        cut = f"Tell the model when a call repeats, and stop it with otel_tokens.budget(repeats={LOOP})."
        yield builder.finding("loop", PolicyBill(builder.cost, builder.tokens), PolicyBill(), detail, cut, risk=BET)


def _loops(conversation: PricedConversation) -> Iterator[tuple[BlockLifetime, range, int]]:
    """Yield a result of each loop, the calls that came after its second round, and the number of rounds."""
    timeline = conversation.timeline
    results = [timeline.slots[result.start] for result in timeline.results]
    kinds = Counter([(stay.block.target, stay.block.content or -stay.block.id) for stay in results])
    if max(kinds.values(), default=0) < LOOP:
        return
    arrivals: list[list[BlockLifetime]] = [[] for _ in conversation.turns]
    for stay in results:
        arrivals[stay.first].append(stay)
    # A turn without results, or with one that we know nothing of, equals no other.
    outcomes = [
        [(stay.block.tool, stay.block.target, stay.block.content or -stay.block.id) for stay in stays] or turn
        for turn, stays in enumerate(arrivals)
    ]
    covered = [False] * len(outcomes)
    for period in range(1, _LONGEST_CYCLE + 1):
        run = 0
        for turn in range(period, len(outcomes) + 1):
            if turn < len(outcomes) and outcomes[turn] == outcomes[turn - period] and not covered[turn]:
                run += 1
                continue
            if (rounds := run // period + 1) >= LOOP:
                covered[turn - run : turn] = [True] * run
                yield arrivals[turn - 1][0], range(turn - run + (_ALLOWED - 1) * period, turn), rounds
            run = 0


def refetch(workload: Workload) -> Iterator[Finding]:
    """Find results that were trimmed and then fetched again, where the extra calls cost more than was saved."""
    builder, saved, net_tokens = FindingBuilder(workload), 0.0, 0.0
    for each in workload.conversations:
        for evicted, again, share in _refetched(each) if each.timeline.edits else ():
            asking, size = again.first - 1, again.block.tokens
            away, rates = asking - evicted.end, each.rates[asking]
            keeping = size * away * (rates.cache_read if each.setting else rates.input)
            saved += each.weight * (share * each.cost_of(asking) - keeping)
            net_tokens += each.weight * (size * away - share * each.turns[asking].usage.total_tokens)
            turns = range(evicted.end, again.first + 1)
            builder.add(each, again.block.tool, turns, size, size * rates.input, again.block.call_id)
    if builder and saved > WORTH_A_BET * workload.bill().cost and workload.is_editable:
        detail = f"{counted(builder.count, 'result')} had to be fetched again after the history was trimmed"
        cut = f"Keep the results of {builder.subject} for longer when trimming."
        before = PolicyBill(saved, max(0.0, -net_tokens))
        yield builder.finding("refetch", before, PolicyBill(), detail, cut, risk=BET, net_tokens=round(net_tokens))


def _refetched(conversation: PricedConversation) -> Iterator[tuple[BlockLifetime, BlockLifetime, float]]:
    """Yield each evicted result, its return, and its share of the results that came with that."""
    timeline = conversation.timeline
    results = [timeline.slots[result.start] for result in timeline.results]
    arrivals = Counter(stay.first for stay in results)
    latest: dict[int, BlockLifetime] = {}
    for stay in results:
        if stay.block.content and stay.block.tokens >= SMALLEST:
            earlier = latest.setdefault(stay.block.content, stay)
            # An old result that the app puts back was not asked for.
            if earlier.end < stay.first and stay.block.tool in conversation.turns[stay.first - 1].called:
                yield earlier, stay, 1 / arrivals[stay.first]
            if stay.end > earlier.end:
                latest[stay.block.content] = stay
