"""Bills one recorded conversation again under a policy, assuming that the agent acts the same."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from otel_tokens.advice.cache import BEST, TYPICAL, CacheSetting, Served, serve, setting_named
from otel_tokens.advice.cuts import Cut, lossless_cuts, lossy_cuts
from otel_tokens.advice.policy import AS_RECORDED, Policy
from otel_tokens.advice.prompts import Performance, Prompt
from otel_tokens.advice.rates import rates_of, tier_factor
from otel_tokens.advice.timeline import Timeline
from otel_tokens.pricing.facts import CacheLifetime, ModelFacts
from otel_tokens.pricing.rates import Tariff

# For a host that has reported cache reads, and whose rules we do not know.
_UNKNOWN_CACHE = ModelFacts(cache_lifetimes=(CacheLifetime("", 10**9, 1.0, ""),), caches_unasked=True)
_A_HIT = 0.8  # Of what could be read. Our sizes are estimates, so a call that read this much missed nothing.


@dataclass(slots=True)
class Bill:
    """Money is in picodollars. Sums over a sample are weighted, so they need not be whole."""

    cost: float = 0.0
    input_tokens: float = 0.0
    removed: float = 0.0  # Blocks that the model no longer sees in full, in conversations whose quotes we can see.
    quoted: float = 0.0  # Those of them that a later reply took lines from.
    refetch_cost: float = 0.0  # Of fetching each of those again, with one more call.
    overflows: bool = False  # A prompt would not fit in the model's window.

    def add(self, other: "Bill", weight: float) -> None:
        self.cost += weight * other.cost
        self.input_tokens += weight * other.input_tokens
        self.removed += weight * other.removed
        self.quoted += weight * other.quoted
        self.refetch_cost += weight * other.refetch_cost
        self.overflows |= other.overflows

    @property
    def needed_later(self) -> float | None:
        return self.quoted / self.removed if self.removed else None


class Conversation:
    """A recorded conversation with its model's cache and prices. `weight` is how many like it a sample stands for."""

    def __init__(self, timeline: Timeline, facts: ModelFacts, tariff: Tariff, weight: float) -> None:
        self.timeline, self.history, self.turns = timeline, timeline.history, timeline.turns
        self.facts = facts if facts.cache_lifetimes or not self.history.caching else _UNKNOWN_CACHE
        self.weight, self._tariff = weight, tariff
        self.rates = [rates_of(turn, self.facts, tariff, self.history.priced) for turn in self.turns]
        self.prompts = Performance(timeline, AS_RECORDED, ()).prompts
        self.setting = self._recorded_setting()  # None if nothing was cached.
        self.takes_cache_setting = True

    def _recorded_setting(self) -> CacheSetting | None:
        facts, usages = self.facts, [turn.usage for turn in self.turns]
        if not (facts.cache_lifetimes and (self.history.caching or facts.caches_unasked)):
            return None
        written = sum(usage.cache_write_tokens for usage in usages)
        lifetime = facts.cache_lifetimes[0]
        for longer in facts.cache_lifetimes[1:]:
            if 2 * sum(usage.details.get(longer.detail, 0) for usage in usages) > written:
                lifetime = longer
        marked = behind = 0
        for usage, prompt in zip(usages, self.prompts, strict=True):
            if cached := usage.cache_read_tokens + usage.cache_write_tokens:
                marked, behind = marked + cached - prompt.set_up, behind + prompt.size - prompt.set_up
        return CacheSetting(lifetime, facts.caches_unasked or 4 * marked >= 3 * behind)

    @cached_property
    def readable(self) -> list[float]:
        """For each recorded call, the most that it could have read."""
        return self._readable(self.prompts, self.facts)

    def _readable(self, prompts: Sequence[Prompt], facts: ModelFacts) -> list[float]:
        setting = self.setting and CacheSetting(self.setting.lifetime)
        best = facts.cache_hits[BEST]
        return [read / best for read, _ in serve(self.timeline, prompts, facts, setting, BEST)]

    def cost_of(self, turn: int) -> int:
        """Return what a recorded call cost: picodollars, or without a price the tokens that no cache served."""
        record = self.turns[turn]
        if self.history.priced and record.cost:
            return record.cost.total
        return record.usage.input_tokens - record.usage.cache_read_tokens

    @cached_property
    def recorded(self) -> Bill:
        return Bill(sum(map(self.cost_of, range(len(self.turns)))), sum(prompt.size for prompt in self.prompts))

    def bill(self, policy: Policy, luck: int = TYPICAL) -> Bill:
        timeline, lossy = self.timeline, lossy_cuts(self.timeline, policy)
        cuts = lossless_cuts(timeline, policy) + lossy
        setting = setting_named(policy.cache, self.facts) if policy.cache and self.takes_cache_setting else self.setting
        reshapes = policy.mended or policy.trim_every is not None or policy.compact_at or policy.tools_on_demand
        if not (cuts or reshapes) and setting == self.setting:
            return self.recorded
        acted = Performance(timeline, policy, cuts) if cuts or reshapes else None
        prompts = acted.prompts if acted else self.prompts
        bill = Bill(self.recorded.cost - self._recorded_input_cost, sum(prompt.size for prompt in prompts))
        bill.cost += self._input_cost(prompts, policy, setting, luck)
        if policy.send_changes_only:  # The model would not write those lines either.
            unwritten = ((timeline.contents[cut.slots.start] - cut.size, cut.turn) for cut in lossy)
            bill.cost -= sum(tokens * self.rates[max(0, turn - 1)].output for tokens, turn in unwritten)
        if policy.trim_every is not None:
            window = self.turns[-1].window or max(prompt.size for prompt in self.prompts)
            bill.overflows = any(prompt.size > max(window, self.prompts[prompt.turn].size) for prompt in prompts)
        if acted and timeline.is_traced:
            self._add_quotes(bill, [*lossy, *self._summarised(acted)])
        return bill

    def _input_cost(self, prompts: Sequence[Prompt], policy: Policy, setting: CacheSetting | None, luck: int) -> float:
        facts = self.facts._replace(cache_lookback=0) if "lookback" in policy.mended else self.facts
        recorded = self.setting
        if not (setting and recorded and setting.marks_history == recorded.marks_history):
            return self._priced(prompts, serve(self.timeline, prompts, facts, setting, luck), setting)
        cost = self._priced(prompts, self._served_as_recorded(prompts, facts, luck), None)
        if setting != recorded:  # Only the lifetime differs, which mends no miss that had another cause.
            cost += self._priced(prompts, serve(self.timeline, prompts, facts, setting, luck), setting)
            cost -= self._priced(prompts, serve(self.timeline, prompts, facts, recorded, luck), recorded)
        return cost

    def _served_as_recorded(self, prompts: Sequence[Prompt], facts: ModelFacts, luck: int) -> Iterator[Served]:
        """Each call gets the share of what it could read that the recorded one got, and marks as much of its prompt."""
        last_turn, hits, is_marked = -1, facts.cache_hits[luck], not facts.caches_unasked
        for prompt, readable in zip(prompts, self._readable(prompts, facts), strict=True):
            turn, size = prompt.turn, prompt.size
            was, could, usage = self.prompts[turn], self.readable[turn], self.turns[turn].usage
            got = usage.cache_read_tokens
            if turn == last_turn:
                read = readable * hits
            elif readable > could and got >= _A_HIT * could:
                read = max(readable * hits, got * size / (was.size or 1))
            elif got < could:
                read = _in_proportion(got, was.set_up, could, prompt.set_up, readable)
            else:  # What it read beyond our model came from elsewhere, and lasts until an edit.
                read = readable + ((got - could) * size / (was.size or 1) if prompt.intact >= was.intact else 0)
            cached = read
            if is_marked or usage.cache_write_tokens:
                cached = _in_proportion(got + usage.cache_write_tokens, was.set_up, was.size, prompt.set_up, size)
                cached = 0 if cached < facts.cache_minimum <= got + usage.cache_write_tokens else cached
            read = min(read, size, cached if is_marked else size)
            yield read, max(0.0, cached - read)
            last_turn = turn

    @cached_property
    def _recorded_input_cost(self) -> float:
        served = ((turn.usage.cache_read_tokens, turn.usage.cache_write_tokens) for turn in self.turns)
        return self._priced(self.prompts, served, None)

    def _priced(
        self, prompts: Sequence[Prompt], served: Iterator[Served] | Sequence[Served], setting: CacheSetting | None
    ) -> float:
        """With the output of calls that a policy adds. Without a setting, writes cost what recorded ones did."""
        writer = setting or self.setting
        usual = writer.lifetime.write_factor if writer and self.history.priced else 1.0
        total, rates, has_tiers = 0.0, self.rates, len(self._tariff.tiers) > 1 and self.history.priced
        for prompt, (read, written) in zip(prompts, served, strict=True):
            plain, cached, output, factor = rates[prompt.turn]
            cost = (
                prompt.size - read + written * ((usual if setting else factor or usual) - 1)
            ) * plain + read * cached
            if has_tiers:
                cost *= tier_factor(self._tariff, self.prompts[prompt.turn].size, prompt.size)
            total += cost + prompt.added_output * output
        return total

    def _summarised(self, acted: Performance) -> Iterator[Cut]:
        results, slots = self.timeline.results if acted.compactions else (), self.timeline.slots
        compactions = iter(acted.compactions)
        compaction = next(compactions, None)
        for result in results:
            while compaction and result.start >= compaction.slots.stop:
                compaction = next(compactions, None)
            if compaction and result.start in compaction.slots and compaction.turn < slots[result.start].end:
                yield Cut(result, compaction.turn, 0)

    def _add_quotes(self, bill: Bill, cuts: Sequence[Cut]) -> None:
        timeline = self.timeline
        removed: dict[range, int] = {}
        for slots, turn, _ in cuts:
            removed[slots] = min(turn, removed.get(slots, turn))
        last_quoted, call = timeline.echoes.last_quoted, bill.cost / len(self.turns)
        bill.removed = len(removed)
        for slots, turn in removed.items():
            if any(last_quoted.get(slot, -1) >= turn for slot in slots):
                bill.quoted += 1
                bill.refetch_cost += call + sum(timeline.contents[slots.start : slots.stop]) * self.rates[turn].input


def _in_proportion(tokens: float, set_up: float, whole: float, new_set_up: float, new_whole: float) -> float:
    """Carry a place in one prompt over to another, so that the end of the set-up and the end of the whole agree."""
    set_up, new_set_up = min(set_up, whole), min(new_set_up, new_whole)
    if tokens >= whole:
        return new_whole
    if tokens <= set_up:
        return tokens * new_set_up / set_up if tokens else 0.0
    return new_set_up + (tokens - set_up) * (new_whole - new_set_up) / (whole - set_up)
