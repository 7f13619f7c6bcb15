"""The conversations that policies are tried on, by agent. A large recording is sampled, so the work is bounded."""

from collections.abc import Iterator, Sequence
from functools import cache
from statistics import median_low

from otel_tokens.advice.billing import PolicyBill, PricedConversation
from otel_tokens.advice.cache import TYPICAL
from otel_tokens.advice.lazy import lazy
from otel_tokens.advice.lifetimes import ConversationHistory
from otel_tokens.advice.policy import AS_RECORDED, Policy
from otel_tokens.advice.timeline import Family, Timeline
from otel_tokens.model import PICO, Endpoint
from otel_tokens.pricing import Prices

MAX_CALLS = 20_000
_FINISHED_PRODUCTS = ("claude-code", "codex")  # Their users cannot change how a prompt is built.
_ALONE = Family()


class Workload:
    """Conversations that one change would apply to. Either all have a price, or none has."""

    def __init__(self, agent: str, conversations: list[PricedConversation]) -> None:
        self.agent, self.conversations = agent, conversations
        self.priced = conversations[0].history.priced
        self._bills: dict[tuple[Policy, int], PolicyBill] = {}

    def bill(self, policy: Policy = AS_RECORDED, luck: int = TYPICAL) -> PolicyBill:
        if (total := self._bills.get((policy, luck))) is None:
            total = self._bills[policy, luck] = PolicyBill()
            for conversation in self.conversations:
                total.add(conversation.bill(policy, luck), conversation.weight)
        return total

    def dollars(self, picodollars: float) -> float | None:
        return round(picodollars) / PICO if self.priced else None

    @lazy
    def count(self) -> int:
        return round(sum(each.weight for each in self.conversations))

    @lazy
    def dearest(self) -> PricedConversation:
        return max(self.conversations, key=lambda each: each.recorded.cost)

    @lazy
    def longest(self) -> int:
        """The most turns in one conversation."""
        return max(len(each.turns) for each in self.conversations)

    @lazy
    def peak(self) -> int:
        return max([each.peak for each in self.conversations])

    @lazy
    def client(self) -> str:
        return self.dearest.history.deltas[0].client

    @property
    def is_editable(self) -> bool:
        return self.client not in _FINISHED_PRODUCTS

    def tokens_in(self, *categories: str) -> float:
        return sum(self._categories.get(category, 0.0) for category in categories)

    @lazy
    def _categories(self) -> dict[str, float]:
        totals: dict[str, float] = {}
        for each in self.conversations:
            for turn in each.turns:
                for category, tokens in turn.categories.items():
                    totals[category] = totals.get(category, 0.0) + each.weight * tokens
        return totals


def conversations_of(
    histories: Sequence[ConversationHistory], prices: Prices | None, max_calls: int = MAX_CALLS
) -> list[PricedConversation]:
    prices, families = prices or list_prices(), families_of(histories) if len(histories) > 1 else {}
    conversations = []
    for history, weight in _sample(histories, max_calls):
        turn = history.turns[-1]
        endpoint, timeline = Endpoint(turn.provider), Timeline(history, families.get(_family_key(history), _ALONE))
        tariff = prices.tariff(endpoint, turn.model, turn.start)
        conversations.append(PricedConversation(timeline, prices.facts(endpoint, turn.model), tariff, weight))
    _forget_absent_caches(conversations)
    return conversations


def by_agent(conversations: Sequence[PricedConversation]) -> list[Workload]:
    groups: dict[tuple[str, bool], list[PricedConversation]] = {}
    for each in conversations:
        groups.setdefault((each.history.agent, each.history.priced), []).append(each)
    return [Workload(agent, group) for (agent, _), group in groups.items()]


def is_sampled(histories: Sequence[ConversationHistory], max_calls: int = MAX_CALLS) -> bool:
    return len(histories) > 1 and sum(len(history.turns) for history in histories) > max_calls


def has_silent_cache(histories: Sequence[ConversationHistory], prices: Prices | None) -> bool:
    """Return whether no call reported a cache read, although a model that caches unasked was sent a prompt again."""
    if any(history.caching for history in histories):
        return False
    for history in histories:
        turn = history.turns[-1]
        if history.resent[-1] and not history.deltas[-1].change:
            facts = (prices or list_prices()).facts(Endpoint(turn.provider), turn.model)
            if facts.caches_unasked and history.resent[-1] >= facts.cache_minimum:
                return True
    return False


@cache
def list_prices() -> Prices:
    return Prices()


def _sample(histories: Sequence[ConversationHistory], max_calls: int) -> Iterator[tuple[ConversationHistory, float]]:
    """Pick conversations at even steps, the likelier the larger their calls, with weights that keep the sums right."""
    if not is_sampled(histories, max_calls):
        yield from ((history, 1.0) for history in histories)
        return
    ordered = sorted(histories, key=lambda history: history.agent)  # So that no rhythm of agents fits the steps.
    sizes = [sum([turn.usage.input_tokens for turn in history.turns]) for history in ordered]
    step, reached = sum(sizes) / max_calls or 1.0, 0.5
    for history, size in zip(ordered, sizes, strict=True):
        chance = min(1.0, size / len(history.turns) / step)
        reached += chance
        if reached >= 1:
            reached -= 1
            yield history, 1 / chance


def _family_key(history: ConversationHistory) -> tuple[str, str]:
    first = history.deltas[0]
    return first.family or first.conversation, history.turns[0].model


def families_of(histories: Sequence[ConversationHistory]) -> dict[tuple[str, str], Family]:
    """Group the conversations that open alike. One that is like no other is left out."""
    members: dict[tuple[str, str], list[ConversationHistory]] = {}
    for history in histories:
        members.setdefault(_family_key(history), []).append(history)
    families = {}
    for key, group in members.items():
        if len(group) > 1:
            compared = [history.deltas[0] for history in group[1:]]
            families[key] = Family(
                sorted([turn.start + turn.duration for history in group for turn in history.turns]),
                median_low([delta.shared for delta in compared]),
                median_low([delta.change.reusable if delta.change else delta.shared for delta in compared]),
            )
    return families


def _forget_absent_caches(conversations: Sequence[PricedConversation]) -> None:
    """Take the cache from a host that never served a prompt that it could have: it has none, or reports none."""
    silent: dict[tuple[str, str], list[PricedConversation]] = {}
    for each in conversations:
        silent.setdefault((each.turns[-1].provider, each.turns[-1].model), []).append(each)
    for group in silent.values():
        if not any(each.history.caching for each in group) and any(any(each.readable) for each in group):
            for each in group:
                each.setting = None
    # No marker switches such a cache on, so it must not be credited to the markers that other models are advised.
    if any(each.setting or (each.facts.cache_lifetimes and not each.facts.caches_unasked) for each in conversations):
        for each in conversations:
            each.takes_cache_setting = bool(each.setting) or not each.facts.caches_unasked
