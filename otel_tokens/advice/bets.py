"""Changes that show the model less. Each is priced on top of the sure ones, and comes with the evidence against it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from otel_tokens.advice.finding import Finding
from otel_tokens.advice.finding_builder import WORTH_A_BET, FindingBuilder
from otel_tokens.advice.policy import BET, Policy
from otel_tokens.advice.timeline import Timeline
from otel_tokens.advice.wording import counted, describe
from otel_tokens.advice.workload import Workload
from otel_tokens.model import ASSISTANT, MEDIA, REASONING, RESULTS, TOOL_CALLS, TOOL_DEFINITIONS, USER

ENOUGH_CONVERSATIONS = 20  # To believe that a tool which none of them called is seldom needed.
LEAST_COMPACTION = 50_000  # Tokens. Anthropic's own compaction takes no lower trigger.
LONG_CONTEXT = 100_000
FEWEST_TURNS = 6  # For a bet on clearing what is old.
_MOST_QUOTED = 1 / 3  # An agent that goes on to quote more of what a policy removes plainly works from it.


class _Bet(NamedTuple):
    kind: str
    categories: Sequence[str]  # What it takes tokens from.
    settings: Sequence[dict[str, Any]]  # Fields of a policy; the best is advised.
    what: str
    cut: str = ""  # Empty where the policy's own description says it.
    evidence: Callable[[Timeline], object] | None = None  # A quick look for anything that it could cut.


def _old(part: str) -> list[dict[str, Any]]:
    return [{"clear_old": part, "after": 3, "every": 5}, {"clear_old": part, "after": 10, "every": 20}]


_BETS = (
    _Bet(
        "long_lived",
        tuple(RESULTS),
        [{"keep_results": 10, "every": 20}, _old("results")[0]],
        "Tool results stay in the context long after they arrived",
    ),
    _Bet("long_lived", (USER, MEDIA), _old("messages"), "Large user messages stay in the context"),
    _Bet("large_arguments", (TOOL_CALLS,), _old("arguments"), "The arguments of large tool calls stay in the context"),
    _Bet("carried_reasoning", (REASONING,), _old("reasoning"), "Reasoning is carried from turn to turn"),
    _Bet(
        "stale",
        tuple(RESULTS),
        [{"clear_superseded": True}],
        "Results are still sent after the same call has given a newer one",
        "Replace a result with a short note when a newer one for the same arguments arrives.",
        lambda timeline: timeline.repeats_a_target,
    ),
    _Bet(
        "overlap",
        (*RESULTS, USER),
        [{"drop_repeated_lines": True}],
        "Blocks repeat lines that the context already holds",
        "Send only the lines that are new or have changed, and say where the others are.",
        lambda timeline: timeline.echoes.repeated,
    ),
    _Bet(
        "rewritten",
        (TOOL_CALLS, ASSISTANT),
        [{"send_changes_only": True}],
        "The model writes out again what it wrote on an earlier turn",
        "Let it send only what changes: an edit in place of a whole file, one item in place of a whole list.",
        lambda timeline: timeline.echoes.rewritten,
    ),
)


def bets(workload: Workload, base: Policy) -> Iterator[Finding]:
    if workload.peak > LONG_CONTEXT:
        yield from _long_context(workload, base)
    if not workload.is_editable:
        return
    if workload.count >= ENOUGH_CONVERSATIONS and workload.tokens_in(TOOL_DEFINITIONS):
        yield from _unused_tools(workload, base)
    for bet in _BETS if workload.longest >= FEWEST_TURNS else _BETS[-3:]:
        if bet.evidence and not any(bet.evidence(each.timeline) for each in workload.conversations):
            continue
        if workload.tokens_in(*bet.categories) >= WORTH_A_BET * workload.bill().input_tokens:
            yield from _try(workload, base, bet)


def expected_saving(workload: Workload, base: Policy, policy: Policy) -> float:
    """Return what a policy saves if the agent fetches again whatever it went on to quote."""
    bill = workload.bill(policy)
    saving = workload.bill(base).cost - bill.cost
    if policy.drop_repeated_lines or policy.send_changes_only:
        return saving  # Those lines are still in the context, so a quote of them costs nothing.
    return 0.0 if (bill.needed_later or 0) > _MOST_QUOTED else saving - bill.refetch_cost


def compaction_sizes(workload: Workload) -> list[int]:
    """Return round sizes at about a half and a quarter of the largest prompt, which leave room to work in."""
    opening = max(each.prompts[0].size for each in workload.conversations)
    sizes = {max(LEAST_COMPACTION, int(float(f"{workload.peak / parts:.0e}"))) for parts in (2, 4)}
    return sorted((size for size in sizes if 2 * opening <= size <= 0.7 * workload.peak), reverse=True)


def _most_saved(workload: Workload, policy: Policy) -> float:
    return sum(
        [
            each.weight * each.most_saved_by(each.lossy_cuts(policy), policy.send_changes_only)
            for each in workload.conversations
        ]
    )


def _try(workload: Workload, base: Policy, bet: _Bet) -> Iterator[Finding]:
    before, policy = workload.bill(base), None
    best = WORTH_A_BET * before.cost
    for settings in bet.settings:
        tried = base._replace(**settings)
        if _most_saved(workload, tried) > best and (saving := expected_saving(workload, base, tried)) > best:
            best, policy = saving, tried
    if policy is None:
        return
    after, builder = workload.bill(policy), FindingBuilder(workload)
    for each in workload.conversations:
        for cut in each.lossy_cuts(policy):
            for slot in cut.slots:
                builder.add_stay(each, each.timeline.slots[slot], cut.turn if bet.kind == "stale" else 0)
    if not builder:
        return
    yield builder.finding(
        bet.kind,
        before,
        after,
        f"{bet.what}: {counted(builder.count, 'block')}, {builder.tokens / before.input_tokens:.0%} of the input",
        bet.cut or describe(policy._replace(cache=None, mended=frozenset(), trim_every=None)),
        risk=BET,
        policy="" if bet.cut else policy.flags,
        needed_later=None if bet.kind in ("overlap", "rewritten") else after.needed_later,
    )


def _long_context(workload: Workload, base: Policy) -> Iterator[Finding]:
    for size in compaction_sizes(workload)[:1]:
        policy = base._replace(compact_at=size)
        before, after = workload.bill(base), workload.bill(policy)
        if expected_saving(workload, base, policy) <= WORTH_A_BET * before.cost:
            return
        builder = FindingBuilder(workload)
        for each in workload.conversations:
            for turn, record in enumerate(each.turns):
                if (sent := record.usage.input_tokens) > size:
                    cost = (record.cost and record.cost.input) or 0
                    builder.add(each, "history", range(turn, turn + 1), sent, cost)
        detail = (
            f"The prompt grew to {workload.peak:,} tokens, and was over {size:,} on {counted(builder.count, 'call')}"
        )
        cut = describe(Policy(compact_at=size))
        if not builder:
            return
        yield builder.finding(
            "long_context", before, after, detail, cut, risk=BET, policy=policy.flags, needed_later=after.needed_later
        )


def _unused_tools(workload: Workload, base: Policy) -> Iterator[Finding]:
    used: set[str] = set()
    for each in workload.conversations:
        used.update(name for turn in each.turns for name in turn.called)
        used.update(stay.block.tool for stay in each.timeline.slots)
    used |= {f"{name.rpartition('__')[0]}__*" for name in used}  # Stands for all of a hosted MCP server.
    policy = base._replace(tools_on_demand=True, always_loaded=frozenset(used))
    before, after = workload.bill(base), workload.bill(policy)
    if before.cost - after.cost <= WORTH_A_BET * before.cost:
        return
    builder = FindingBuilder(workload)
    for each in workload.conversations:
        for stay in each.timeline.definitions:
            if stay.block.tool not in used:
                builder.add_stay(each, stay)
    if not builder:
        return
    names = sorted(builder.subjects, key=builder.subjects.__getitem__, reverse=True)
    listed = ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
    detail = f"{counted(len(names), 'tool')} went unused in {counted(workload.count, 'conversation')}: {listed}"
    cut = "Load them on demand, through a tool search, so that the agent still has them when it needs them."
    yield builder.finding("unused_tool", before, after, detail, cut, risk=BET)
