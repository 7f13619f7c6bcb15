"""Bills recorded calls again under a policy, or searches for the policies that are worth trying."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from otel_tokens.advice.bets import compaction_sizes, expected_saving
from otel_tokens.advice.cache import BEST, WORST, setting_named
from otel_tokens.advice.cache_findings import CacheAdvice
from otel_tokens.advice.lifetimes import ConversationHistory, follow
from otel_tokens.advice.policy import AS_RECORDED, CACHE_SETTINGS, MOVABLE, SURE, Policy
from otel_tokens.advice.wording import counted, money
from otel_tokens.advice.workload import MAX_CALLS, Workload, conversations_of, is_sampled
from otel_tokens.model import PICO, TOOL_DEFINITIONS, USER, CallRecord
from otel_tokens.pricing import Prices

_MAX_BETS = 4
_MAX_CALLS_FOR_ONE = 200_000  # One policy can afford more calls than a search.
_WORTH_LISTING = 0.03  # Of the bill, for a bet.


@dataclass(frozen=True, slots=True)
class Outcome:
    cost: float | None  # Dollars; None where a call has no price.
    input_tokens: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Option:
    settings: Policy
    cost: float | None
    input_tokens: int
    needed_later: float | None  # The share of the removed results that a later reply quoted; None if we cannot tell.
    cost_range: tuple[float, float] | None  # Where the provider's cache promises nothing.
    cost_if_refetched: float | None  # If the agent fetches each of those results again, with one more call.
    overflows: bool  # A prompt would no longer fit in the model's window.

    @property
    def policy(self) -> str:
        """The flags that ask for it."""
        return self.settings.flags

    @property
    def risk(self) -> str:
        return self.settings.risk


class App(NamedTuple):
    """What the code that applies a policy depends on. It is taken from the dearest conversation."""

    client: str = ""
    provider: str = ""
    cache: str | None = None  # The value of `--cache` that says how it caches now.
    is_claude: bool = False
    has_responses_api: bool = False
    result_tokens: int = 0  # Their mean.
    results_per_message: float = 0.0  # For each message from the user; 0 if there is only one.


@dataclass(frozen=True, slots=True, kw_only=True)
class WhatIf:
    recorded: Outcome
    options: Sequence[Option] = ()  # The sure ones first, then the bets, each by what it is expected to save.
    notes: Sequence[str] = ()
    app: App | None = None  # None if no call says what was in its context, so that nothing could be tried.


def what_if(
    turns: Sequence[CallRecord],
    policy: Policy | None = None,
    prices: Prices | None = None,
    histories: Sequence[ConversationHistory] = (),
) -> WhatIf:
    """Bill the calls under a policy, or search for the best. Calls with no known context are billed as they were.

    `histories` are the turns' conversations, where the caller has followed them already.
    """
    costs = [turn.cost.total for turn in turns if turn.cost]
    recorded = Outcome(
        sum(costs) / PICO if len(costs) == len(turns) else None, sum(t.usage.input_tokens for t in turns)
    )
    histories, limit = histories or follow(turns), _MAX_CALLS_FOR_ONE if policy else MAX_CALLS
    conversations = conversations_of(histories, prices, limit)
    priced = [each for each in conversations if each.history.priced]
    notes = []
    if is_sampled(histories, limit):
        notes.append(f"The changes are worked out on a sample of about {limit:,} calls.")
    if blind := sum(not turn.delta and turn.operation != "embeddings" for turn in turns):
        notes.append(f"No policy is applied to {counted(blind, 'call')} recorded with counts alone.")
    if len(priced) < len(conversations):
        left = "is applied only to the others" if priced else "is judged by the tokens that no cache serves"
        notes.append(f"Some calls have no price for their input, so a policy {left}. Give prices with --prices FILE.")
    if not conversations:
        return WhatIf(recorded=recorded, notes=notes)
    workload = Workload("", priced or conversations)
    policies = [policy] if policy else _search(workload, notes)
    options = [_option(workload, each, recorded) for each in policies]
    return WhatIf(recorded=recorded, options=options, notes=notes, app=_app_of(workload))


def _app_of(workload: Workload) -> App:
    dearest = workload.dearest
    timeline, last = dearest.timeline, dearest.turns[-1]
    sizes = [timeline.contents[result.start] for result in timeline.results]
    messages = sum(stay.block.category == USER for stay in timeline.slots)
    return App(
        client=workload.client,
        provider=last.provider,
        cache=next((name for name in CACHE_SETTINGS if setting_named(name, dearest.facts) == dearest.setting), None),
        is_claude="claude" in last.model,
        has_responses_api="openai" in last.provider and last.model.startswith(("gpt-", "o")),
        result_tokens=sum(sizes) // (len(sizes) or 1),
        results_per_message=len(sizes) / messages if messages > 1 else 0.0,
    )


def _option(workload: Workload, policy: Policy, recorded: Outcome) -> Option:
    before, bill = workload.bill(), workload.bill(policy)

    def dollars(picodollars: float) -> float | None:
        change = workload.dollars(picodollars - before.cost)
        return None if recorded.cost is None or change is None else recorded.cost + change

    low = high = None
    if any(each.facts.cache_best_effort for each in workload.conversations):
        low, high = (dollars(workload.bill(policy, luck).cost) for luck in (BEST, WORST))
    return Option(
        settings=policy,
        cost=dollars(bill.cost),
        input_tokens=recorded.input_tokens + round(bill.input_tokens - before.input_tokens),
        needed_later=bill.needed_later,
        cost_range=(min(low, high), max(low, high)) if low and high and low != high else None,
        cost_if_refetched=dollars(bill.cost + bill.refetch_cost) if bill.quoted else None,
        overflows=bill.overflows,
    )


def _search(workload: Workload, notes: list[str]) -> list[Policy]:
    """Find the best sure policy, then the best setting of each bet on top of it, then the best two bets together."""
    advice = CacheAdvice(workload)
    base = advice.policy._replace(mended=MOVABLE) if advice.policy.mended else advice.policy  # As the flag has it.
    for finding in advice.findings:
        if finding.risk == SURE and (finding.kind == "cache_overhead" or finding.cause == "history_edited"):
            setting = "cache setting" if finding.kind == "cache_overhead" else "trimming of its history"
            amount = f"{money(finding.saving_cost)} " if finding.saving_cost else ""
            notes.append(f"The app's own {setting} costs {amount}more than it saves.")
    sure = [base] if base != AS_RECORDED else []

    def gain(settings: dict[str, Any]) -> float:
        return expected_saving(workload, base, base._replace(**settings))

    least = _WORTH_LISTING * workload.bill(base).cost
    best = [max(family, key=gain) for family in _bets_to_try(workload) if family]
    best = sorted((each for each in best if gain(each) > least), key=gain, reverse=True)
    pairs = [best[0] | other for other in best[1:] if best[0].keys().isdisjoint(other)]
    if pairs and gain(pair := max(pairs, key=gain)) > gain(best[0]) + least:
        best.insert(0, pair)
    return [*sure, *(base._replace(**settings) for settings in best[:_MAX_BETS])]


def _bets_to_try(workload: Workload) -> Iterator[list[dict[str, Any]]]:
    """Yield the settings of each bet. None is so harsh that it would win by blinding the agent."""
    yield [{"compact_at": size} for size in compaction_sizes(workload)]
    if not workload.is_editable:
        return
    steps = [every for every in (1, 5, 10, 20, 40) if every < workload.longest]
    yield [{"keep_results": keep, "every": every} for keep in (3, 10) for every in steps]
    yield [{"truncate_results": size} for size in (1000, 4000)]
    for part in ("arguments", "reasoning", "messages"):
        yield [{"clear_old": part, "after": 5, "every": every} for every in steps[1::2]]
    if workload.tokens_in(TOOL_DEFINITIONS):
        yield [{"tools_on_demand": True}]
