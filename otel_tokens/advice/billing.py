"""Bills one recorded conversation again under a policy, assuming that the agent acts the same."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf

from otel_tokens.advice.cache import BEST, TYPICAL, CacheSetting, Served, serve, setting_named
from otel_tokens.advice.cuts import Cut, lossless_cuts, lossy_cuts
from otel_tokens.advice.lazy import lazy
from otel_tokens.advice.policy import AS_RECORDED, Policy
from otel_tokens.advice.prompts import Prompt, PromptSeries
from otel_tokens.advice.rates import rates_of, tier_factor
from otel_tokens.advice.timeline import Timeline
from otel_tokens.pricing.facts import CacheLifetime, ModelFacts
from otel_tokens.pricing.rates import Tariff

# For a host that has reported cache reads, and whose rules we do not know.
_UNKNOWN_CACHE = ModelFacts(cache_lifetimes=(CacheLifetime("", 10**9, 1.0, ""),), caches_unasked=True)
_A_HIT = 0.8  # Of what could be read. Our sizes are estimates, so a call that read this much missed nothing.


@dataclass(slots=True)
class PolicyBill:
    """Money is in picodollars. Sums over a sample are weighted, so they need not be whole."""

    cost: float = 0.0
    input_tokens: float = 0.0
    removed: float = 0.0  # Blocks that the model no longer sees in full, in conversations whose quotes we can see.
    quoted: float = 0.0  # Those of them that a later reply took lines from.
    refetch_cost: float = 0.0  # Of fetching each of those again, with one more call.
    overflows: bool = False  # A prompt would not fit in the model's window.

    def add(self, other: "PolicyBill", weight: float) -> None:
        self.cost += weight * other.cost
        self.input_tokens += weight * other.input_tokens
        self.removed += weight * other.removed
        self.quoted += weight * other.quoted
        self.refetch_cost += weight * other.refetch_cost
        self.overflows |= other.overflows

    @property
    def needed_later(self) -> float | None:
        return self.quoted / self.removed if self.removed else None


class PricedConversation:
    """A recorded conversation with its model's cache and prices. `weight` is how many like it a sample stands for."""

    def __init__(self, timeline: Timeline, facts: ModelFacts, tariff: Tariff, weight: float) -> None:
        self.timeline, self.history, self.turns = timeline, timeline.history, timeline.turns
        self.facts = facts if facts.cache_lifetimes or not self.history.caching else _UNKNOWN_CACHE
        self.weight, self._tariff = weight, tariff
        self._lowest_tier_ends = tariff.tiers[-2].above if len(tariff.tiers) > 1 and self.history.priced else inf
        self.rates = [rates_of(turn, self.facts, tariff, self.history.priced) for turn in self.turns]
        self.prompts = PromptSeries(timeline, AS_RECORDED, ()).prompts
        self.setting = self._recorded_setting()  # None if nothing was cached.
        self.takes_cache_setting = True
        self._last_cuts: tuple[Policy, list[Cut]] = AS_RECORDED, []

    def _recorded_setting(self) -> CacheSetting | None:
        facts = self.facts
        if not (facts.cache_lifetimes and (self.history.caching or facts.caches_unasked)):
            return None
        lifetime, usages = facts.cache_lifetimes[0], [turn.usage for turn in self.turns]
        detailed = [usage.details for usage in usages if usage.details]
        for longer in facts.cache_lifetimes[1:] if detailed else ():
            written = sum([usage.cache_write_tokens for usage in usages])
            if 2 * sum([details.get(longer.detail, 0) for details in detailed]) > written:
                lifetime = longer
        if facts.caches_unasked:
            return CacheSetting(lifetime)
        marked = behind = 0
        for usage, prompt in zip(usages, self.prompts, strict=True):
            if cached := usage.cache_read_tokens + usage.cache_write_tokens:
                marked, behind = marked + cached - prompt.set_up, behind + prompt.size - prompt.set_up
        return CacheSetting(lifetime, 4 * marked >= 3 * behind)

    @lazy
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

    @lazy
    def recorded(self) -> PolicyBill:
        return PolicyBill(sum(map(self.cost_of, range(len(self.turns)))), _tokens_in(self.prompts))

    def outlasts(self, seconds: float) -> bool:
        """Return whether any call could have read an entry that is older than this."""
        timeline = self.timeline
        if timeline.edits and self.turns[-1].start - self.turns[0].start > seconds:
            return True  # After an edit, the entry that still fits may be of any age.
        return seconds < timeline.gaps[0] < inf or max(timeline.gaps[1:], default=0) > seconds

    def lossy_cuts(self, policy: Policy) -> list[Cut]:
        """Return the cuts with which the model sees less. A bet asks several times, so the last are kept."""
        if policy is not self._last_cuts[0]:
            self._last_cuts = policy, lossy_cuts(self.timeline, policy)
        return self._last_cuts[1]

    def most_saved_by(self, cuts: Sequence[Cut], unwritten: bool = False) -> float:
        """Return a ceiling on what cuts save: every token that they remove, at the dearest rate of any call.

        It takes a step for each cut, where a bill takes several for each call. `unwritten` counts them as output too.
        """
        if not cuts:
            return 0.0
        timeline, sent, written = self.timeline, 0, 0
        if self.peak > self._lowest_tier_ends:
            return inf  # A shorter prompt may be cheaper in all its tokens.
        for cut in cuts:
            for slot in cut.slots:
                size = timeline.slots[slot].largest + timeline.framings[slot]
                sent += size * (len(self.turns) - cut.turn)
                written += size
        return sent * self._dearest_input + (written * max(rates.output for rates in self.rates) if unwritten else 0)

    @lazy
    def peak(self) -> int:
        return max([prompt.size for prompt in self.prompts])

    @lazy
    def _dearest_input(self) -> float:
        factors = [lifetime.write_factor for lifetime in self.facts.cache_lifetimes]
        return max([rates.input for rates in self.rates]) * max([1.0, *factors])

    def bill(self, policy: Policy, luck: int = TYPICAL) -> PolicyBill:
        if policy is AS_RECORDED:
            return self.recorded
        timeline, lossy = self.timeline, self.lossy_cuts(policy)
        cuts = lossless_cuts(timeline, policy) + lossy
        setting = setting_named(policy.cache, self.facts) if policy.cache and self.takes_cache_setting else self.setting
        reshapes = policy.mended or policy.trim_every is not None or policy.compact_at or policy.tools_on_demand
        if not (cuts or reshapes) and setting == self.setting:
            return self.recorded
        series = PromptSeries(timeline, policy, cuts) if cuts or reshapes else None
        prompts = series.prompts if series else self.prompts
        bill = PolicyBill(self.recorded.cost - self._recorded_input_cost, _tokens_in(prompts))
        bill.cost += self._input_cost(prompts, policy, setting, luck)
        if policy.send_changes_only:  # The model would not write those lines either.
            unwritten = ((timeline.contents[cut.slots.start] - cut.size, cut.turn) for cut in lossy)
            bill.cost -= sum(tokens * self.rates[max(0, turn - 1)].output for tokens, turn in unwritten)
        if policy.trim_every is not None:
            window = self.turns[-1].window or self.peak
            bill.overflows = any(prompt.size > max(window, self.prompts[prompt.turn].size) for prompt in prompts)
        if series and timeline.is_traced:
            self._add_quotes(bill, [*lossy, *self._summarised(series)])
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
        """Yield each call's reads and writes, with the share of hits and of markers that the recorded call had."""
        last_turn, hits, is_marked = -1, facts.cache_hits[luck], not facts.caches_unasked
        could_read, minimum = self.readable, facts.cache_minimum
        readables = could_read if prompts is self.prompts and facts is self.facts else self._readable(prompts, facts)
        for prompt, readable in zip(prompts, readables, strict=True):
            turn, size = prompt.turn, prompt.size
            was, could, usage = self.prompts[turn], could_read[turn], self.turns[turn].usage
            got, wrote = usage.cache_read_tokens, usage.cache_write_tokens
            if turn == last_turn:
                read = readable * hits
            elif readable > could and got >= _A_HIT * could:
                read = max(readable * hits, got * size / (was.size or 1))
            elif got < could:
                read = _in_proportion(got, was.set_up, could, prompt.set_up, readable)
            else:  # What it read beyond our model came from elsewhere, and lasts until an edit.
                read = readable + ((got - could) * size / (was.size or 1) if prompt.intact >= was.intact else 0)
            cached = read
            if is_marked or wrote:
                cached = _in_proportion(got + wrote, was.set_up, was.size, prompt.set_up, size)
                cached = 0 if cached < minimum <= got + wrote else cached
            if read > (most := cached if is_marked and cached < size else size):
                read = most
            yield read, cached - read if cached > read else 0.0
            last_turn = turn

    @lazy
    def _recorded_input_cost(self) -> float:
        served = ((turn.usage.cache_read_tokens, turn.usage.cache_write_tokens) for turn in self.turns)
        return self._priced(self.prompts, served, None)

    def _priced(
        self, prompts: Sequence[Prompt], served: Iterator[Served] | Sequence[Served], setting: CacheSetting | None
    ) -> float:
        """Price the input, and the output of added calls. Without a setting, writes cost what recorded ones did."""
        writer = setting or self.setting
        usual = writer.lifetime.write_factor if writer and self.history.priced else 1.0
        total, rates, tariff = 0.0, self.rates, self._tariff
        tiers_matter_from = -1 if self.peak > self._lowest_tier_ends else self._lowest_tier_ends
        for prompt, (read, written) in zip(prompts, served, strict=True):
            size, rate = prompt.size, rates[prompt.turn]
            premium = written and written * ((usual if setting else rate.write_factor or usual) - 1)
            cost = (size - read + premium) * rate.input + read * rate.cache_read
            if size > tiers_matter_from:
                cost *= tier_factor(tariff, self.prompts[prompt.turn].size, size)
            total += cost + prompt.added_output * rate.output
        return total

    def _summarised(self, series: PromptSeries) -> Iterator[Cut]:
        results, slots = self.timeline.results if series.compactions else (), self.timeline.slots
        compactions = iter(series.compactions)
        compaction = next(compactions, None)
        for result in results:
            while compaction and result.start >= compaction.slots.stop:
                compaction = next(compactions, None)
            if compaction and result.start in compaction.slots and compaction.turn < slots[result.start].end:
                yield Cut(result, compaction.turn, 0)

    def _add_quotes(self, bill: PolicyBill, cuts: Sequence[Cut]) -> None:
        timeline = self.timeline
        removed: dict[range, int] = {}
        for cut in cuts:
            if cut.turn < removed.setdefault(cut.slots, cut.turn):
                removed[cut.slots] = cut.turn
        last_quoted, call = timeline.echoes.last_quoted, bill.cost / len(self.turns)
        bill.removed = len(removed)
        for slots, turn in removed.items() if last_quoted else ():
            if not last_quoted.keys().isdisjoint(slots) and any(last_quoted.get(slot, -1) >= turn for slot in slots):
                bill.quoted += 1
                bill.refetch_cost += call + sum(timeline.contents[slots.start : slots.stop]) * self.rates[turn].input


def _tokens_in(prompts: Sequence[Prompt]) -> int:
    return sum([prompt.size for prompt in prompts])


def _in_proportion(tokens: float, set_up: float, whole: float, new_set_up: float, new_whole: float) -> float:
    """Carry a place in one prompt over to another, so that the end of the set-up and the end of the whole agree."""
    if tokens >= whole:
        return new_whole
    set_up, new_set_up = min(set_up, whole), min(new_set_up, new_whole)
    if tokens <= set_up:
        return tokens * new_set_up / set_up if tokens else 0.0
    return new_set_up + (tokens - set_up) * (new_whole - new_set_up) / (whole - set_up)
