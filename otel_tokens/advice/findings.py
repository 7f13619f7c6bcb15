"""The few changes worth making to each agent: first those that are sure, then the bets."""

from collections.abc import Sequence

from otel_tokens.advice import repeats
from otel_tokens.advice.bets import bets
from otel_tokens.advice.cache_findings import CacheAdvice
from otel_tokens.advice.finding import Finding as Finding
from otel_tokens.advice.lifetimes import ConversationHistory
from otel_tokens.advice.policy import SURE
from otel_tokens.advice.workload import by_agent, conversations_of
from otel_tokens.pricing import Prices

HANDFUL = 7  # Bets are listed only up to this many findings. Every sure one is, since they add up to the waste.
_MAX_BETS = 3  # For one agent.


def find(histories: Sequence[ConversationHistory], prices: Prices | None = None) -> list[Finding]:
    sure: list[Finding] = []
    risky: list[Finding] = []
    for workload in by_agent(conversations_of(histories, prices)):
        cache = CacheAdvice(workload)
        found = [
            *cache.findings,
            *repeats.duplicate(workload, cache.policy),
            *repeats.loop(workload),
            *repeats.refetch(workload),
            *bets(workload, cache.policy),
        ]
        sure += [finding for finding in found if finding.risk == SURE]
        risky += sorted((finding for finding in found if finding.risk != SURE), key=_rank)[:_MAX_BETS]
    return sorted(sure, key=_rank) + sorted(risky, key=_rank)[: max(1, HANDFUL - len(sure))]


def _rank(finding: Finding) -> tuple[bool, float, int, int]:
    """Order findings by their saving. A loop comes first, since it is a fault whatever it has cost so far."""
    return finding.kind != "loop", -(finding.saving_cost or 0), -finding.saving_tokens, -finding.tokens
