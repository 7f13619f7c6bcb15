"""Finds the turns on which a prompt cache could have served more than it did."""

from dataclasses import replace

from otel_tokens.context.claims import MIN_CACHED, Claims, Finding, added_up
from otel_tokens.context.lifetimes import token_rates

_CACHE_CUTS = {
    "system_numbers": "A clock, date or id in the system prompt changes between calls; move it to the last message.",
    "system_changed": "Keep the system prompt fixed, and put what changes in the last message.",
    "schema_changed": "Keep the output schema the same on every turn.",
    "tool_removed": "Keep {subject} in the tool list, and limit its use with tool_choice.",
    "tool_added": "Define {subject} from the first turn on, or load it as a deferred tool.",
    "tool_changed": "Keep the description and schema of {subject} fixed.",
    "tools_reordered": "Send the tools in a fixed order.",
    "settings_changed": "Keep tool_choice and the thinking settings the same on every turn.",
    "history_edited": "Append to the history; trim it in a few large steps, not on every turn.",
    "model_changed": "Keep one model for the whole conversation.",
    "unknown": "The prompt's start did not change; check cache markers, the cache key and the time between calls.",
}


def find_cache_breaks(claims: Claims, claimed: list[int]) -> None:
    thread = claims.thread
    caching = any(turn.usage.cache_read_tokens or turn.usage.cache_write_tokens for turn in thread.turns)
    changes = [turn.delta.change if turn.delta else None for turn in thread.turns]
    if not caching and any(not change and n >= MIN_CACHED for change, n in zip(changes, thread.resent, strict=True)):
        return  # It served nothing even from an unchanged prefix, so there is no cache to break.
    for index, (turn, change) in enumerate(zip(thread.turns, changes, strict=True)):
        # Anthropic caches only when asked; the others do it unasked for models that have a cached price.
        automatic = turn.provider != "anthropic" and "claude" not in turn.model
        if not (caching or turn.cache_diagnosis or (automatic and turn.cost and turn.cost.cached_rate is not None)):
            continue
        reusable = min(change.reusable if change else thread.resent[index], turn.usage.input_tokens)
        missed = reusable - turn.usage.cache_read_tokens
        # Caches work in whole pages, and stop at the app's last marker.
        if missed < MIN_CACHED or (not change and missed < reusable / 2):
            continue
        cause, subject = change[:2] if change else ("unknown", "unknown")
        cached_rate, full_rate = token_rates(turn)
        unclaimed = max(0, min(missed, turn.usage.input_tokens - turn.usage.cache_read_tokens - claimed[index]))
        diagnosis = f"; the provider says {turn.cache_diagnosis}" if turn.cache_diagnosis else ""
        claims.findings.append(
            Finding(
                "cache_break",
                subject,
                (index + 1,),
                missed,
                claims.money(missed * full_rate),
                0,
                claims.money(unclaimed * (full_rate - cached_rate)),
                f"billed again at the full price ({cause.replace('_', ' ') if change else 'cause unknown'}){diagnosis}",
                _CACHE_CUTS.get(cause, _CACHE_CUTS["unknown"]).format(subject=subject),
                thread.agent,
                thread.id,
                cause=cause,
            )
        )


def merge_cache_breaks(findings: list[Finding]) -> list[Finding]:
    """One cause that strikes on every turn is one finding."""
    groups: dict[tuple[str, str, str], list[Finding]] = {}
    for finding in findings:
        if finding.kind == "cache_break":
            subject = "" if finding.cause == "history_edited" else finding.subject
            groups.setdefault((finding.agent, finding.cause, subject), []).append(finding)
    merged = [finding for finding in findings if finding.kind != "cache_break"]
    for group in groups.values():
        total = added_up(group)
        turns = tuple(sorted({each.turns[0] for each in group}))
        detail = f"{total.tokens:,} tokens {max((each.detail for each in group), key=len)}"
        merged.append(replace(total, turns=turns, detail=detail))
    return merged
