"""What the prompt cache could have served and did not, and cache settings that cost more than they save."""

from collections.abc import Iterator
from dataclasses import replace

from otel_tokens.advice.billing import PricedConversation
from otel_tokens.advice.cache import WORST, setting_named
from otel_tokens.advice.finding import Finding
from otel_tokens.advice.finding_builder import WORTH_A_BET, WORTH_A_CHANGE, FindingBuilder
from otel_tokens.advice.policy import AS_RECORDED, BET, CACHE_SETTINGS, MOVABLE, NEVER, Policy
from otel_tokens.advice.wording import counted, span_of_time
from otel_tokens.advice.workload import Workload

SMALLEST_MISS = 200  # Tokens. Less is the end of a page.
_ENOUGH_CALLS = 10  # To say that writes are not read. The last call of any recording has had no chance to be.
_TRIM_STEPS = (10, NEVER)
_CUTS = {
    "system_numbers": "Take the clock, date or id out of the system prompt, and put it in each new message.",
    "system_changed": "Keep the system prompt fixed, and put what changes in the last message.",
    "prefix_order": "Put the text that is the same on every call first, and what varies after it.",
    "late_marker": "Split the system prompt where it starts to vary, and put a cache marker on the fixed part.",
    "lookback": "Put a second cache marker where the last prompt ended; a turn adds too many blocks for one.",
    "tools_reordered": "Send the tools in a fixed order.",
    "schema_changed": "Keep the output schema the same on every turn.",
    "tool_removed": "Keep {subject} in the tool list, and limit its use with tool_choice.",
    "tool_added": "Define {subject} from the first turn on, or load it as a deferred tool.",
    "tool_changed": "Keep the description and schema of {subject} fixed.",
    "settings_changed": "Keep tool_choice and the thinking settings the same on every turn.",
    "model_changed": "Keep one model for the whole conversation.",
}
_REASONS = {
    "system_numbers": "because a number in the system prompt changed",
    "system_changed": "because the system prompt changed",
    "prefix_order": "because what varies comes first",
    "late_marker": "because the marker comes after text that varies",
    "lookback": "because the last entry was too far before the marker",
}
_MARKERS = {
    "on": "Put cache markers after the system prompt and on the last message.",
    "1h": 'Put cache markers with a ttl of "1h" after the system prompt and on the last message.',
    "prefix": "Use one cache marker, at the end of the text that is the same on every call.",
    "off": "Remove the cache markers.",
}


class CacheAdvice:
    """Tries the mends one on top of the other, so that their savings add up. `policy` holds those that are sure."""

    def __init__(self, workload: Workload) -> None:
        self.workload, self.policy = workload, AS_RECORDED
        self.findings: list[Finding] = []
        self._misses: dict[str, FindingBuilder] = {}
        self._diagnoses: dict[str, str] = {}
        self._longest_pause = 0.0
        for conversation in workload.conversations:
            if conversation.facts.cache_lifetimes:
                self._note_misses(conversation)
        self._least = WORTH_A_CHANGE * workload.bill().cost
        for cause in _CUTS if self._misses else ():
            if cause in self._misses:
                self._try_mend(cause)
        if "history_edited" in self._misses and workload.is_editable:
            self._try_trimming_less()
        self._try_settings()
        self._add_unexplained()

    def _note_misses(self, conversation: PricedConversation) -> None:
        facts, setting = conversation.facts, conversation.setting
        for turn, cause, subject, reusable in _causes(conversation):
            record, rates = conversation.turns[turn], conversation.rates[turn]
            missed = min(reusable, record.usage.input_tokens) - record.usage.cache_read_tokens
            if reusable < facts.cache_minimum or missed < SMALLEST_MISS or not (setting or cause in MOVABLE):
                continue
            if cause not in self._misses:
                self._misses[cause] = FindingBuilder(self.workload)
            cost = missed * rates.input * (rates.write_factor or 1)
            self._misses[cause].add(conversation, subject, range(turn, turn + 1), missed, cost)
            if record.cache_diagnosis:
                self._diagnoses[cause] = f"; the provider says {record.cache_diagnosis}"
            if cause == "expired":
                self._longest_pause = max(self._longest_pause, conversation.timeline.gaps[turn])

    def _detail(self, cause: str, why: str) -> str:
        builder = self._misses[cause]
        billed = f"{round(builder.tokens):,} tokens on {counted(builder.count, 'call')} were billed again in full"
        return f"{billed} {why}{self._diagnoses.get(cause, '')}"

    def _add(self, cause: str, policy: Policy, why: str, cut: str) -> None:
        before, after = self.workload.bill(self.policy), self.workload.bill(policy)
        kind, builder = cause if cause == "prefix_order" else "cache_break", self._misses[cause]
        flags = "" if policy.risk == BET or policy == self.policy else policy.flags
        finding = builder.finding(kind, before, after, self._detail(cause, why), cut, risk=policy.risk, policy=flags)
        self.findings.append(replace(finding, cause=cause if kind == "cache_break" else "", saving_tokens=0))
        if policy.risk != BET:
            self.policy = policy

    def _saving(self, policy: Policy) -> float:
        bill = self.workload.bill(policy)
        return 0.0 if bill.overflows else self.workload.bill(self.policy).cost - bill.cost

    def _try_mend(self, cause: str) -> None:
        policy = self.policy._replace(mended=self.policy.mended | {cause})
        if self._saving(policy) > self._least and self.workload.is_editable:
            why = _REASONS.get(cause, f"({cause.replace('_', ' ')})")
            cut = _CUTS[cause].format(subject=self._misses[cause].subject)
            if cause in ("prefix_order", "system_changed") and not self.workload.dearest.facts.caches_unasked:
                cut += " Put the cache marker before the text that changes."
            self._add(cause, policy, why, cut)

    def _try_trimming_less(self) -> None:
        if self._misses["history_edited"].count < 2:
            return  # One edit is a compaction, or a user's correction.
        policy = max((self.policy._replace(trim_every=step) for step in _TRIM_STEPS), key=self._saving)
        if self._saving(policy) > self._least:
            how = f"Trim it only on every {policy.trim_every}th turn" if policy.trim_every else "Leave it as it is"
            self._add("history_edited", policy, "after edits", f"Editing the history costs more than it saves. {how}.")

    def _try_settings(self) -> None:
        workload = self.workload
        # Where nothing is cached, a mend saves nothing by itself, and the markers would save nothing without it.
        needed = frozenset() if workload.dearest.setting else MOVABLE.intersection(self._misses)
        tried = [self.policy._replace(cache=name) for name in _settings_to_try(workload)]
        best = max(tried, key=self._saving, default=None)
        if needed and best:
            mended = max((each._replace(mended=each.mended | needed) for each in tried), key=self._saving)
            best = mended if self._saving(mended) > self._saving(best) + self._least else best
        was = workload.dearest.setting
        if best and best.cache and self._saving(best) > self._least:
            now = setting_named(best.cache, workload.dearest.facts)
            if now and (not was or now.marks_history > was.marks_history or now == was):
                self._add_uncached(best)
            elif now and was and now.lifetime.seconds > was.lifetime.seconds:
                self._add_longer_lifetime(best, now.lifetime.name)
            elif sum(each.weight * len(each.turns) for each in workload.conversations) >= _ENOUGH_CALLS:
                self._add_overhead(best)
        if "expired" in self._misses and not any(finding.cause == "expired" for finding in self.findings):
            cut = (
                "A longer cache lifetime would not pay, or the provider has none. "
                "Compact a long conversation before a long pause, or start a new one after it."
            )
            self._add("expired", self.policy, f"after pauses of up to {span_of_time(self._longest_pause)}", cut)

    def _add_uncached(self, policy: Policy) -> None:
        assert policy.cache
        builder, partly = FindingBuilder(self.workload), False
        for each in self.workload.conversations:
            if not (each.facts.caches_unasked or (each.setting and each.setting.marks_history)):
                partly |= each.setting is not None
                resent = [each.timeline.opening(policy.mended)[0], *each.history.resent[1:]]
                pairs = zip(resent, each.turns, strict=True)
                again = [max(0, size - turn.usage.cache_read_tokens) for size, turn in pairs]
                cost = sum(tokens * rates.input for tokens, rates in zip(again, each.rates, strict=True))
                builder.add(each, each.turns[-1].model, range(len(again)), sum(again), cost)
        if builder:
            state = "only the start of the prompt is cached" if partly else "nothing is cached"
            detail = f"{round(builder.tokens):,} tokens were sent again at the full price, because {state}"
            detail += next(iter(self._diagnoses.values()), "")
            cut = " ".join(
                [*(_CUTS[cause] for cause in sorted(policy.mended - self.policy.mended)), _MARKERS[policy.cache]]
            )
            self._add_setting("uncached", builder, policy, detail, cut)

    def _add_longer_lifetime(self, policy: Policy, lifetime: str) -> None:
        cut = f'Give the cache a ttl of "{lifetime}". Its dearer writes are counted in the saving.'
        if "expired" in self._misses:
            self._add("expired", policy, f"after pauses of up to {span_of_time(self._longest_pause)}", cut)
        elif builder := self._writes(first_only=True):
            detail = "The start of the prompt expires between one conversation and the next"
            self._add_setting("cache_break", builder, policy, detail, cut, "expired")

    def _add_overhead(self, policy: Policy) -> None:
        assert policy.cache
        if builder := self._writes(first_only=False):
            detail = f"{round(builder.tokens):,} tokens were written to the cache at a premium that reads did not repay"
            was = self.workload.dearest.setting
            is_shorter = policy.cache == "on" and was and was.marks_history
            cut = "Use the cache's default lifetime." if is_shorter else _MARKERS[policy.cache]
            self._add_setting("cache_overhead", builder, policy, detail, cut)

    def _writes(self, first_only: bool) -> FindingBuilder:
        builder = FindingBuilder(self.workload)
        for each in self.workload.conversations:
            calls = list(zip(each.turns[:1] if first_only else each.turns, each.rates, strict=False))
            if tokens := sum(turn.usage.cache_write_tokens for turn, _ in calls):
                cost = sum(turn.usage.cache_write_tokens * rates.input * rates.write_factor for turn, rates in calls)
                builder.add(each, each.turns[-1].model, range(len(calls)), tokens, cost)
        return builder

    def _add_setting(
        self, kind: str, builder: FindingBuilder, policy: Policy, detail: str, cut: str, cause: str = ""
    ) -> None:
        before, after = self.workload.bill(self.policy), self.workload.bill(policy)
        self.findings.append(builder.finding(kind, before, after, detail, cut, policy=policy.flags, cause=cause))
        self.policy = policy

    def _add_unexplained(self) -> None:
        """Report the misses that have no known cause. No saving is promised, since we know no remedy."""
        builder = self._misses.get("unknown")
        if not (builder and builder.count > 1 and self.workload.is_editable):
            return
        read = usual = 0.0
        for each in self.workload.conversations:
            if each.setting:
                read += each.weight * sum(turn.usage.cache_read_tokens for turn in each.turns)
                usual += each.weight * sum(each.readable) * each.facts.cache_hits[WORST]
        if read < usual * (1 - WORTH_A_BET):
            cut = "The prompt's start did not change. Check the cache key, and that all calls go to one host."
            self._add("unknown", self.policy, "(cause unknown)", cut)


def _settings_to_try(workload: Workload) -> list[str]:
    """Return the values of `--cache` that an app can ask for, and that could lower its bill."""
    # An app cannot switch an automatic cache on or off; it can only choose a lifetime.
    choosers = [each for each in workload.conversations if each.setting or not each.facts.caches_unasked]
    kinds = {(each.facts, each.setting) for each in choosers}
    names = [name for name in CACHE_SETTINGS if any(setting_named(name, facts) != now for facts, now in kinds)]
    if "off" in names and any(facts.caches_unasked for facts, _ in kinds):
        names.remove("off")
    cached = (each for each in workload.conversations if each.facts.cache_lifetimes)
    if "1h" in names and not any(each.outlasts(each.facts.cache_lifetimes[0].seconds) for each in cached):
        names.remove("1h")
    return names


def _causes(conversation: PricedConversation) -> Iterator[tuple[int, str, str, int]]:
    """Yield each turn that may have missed the cache, with the cause, its subject and the tokens that were reusable."""
    timeline, setting, facts = conversation.timeline, conversation.setting, conversation.facts
    for turn, (delta, prompt) in enumerate(zip(timeline.history.deltas, conversation.prompts, strict=True)):
        read, change = conversation.turns[turn].usage.cache_read_tokens, delta.change
        before = conversation.prompts[turn - 1] if turn else prompt
        if turn and setting and timeline.gaps[turn] > setting.lifetime.seconds:
            resent = min(before.size, prompt.size, timeline.history.resent[turn])
            cached = resent if setting.marks_history else prompt.set_up
            whole = min(before.size, prompt.size) if setting.marks_history else cached
            if timeline.gaps[turn] < facts.cache_lingers:  # It may have lasted, so an edit may be the whole cause.
                cached = whole = prompt.stable
            if 2 * read < whole:
                yield turn, "expired", "cache", cached
                continue
        if change:
            yield turn, change.cause, change.subject, change.reusable
        elif not turn:
            if not facts.caches_unasked and delta.shared < prompt.set_up and prompt.stable < prompt.set_up:
                yield turn, "late_marker", "system", delta.shared
        elif setting and setting.marks_history:
            if 0 < facts.cache_lookback <= prompt.blocks - before.blocks:
                yield turn, "lookback", "history", prompt.stable
            elif 2 * read < prompt.size and 2 * read < conversation.readable[turn]:
                yield turn, "unknown", "unknown", prompt.stable
